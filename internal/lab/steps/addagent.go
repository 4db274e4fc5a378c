package steps

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

var addAgentVerb = verb{
	startsK3s:       true,
	leavesPodsAlone: true,
	describe: func(p *plan, step scenario.Step) result.Step {
		return p.addAgent(*step.AddAgent)
	},
	run: func(ctx context.Context, r Runner, step scenario.Step) error {
		return r.Cluster.AddAgent(ctx, *step.AddAgent)
	},
}

func (p *plan) addAgent(added scenario.AddAgent) result.Step {
	name := scenario.Target(added.Name)
	p.add(name, agent)
	var config string
	for _, key := range slices.Sorted(maps.Keys(added.Config)) {
		config += writeDropIn(key, key, added.Config[key])
	}
	if config != "" {
		config = makeDropIns + config
	}
	return result.Step{
		Summary: fmt.Sprintf("Join the agent %s%s.", name, atVersion(added.Version)),
		Actions: p.onEach(scenario.Targets{name}, always(config+install(added.Version, agent))),
		Notes:   []string{installNote},
	}
}
