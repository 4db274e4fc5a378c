package steps

import (
	"context"
	"fmt"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

var upgradeVerb = verb{
	startsK3s: true,
	describe: func(p *plan, step scenario.Step) result.Step {
		return p.upgrade(*step.Upgrade)
	},
	run: func(ctx context.Context, r Runner, step scenario.Step) error {
		return r.each(ctx, step.Upgrade.Node, func(ctx context.Context, m *cluster.Machine) error {
			return r.Cluster.Upgrade(ctx, m, step.Upgrade.Version)
		})
	},
}

// upgrade replaces the binary, since k3s's installer would also rewrite the unit and drop its flags.
func (p *plan) upgrade(upgrade scenario.Upgrade) result.Step {
	url := "https://github.com/k3s-io/k3s/releases/download/" + strings.ReplaceAll(release(upgrade.Version), "+", "%2B") + "/k3s"
	download := "curl -fLo /usr/local/bin/k3s.new " + shellescape.Quote(url) +
		"\nchmod +x /usr/local/bin/k3s.new\nmv /usr/local/bin/k3s.new /usr/local/bin/k3s\n"
	step := result.Step{
		Summary: fmt.Sprintf("Upgrade %s to %s.", inTurn(upgrade.Node), upgrade.Version),
		Actions: p.onEach(upgrade.Node, func(r role) string { return download + restartScript(r) }),
		Notes:   []string{"On arm64 the file to download is k3s-arm64."},
	}
	if strings.Contains(url, anyPatch) {
		step.Notes = append(step.Notes, "Put the release that you want in place of "+anyPatch+".")
	}
	return step
}
