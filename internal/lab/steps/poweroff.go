package steps

import (
	"context"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

var stopNodeVerb = verb{
	describe: func(p *plan, step scenario.Step) result.Step {
		return p.powerOff(step.StopNode)
	},
	run: func(ctx context.Context, r Runner, step scenario.Step) error {
		return r.each(ctx, step.StopNode, func(ctx context.Context, m *cluster.Machine) error {
			return r.Cluster.Stop(ctx, m, r.DeclaresDead)
		})
	},
}

var retireVerb = verb{
	describe: func(p *plan, step scenario.Step) result.Step {
		return p.powerOff(step.Retire)
	},
	run: func(ctx context.Context, r Runner, step scenario.Step) error {
		return r.each(ctx, step.Retire, func(ctx context.Context, m *cluster.Machine) error {
			return r.Cluster.Stop(ctx, m, true)
		})
	},
}

func (p *plan) powerOff(targets scenario.Targets) result.Step {
	step := result.Step{Summary: "Power off " + inTurn(targets) + ".", Actions: p.onEach(targets, always("systemctl poweroff"))}
	p.setStopped(targets, true)
	return step
}
