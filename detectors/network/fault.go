package network

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/detectors/internal/hostfirewall"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

// fault is something wrong in one host's state.
type fault struct {
	// node, and the culprit's host, are set by faultsOfHosts.
	node string
	// reason is empty for the first of its check's Reasons.
	reason     detector.Reason
	attributes map[string]string
	message    string
	details    []string
	quotes     []evidence.Quote
	culprit    detector.Culprit
	// drop is set for a rule that stops pods' packets. It gives the culprit and the fixes.
	drop *hostfirewall.Drop
	// failed are the attempts that confirm it, and make it an error.
	failed evidence.Attempts
	// doubt says why it is only a warning. If it is empty, the reason is that no traffic failed.
	doubt string
	fixes []rule.Fix
}

// kind is the same for the faults that one finding reports.
func (x *fault) kind() string { return fmt.Sprint(x.reason, x.attributes, len(x.failed) > 0) }

// report returns one finding for the faults of each kind, since one policy or image usually puts the same fault on every node.
func report(f *rule.Facts, faults []*fault) []detector.Finding {
	return lists.Map(lists.GroupBy(faults, (*fault).kind), func(alike []*fault) detector.Finding { return findingOf(f, alike) })
}

func findingOf(f *rule.Facts, alike []*fault) detector.Finding {
	first := alike[0]
	found := detector.Finding{
		Reason: first.reason, Attributes: first.attributes, Severity: detector.Warning, Message: first.message, Details: first.details,
	}
	// A command with one node's addresses or devices would be wrong on another.
	var nodes, sameFix []string
	var drops []hostfirewall.Drop
	firstAdvice := f.On().Advise(first.fixes...)
	for _, x := range alike {
		nodes, found.Evidence = append(nodes, x.node), append(found.Evidence, x.quotes...)
		if x.culprit != (detector.Culprit{}) {
			found.Culprits = append(found.Culprits, x.culprit)
		}
		if x.drop != nil {
			drops = append(drops, *x.drop)
		}
		if reflect.DeepEqual(f.On().Advise(x.fixes...), firstAdvice) {
			sameFix = append(sameFix, x.node)
		}
	}
	if others := slices.DeleteFunc(say.Names(nodes), func(node string) bool { return node == first.node }); len(others) > 0 {
		found.Details = append(found.Details, say.Have(others...)+" a fault of the same kind.")
	}
	if len(first.failed) > 0 {
		found.Severity, found.Evidence = detector.Error, append(found.Evidence, first.failed[:1].Quotes()...)
	} else {
		found.Details = append(found.Details, cmp.Or(first.doubt, "This is based only on the host's state. No traffic was seen to fail."))
	}
	found.Objects, found.Fixes = say.NodeRefs(nodes...), f.On(sameFix...).Advise(first.fixes...)
	if len(drops) > 0 {
		hostfirewall.Blame(&found, acceptPodRange, drops...)
	}
	return found
}

// hostCheck is given a host, and the attempts with an end on it. It returns nil if it finds no fault.
type hostCheck func(*rule.Facts, *evidence.Host, evidence.Attempts) *fault

func onEachHost(check hostCheck) func(*rule.Facts) []detector.Finding {
	return func(f *rule.Facts) []detector.Finding { return report(f, faultsOfHosts(f, check)) }
}

func faultsOfHosts(f *rule.Facts, check hostCheck) []*fault {
	var faults []*fault
	for _, host := range currentHosts(f) {
		if x := check(f, host, triedByNode(f)[host.Node]); x != nil {
			if x.culprit != (detector.Culprit{}) {
				x.culprit.Node, x.culprit.Input = host.Node, host.Input
			}
			x.node, faults = host.Node, append(faults, x)
		}
	}
	return faults
}

// sudo is rule.OnNodes for words that hold values of the evidence, which must not be read as a template.
func sudo(words ...string) rule.Command {
	return func(m rule.Match) []string {
		return []string{m.Facts.Distro().On("sudo "+shellescape.QuoteCommand(words), m.Nodes...)}
	}
}

// toOutside picks a host's attempts whose packets go from its pods to outside the cluster.
func toOutside(f *rule.Facts, host *evidence.Host, tried evidence.Attempts) evidence.Attempts {
	outside := tried.Of(evidence.SweepEgress)
	if slices.Contains(nodesOfCoreDNS(f), host.Node) {
		outside = append(outside, tried.Part(evidence.SweepOutsideName)...)
	}
	return outside
}

// triedByNode indexes the attempts by their ends. The key "" has them all, since an unknown node may be any node.
var triedByNode = rule.Once(func(f *rule.Facts) map[string]evidence.Attempts {
	all := f.Tried(evidence.SweepChecks()...)
	index := all.ByNode()
	index[""] = all
	return index
})

// wasTried reports whether the sweep tried a check on the message's node. Its result then counts instead of the message.
func wasTried(f *rule.Facts, msg message.Message, check evidence.SweepCheck) bool {
	node := msg.Node
	if f.Node(node) == nil {
		node = ""
	}
	return slices.ContainsFunc(triedByNode(f)[node], func(r evidence.SweepResult) bool { return r.Check == check })
}

// untilPassing is a rule's Now: the fault is gone if the checks pass on the message's node.
// Checks that fail prove nothing, since another fault may make them fail.
func untilPassing(checks ...evidence.SweepCheck) func(*rule.Facts, message.Message) rule.State {
	return func(f *rule.Facts, msg message.Message) rule.State {
		return rule.GoneIf(triedByNode(f)[msg.Node].Of(checks...).AllPassed())
	}
}

// withPeer keeps the attempts between a host and the peer of one of its links. An unknown peer may be any node.
func withPeer(tried evidence.Attempts, link firewall.Link) evidence.Attempts {
	if link.Peer == "" {
		return tried.AcrossNodes()
	}
	return tried.AcrossNodes().At(link.Peer)
}

// errorIfFailing is a rule's Amend. It makes a warning an error if the checks fail on one of its nodes.
func errorIfFailing(checks ...evidence.SweepCheck) func(rule.Match, *detector.Finding) {
	return func(m rule.Match, found *detector.Finding) {
		failed := m.Facts.Tried(checks...).Failed()
		if slices.ContainsFunc(m.Nodes, func(node string) bool { return len(failed.At(node)) > 0 }) {
			found.Severity = detector.Error
		}
	}
}
