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

// The methods here and in sweep.go, cost.go, stock.go, crashes.go and upheaval.go make a trial's real cluster the judge's subject.

const workloadsLimit = 10 * time.Second

func (t *trial) apply(ctx context.Context, list []scenario.Step, ready func()) error {
	return t.runSteps(ctx, steps.Runner{Jobs: &t.jobs, Record: &t.record}, list, ready)
}

func (t *trial) checkTried(ctx context.Context) error { return t.record.Recheck(ctx) }

func (t *trial) followJobs(ctx context.Context) func() []string { return t.jobs.Follow(ctx) }

func (t *trial) starvedSince(since time.Time) bool { return t.monitor.StarvedSince(since) }

func (t *trial) pin(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, workloadsLimit)
	defer cancel()
	t.pinSweep(ctx)
	for i := range t.workloads {
		t.workloads[i].Pin(ctx, t.cluster, t.monitor.View())
	}
}

func (t *trial) look(ctx context.Context) observation {
	seen := observation{starts: map[scenario.Target]int{}, pods: t.monitor.View().Pods}
	var err error
	if seen.symptoms, err = t.symptoms.Look(ctx); err != nil {
		seen.symptoms = append(seen.symptoms, "an outage that hides the symptoms: "+err.Error())
	}
	if t.monitor.Results()[probe.API].Passing {
		ctx, cancel := context.WithTimeout(ctx, workloadsLimit)
		defer cancel()
		for _, w := range t.workloads {
			seen.workloads = append(seen.workloads, w.Look(ctx, t.cluster, t.monitor.View()))
		}
	}
	for _, m := range t.cluster.Machines() {
		switch seen.starts[m.Name] = m.Starts(); {
		case m.Role == cluster.Host:
			seen.hosts = append(seen.hosts, m.Name)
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

func (t *trial) unpullable() (images []string) {
	for _, pod := range t.monitor.View().Pods {
		for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			if waiting := status.State.Waiting; waiting != nil && (waiting.Reason == "ErrImagePull" || waiting.Reason == "ImagePullBackOff") {
				images = append(images, status.Image)
			}
		}
	}
	return images
}

// checkLab gives no verdict on a fix that wants an image which the lab was not told to load, since
// production could pull it. An image that could not be pulled before the fix is part of the fault.
func (t *trial) checkLab(ctx context.Context, before observation) error {
	for _, image := range t.unpullable() {
		if !slices.Contains(before.unpullable, image) {
			return fmt.Errorf("a pod cannot pull %s; nodes get only the images named in workloads and apply steps", image)
		}
	}
	return t.cluster.CheckMachine(ctx)
}
