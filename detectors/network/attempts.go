package network

import (
	"slices"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

// attempts are results of real traffic, each passed or failed.
type attempts []evidence.SweepResult

// swept gives the sweep's attempts at some checks.
func swept(f *rule.Facts, checks ...evidence.SweepCheck) attempts {
	return attempts(f.Sweep).where(func(r evidence.SweepResult) bool {
		return r.Status != evidence.SweepNotChecked && slices.Contains(checks, r.Check)
	})
}

func (a attempts) where(keep func(evidence.SweepResult) bool) attempts {
	var kept attempts
	for _, result := range a {
		if keep(result) {
			kept = append(kept, result)
		}
	}
	return kept
}

func (a attempts) failed() attempts {
	return a.where(func(r evidence.SweepResult) bool { return r.Status == evidence.SweepFailed })
}

func (a attempts) of(checks ...evidence.SweepCheck) attempts {
	return a.where(func(r evidence.SweepResult) bool { return slices.Contains(checks, r.Check) })
}

func (a attempts) part(part evidence.SweepPart) attempts {
	return a.where(func(r evidence.SweepResult) bool { return r.Part == part })
}

// at keeps those with an end on a node. An unknown node may be any.
func (a attempts) at(node string) attempts {
	return a.where(func(r evidence.SweepResult) bool { return node == "" || r.From == node || r.To == node })
}

func (a attempts) acrossNodes() attempts { return a.where(crossesNodes) }

func (a attempts) withinNodes() attempts {
	return a.where(func(r evidence.SweepResult) bool { return r.From == r.To })
}

func crossesNodes(r evidence.SweepResult) bool { return r.To != "" && r.From != r.To }

// state is that of a fault which would make the attempts fail.
func (a attempts) state() rule.State {
	if len(a) == 0 {
		return rule.Unknown
	}
	return rule.HoldsIf(len(a.failed()) > 0)
}

func (a attempts) anyPassed() bool { return len(a.failed()) < len(a) }

// ends gives the nodes at both ends.
func (a attempts) ends() []string {
	var nodes []string
	for _, result := range a {
		nodes = append(nodes, result.From, result.To)
	}
	return say.Names(nodes)
}

func (a attempts) senders() []string {
	var nodes []string
	for _, result := range a {
		nodes = append(nodes, result.From)
	}
	return say.Names(nodes)
}

// byNode lets work on each host stay in proportion to that host's attempts.
func (a attempts) byNode() map[string]attempts {
	index := map[string]attempts{}
	for _, result := range a {
		index[result.From] = append(index[result.From], result)
		if crossesNodes(result) {
			index[result.To] = append(index[result.To], result)
		}
	}
	return index
}

func (a attempts) quotes() []evidence.Quote {
	var quotes []evidence.Quote
	for _, result := range a {
		text := string(result.Check)
		if result.Part != "" {
			text += " (" + string(result.Part) + ")"
		}
		text += " from " + result.From
		if result.To != "" {
			text += " to " + result.To
		}
		text += " " + string(result.Status)
		if result.Detail != "" {
			text += ": " + result.Detail
		}
		quotes = append(quotes, evidence.Quote{Source: evidence.Source{Name: "sweep"}, Text: text})
	}
	return message.Few(quotes)
}

// toOutside picks a host's attempts whose packets go from its pods to outside the cluster.
func toOutside(f *rule.Facts, host *evidence.Host, tried attempts) attempts {
	outside := tried.of(evidence.SweepEgress)
	if slices.Contains(nodesOfCoreDNS(f), host.Node) {
		outside = append(outside, tried.part(evidence.SweepOutsideName)...)
	}
	return outside
}

// whileFailing is a rule's Now: the checks on the message's node decide.
func whileFailing(checks ...evidence.SweepCheck) func(*rule.Facts, detector.Message) rule.State {
	return func(f *rule.Facts, c detector.Message) rule.State {
		return triedByNode(f)[c.Node].of(checks...).state()
	}
}

// triedByNode has every attempt under "", since an unknown node may be any.
var triedByNode = rule.Once(func(f *rule.Facts) map[string]attempts {
	all := swept(f, evidence.SweepChecks()...)
	index := all.byNode()
	index[""] = all
	return index
})

// wasTried reports whether the sweep tried a check on the message's node. Its result then outranks the message.
func wasTried(f *rule.Facts, c detector.Message, check evidence.SweepCheck) bool {
	node := c.Node
	if f.Node(node) == nil {
		node = ""
	}
	return slices.ContainsFunc(triedByNode(f)[node], func(r evidence.SweepResult) bool { return r.Check == check })
}

// untilPassing is whileFailing for a message that a failing check does not bear out, as another fault may fail it.
func untilPassing(checks ...evidence.SweepCheck) func(*rule.Facts, detector.Message) rule.State {
	return func(f *rule.Facts, c detector.Message) rule.State {
		if whileFailing(checks...)(f, c) == rule.Gone {
			return rule.Gone
		}
		return rule.Unknown
	}
}

// errorIfFailing is a rule's Amend: a warning that failing checks bear out is an error.
func errorIfFailing(checks ...evidence.SweepCheck) func(rule.Match, *detector.Finding) {
	return func(m rule.Match, found *detector.Finding) {
		failed := swept(m.Facts, checks...).failed()
		if slices.ContainsFunc(m.Nodes, func(node string) bool { return len(failed.at(node)) > 0 }) {
			found.Severity = detector.Error
		}
	}
}
