package steps

import (
	"context"

	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

var rebootVerb = verb{
	startsK3s: true,
	describe: func(p *plan, step scenario.Step) result.Step {
		return p.reboot(step.Reboot)
	},
	run: func(ctx context.Context, r Runner, step scenario.Step) error {
		return r.each(ctx, step.Reboot, r.Cluster.Reboot)
	},
}

func (p *plan) reboot(targets scenario.Targets) result.Step {
	p.setStopped(targets, false)
	return result.Step{
		Summary: "Reboot " + inTurn(targets) + ".",
		Actions: p.onEach(targets, always("systemctl reboot")),
		Notes:   []string{"Wait until k3s is up on a machine before you take the next. The lab did not drain them."},
	}
}
