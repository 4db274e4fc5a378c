package sweep

import (
	"strings"

	"github.com/k3repro/k3repro/pkg/evidence"
)

const longestDetail = 600

// path is a check between two nodes.
type path struct {
	check    evidence.SweepCheck
	from, to *node
}

// shortfall holds the outcomes of the attempts that failed or could not be tried.
type shortfall map[path]outcome

func shortfalls(attempts []*attempt) shortfall {
	short := shortfall{}
	for _, a := range attempts {
		key := path{a.check.id, a.from, a.to}
		if a.outcome.known() && a.outcome.status != evidence.SweepPassed && !a.outcome.optional && !short[key].failed() {
			short[key] = a.outcome
		}
	}
	return short
}

// beneath gives the reason not to judge an attempt, if a simpler check that it rests on fails between two nodes.
// A late attempt also needs that check to have been tried.
func (s shortfall) beneath(a *attempt, from, to *node) outcome {
	for _, simpler := range a.check.over {
		switch o := s[path{simpler, from, to}]; {
		case o.failed() && simpler == evidence.SweepPodTraffic:
			return notChecked("no pod traffic passes between them")
		case o.failed():
			return notChecked("%s fails between them too", simpler)
		case o.known() && a.check.late:
			return o
		}
	}
	return outcome{}
}

func (s *Sweep) results(attempts []*attempt) []evidence.SweepResult {
	short := shortfalls(attempts)
	// hindered nodes fail something simpler that a forwarded NodePort needs.
	hindered := map[*node]bool{}
	for _, a := range attempts {
		isPlainNodePort := a.check.id == evidence.SweepNodePort && a.check.part == ""
		if a.outcome.failed() && (isPlainNodePort || a.check.id == evidence.SweepPodTraffic || a.check.id == evidence.SweepNodeToPod) {
			hindered[a.from], hindered[a.to] = true, true
		}
	}
	all := make([]evidence.SweepResult, len(attempts))
	for i, a := range attempts {
		o := a.outcome
		if simpler := short.beneath(a, a.from, a.to); o.failed() && simpler.known() {
			o = simpler
		}
		if o.failed() && a.check.part == evidence.SweepForwarded && (hindered[a.to] || hindered[s.backend]) {
			o = notChecked("simpler traffic on its way fails too")
		}
		all[i] = evidence.SweepResult{
			SweepAttempt: evidence.SweepAttempt{Check: a.check.id, From: a.from.name, To: a.to.name, Part: a.check.part, Server: a.server.String()},
			Status:       o.status,
			Optional:     o.optional,
			Policy:       a.policy,
			Detail:       strings.ToValidUTF8(o.detail[:min(len(o.detail), longestDetail)], ""),
		}
		if o.status == evidence.SweepPassed {
			all[i].Retries = a.failures
		}
	}
	return all
}
