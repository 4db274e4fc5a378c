package steps

import (
	"context"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/internal/text/shell"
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
		open := r.openToSSH(ctx, step.Script.Node)
		err := r.each(ctx, step.Script.Node, func(ctx context.Context, m *cluster.Machine) error {
			return r.script(ctx, m, *step.Script)
		})
		if err != nil {
			return err
		}
		stillOpen := r.openToSSH(ctx, open)
		closed := slices.DeleteFunc(open, func(name scenario.Target) bool {
			m, err := r.Cluster.Machine(name)
			return slices.Contains(stillOpen, name) || err != nil || !m.Up()
		})
		if len(closed) > 0 {
			r.Record.caveat("After %s, other nodes cannot reach SSH on %s. Make sure that it does not lock you out.", step.Script.File, say.List(closed))
		}
		return nil
	},
}

// openToSSH gives those of a fix's targets whose port 22 another node can reach.
// A closed port is no harm by itself: the script may admit addresses that only production has.
func (r Runner) openToSSH(ctx context.Context, targets scenario.Targets) (open scenario.Targets) {
	machines, _ := r.Cluster.Select(targets) // The step itself reports an unknown name.
	nodes := r.Cluster.LiveNodes()
	for _, m := range machines {
		peer := slices.IndexFunc(nodes, func(other *cluster.Machine) bool { return other != m && other.Up() })
		if peer < 0 || r.Record == nil {
			continue
		}
		if _, err := nodes[peer].Exec(ctx, nil, "nc", "-z", "-w", "3", m.Address.String(), "22"); err == nil {
			open = append(open, m.Name)
		}
	}
	return open
}

// startScript merges the streams. The second cat keeps a background process from dying of a closed pipe once the step has ended.
const startScript = `cd /root; exec "$@" > >(cat; cat >/dev/null) 2>&1`

func (r Runner) script(ctx context.Context, m *cluster.Machine, script scenario.Script) error {
	file := path.Join("/var/tmp/k3repro", filepath.Base(script.File))
	text, err := r.inLab(script.Text, script.InLabWords)
	if err != nil {
		return err
	}
	const write = `mkdir -p "${1%/*}"; rm -f "$1"; cat >"$1"; chmod 755 "$1"`
	if _, err := m.Exec(ctx, strings.NewReader(text), cluster.Script(write, file)...); err != nil {
		return err
	}
	command := []string{"env", cluster.BashTrap, "USER=root", "LOGNAME=root", "bash", "-c", startScript, "bash"}
	if !strings.HasPrefix(script.Text, "#!") {
		command = append(command, "bash")
	}
	source := textSource(script.File, text)
	if shell.IsShell(text) {
		source = shellSource(script.File, 0, text)
	}
	return nameAs(file, r.runWatched(ctx, m.NewJob(), source, append(command, file)))
}
