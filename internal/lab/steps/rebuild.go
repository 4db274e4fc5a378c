package steps

import (
	"context"

	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

var rebuildVerb = verb{
	startsK3s: true,
	describe: func(_ *plan, step scenario.Step) result.Step {
		return rebuild(*step.Rebuild)
	},
	run: func(ctx context.Context, r Runner, step scenario.Step) error {
		if err := r.Cluster.Rebuild(ctx, *step.Rebuild); err != nil {
			return err
		}
		return r.Rebuilt(ctx)
	},
}

func rebuild(network scenario.Network) result.Step {
	return result.Step{
		Summary: "Build a new cluster with " + describeSettings(settingsOf(network, false)) + ", and move the live nodes and workloads to it.",
		Notes: []string{"No command does this: use your own provisioning. The lab deleted the old cluster first, " +
			"applied its manifests again, and moved no data."},
	}
}
