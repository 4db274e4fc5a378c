package steps

import (
	"context"
	"fmt"
	"path"
	"path/filepath"
	"strings"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

var scriptVerb = verb{
	describe: func(p *plan, step scenario.Step) result.Step {
		script := *step.Script
		return result.Step{
			Summary: fmt.Sprintf("Run %s on %s:", script.File, inTurn(script.Node)),
			Input:   script.Text,
			Actions: p.onEach(script.Node, always(script.Text)),
			Notes:   []string{"This is the whole file. Run it as a file, by its #! line or else with bash, and do not add -e."},
		}
	},
	run: func(ctx context.Context, r Runner, step scenario.Step) error {
		return r.each(ctx, step.Script.Node, func(ctx context.Context, m *cluster.Machine) error {
			return r.script(ctx, m, *step.Script)
		})
	},
}

func (r Runner) script(ctx context.Context, m *cluster.Machine, script scenario.Script) error {
	file := path.Join("/var/tmp/k3repro", filepath.Base(script.File))
	text, err := r.inLab(script.Text, script.InLabWords)
	if err != nil {
		return err
	}
	if err := m.WriteFile(ctx, file, text); err != nil {
		return err
	}
	start := `chmod +x "$1"; exec "$1"`
	if !strings.HasPrefix(script.Text, "#!") {
		start = `exec bash "$1"`
	}
	_, err = m.Exec(ctx, nil, cluster.Script(start, file)...)
	return err
}
