package steps

import (
	"context"
	"fmt"
	"slices"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

var replaceNodeVerb = verb{
	startsK3s: true,
	describe: func(p *plan, step scenario.Step) result.Step {
		return p.replace(*step.ReplaceNode)
	},
	run: func(ctx context.Context, r Runner, step scenario.Step) error {
		return r.each(ctx, scenario.Targets{step.ReplaceNode.Node}, func(ctx context.Context, m *cluster.Machine) error {
			return r.Cluster.Replace(ctx, m, step.ReplaceNode.Version)
		})
	},
}

func (p *plan) replace(replaced scenario.ReplaceNode) result.Step {
	node := scenario.Targets{replaced.Node}
	p.setStopped(node, false)
	return result.Step{
		Summary: fmt.Sprintf("Replace the machine of %s, under the same name%s.", replaced.Node, atVersion(replaced.Version)),
		Actions: slices.Concat(
			p.onEach(node, always("systemctl poweroff")),
			withKubectl("kubectl delete node "+shellescape.Quote(string(replaced.Node))),
			p.onEach(node, func(r role) string { return install(replaced.Version, r) }),
		),
		Notes: []string{
			"The last command runs on the new machine. All that the old one held is lost, and the lab did not drain it.",
			installNote,
		},
	}
}
