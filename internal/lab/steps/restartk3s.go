package steps

import (
	"context"

	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

var restartK3sVerb = verb{
	startsK3s: true,
	describe: func(p *plan, step scenario.Step) result.Step {
		return result.Step{Summary: "Restart k3s on " + inTurn(step.RestartK3s) + ".", Actions: p.onEach(step.RestartK3s, restartScript)}
	},
	run: func(ctx context.Context, r Runner, step scenario.Step) error {
		return r.each(ctx, step.RestartK3s, r.Cluster.RestartK3s)
	},
}

const awaitServer = "until kubectl get --raw /readyz; do sleep 2; done"

func restartScript(r role) string {
	if r == server {
		return "systemctl restart k3s\n" + awaitServer
	}
	return "systemctl restart k3s-agent"
}
