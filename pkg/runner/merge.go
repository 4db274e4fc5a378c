package runner

import (
	"errors"
	"slices"
	"time"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/lab/trial"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

func neverStarted(why error) trial.Result {
	_, isMachine := errors.AsType[cluster.MachineError](why)
	return trial.Result{
		Scenario: result.Scenario{Outcome: result.Error, Reason: why.Error(), MachineFailure: isMachine},
		Fix:      result.Fix{Outcome: result.Error, Reasons: []string{"not started"}},
	}
}

// severity ranks results, so that one bad cluster is never hidden by good ones.
func severity(r trial.Result) int {
	outcomes := []result.Outcome{result.Passed, result.UnexpectedVerdict, result.Misdiagnosed, result.NotReproduced, result.Error}
	rank := 4*slices.Index(outcomes, r.Scenario.Outcome) + slices.Index([]scenario.Verdict{scenario.Fixed, scenario.Ineffective, scenario.Harmful}, r.Fix.Verdict)
	if r.Scenario.MachineFailure {
		rank += 100
	}
	return rank
}

// worst is the first of the worst results.
func worst(results []trial.Result) trial.Result {
	return slices.MaxFunc(results, func(a, b trial.Result) int { return severity(a) - severity(b) })
}

// merge makes one scenario's result of its trials'.
func merge(plans []trial.Plan, results []trial.Result) result.Scenario {
	spec := plans[0].Scenario
	s := worst(results).Scenario
	if s.Outcome == result.Passed {
		s = results[0].Scenario
	}
	s.Name, s.Summary, s.Deadlines = string(spec.Name), spec.Summary, trial.Deadlines(spec)
	s.Stages = s.Stages[:min(3, len(s.Stages))]
	s.Clusters, s.Reproduced, s.Images, s.Fixes = 0, 0, nil, []result.Fix{}

	var first, last time.Time
	byFix := map[*scenario.Fix][]trial.Result{}
	for i, r := range results {
		byFix[plans[i].Fix] = append(byFix[plans[i].Fix], r)
		s.Clusters += r.Scenario.Clusters
		s.Reproduced += r.Scenario.Reproduced
		for _, image := range r.Scenario.Images {
			if !slices.Contains(s.Images, image) {
				s.Images = append(s.Images, image)
			}
		}
		for _, stage := range r.Scenario.Stages {
			if first.IsZero() || stage.Started.Before(first) {
				first = stage.Started
			}
			if end := stage.Started.Add(stage.Duration.Duration()); end.After(last) {
				last = end
			}
		}
	}
	s.Duration = result.SecondsOf(last.Sub(first))
	for i := range spec.Fixes {
		s.Fixes = append(s.Fixes, mergeFix(&spec.Fixes[i], byFix[&spec.Fixes[i]]))
	}
	return s
}

func mergeFix(spec *scenario.Fix, runs []trial.Result) result.Fix {
	fix := worst(runs).Fix
	fix.Name, fix.Summary, fix.Expected, fix.Unsupported = string(spec.Name), spec.Summary, spec.Expected(), spec.Unsupported
	if len(runs) == 1 {
		return fix
	}
	fix.Repeats = &result.Repeats{Runs: len(runs), Verdicts: map[scenario.Verdict]int{}}
	var recoveries, gaps, downtimes []result.Seconds
	for _, run := range runs {
		if run.Fix.Verdict != "" {
			fix.Repeats.Verdicts[run.Fix.Verdict]++
		}
		if cost := run.Fix.Cost; cost != nil {
			gaps, downtimes = append(gaps, cost.LongestTrafficGap), append(downtimes, cost.APIDowntime)
			if cost.TimeToRecover != nil {
				recoveries = append(recoveries, *cost.TimeToRecover)
			}
		}
	}
	fix.Repeats.TimeToRecover, fix.Repeats.LongestTrafficGap, fix.Repeats.APIDowntime = spread(recoveries), spread(gaps), spread(downtimes)
	return fix
}

func spread(times []result.Seconds) *result.Spread {
	if len(times) == 0 {
		return nil
	}
	slices.Sort(times)
	n := len(times)
	return &result.Spread{Min: times[0], Median: result.SecondsOf(((times[(n-1)/2] + times[n/2]) / 2).Duration()), Max: times[n-1]}
}
