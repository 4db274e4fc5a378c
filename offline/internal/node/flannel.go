package node

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/flannel-io/flannel/pkg/lease"
	"github.com/flannel-io/flannel/pkg/subnet"
	"github.com/flannel-io/flannel/pkg/subnet/kube"
	corev1 "k8s.io/api/core/v1"

	"github.com/k3repro/k3repro/offline/internal/config"
	"github.com/k3repro/k3repro/offline/internal/layout"
	"github.com/k3repro/k3repro/offline/internal/overlay"
	"github.com/k3repro/k3repro/offline/internal/process"
)

const headStartLifetime = 15 * time.Second

const netConfTemplate = `{
	"Network": %q,
	"EnableIPv6": false,
	"EnableIPv4": true,
	"IPv6Network": "::/0",
	"Backend": {"Type": %q}
}
`

func writeNetConf(cluster config.Cluster) error {
	if last := cluster.PodCIDRs[len(cluster.PodCIDRs)-1]; last.Addr().Is6() {
		slog.Warn("Nodes get IPv6 ranges, but the offline image gives pods IPv4 addresses only")
	}
	return layout.WriteFile(layout.FlannelNetConf, fmt.Appendf(nil, netConfTemplate, cluster.PodCIDRs[0], cluster.FlannelBackend), 0o644)
}

// runFlannel waits for the node's podCIDR, for as long as it takes, and then runs flannel.
func runFlannel(ctx context.Context, self registration, node config.Node) error {
	// flannel's library learns the node's name from the environment only.
	if err := os.Setenv("NODE_NAME", node.Name); err != nil {
		return err
	}
	slog.Info("Flannel will start once the node has a podCIDR")

	// The subnet manager takes a second to start, and a pod that comes in that second is retried only ten seconds later.
	// So it starts beside the kubelet. After a long wait it is replaced, since its watch may be backing off.
	headStart, discard := context.WithCancel(ctx)
	defer discard()
	expiry := time.AfterFunc(headStartLifetime, discard)
	subnets, err := newSubnetManager(headStart)
	if err := self.waitUntil(ctx, func(node *corev1.Node) bool { return node.Spec.PodCIDR != "" }); err != nil {
		return err
	}
	if fresh := expiry.Stop(); !fresh || err != nil {
		if subnets, err = newSubnetManager(ctx); err != nil {
			return fmt.Errorf("component flannel did not start: %w", err)
		}
	}

	network, err := subnets.GetNetworkConfig(ctx)
	if err == nil {
		options := overlay.Options{Iface: node.FlannelIface, Masquerade: true, SubnetFile: layout.SubnetFile}
		err = overlay.Run(ctx, patientManager{subnets}, network, options)
	}
	if err != nil {
		return fmt.Errorf("component flannel ended: %w", err)
	}
	return nil
}

func newSubnetManager(ctx context.Context) (subnet.Manager, error) {
	return kube.NewSubnetManager(ctx, "", networkKubeconfig, "flannel.alpha.coreos.com", layout.FlannelNetConf, false)
}

// patientManager waits for flannel's own cache to show the podCIDR that the launcher has already seen.
type patientManager struct{ subnet.Manager }

func (m patientManager) AcquireLease(ctx context.Context, attrs *lease.LeaseAttrs) (*lease.Lease, error) {
	var acquired *lease.Lease
	var outcome error
	err := process.Retry(ctx, "flannel to see the podCIDR", func(ctx context.Context) error {
		acquired, outcome = m.Manager.AcquireLease(ctx, attrs)
		if outcome != nil && strings.HasSuffix(outcome.Error(), "pod cidr not assigned") {
			return outcome
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return acquired, outcome
}
