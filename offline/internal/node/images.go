package node

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/offline/internal/config"
	"github.com/k3repro/k3repro/offline/internal/layout"
)

// importRecord holds the archives and the images that there were after the last import.
const importRecord = containerdRoot + "/imported"

// importImages logs a bad archive and carries on, as k3s does. It does nothing if no archive and no image has changed.
func importImages(ctx context.Context, dir string, role config.Role) {
	entries, err := os.ReadDir(dir)
	if err != nil && !os.IsNotExist(err) {
		slog.Error("Could not list the image archives", "error", err)
	}
	entries = slices.DeleteFunc(entries, os.DirEntry.IsDir)
	if recorded, err := os.ReadFile(importRecord); err == nil && string(recorded) == inventory(ctx, entries) {
		return
	}
	complete := true
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		err := importArchive(ctx, path, role)
		if err == nil {
			slog.Info("Imported images", "archive", path)
		} else if ctx.Err() == nil {
			slog.Error("Could not import images", "archive", path, "error", err)
		}
		complete = complete && err == nil
	}
	if complete {
		_ = layout.WriteFile(importRecord, []byte(inventory(ctx, entries)), 0o600) // Without it, the next start imports again.
	}
}

func inventory(ctx context.Context, archives []os.DirEntry) string {
	var text strings.Builder
	for _, archive := range archives {
		if info, err := archive.Info(); err == nil {
			fmt.Fprintln(&text, info.Name(), info.Size(), info.ModTime().UnixNano())
		}
	}
	names, _ := ctr(ctx, "images", "list", "--quiet").Output() // An empty list matches no record of an import.
	for name := range strings.Lines(string(names)) {
		// containerd adds these names a moment after the import.
		if !strings.HasPrefix(name, "sha256:") {
			text.WriteString(name)
		}
	}
	return text.String()
}

func importArchive(ctx context.Context, path string, role config.Role) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	var archive io.Reader = file
	if strings.HasSuffix(path, ".gz") || strings.HasSuffix(path, ".tgz") {
		if archive, err = gzip.NewReader(file); err != nil {
			return err
		}
	}
	// A server unpacks its images while its API server starts. An agent unpacks one when a pod first uses it, which may be never.
	cmd := ctr(ctx, "images", "import", fmt.Sprint("--no-unpack=", role == config.Agent), "-")
	cmd.Stdin = archive
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, bytes.TrimSpace(output))
	}
	return nil
}

func ctr(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, "ctr", append([]string{"--address", layout.ContainerdSocket, "--namespace", "k8s.io"}, args...)...)
}
