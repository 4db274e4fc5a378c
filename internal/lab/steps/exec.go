package steps

import (
	"context"
	"fmt"
	"sync/atomic"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

var execVerb = verb{
	describe: func(p *plan, step scenario.Step) result.Step {
		return p.exec(*step.Exec)
	},
	run: func(ctx context.Context, r Runner, step scenario.Step) error {
		return r.each(ctx, step.Exec.Node, func(ctx context.Context, m *cluster.Machine) error {
			return r.exec(ctx, m, step.Exec)
		})
	},
}

func (p *plan) exec(exec scenario.Exec) result.Step {
	script, manner := exec.Script, ""
	if script == "" {
		script = shellescape.QuoteCommand(exec.Command)
	}
	step := result.Step{Input: script}
	if exec.Background {
		script, manner = "nohup sh -ec "+shellescape.Quote(script)+" &", " in the background"
	}
	if exec.AtBoot != "" {
		manner += " now and at every boot"
		step.Notes = []string{"Also have this run at every boot, before k3s: from a systemd unit, or your firewall's saved rules."}
	}
	step.Summary = fmt.Sprintf("Run%s on %s:", manner, inTurn(exec.Node))
	step.Actions = p.onEach(exec.Node, always(script))
	return step
}

// inBackground sends at most 16 MiB to the node's log. dd passes each write on at once, where head would buffer.
const inBackground = `{ "$@" 2>&1 | { dd bs=256 count=65536 2>/dev/null; cat >/dev/null; }; } >/proc/1/fd/1 2>&1 </dev/null &`

func (r Runner) exec(ctx context.Context, m *cluster.Machine, exec *scenario.Exec) error {
	script, err := r.Cluster.Expand(exec.Script)
	if err != nil {
		return err
	}
	command := cluster.Script(script)
	if exec.Script == "" {
		if command, err = r.Cluster.ExpandAll(exec.Command); err != nil {
			return err
		}
	}
	if exec.Background {
		command = cluster.Script(inBackground, command...)
		script = shellescape.QuoteCommand(command)
	}
	job := m.NewJob()
	if r.Jobs != nil {
		r.Jobs.all = append(r.Jobs.all, namedJob{job, fmt.Sprintf("%s on %s", r.step, m.Name)})
	}
	if exec.AtBoot != "" {
		// With the mark, what it leaves running is awaited after a reboot too.
		if err := m.WriteFile(ctx, "/etc/boot.d/"+string(exec.AtBoot), "export "+job.Mark+"\n"+script); err != nil {
			return err
		}
	}
	_, err = job.Exec(ctx, nil, command...)
	return err
}

// Jobs are the exec steps that have run. Any of them may have left a process behind, by background or by a plain &.
type Jobs struct{ all []namedJob }

type namedJob struct {
	cluster.Job
	name string
}

// Follow watches the jobs until ctx ends. Its result names those that still have a process.
func (j *Jobs) Follow(ctx context.Context) (running func() []string) {
	jobs := j.all
	ended := make([]atomic.Bool, len(jobs))
	for i, job := range jobs {
		go func() {
			_ = job.Await(ctx) // A machine that cannot be asked is down, or has no shell to leave a process with.
			ended[i].Store(true)
		}()
	}
	return func() (names []string) {
		for i, job := range jobs {
			if !ended[i].Load() {
				names = append(names, job.name)
			}
		}
		return names
	}
}
