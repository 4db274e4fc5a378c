// Command build-images writes the offline images as archives for docker load. It needs no Docker engine.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/k3repro/k3repro/offline/internal/images"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "build-images:", err)
		os.Exit(1)
	}
}

func run() error {
	versions := flag.String("kubernetes", "1.32,1.31,1.30", "Kubernetes minor versions to build node images for, separated by commas")
	dir := flag.String("dir", "", "output folder (default $K3REPRO_CACHE_DIR/images, else k3repro/images in the user's cache)")
	flag.Parse()
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q", flag.Arg(0))
	}
	if _, err := os.Stat("cmd/k3s"); err != nil {
		return errors.New("run this in the offline folder of a k3repro checkout")
	}
	if *dir == "" {
		cache, err := cacheDir()
		if err != nil {
			return err
		}
		*dir = filepath.Join(cache, "images")
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return images.Build(ctx, images.Options{Source: ".", Dir: *dir, Kubernetes: strings.Split(*versions, ","), Progress: os.Stderr})
}

func cacheDir() (string, error) {
	if dir := os.Getenv("K3REPRO_CACHE_DIR"); dir != "" {
		return dir, nil
	}
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "k3repro"), err
}
