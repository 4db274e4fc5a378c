package cluster

import (
	"cmp"
	"context"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/k3s"
)

// UntriedKind is a kind of action that a host node cannot really perform.
type UntriedKind string

// The kinds, as a host node records them.
const (
	// UntriedModule is a modprobe or rmmod. It succeeded and did nothing.
	UntriedModule UntriedKind = "module"
	// UntriedSysctl is a write to a sysctl that the whole machine shares. It succeeded and did nothing.
	UntriedSysctl UntriedKind = "sysctl"
	// UntriedRelease is a release channel, such as stable, that the installer followed. The node kept its release.
	UntriedRelease UntriedKind = "release"
	// UntriedDownload is a download or a package. It failed.
	UntriedDownload UntriedKind = "download"
	// UntriedFeature is a command or a setting of k3s that the offline launcher lacks. It failed.
	UntriedFeature UntriedKind = "feature"
)

// Untried is something that a command asked of a host node, and that the lab could not really do.
type Untried struct {
	Kind UntriedKind
	What string
}

// IsInsideLab reports whether a recorded download was only a request to the address of a machine, a pod or a Service.
func (c *Cluster) IsInsideLab(untried Untried) bool {
	location, err := url.Parse(untried.What)
	if untried.Kind != UntriedDownload || err != nil {
		return false
	}
	address, _ := netip.ParseAddr(location.Hostname()) // No range holds the zero address.
	spec := c.options.Spec
	ranges := cmp.Or(spec.ClusterCIDR, k3s.ClusterCIDR) + "," + cmp.Or(spec.ServiceCIDR, k3s.ServiceCIDR)
	return c.subnet.Contains(address) || slices.ContainsFunc(strings.Split(string(ranges), ","), func(text string) bool {
		prefix, _ := netip.ParsePrefix(text) // The scenario's validation has checked it.
		return prefix.Contains(address)
	})
}

// TakeUntried returns what has been recorded since it was last called. Only a running host node has records.
func (m *Machine) TakeUntried(ctx context.Context) ([]Untried, error) {
	if !m.HasSystemd() || !m.Up() {
		return nil, nil
	}
	records, err := m.Exec(ctx, nil, hostScripts+"untried")
	var all []Untried
	for line := range strings.Lines(records) {
		kind, what, _ := strings.Cut(strings.TrimSpace(line), " ")
		if untried := (Untried{UntriedKind(kind), what}); !slices.Contains(all, untried) {
			all = append(all, untried)
		}
	}
	return all, err
}
