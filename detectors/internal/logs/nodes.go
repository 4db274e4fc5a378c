package logs

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Host matches an address or a host name before a port, as the field "address".
const Host = `(?P<address>[\w.<>*-]+|\[[\da-f:]+\])`

// NodeAt gives the Node that has an address or a name, or nil.
func NodeAt(f *rule.Facts, host string) *evidence.Node {
	address, err := netip.ParseAddr(strings.Trim(host, "[]"))
	if err != nil {
		return f.Node(host)
	}
	for i := range f.Nodes {
		if node := &f.Nodes[i]; slices.Contains(node.InternalIPs, address) || slices.Contains(node.ExternalIPs, address) {
			return node
		}
	}
	return nil
}
