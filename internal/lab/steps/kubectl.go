package steps

import (
	"context"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

var kubectlVerb = verb{
	leavesPodsAlone: true,
	describe: func(_ *plan, step scenario.Step) result.Step {
		command := "kubectl " + shellescape.QuoteCommand(step.Kubectl)
		return result.Step{Summary: "Run " + command, Actions: withKubectl(command)}
	},
	run: func(ctx context.Context, r Runner, step scenario.Step) error {
		arguments, err := r.Cluster.ExpandAll(step.Kubectl)
		if err == nil {
			_, err = r.Cluster.Kubectl(cluster.Shown(ctx), nil, arguments...)
		}
		return err
	},
}
