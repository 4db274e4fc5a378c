package firewall

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// k3s's network policy controller, kube-router, sends the packets of each local pod to a chain for that pod.
// The walk uses an address that no pod has, so it does what such a chain does for a pod with no policy.

// policyAllowsMark is set on a packet that the policies allow. A later rule accepts it, ahead of the host's own rules.
const policyAllowsMark = 0x20000

var policyChains = []string{"KUBE-ROUTER-INPUT", "KUBE-ROUTER-FORWARD", "KUBE-ROUTER-OUTPUT"}

// throughPodChain imitates the pod's chain, if the rule jumps to one of policyChains. It reports whether that accepts the packet at once.
func (w *walk) throughPodChain(rule *evidence.Rule, s *state) (isAccepted bool) {
	p := w.packet
	isOfLocalPod := p.In == k3s.PodBridge || p.Out == k3s.PodBridge
	if !isOfLocalPod || p.UnknownToPolicies || !slices.Contains(policyChains, rule.Target) {
		return false
	}
	s.mark |= policyAllowsMark
	isKnownReply := p.Established && !s.untracked
	return p.Direction == Outbound || isKnownReply
}

// PoliciesOmit reports whether the policy controller has rules on the host, but none for the pod with this address.
// Its rules stay behind when it is disabled or cannot sync.
func (r *Rules) PoliciesOmit(pod netip.Addr) bool {
	const name = "KUBE-ROUTER-FORWARD"
	chain := cmp.Or(r.chains[chainID{evidence.IPTables, "filter", name}], r.chains[chainID{evidence.IPTablesLegacy, "filter", name}])
	return chain != nil && !slices.ContainsFunc(chain.Rules, func(rule evidence.Rule) bool {
		return strings.HasPrefix(rule.Target, "KUBE-POD-FW-") && (rule.From.Contains(pod) || rule.To.Contains(pod))
	})
}
