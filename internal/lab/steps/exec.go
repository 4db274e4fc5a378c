package steps

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

var execVerb = verb{
	describe: func(p *plan, step scenario.Step) result.Step {
		exec := *step.Exec
		var manner string
		if exec.Background {
			manner = " in the background"
		}
		if exec.AtBoot != "" {
			manner += " now and at every boot"
		}
		return result.Step{
			Summary: fmt.Sprintf("Run%s on %s:", manner, describeTargets(exec.Node)),
			Input:   inputOf(exec),
			Actions: p.onEach(exec.Node, always(execScript(exec, withSystemd))),
		}
	},
	run: func(ctx context.Context, r Runner, step scenario.Step) error {
		return r.eachAction(ctx, func(ctx context.Context, m *cluster.Machine, script string) error {
			return r.exec(ctx, m, *step.Exec, script)
		})
	},
}

func inputOf(exec scenario.Exec) string {
	return cmp.Or(exec.Script, shellescape.QuoteCommand(exec.Command))
}

// initSystem holds the parts of an exec step that depend on whether the machine runs systemd.
type initSystem struct {
	// background is a format for a quoted script. It sends the script's output to the machine's log.
	background string
	// runBootFolder makes sure that the scripts in bootFolder run at each boot.
	runBootFolder string
}

const bootFolder = "/etc/boot.d/"

var (
	withSystemd = initSystem{
		background: "nohup sh -ec %s </dev/null 2>&1 | nohup systemd-cat -t k3repro >/dev/null 2>&1 &",
		runBootFolder: heredoc("cat >/etc/systemd/system/boot.d.service", `[Unit]
Description=Run the scripts in /etc/boot.d, after the firewall and before k3s
Wants=network-online.target
After=network-online.target firewalld.service nftables.service ufw.service
Before=`+k3s.ServerUnit+`.service `+k3s.AgentUnit+`.service
[Service]
Type=oneshot
RemainAfterExit=yes
SyslogIdentifier=k3repro
ExecStart=/bin/sh -c 'for file in /etc/boot.d/*; do [ ! -f "$$file" ] || sh -e "$$file" || echo "$$file failed"; done'
[Install]
WantedBy=multi-user.target`) + "systemctl enable --quiet boot.d.service\n",
	}
	// The log takes at most 16 MiB. dd passes each write on at once, where head would buffer.
	withoutSystemd = initSystem{
		background: "{ sh -ec %s 2>&1 | { dd bs=256 count=65536 2>/dev/null; cat >/dev/null; }; } >/proc/1/fd/1 2>&1 </dev/null &",
	}
)

func execScript(exec scenario.Exec, system initSystem) string {
	script := inputOf(exec)
	if exec.Background {
		script = fmt.Sprintf(system.background, shellescape.Quote(script))
	}
	if exec.AtBoot == "" {
		return script
	}
	file := bootFolder + string(exec.AtBoot)
	return "mkdir -p " + bootFolder + "\n" + heredoc("cat >"+file, script) + system.runBootFolder + "sh -e " + file
}

func (r Runner) exec(ctx context.Context, m *cluster.Machine, exec scenario.Exec, script string) (err error) {
	command := cluster.Script(script)
	switch {
	case exec.Script == "" && !exec.Background:
		command, err = r.Cluster.ExpandAll(exec.Command) // A side host may have no shell.
	case !m.HasSystemd():
		command, err = r.Cluster.ExpandAll(cluster.Script(execScript(exec, withoutSystemd)))
	case r.Record == nil:
		// A scenario's own step finds k3s's programs, as it does on a plain node. A fix must find them as it would in production.
		command = cluster.Script("PATH=$PATH:" + k3s.CNIBinDir + "; " + script)
	}
	if err != nil {
		return err
	}
	job := m.NewJob()
	text := shellSource("the text of "+r.step, 0, inputOf(exec))
	if err := r.runWatched(ctx, job, text, command); err != nil || exec.AtBoot == "" {
		return err
	}
	// With the job's mark, the lab can also wait for the script's processes after a reboot.
	_, err = m.Exec(ctx, nil, cluster.Script(`[ ! -f "$1" ] || sed -i "1i export $2" "$1"`, bootFolder+string(exec.AtBoot), job.Mark)...)
	return err
}

// Jobs are the commands, scripts and playbooks that have run. Any of them may have left a process running.
type Jobs struct{ all []namedJob }

type namedJob struct {
	cluster.Job
	name string
}

// add does nothing for a nil Jobs.
func (j *Jobs) add(job cluster.Job, step string) {
	if j != nil {
		j.all = append(j.all, namedJob{job, fmt.Sprintf("%s on %s", step, job.Machine.Name)})
	}
}

// Follow watches the jobs until ctx ends. The returned function names those that still have a process.
func (j *Jobs) Follow(ctx context.Context) (running func() []string) {
	jobs := j.all
	ended := make([]atomic.Bool, len(jobs))
	for i, job := range jobs {
		go func() {
			_ = job.Await(ctx) // After an error the machine is down or has no shell, so nothing is left running.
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
