package trial

import (
	"context"
	"slices"

	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// upheaval is something that happens to every cluster sooner or later.
type upheaval struct {
	events []string
	steps  []scenario.Step
}

// upheavals begin with one agent alone: a change that some nodes have yet to pick up
// splits the cluster then, and heals again once all have restarted.
func (j *judge) upheavals(agents []scenario.Target) (all []upheaval) {
	if len(agents) > 1 {
		all = append(all, upheaval{[]string{string(agents[0]) + " alone was rebooted"}, []scenario.Step{{Reboot: agents[:1]}}})
	}
	everywhere := upheaval{
		[]string{"k3s was restarted", "each node was rebooted"},
		[]scenario.Step{{RestartK3s: scenario.Targets{scenario.AllNodes}}, {Reboot: scenario.Targets{scenario.AllNodes}}},
	}
	if j.fix.MakesRoom {
		everywhere.events = append(everywhere.events, "a new agent joined")
		everywhere.steps = append(everywhere.steps, scenario.Step{AddAgent: &scenario.AddAgent{Name: "durable-newcomer"}})
	}
	return append(all, everywhere)
}

// judgeDurability judges a fix that works again after each upheaval.
func (j *judge) judgeDurability(ctx context.Context) (_ string, err error) {
	var found judgement
	var events []string
	for _, u := range j.upheavals(j.subject.look(ctx).agents) {
		j.outcome.Verdict = "" // An error from here on leaves none.
		if err := j.subject.apply(ctx, u.steps, func() {}); err != nil {
			return "", err
		}
		if found, err = j.judgePhase(ctx, phase{goal: allWorks, evidence: afterEvidence}); err != nil {
			return "", err
		}
		j.recordVerdict(found)
		if events = append(events, u.events...); !found.met() {
			j.outcome.Reasons = slices.Insert(j.outcome.Reasons, 0, "it held only until "+say.List(u.events))
			break
		}
	}
	if j.outcome.Durable = new(found.met()); found.met() {
		j.outcome.Reasons = append(j.outcome.Reasons, "it still held after "+say.List(events))
	}
	return j.meetExpectation(ctx, found)
}
