package report

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/result"
)

const (
	// apiProbe is the name of the one probe that is not pod traffic.
	apiProbe = "API"
	maxTicks = 8
	maxGaps  = 12
)

// timeline has a lane for each cluster, on a common scale. Each lane starts at its own first stage.
type timeline struct {
	Lanes []lane
	Ticks []segment
}

type lane struct {
	Name                     string
	Stages, Traffic, APIDown []segment
}

// segment is placed in percent of the timeline's width.
type segment struct {
	Left, Width        float64
	Kind, Label, Title string
}

// Timeline has no lanes if no stage began.
func (s scenarioView) Timeline() timeline {
	clusters := lists.Filter(s.Scenario.Fixes, func(f result.Fix) bool { return len(f.Stages) > 0 })
	if len(clusters) == 0 && len(s.Stages) > 0 {
		clusters = []result.Fix{{Name: s.Name, Stages: s.Stages}}
	}
	longest := 1.0
	for _, c := range clusters {
		for _, stage := range c.Stages {
			longest = max(longest, stage.Started.Sub(c.Stages[0].Started).Seconds()+float64(stage.Duration))
		}
	}
	return timeline{lists.Map(clusters, func(c result.Fix) lane { return laneOf(c, longest) }), ticksUpTo(longest)}
}

func laneOf(c result.Fix, scale float64) lane {
	at := func(start time.Time, length result.Seconds) segment {
		left := min(100, max(0, 100*start.Sub(c.Stages[0].Started).Seconds()/scale))
		return segment{Left: left, Width: min(100-left, 100*float64(length)/scale)}
	}
	l := lane{Name: c.Name}
	for _, stage := range c.Stages {
		part := at(stage.Started, stage.Duration)
		part.Kind = fmt.Sprintf("%s %s", stage.Name, stage.Status)
		part.Title = fmt.Sprintf("%s: %s in %s. %s", stage.Name, stage.Status, duration(stage.Duration), stage.Detail)
		// A character takes about 0.8 percent of the width.
		for _, label := range []string{duration(stage.Duration), fmt.Sprintf("%s %s", stage.Name, duration(stage.Duration))} {
			if float64(len(label))*0.8+1 < part.Width {
				part.Label = label
			}
		}
		l.Stages = append(l.Stages, part)
	}
	if c.Cost == nil {
		return l
	}
	for _, gap := range c.Cost.Gaps {
		part := at(gap.Started, gap.Duration)
		part.Title = fmt.Sprintf("%s: %s", gap.Probe, duration(gap.Duration))
		if gap.Probe == apiProbe {
			l.APIDown = append(l.APIDown, part)
		} else {
			l.Traffic = append(l.Traffic, part)
		}
	}
	return l
}

func ticksUpTo(seconds float64) []segment {
	step := 3600.0
	for _, round := range []float64{1800, 600, 300, 120, 60, 30, 15, 10, 5, 1} {
		if seconds/round <= maxTicks {
			step = round
		}
	}
	step = max(step, seconds/maxTicks)
	var ticks []segment
	for at := 0.0; at < seconds*0.97; at += step {
		ticks = append(ticks, segment{Left: 100 * at / seconds, Label: duration(result.Seconds(at))})
	}
	return ticks
}

// Details are a fix's stages, its longest gaps, and the findings that remained.
func (f fixView) Details() []fact {
	var gaps []fact
	if f.Cost != nil {
		longestFirst := func(a, b result.Gap) int { return cmp.Compare(b.Duration, a.Duration) }
		for _, gap := range slices.SortedStableFunc(slices.Values(f.Cost.Gaps), longestFirst) {
			start := gap.Started.UTC().Format("15:04:05 UTC")
			gaps = append(gaps, fact{"Gap", fmt.Sprintf("%s from %s: %s", duration(gap.Duration), start, gap.Probe)})
		}
	}
	facts := slices.Concat(stageFacts(f.Stages), limited(maxGaps, gaps), f.FoundAfterwards())
	return nonEmpty(append(facts, fact{"Logs and evidence", f.Folder}))
}

func stageFacts(stages []result.Stage) (facts []fact) {
	for _, stage := range stages {
		text := fmt.Sprintf("%s in %s", stage.Status, duration(stage.Duration))
		if stage.Detail != "" {
			text += ": " + stage.Detail
		}
		facts = append(facts, fact{"Stage " + string(stage.Name), text})
	}
	return facts
}
