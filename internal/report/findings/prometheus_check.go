package findings

import (
	"github.com/k3repro/k3repro/pkg/evidence"
)

// checkGauges have no sample for a check that was not asked for, or does not apply.
func (r *Report) checkGauges() []gauge {
	failed := newGauge("check_failed", "Attempts of a check that failed, by the node that they ran from.")
	untried := newGauge("check_untried", "Attempts of a check that were asked for and could not be made.")
	retried := newGauge("check_retried", "Attempts of a check that passed only on a later try.")
	type cell struct{ check, node string }
	var cells []cell
	tallies, retries := map[cell]*tally{}, map[cell]int{}
	for _, result := range r.Sweep {
		if result.Optional {
			continue
		}
		at := cell{string(result.Check), oneLine(result.From)}
		if tallies[at] == nil {
			cells, tallies[at] = append(cells, at), &tally{}
		}
		tallies[at].add(result.Status)
		retries[at] += min(1, result.Retries)
	}
	for _, at := range cells {
		counted, labels := tallies[at], []string{"check", at.check, "node", at.node}
		failed.add(counted.failed, labels...)
		untried.add(counted.all-counted.failed-counted.passed, labels...)
		retried.add(retries[at], labels...)
	}
	ran := newGauge("last_check_timestamp_seconds", "When the checks were made.")
	if len(cells) > 0 && !r.ev.CollectedAt.IsZero() {
		ran.add(int(r.ev.CollectedAt.Unix()))
	}
	return append(r.answerGauges(), failed, untried, retried, ran)
}

func (r *Report) answerGauges() []gauge {
	loss := newGauge("pair_loss_ratio", "The share of new connections between two nodes' pods that check --for lost.")
	outage := newGauge("pair_longest_outage_seconds", "The longest time in which check --for lost all of them.")
	opens := newGauge("connection_opens", "Whether the connection of check --from opens. It is absent if that is not known.")
	regressions := newGauge("regressions", "What got worse since the check that --against names.")
	if r.Traffic != nil {
		for _, pair := range r.Traffic.Pairs {
			if labels := []string{"node", oneLine(pair.From), "peer", oneLine(pair.To)}; pair.Tried > 0 {
				loss.addFloat(pair.Loss(), labels...)
				outage.addFloat(pair.LongestOutage.Seconds(), labels...)
			}
		}
	}
	if c := r.Connection; c != nil && c.Status() != evidence.SweepNotChecked {
		value := map[evidence.SweepStatus]int{evidence.SweepPassed: 1}[c.Status()]
		opens.add(value, "from", oneLine(c.From.Namespace+"/"+c.From.Name), "to", oneLine(c.To))
	}
	if r.Comparison != nil {
		regressions.add(len(r.Comparison.Worse))
	}
	return []gauge{loss, outage, opens, regressions}
}
