package cluster

import (
	"context"
	"slices"
	"strings"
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
