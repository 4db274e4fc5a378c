// Package snapshot gathers evidence from a lab cluster, through the same
// collector and readers that serve users' clusters and files.
package snapshot

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/k3repro/k3repro/internal/gather/files"
	"github.com/k3repro/k3repro/internal/gather/live"
	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/lab/probe"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const collectLimit = time.Minute

var nodeCommands = []string{
	"ip -d addr",
	"ip route",
	"ip neigh",
	"iptables-save -c",
	"cat /run/flannel/subnet.env",
	"find /var/lib/cni/networks -type f",
}

// Collector gathers evidence from one cluster.
type Collector struct {
	cluster *cluster.Cluster
	monitor *probe.Monitor
	signs   []evidence.Sign
	watch   *live.Watch
}

// New makes a collector that looks for the given signs.
func New(c *cluster.Cluster, monitor *probe.Monitor, signs []evidence.Sign) *Collector {
	return &Collector{cluster: c, monitor: monitor, signs: signs}
}

// Watch begins to record changes to workloads on the cluster's present server, until ctx ends or Stop.
func (c *Collector) Watch(ctx context.Context) (err error) {
	c.Stop()
	c.watch, err = live.StartWatch(ctx, c.cluster.API().Config)
	return err
}

// Stop ends the watch.
func (c *Collector) Stop() {
	if c.watch != nil {
		c.watch.Stop()
	}
}

type output struct {
	command string
	text    []byte
}

// Collect always returns what it could gather. Its error means that the API could not be read.
func (c *Collector) Collect(ctx context.Context) (*evidence.Evidence, error) {
	ctx, cancel := context.WithTimeout(ctx, collectLimit)
	defer cancel()
	machines := c.cluster.Machines()
	outputs := make([][]output, len(machines))
	failures := make([]error, len(machines))
	var hosts errgroup.Group
	for i, m := range machines {
		hosts.Go(func() error {
			outputs[i], failures[i] = inspect(ctx, m)
			return nil
		})
	}

	r := files.New(c.signs)
	lab := &evidence.Evidence{Probes: c.monitor.Evidence()}
	fromAPI, apiErr := live.Collect(ctx, c.cluster.API().Config, live.Options{
		ReadLog: func(ctx context.Context, name, node string, pod evidence.Ref, log io.Reader) error {
			return r.Read(ctx, files.Origin{Name: name, Node: node, Pod: pod}, log)
		},
	})
	if apiErr != nil {
		lab.CollectedAt = time.Now()
		lab.Gaps = append(lab.Gaps, evidence.Gap{What: "the API server", Reason: apiErr.Error()})
	} else {
		r.Merge(fromAPI)
	}
	if c.watch != nil {
		lab.Watch = c.watch.Snapshot()
		lab.Gaps = append(lab.Gaps, c.watch.Gaps()...)
	}

	_ = hosts.Wait() // Failures are kept by machine.
	for i, m := range machines {
		if failures[i] != nil {
			lab.Gaps = append(lab.Gaps, evidence.Gap{What: "the network state of " + string(m.Name), Reason: failures[i].Error()})
		}
		read := func(name string, text []byte) {
			if len(bytes.TrimSpace(text)) == 0 {
				return
			}
			if err := r.Read(ctx, files.Origin{Name: name, Node: string(m.Name)}, bytes.NewReader(text)); err != nil {
				lab.Gaps = append(lab.Gaps, evidence.Gap{What: name, Reason: err.Error()})
			}
		}
		read(string(m.Name)+".log", m.Log.Text())
		for _, o := range outputs[i] {
			read(fmt.Sprintf("%s: %s", m.Name, o.command), o.text)
		}
	}
	r.Merge(lab)
	return r.Evidence(), apiErr
}

func inspect(ctx context.Context, m *cluster.Machine) ([]output, error) {
	switch {
	case !m.Up():
		return nil, nil
	case m.Service.Image == scenario.EtcdImage:
		const command = "etcdctl get --prefix /coreos.com/network"
		text, err := m.Exec(ctx, nil, strings.Fields(command)...)
		return []output{{command, []byte(text)}}, err
	case m.Service.Image == scenario.FlannelImage:
		return runAll(ctx, m, nodeCommands[:1])
	case m.RunsKubelet():
		return runAll(ctx, m, nodeCommands)
	}
	return nil, nil
}

// runAll runs the commands in one shell, since starting a command in a container costs more than they do.
func runAll(ctx context.Context, m *cluster.Machine, commands []string) ([]output, error) {
	const separator = "-- end of output --\n"
	script := `for command; do $command 2>&1 || :; printf '%s' '` + separator + `'; done`
	text, err := m.Exec(ctx, nil, cluster.Script(script, commands...)...)
	if err != nil {
		return nil, err
	}
	outputs := make([]output, len(commands))
	for i, command := range commands {
		var part string
		part, text, _ = strings.Cut(text, separator)
		outputs[i] = output{command, []byte(part)}
	}
	return outputs, nil
}
