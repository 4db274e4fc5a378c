package controlplane

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"github.com/k3repro/k3repro/offline/internal/config"
	"github.com/k3repro/k3repro/offline/internal/layout"
	"github.com/k3repro/k3repro/offline/internal/process"
)

const (
	manifestsDir      = layout.ServerDir + "/manifests"
	manifestsInterval = 15 * time.Second
	ownNodeLimit      = 20 * time.Second
)

// deployManifests applies each file of the folder at every start and whenever it changes, as k3s does.
func deployManifests(ctx context.Context, client kubernetes.Interface, cfg config.Config) {
	if !cfg.ControlPlane.DisableAgent {
		awaitOwnNode(ctx, client, cfg.Node.Name)
	}
	applied := map[string]time.Time{}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		entries, _ := os.ReadDir(manifestsDir) // There need be no such folder.
		for _, entry := range entries {
			info, err := entry.Info()
			isManifest := slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(entry.Name()))
			if err != nil || !isManifest || applied[entry.Name()].Equal(info.ModTime()) {
				continue
			}
			apply := exec.CommandContext(ctx, "kubectl", "apply", "--kubeconfig", layout.AdminKubeconfig,
				"--server-side", "--force-conflicts", "--validate=false", "--filename", filepath.Join(manifestsDir, entry.Name()))
			if output, err := apply.CombinedOutput(); err == nil {
				applied[entry.Name()] = info.ModTime()
			} else if ctx.Err() == nil {
				slog.Warn("Could not apply a manifest", "file", entry.Name(), "error", err, "output", string(output))
			}
		}
	}, manifestsInterval)
}

// awaitOwnNode gives this node a moment to take pods. One that comes before flannel waits out the kubelet's back-off.
func awaitOwnNode(ctx context.Context, client kubernetes.Interface, name string) {
	ctx, cancel := context.WithTimeout(ctx, ownNodeLimit)
	defer cancel()
	_ = process.Retry(ctx, "this node to take pods", func(ctx context.Context) error { // The manifests are applied either way.
		if _, err := os.Stat(layout.SubnetFile); err != nil {
			return err
		}
		node, err := client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err == nil && slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeNotReady }) {
			return errors.New("it is not ready")
		}
		return err
	})
}
