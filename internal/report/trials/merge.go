// Package trials merges the results of the trials of a run, and the reports of its shards.
// A trial's result is a scenario with at most one fix.
package trials

import (
	"cmp"
	"slices"
	"time"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// Both lists go from best to worst.
var (
	outcomes = []result.Outcome{result.Passed, result.UnexpectedVerdict, result.Misdiagnosed, result.NotReproduced, result.Error}
	verdicts = []scenario.Verdict{scenario.Fixed, scenario.Ineffective, scenario.Harmful}
)

// worst returns the trial with the worst result, so that good trials never hide a bad one.
func worst(trials []result.Scenario) result.Scenario {
	if failed := lists.Filter(trials, func(trial result.Scenario) bool { return trial.MachineFailure }); len(failed) > 0 {
		trials = failed
	}
	return slices.MaxFunc(trials, func(a, b result.Scenario) int {
		return cmp.Or(
			slices.Index(outcomes, a.Outcome)-slices.Index(outcomes, b.Outcome),
			slices.Index(verdicts, fixOf(a).Verdict)-slices.Index(verdicts, fixOf(b).Verdict),
		)
	})
}

func fixOf(trial result.Scenario) result.Fix {
	if len(trial.Fixes) == 0 {
		return result.Fix{}
	}
	return trial.Fixes[0]
}

// Merge combines the results of trials into one result for each scenario.
func Merge(trials []result.Scenario) []result.Scenario {
	return lists.Map(lists.GroupBy(trials, func(trial result.Scenario) string { return trial.Name }), mergeScenario)
}

func mergeScenario(trials []result.Scenario) result.Scenario {
	s := worst(trials)
	if s.Outcome == result.Passed {
		s = trials[0]
	}
	s.Stages = slices.DeleteFunc(slices.Clone(s.Stages), func(stage result.Stage) bool { return stage.Name.OfFix() })
	s.Clusters, s.Reproduced, s.Images, s.Fixes, s.Duration = 0, 0, nil, []result.Fix{}, span(trials)
	for _, trial := range trials {
		s.Clusters += trial.Clusters
		s.Reproduced += trial.Reproduced
		s.Offline = s.Offline || trial.Offline
		s.Images = lists.Unique(append(s.Images, trial.Images...))
	}
	for _, runs := range lists.GroupBy(trials, func(trial result.Scenario) string { return fixOf(trial).Name }) {
		if len(runs[0].Fixes) > 0 {
			s.Fixes = append(s.Fixes, mergeFix(runs))
		}
	}
	return s
}

// span is the time from the first stage of any trial to the end of the last.
func span(trials []result.Scenario) result.Seconds {
	var first, last time.Time
	for _, trial := range trials {
		for _, stage := range trial.Stages {
			if first.IsZero() || stage.Started.Before(first) {
				first = stage.Started
			}
			if end := stage.Started.Add(stage.Duration.Duration()); end.After(last) {
				last = end
			}
		}
	}
	return result.SecondsOf(last.Sub(first))
}

func mergeFix(runs []result.Scenario) result.Fix {
	fix := fixOf(worst(runs))
	if len(runs) == 1 {
		return fix
	}
	repeats := &result.Repeats{Runs: len(runs), Verdicts: map[scenario.Verdict]int{}}
	var recoveries, gaps, downtimes []result.Seconds
	for _, run := range runs {
		if verdict := fixOf(run).Verdict; verdict != "" {
			repeats.Verdicts[verdict]++
		}
		if cost := fixOf(run).Cost; cost != nil {
			gaps, downtimes = append(gaps, cost.LongestTrafficGap), append(downtimes, cost.APIDowntime)
			if cost.TimeToRecover != nil {
				recoveries = append(recoveries, *cost.TimeToRecover)
			}
		}
	}
	repeats.TimeToRecover, repeats.LongestTrafficGap, repeats.APIDowntime = spread(recoveries), spread(gaps), spread(downtimes)
	fix.Repeats = repeats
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

// NotRun marks a trial as never started.
func NotRun(trial result.Scenario, why string) result.Scenario {
	trial.Outcome, trial.Reason, trial.Fixes = result.Error, why, slices.Clone(trial.Fixes)
	for i := range trial.Fixes {
		trial.Fixes[i].Outcome, trial.Fixes[i].Reasons = result.Error, []string{"not started"}
	}
	return trial
}
