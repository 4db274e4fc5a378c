// Package overlay runs flannel's library code: leases, the vxlan and host-gw backends, and the iptables rules.
package overlay

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"sync"

	"github.com/flannel-io/flannel/pkg/backend"
	_ "github.com/flannel-io/flannel/pkg/backend/hostgw" // registers the backend
	_ "github.com/flannel-io/flannel/pkg/backend/vxlan"  // registers the backend
	"github.com/flannel-io/flannel/pkg/ip"
	"github.com/flannel-io/flannel/pkg/ipmatch"
	"github.com/flannel-io/flannel/pkg/subnet"
	"github.com/flannel-io/flannel/pkg/trafficmngr/iptables"
	"k8s.io/klog/v2"
)

const resyncSeconds = 60

// Options say how one host takes part in the overlay, which is IPv4 only.
type Options struct {
	Iface      string // a name or an address; empty means that of the default route
	Masquerade bool
	SubnetFile string
}

// Run takes a lease, writes the subnet file once, and keeps the routes to other hosts until ctx ends or the lease is lost.
func Run(ctx context.Context, subnets subnet.Manager, config *subnet.Config, options Options) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	family, err := ipmatch.GetIPFamily(true, false)
	if err != nil {
		return err
	}
	iface, err := ipmatch.LookupExtIface(options.Iface, "", "", family, ipmatch.PublicIPOpts{})
	if err != nil {
		return fmt.Errorf("choosing an interface: %w", err)
	}
	chosen, err := backend.NewManager(ctx, subnets, iface).GetBackend(config.BackendType)
	if err != nil {
		return err
	}
	var workers sync.WaitGroup
	network, err := chosen.RegisterNetwork(ctx, &workers, config)
	if err != nil {
		return fmt.Errorf("registering the network: %w", err)
	}
	if err := installRules(ctx, config, network, options); err != nil {
		return fmt.Errorf("installing iptables rules: %w", err)
	}
	lease := network.Lease()
	if err := subnets.HandleSubnetFile(options.SubnetFile, config, options.Masquerade, lease.Subnet, lease.IPv6Subnet, network.MTU()); err != nil {
		return fmt.Errorf("writing %s: %w", options.SubnetFile, err)
	}
	klog.Infof("The overlay is up on this host: %s for %s", config.BackendType, lease.Subnet)

	go network.Run(ctx)
	if err := subnets.CompleteLease(ctx, lease, &workers); err != nil && ctx.Err() == nil {
		return fmt.Errorf("keeping the lease: %w", err)
	}
	<-ctx.Done()
	return nil
}

func installRules(ctx context.Context, config *subnet.Config, network backend.Network, options Options) error {
	// Rules outlive the process, so nothing that happens on cancellation may reach them.
	ctx = context.WithoutCancel(ctx)
	rules := &iptables.IPTablesManager{}
	if err := rules.Init(ctx); err != nil {
		return err
	}
	var noIPv6 ip.IP6Net
	if options.Masquerade {
		err := rules.SetupAndEnsureMasqRules(ctx,
			config.Network, Previous(options.SubnetFile, "FLANNEL_SUBNET"), Previous(options.SubnetFile, "FLANNEL_NETWORK"),
			noIPv6, noIPv6, noIPv6, network.Lease(), resyncSeconds, false)
		if err != nil {
			return err
		}
	}
	rules.SetupAndEnsureForwardRules(ctx, config.Network, noIPv6, resyncSeconds)
	return nil
}

// Previous returns a range from the subnet file of an earlier run, or the empty range if there is none.
func Previous(subnetFile, key string) ip.IP4Net {
	data, err := os.ReadFile(subnetFile)
	if err != nil {
		return ip.IP4Net{}
	}
	for line := range strings.Lines(string(data)) {
		value, found := strings.CutPrefix(strings.TrimSpace(line), key+"=")
		if prefix, err := netip.ParsePrefix(value); found && err == nil && prefix.Addr().Is4() {
			return ip.IP4Net{IP: ip.FromBytes(prefix.Masked().Addr().AsSlice()), PrefixLen: uint(prefix.Bits())}
		}
	}
	return ip.IP4Net{}
}
