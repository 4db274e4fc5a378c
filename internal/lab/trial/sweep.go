package trial

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/lab/images"
	"github.com/k3repro/k3repro/internal/lab/poll"
	"github.com/k3repro/k3repro/internal/lab/probe"
	"github.com/k3repro/k3repro/internal/sweep"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const (
	sweepLimit = 2*time.Minute + watchBackOff
	// watchBackOff is the longest time that CoreDNS takes to reconnect to a restarted server. After several outages it waits up
	// to a minute before it watches, and another minute before it lists.
	watchBackOff = 130 * time.Second
)

var errAPIDown = errors.New("the API does not answer")

func (t *trial) sweep(ctx context.Context) (evidence.Attempts, error) { return t.sweepWith(ctx, nil) }

// sweepWith calls beforeRetries, which may be nil, while the sweep waits to confirm failures.
func (t *trial) sweepWith(ctx context.Context, beforeRetries func(context.Context)) (_ evidence.Attempts, err error) {
	defer func() {
		if err != nil && !errors.Is(err, errAPIDown) {
			// A firewall may refuse only new connections. The API probe would keep passing on its old one.
			t.cluster.API().Reconnect()
		}
	}()
	if !t.apiAnswers() {
		t.sweeper.discard()
		return nil, errAPIDown
	}
	ctx, cancel := context.WithTimeout(ctx, sweepLimit)
	defer cancel()
	options := t.sweepOptions(ctx)
	options.BeforeRetries = beforeRetries
	var reads sync.WaitGroup
	reads.Go(func() { options.KnownToForward = t.cluster.Forwarding(ctx) })
	if t.rulesBeforeFix != nil {
		reads.Go(func() { options.Ports = newPorts(t.rulesBeforeFix.portRules(), t.readFirewalls(ctx).portRules()) })
	}
	reads.Wait()
	if begun, err := t.beginSweep(ctx, options); !begun {
		return nil, err
	}
	swept, err := t.sweeper.latest.Try(ctx)
	for i, r := range swept {
		if r.Check == evidence.SweepNetworkPolicy && r.Status == evidence.SweepFailed && t.Cluster.Images.Offline() {
			swept[i].Detail += "; the offline launcher only models k3s's controller"
		}
	}
	return t.blameFixForHostPorts(swept), err
}

func (t *trial) sweepOptions(ctx context.Context) sweep.Options {
	options := sweep.Options{
		Image: images.ProbeRef, PullPolicy: corev1.PullNever, Standing: true, Strict: true, Hosts: true,
		Nodes: t.kubelets(), Taints: t.taints, Checks: evidence.SweepChecks(),
		RetryPeriod: sweep.BaseRetryPeriod, // It does not grow with the number of Nodes, because stand-ins give kube-proxy no work.
		OutsideName: cluster.OutsideName, Egress: netip.AddrPortFrom(t.cluster.OutsideAddress(), cluster.OutsidePort).String(),
		Waits: func(what string) { poll.Announce(ctx, what) }, Starved: t.monitor.NoteStarved,
	}
	options.EnforcedPolicies = slices.ContainsFunc(t.healthySweep, func(r evidence.SweepResult) bool {
		return r.Check == evidence.SweepNetworkPolicy && r.Status == evidence.SweepPassed
	})
	if t.rulesBeforeFix != nil {
		for _, server := range t.cluster.Servers() {
			options.NamesLagUntil = later(options.NamesLagUntil, server.LastRestart().Add(watchBackOff))
		}
	}
	if !t.cluster.RunsDNS() {
		options.Checks = slices.DeleteFunc(options.Checks, func(check evidence.SweepCheck) bool { return check == evidence.SweepDNS })
	}
	return options
}

// beginSweep creates a sweep's objects, if the cluster has a node to run them.
func (t *trial) beginSweep(ctx context.Context, options sweep.Options) (begun bool, err error) {
	if len(options.Nodes) == 0 {
		return false, nil
	}
	poll.Announce(ctx, "the API to accept the sweep's objects")
	for _, name := range options.Nodes {
		t.noteTaints(ctx, name)
	}
	err = t.sweeper.begin(ctx, t.cluster.API().Config, options)
	return err == nil, err
}

func (t *trial) endSweep(ctx context.Context) { t.sweeper.release(ctx) }

// kubelets names the live nodes that run a kubelet.
func (t *trial) kubelets() (names []string) {
	for _, node := range t.cluster.LiveNodes() {
		if node.RunsKubelet() {
			names = append(names, string(node.Name))
		}
	}
	return names
}

// noteTaints makes the sweep tolerate the taints that a node has when it is first seen, except those that report bad health.
func (t *trial) noteTaints(ctx context.Context, name string) {
	if _, noted := t.taints[name]; noted {
		return
	}
	// The monitor's view may be older than the last step.
	node, err := t.cluster.API().Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return
	}
	t.taints[name] = slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(taint corev1.Taint) bool {
		return strings.HasPrefix(taint.Key, "node.kubernetes.io/") && taint.Key != corev1.TaintNodeUnschedulable
	})
}

// acceptTaints makes the sweep tolerate the taints that the break added, unless they may be the fault itself.
func (t *trial) acceptTaints() {
	keepsPodsOut := func(s scenario.Symptom) bool { return s.SweepFails == evidence.SweepNewWorkload }
	if !slices.ContainsFunc(t.Plan.Scenario.Expect.Symptoms, keepsPodsOut) {
		t.healthyTaints, t.taints = t.taints, map[string][]corev1.Taint{}
	}
}

// pinSweep records the taints and firewall rules before a fix, so that those which the fix adds are recognised as new.
func (t *trial) pinSweep(ctx context.Context) {
	t.rulesBeforeFix = t.readFirewalls(ctx)
	t.hostPortsBeforeFix = hostPortsIn(t.brokenSweep.results, t.deadHostPorts, t.rulesBeforeFix)
	for _, node := range t.cluster.LiveNodes() {
		name := string(node.Name)
		if t.apiAnswers() {
			t.noteTaints(ctx, name)
		}
		_, noted := t.taints[name]
		if healthy, known := t.healthyTaints[name]; known && !noted {
			t.taints[name] = healthy
		}
	}
}

// sweepBroken runs the sweep that a fix is compared with, and returns the failures that the fault caused.
func (t *trial) sweepBroken(ctx context.Context) ([]evidence.SweepResult, error) {
	t.earlyEvidence = nil
	swept, err := t.sweepWith(ctx, func(ctx context.Context) { t.earlyEvidence = new(t.collect(ctx)) })
	api := t.monitor.Results()[probe.API]
	if apiIsUnreliable := !api.Passing || api.Unstable; err != nil && apiIsUnreliable {
		err = errAPIDown
	}
	return t.brokenSweep.update(swept, err, t.healthySweep)
}

// update stores a sweep. If the sweep could not run, the previous one is kept, unless the fault has taken the API down.
func (s *timedSweep) update(swept evidence.Attempts, err error, healthy evidence.Attempts) (evidence.Attempts, error) {
	if err != nil && !errors.Is(err, errAPIDown) {
		return nil, err
	}
	broken := swept.Failed().Where(func(r evidence.SweepResult) bool { return mustPass(r, healthy, nil) })
	*s = timedSweep{ended: time.Now(), results: swept, unmet: broken}
	return broken, err
}

// settleSweep sweeps a cluster whose probes pass. A check that still fails after several tries is accepted as normal for this
// cluster. If begun is set, the first try uses the sweep that was already started.
func (t *trial) settleSweep(ctx context.Context, begun bool) (swept evidence.Attempts, err error) {
	const tries = 3
	for failed := 0; failed < tries && ctx.Err() == nil; begun = false {
		began := time.Now()
		if begun {
			swept, err = t.sweeper.latest.Try(ctx)
		} else {
			swept, err = t.sweep(ctx)
		}
		if err == nil && len(swept.Failed()) == 0 {
			break
		}
		if errors.Is(err, errAPIDown) { // That sweep ended at once, so it does not count as a try.
			poll.Announce(ctx, "the API to answer again")
			poll.Pause(ctx, poll.Interval)
		} else if !t.starvedSince(began) {
			failed++
		}
	}
	return swept, cmp.Or(err, context.Cause(ctx))
}

// recordSweep replaces any earlier sweep of that moment.
func recordSweep(sweeps *[]result.Sweep, moment result.Moment, swept evidence.Attempts) {
	*sweeps = slices.DeleteFunc(*sweeps, func(s result.Sweep) bool { return s.Moment == moment })
	if len(swept) > 0 {
		*sweeps = append(*sweeps, result.Sweep{Moment: moment, Results: swept})
	}
}
