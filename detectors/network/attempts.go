package network

import (
	"slices"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// toOutside picks a host's attempts whose packets go from its pods to outside the cluster.
func toOutside(f *rule.Facts, host *evidence.Host, tried rule.Attempts) rule.Attempts {
	outside := tried.Of(evidence.SweepEgress)
	if slices.Contains(nodesOfCoreDNS(f), host.Node) {
		outside = append(outside, tried.Part(evidence.SweepOutsideName)...)
	}
	return outside
}

// whileFailing is a rule's Now: the checks on the message's node decide.
func whileFailing(checks ...evidence.SweepCheck) func(*rule.Facts, detector.Message) rule.State {
	return func(f *rule.Facts, msg detector.Message) rule.State {
		return triedByNode(f)[msg.Node].Of(checks...).State()
	}
}

// triedByNode has every attempt under "", since an unknown node may be any.
var triedByNode = rule.Once(func(f *rule.Facts) map[string]rule.Attempts {
	all := f.Tried(evidence.SweepChecks()...)
	index := all.ByNode()
	index[""] = all
	return index
})

// wasTried reports whether the sweep tried a check on the message's node. Its result then outranks the message.
func wasTried(f *rule.Facts, msg detector.Message, check evidence.SweepCheck) bool {
	node := msg.Node
	if f.Node(node) == nil {
		node = ""
	}
	return slices.ContainsFunc(triedByNode(f)[node], func(r evidence.SweepResult) bool { return r.Check == check })
}

// untilPassing is whileFailing for a message that a failing check does not bear out, as another fault may fail it.
func untilPassing(checks ...evidence.SweepCheck) func(*rule.Facts, detector.Message) rule.State {
	return func(f *rule.Facts, msg detector.Message) rule.State {
		if whileFailing(checks...)(f, msg) == rule.Gone {
			return rule.Gone
		}
		return rule.Unknown
	}
}

// errorIfFailing is a rule's Amend: a warning that failing checks bear out is an error.
func errorIfFailing(checks ...evidence.SweepCheck) func(rule.Match, *detector.Finding) {
	return func(m rule.Match, found *detector.Finding) {
		failed := m.Facts.Tried(checks...).Failed()
		if slices.ContainsFunc(m.Nodes, func(node string) bool { return len(failed.At(node)) > 0 }) {
			found.Severity = detector.Error
		}
	}
}
