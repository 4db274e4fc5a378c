package steps

import (
	"context"

	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

var registerNodesVerb = verb{
	leavesPodsAlone: true,
	describe: func(p *plan, step scenario.Step) result.Step {
		p.standIns = append(p.standIns, string(step.RegisterNodes.Prefix))
		return labOnly("Register %s with no kubelet.", say.Count(step.RegisterNodes.Count, "Node"))
	},
	run: func(ctx context.Context, r Runner, step scenario.Step) error {
		return r.Cluster.RegisterNodes(ctx, *step.RegisterNodes)
	},
}
