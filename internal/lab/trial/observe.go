package trial

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/lab/probe"
	"github.com/k3repro/k3repro/internal/lab/steps"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// A trial implements subject with the methods here and in sweep.go, cost.go, stock.go, crashes.go, control.go and disruption.go.

// readLimit bounds a read of the API or of the nodes.
const readLimit = 10 * time.Second

func (t *trial) apply(ctx context.Context, list []scenario.Step, ready func()) error {
	return t.runSteps(ctx, steps.Runner{Jobs: &t.jobs, Record: &t.record}, list, ready)
}

func (t *trial) checkTried(ctx context.Context) error { return t.record.Recheck(ctx) }

func (t *trial) followJobs(ctx context.Context) func() []string { return t.jobs.Follow(ctx) }

func (t *trial) starvedSince(since time.Time) bool { return t.monitor.StarvedSince(since) }

func (t *trial) apiAnswers() bool { return t.monitor.Results()[probe.API].Passing }

func (t *trial) pin(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, readLimit)
	defer cancel()
	t.pinSweep(ctx)
	for i := range t.workloads {
		t.workloads[i].Pin(t.monitor.View(), t.kubelets())
	}
}

func (t *trial) observe(ctx context.Context) observation {
	seen := observation{starts: map[scenario.Target]int{}, pods: t.monitor.View().Pods}
	var err error
	if seen.symptoms, err = t.symptoms.Look(ctx); err != nil {
		seen.symptoms = append(seen.symptoms, "the symptoms cannot be checked: "+err.Error())
	}
	if t.apiAnswers() {
		for _, w := range t.workloads {
			seen.workloads = append(seen.workloads, w.Look(t.monitor.View(), t.kubelets()))
		}
	}
	for _, m := range t.cluster.Machines() {
		switch seen.starts[m.Name] = m.Starts(); {
		case m.Role == cluster.SideHost:
			seen.sideHosts = append(seen.sideHosts, m.Name)
		case m.Dead():
			seen.retired = append(seen.retired, m.Name)
		case m.RunsKubelet() && m.Role == cluster.Agent:
			seen.nodes, seen.agents = append(seen.nodes, m.Name), append(seen.agents, m.Name)
		case m.RunsKubelet():
			seen.nodes = append(seen.nodes, m.Name)
		}
	}
	seen.unpullable = t.unpullable()
	seen.probes, seen.at = t.monitor.Results(), time.Now()
	return seen
}

func (t *trial) deaths() []error {
	var deaths []error
	for _, node := range t.cluster.LiveNodes() {
		if death := node.Death(); death != nil {
			deaths = append(deaths, death)
		}
	}
	return deaths
}

var pullFailures = []string{"ErrImagePull", "ImagePullBackOff"}

func (t *trial) unpullable() (images []string) {
	for _, pod := range t.monitor.View().Pods {
		for _, status := range containerStatuses(&pod) {
			if waiting := status.State.Waiting; waiting != nil && slices.Contains(pullFailures, waiting.Reason) {
				images = append(images, status.Image)
			}
		}
	}
	return images
}

// checkLab returns an error if the fix needs an image that the lab did not load, because production could pull it. An image
// that could not be pulled before the fix is part of the fault.
func (t *trial) checkLab(ctx context.Context, before observation) error {
	for _, image := range t.unpullable() {
		if !slices.Contains(before.unpullable, image) {
			return fmt.Errorf("a pod cannot pull %s; nodes get only the images named in workloads and apply steps", image)
		}
	}
	return t.cluster.CheckMachine(ctx)
}
