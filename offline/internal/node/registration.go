package node

import (
	"context"
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/k3repro/k3repro/offline/internal/config"
	"github.com/k3repro/k3repro/offline/internal/datastore"
	"github.com/k3repro/k3repro/offline/internal/layout"
	"github.com/k3repro/k3repro/offline/internal/process"
)

const rewatchInterval = 250 * time.Millisecond

// registration is this node's Node object, which the kubelet creates.
type registration struct {
	name  string
	nodes corev1client.NodeInterface
}

// waitUntil waits silently, with no timeout and through any absence of the API server, for the Node to meet a condition.
func (r registration) waitUntil(ctx context.Context, condition func(*corev1.Node) bool) error {
	for !r.watchUntil(ctx, condition) {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(rewatchInterval):
		}
	}
	return nil
}

func (r registration) watchUntil(ctx context.Context, condition func(*corev1.Node) bool) bool {
	// Version 0 begins with the cached state. Asking for the newest stalls on an etcd too old to report its progress.
	watcher, err := r.nodes.Watch(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + r.name, ResourceVersion: "0"})
	if err != nil {
		return false
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		if node, ok := event.Object.(*corev1.Node); ok && event.Type != watch.Deleted && condition(node) {
			return true
		}
	}
	return false
}

// annotate waits for the Node and gives it k3s's annotations and role label.
func (r registration) annotate(ctx context.Context, cfg config.Config) error {
	patch, err := metadataPatch(cfg)
	if err != nil {
		return err
	}
	return process.Retry(ctx, "the Node to take its annotations", func(ctx context.Context) error {
		if err := r.waitUntil(ctx, func(*corev1.Node) bool { return true }); err != nil {
			return err
		}
		_, err := r.nodes.PatchStatus(ctx, r.name, patch)
		return err
	})
}

func metadataPatch(cfg config.Config) ([]byte, error) {
	args, err := json.Marshal(cfg.Node.Args)
	if err != nil {
		return nil, err
	}
	metadata := metav1.ObjectMeta{Annotations: map[string]string{
		"k3s.io/hostname":    cfg.Node.Name,
		"k3s.io/internal-ip": config.Commas(cfg.Node.IPs),
		"k3s.io/node-args":   string(args),
	}}
	if len(cfg.Node.ExternalIPs) > 0 {
		metadata.Annotations["k3s.io/external-ip"] = config.Commas(cfg.Node.ExternalIPs)
	}
	if cfg.Role == config.Server {
		metadata.Labels = map[string]string{"node-role.kubernetes.io/control-plane": "true"}
	}
	if member := datastore.MemberName(); member != "" && cfg.Role == config.Server {
		metadata.Labels["node-role.kubernetes.io/etcd"] = "true"
		metadata.Annotations[layout.EtcdNameAnnotation] = member
		metadata.Annotations[layout.EtcdAddressAnnotation] = cfg.Node.IPs[0].String()
	}
	return json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metadata})
}
