package sweep

import (
	"context"
	"strings"
)

// spareForwarding keeps new pods off each node whose ip_forward is 0. The bridge plugin turns
// that on for every pod that it adds, so the sweep would change the host and hide its fault.
func (s *Sweep) spareForwarding(ctx context.Context) error {
	if err := s.awaitPods(ctx, onHost); err != nil {
		return err
	}
	off := map[string]bool{}
	err := s.OnHosts(ctx, "cat /proc/sys/net/ipv4/ip_forward\n", func(node string, output []byte, _ error) {
		off[node] = strings.TrimSpace(string(output)) == "0"
	})
	for _, n := range s.nodes {
		if n.forwardingOff = off[n.name]; n.forwardingOff && !n.noPods.known() {
			n.noPods = notChecked("ip_forward is 0 on %s, and a new pod there would turn it on", n.name)
		}
	}
	return err
}

// unforwarded fails traffic between two nodes of which one forwards nothing.
func (a *attempt) unforwarded() outcome {
	for _, n := range []*node{a.from, a.to} {
		if n.forwardingOff && a.from != a.to {
			return failed("ip_forward is 0 on %s", n.name)
		}
	}
	return outcome{}
}
