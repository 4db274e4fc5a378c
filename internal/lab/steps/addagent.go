package steps

import (
	"cmp"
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
	joined := p.add(name, agent)
	joined.version = cmp.Or(added.Version, joined.version)
	joined.settings.note(scenario.Network{}, added.Config)
	var config string
	for _, key := range slices.Sorted(maps.Keys(added.Config)) {
		config += flowYAML(key) + ": " + flowYAML(added.Config[key]) + "\n"
	}
	if config != "" {
		config = "mkdir -p " + configFile + ".d\n" + feed("cat >"+configFile+".d/zz-node.yaml", config)
	}
	return result.Step{
		Summary: fmt.Sprintf("Join the agent %s%s.", name, atVersion(added.Version)),
		Actions: p.onEach(scenario.Targets{name}, always(config+install(added.Version, agent))),
		Notes:   []string{installNote},
	}
}
