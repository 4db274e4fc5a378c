package sweep

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// forwardingSysctl is a setting that the bridge plugin turns on whenever it adds a pod.
type forwardingSysctl struct{ name, path string }

var (
	forwardingIPv4 = forwardingSysctl{"ip_forward", "/proc/sys/net/ipv4/ip_forward"}
	forwardingIPv6 = forwardingSysctl{"IPv6 forwarding", "/proc/sys/net/ipv6/conf/all/forwarding"}
)

// createPodsWhereForwarding starts no pod on a node unless its forwarding is on. A new pod would turn it on, which changes the
// host and hides the fault. If the cluster refuses the host pod that reads the setting, pods start anyway, and Gaps reports that.
// No node waits for another's host pod.
func (s *Sweep) createPodsWhereForwarding(ctx context.Context) error {
	nodes, ctx := errgroup.WithContext(ctx)
	// The group's own limit would hold up the wait for the host pods, which would then count as stalled.
	turns := semaphore.NewWeighted(parallelism)
	inTurn := func(n *node, do func(context.Context, *node) error) {
		nodes.Go(func() error {
			if turns.Acquire(ctx, 1) != nil {
				return context.Cause(ctx)
			}
			defer turns.Release(1)
			return do(ctx, n)
		})
	}
	var hosts []*group
	for _, n := range s.nodes {
		if n.newPod.blocked.isSet() || n.hostRefused || slices.Contains(s.options.KnownToForward, n.name) {
			inTurn(n, s.createPods)
		} else {
			hosts = append(hosts, n.hostPod)
		}
	}
	waitErr := s.awaitGroups(ctx, hosts, s.options.RetryPeriod, func(host *group) { inTurn(host.node, s.createPodsIfForwarding) })
	return cmp.Or(nodes.Wait(), waitErr)
}

func (s *Sweep) createPodsIfForwarding(ctx context.Context, n *node) error {
	if obstacle := s.readForwarding(ctx, n); obstacle.isSet() {
		n.newPod.block(obstacle)
		n.standingPod.block(obstacle)
		return context.Cause(ctx)
	}
	return s.createPods(ctx, n)
}

// readForwarding returns the reason to start no pod on the node, if there is one.
// It also checks that the hostPort is free, because the new pod would take over the traffic of its present user.
func (s *Sweep) readForwarding(ctx context.Context, n *node) outcome {
	if obstacle := n.hostPod.obstacle(); obstacle.isSet() {
		return obstacle
	}
	sysctls, script := n.forwardingSysctls(), "cat"
	for _, setting := range sysctls {
		script += " " + setting.path
	}
	const taken = "taken"
	if !s.noHostPort(n).isSet() {
		script += fmt.Sprintf("\n! timeout 1 nc %s %d -e true 2>/dev/null || echo %s", shellescape.Quote(n.ownAddress()), s.hostPort, taken)
	}
	var why outcome
	for try := range 2 {
		pod, missing := s.podOf(n.hostPod)
		if why = missing; missing.isSet() {
			break
		}
		output, err := s.runScript(ctx, pod.Name, script+"\n", try+1)
		var settings string
		settings, n.hostPortTaken = strings.CutSuffix(string(output), taken+"\n")
		if values := strings.Fields(settings); len(values) == len(sysctls) {
			if off := slices.Index(values, "0"); off >= 0 {
				// Only the first IP family is tested, so only its setting can fail a check.
				if off == 0 {
					n.forwardingOff = sysctls[0].name
				}
				return notChecked("%s is 0 on %s, and a new pod there would turn it on", sysctls[off].name, n.name)
			}
			return outcome{}
		}
		why = execOutcome(err)
	}
	return notChecked("no pod is started on %s, since its ip_forward cannot be read first: %s", n.name, why.detail)
}

// forwardingSysctls returns the setting for each IP family of the node's pods.
func (n *node) forwardingSysctls() (sysctls []forwardingSysctl) {
	for _, text := range n.object.Spec.PodCIDRs {
		if subnet, err := netip.ParsePrefix(text); err == nil && subnet.Addr().Is6() {
			sysctls = append(sysctls, forwardingIPv6)
		} else {
			sysctls = append(sysctls, forwardingIPv4)
		}
	}
	if len(sysctls) == 0 {
		return []forwardingSysctl{forwardingIPv4}
	}
	return sysctls
}

// NotForwarding returns the nodes whose ip_forward was 0, among those that OnHosts cannot read.
func (s *Sweep) NotForwarding() (names []string) {
	for _, n := range s.nodes {
		if n.forwardingOff == forwardingIPv4.name && n.unprivileged.isSet() {
			names = append(names, n.name)
		}
	}
	return names
}

// Gaps reports the nodes where the sweep started pods without reading ip_forward first.
func (s *Sweep) Gaps() []evidence.Gap {
	var unseen []string
	var why string
	for _, n := range s.nodes {
		if n.hostRefused && len(s.podsOf(n.newPod))+len(s.podsOf(n.standingPod)) > 0 {
			unseen, why = append(unseen, n.name), n.hostPod.blocked.detail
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

// forwardingFailure fails an attempt between two nodes if forwarding is off on either.
func (a *attempt) forwardingFailure() outcome {
	for _, n := range []*node{a.from, a.to} {
		if n.forwardingOff != "" && a.from != a.to {
			return failed("%s is 0 on %s", n.forwardingOff, n.name)
		}
	}
	return outcome{}
}
