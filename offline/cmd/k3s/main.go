// Command k3s stands where k3d expects k3s, and runs upstream Kubernetes, etcd, containerd and flannel. It is not k3s.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/k3repro/k3repro/offline/internal/config"
	"github.com/k3repro/k3repro/offline/internal/controlplane"
	"github.com/k3repro/k3repro/offline/internal/layout"
	"github.com/k3repro/k3repro/offline/internal/node"
	"github.com/k3repro/k3repro/offline/internal/process"
)

// refusedSetting tells the harness that this image, not the configuration, is
// at fault: k3s might well have accepted it.
const refusedSetting = 78

var errRefused = errors.New("the configuration is refused")

func main() {
	slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, nil)))
	if err := run(os.Args[1:]); err != nil {
		slog.Error("The offline launcher is stopping", "error", err)
		if errors.Is(err, errRefused) {
			os.Exit(refusedSetting)
		}
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) == 0 {
		return errors.New("usage: k3s server | agent | kubectl | crictl | ctr | --version")
	}
	switch command := args[0]; command {
	case "--version", "-v":
		_, err := fmt.Println(version())
		return err
	case "kubectl", "crictl", "ctr":
		return syscall.Exec("/bin/"+command, args, os.Environ())
	case string(config.Server), string(config.Agent):
		return launch(config.Role(command), args[1:])
	default:
		return fmt.Errorf("the offline launcher has no command %q", command)
	}
}

// version takes the Kubernetes version from the image, since one launcher binary serves them all.
func version() string {
	// A host node keeps the programs in another folder. Outside an image there is no such file.
	kubernetes, _ := os.ReadFile(filepath.Join(filepath.Dir(os.Args[0]), filepath.Base(layout.VersionFile)))
	return "k3repro offline launcher (not k3s), Kubernetes " + string(kubernetes)
}

func launch(role config.Role, args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	ready := process.Readiness()
	slog.Info(version(), "role", role)
	cfg, err := config.Load(role, args, os.Getenv)
	if errors.Is(err, config.ErrServerOnly) {
		return err
	} else if err != nil {
		return fmt.Errorf("%w: %w", errRefused, err)
	}
	if len(cfg.Node.IPs) == 0 {
		if cfg.Node.IPs, err = node.DefaultIPs(); err != nil {
			return err
		}
	}
	if role == config.Server {
		if cfg.Token, err = controlplane.KeepToken(cfg.Token); err != nil {
			return err
		}
	}
	return process.Run(ctx, func(ctx context.Context, group *process.Group) error {
		if cfg.ControlPlane.ClusterReset {
			if err := controlplane.Reset(ctx, group, cfg); err != nil {
				return err
			}
			slog.Info("This server is etcd's only member now. Start it without cluster-reset, and wipe the others before they join again")
			stop()
			return nil
		}
		if role == config.Server {
			group.Go(func(ctx context.Context) error { return ready(ctx, controlplane.Start(ctx, group, cfg)) })
		}
		if cfg.ControlPlane.DisableAgent {
			return nil
		}
		if role == config.Agent {
			return ready(ctx, node.Start(ctx, group, cfg))
		}
		return node.Start(ctx, group, cfg)
	})
}
