package sweep

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// forwardingSwitch is a setting that the bridge plugin turns on for every pod that it adds.
type forwardingSwitch struct{ name, path string }

var (
	forwardingIPv4 = forwardingSwitch{"ip_forward", "/proc/sys/net/ipv4/ip_forward"}
	forwardingIPv6 = forwardingSwitch{"IPv6 forwarding", "/proc/sys/net/ipv6/conf/all/forwarding"}
)

// spareForwarding keeps new pods off each node that is not seen to forward. There, a new pod would change the host and hide its fault.
// Only where the cluster's rules forbid the look are pods started without it, and Gaps then says so.
func (s *Sweep) spareForwarding(ctx context.Context) error {
	needsLook := func(n *node) bool {
		return !n.fresh.barred.known() && !n.hostRefused && !slices.Contains(s.options.KnownToForward, n.name)
	}
	var hosts []*group
	for _, n := range s.nodes {
		if needsLook(n) {
			hosts = append(hosts, n.host)
		}
	}
	if err := s.awaitGroups(ctx, hosts, s.options.Patience); err != nil {
		return err
	}
	return s.eachNode(ctx, func(ctx context.Context, n *node) error {
		if !needsLook(n) {
			return nil
		}
		if obstacle := s.readForwarding(ctx, n); obstacle.known() {
			n.fresh.bar(obstacle)
			n.standing.bar(obstacle)
		}
		return context.Cause(ctx)
	})
}

// readForwarding gives the reason to start no pod on the node, if there is one.
// It also looks whether the hostPort is free, since the new pod would take the traffic of whatever has it.
func (s *Sweep) readForwarding(ctx context.Context, n *node) outcome {
	if obstacle := n.host.obstacle(); obstacle.known() {
		return obstacle
	}
	switches, script := n.forwardingSwitches(), "cat"
	for _, setting := range switches {
		script += " " + setting.path
	}
	const taken = "taken"
	if !s.noHostPort(n).known() {
		script += fmt.Sprintf("\n! timeout 1 nc %s %d -e true 2>/dev/null || echo %s", shellescape.Quote(n.ownAddress()), s.hostPort, taken)
	}
	var why outcome
	for try := range 2 {
		pod, missing := s.podOf(n.host)
		if why = missing; missing.known() {
			break
		}
		output, err := s.exec(ctx, execution{pod: pod.Name, command: shell, script: script + "\n", startLimit: startLimit(try + 1), limit: scriptLimit})
		var settings string
		settings, n.hostPortTaken = strings.CutSuffix(string(output), taken+"\n")
		if values := strings.Fields(settings); len(values) == len(switches) {
			if off := slices.Index(values, "0"); off >= 0 {
				// Only the first family's traffic is tried, so only that can be said to fail.
				if off == 0 {
					n.forwardingOff = switches[0].name
				}
				return notChecked("%s is 0 on %s, and a new pod there would turn it on", switches[off].name, n.name)
			}
			return outcome{}
		}
		why = execOutcome(err)
	}
	return notChecked("no pod is started on %s, since its ip_forward cannot be read first: %s", n.name, why.detail)
}

// forwardingSwitches are those of the IP families that the node's pods have.
func (n *node) forwardingSwitches() (switches []forwardingSwitch) {
	for _, text := range n.object.Spec.PodCIDRs {
		if subnet, err := netip.ParsePrefix(text); err == nil && subnet.Addr().Is6() {
			switches = append(switches, forwardingIPv6)
		} else {
			switches = append(switches, forwardingIPv4)
		}
	}
	if len(switches) == 0 {
		return []forwardingSwitch{forwardingIPv4}
	}
	return switches
}

// NotForwarding names the nodes whose ip_forward was 0, and that OnHosts cannot read.
func (s *Sweep) NotForwarding() (names []string) {
	for _, n := range s.nodes {
		if n.forwardingOff == forwardingIPv4.name && n.notRoot.known() {
			names = append(names, n.name)
		}
	}
	return names
}

// Gaps says on which nodes the sweep's pods may have turned forwarding on unseen.
func (s *Sweep) Gaps() []evidence.Gap {
	var unseen []string
	var why string
	for _, n := range s.nodes {
		if n.hostRefused && len(s.podsOf(n.fresh))+len(s.podsOf(n.standing)) > 0 {
			unseen, why = append(unseen, n.name), n.host.barred.detail
		}
	}
	if len(unseen) == 0 {
		return nil
	}
	return []evidence.Gap{{
		What:   "ip_forward on " + say.Nodes(unseen...),
		Reason: "if it was 0, the check's pods have turned it on and hidden that fault; it could not be read first, since " + why,
	}}
}

// unforwarded fails traffic between two nodes of which one forwards nothing.
func (a *attempt) unforwarded() outcome {
	for _, n := range []*node{a.from, a.to} {
		if n.forwardingOff != "" && a.from != a.to {
			return failed("%s is 0 on %s", n.forwardingOff, n.name)
		}
	}
	return outcome{}
}
