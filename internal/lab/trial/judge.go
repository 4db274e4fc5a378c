package trial

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/lab/poll"
	"github.com/k3repro/k3repro/internal/lab/workload"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const (
	judgePause = 400 * time.Millisecond
	// freshPodsLimit is the least time that fresh pods get, however late all else recovers.
	freshPodsLimit = 30 * time.Second
	workloadsLimit = 10 * time.Second
	// calmNeeded is how long probes must have had the CPU that they need before their failing counts.
	calmNeeded      = 15 * time.Second
	starvationLimit = 3 * time.Minute
)

type judgement struct {
	verdict scenario.Verdict
	reasons []string
	// recovered is when all began to work for good. It is set only for Fixed.
	recovered time.Time
}

// judge gives no verdict against a fix that a starved machine could explain.
func (t *trial) judge(ctx context.Context, before baseline, stepFailed bool) (judgement, error) {
	limit := t.Plan.Scenario.RecoveryDeadline()
	for giveUp := time.Now().Add(limit + starvationLimit); time.Now().Before(giveUp); limit = calmNeeded {
		j, err := t.watch(ctx, before, stepFailed, limit)
		if err != nil || j.verdict == scenario.Fixed {
			return j, err
		}
		if !t.monitor.StarvedSince(time.Now().Add(-calmNeeded)) {
			for _, death := range t.deaths() {
				j.reasons = append(j.reasons, death.Error())
			}
			_, err := t.remainingErrors(ctx)
			return j, err
		}
	}
	return judgement{}, cluster.MachineError{Cause: fmt.Errorf(
		"the probes were still starved of CPU %s after the deadline, so there is no verdict; free the machine, or lower --parallel", starvationLimit)}
}

// watch goes on until the fix is proved or the limit has passed. After a failed step it asks only whether there is harm.
func (t *trial) watch(ctx context.Context, before baseline, stepFailed bool, limit time.Duration) (j judgement, err error) {
	if stepFailed {
		t.awaitNoHarm(ctx, before, limit)
	} else if j, err = t.awaitRecovery(ctx, before, limit); err != nil {
		return j, err
	}
	if err := t.missingImage(); err != nil || j.verdict == scenario.Fixed {
		return j, err
	}
	j.verdict = scenario.Ineffective
	if harmed := t.confirmHarm(ctx, before); len(harmed) > 0 {
		j.verdict, j.reasons = scenario.Harmful, []string{"passed before the fix and fails now: " + listSome(harmed)}
	}
	if ctx.Err() != nil {
		return j, context.Cause(ctx)
	}
	return j, t.cluster.CheckMachine(ctx)
}

// awaitRecovery gives Fixed, or the reasons why not.
func (t *trial) awaitRecovery(ctx context.Context, before baseline, limit time.Duration) (judgement, error) {
	s := t.Plan.Scenario
	r := newRecovery(time.Now(), s.QuietWindow())
	deadline := time.Now().Add(limit)
	// What the steps themselves stirred up is their cost, not a recurrence.
	_, _ = t.symptoms.Look(ctx)
	for freshPodsLaunched := false; ctx.Err() == nil; poll.Pause(ctx, judgePause) {
		if occurred, err := t.symptoms.Look(ctx); len(occurred) > 0 {
			r.disturb(time.Now(), "still seen: "+strings.Join(occurred, "; "))
		} else if err != nil {
			r.disturb(time.Now(), "symptoms cannot be watched: "+err.Error())
		}
		results := t.monitor.Results()
		problems := append(t.problems(ctx, results), t.newlyCordoned(before)...)
		now := time.Now()
		r.observe(now, results, t.workloadRestarts(), len(problems) == 0)
		if len(problems) == 0 && !freshPodsLaunched {
			// Not before: a pod that meets the fault waits out the kubelet's back-off, and its events would count as symptoms.
			t.monitor.NextRound()
			freshPodsLaunched, deadline = true, later(deadline, now.Add(freshPodsLimit))
			continue
		}
		if len(problems) == 0 && r.isSteady(now) {
			var err error
			if problems, err = t.remainingErrors(ctx); err != nil {
				return judgement{}, err
			}
			if len(problems) == 0 {
				reason := fmt.Sprintf("every probe passes, from fresh pods too; no symptom recurred for %s; no error is found", s.QuietWindow())
				return judgement{verdict: scenario.Fixed, recovered: r.recovered(), reasons: []string{reason}}, nil
			}
			poll.Pause(ctx, diagnosisPause)
		}
		// A quiet window that began in time may end after the deadline.
		if now.After(deadline) && (len(problems) > 0 || r.disturbed.After(deadline)) {
			if !r.isQuiet(now) && r.disturbance != "" {
				problems = append(problems, r.disturbance)
			}
			return judgement{reasons: problems}, nil
		}
	}
	return judgement{}, context.Cause(ctx)
}

// workloadRestarts counts container restarts by pod. A crash loop is Ready for a moment in each turn.
func (t *trial) workloadRestarts() map[types.UID]int32 {
	counts := map[types.UID]int32{}
	pods := t.monitor.View().Pods
	for i, pod := range pods {
		if slices.ContainsFunc(t.workloads, func(w workload.Workload) bool { return w.MayOwn(&pods[i]) }) {
			counts[pod.UID] = restarts(&pods[i])
		}
	}
	return counts
}

// newlyCordoned finds what the probes cannot, since their pods tolerate a cordon.
func (t *trial) newlyCordoned(before baseline) []string {
	var problems []string
	nodes := t.monitor.View().Nodes
	for _, m := range t.cluster.LiveNodes() {
		then, now := before.view.Nodes[string(m.Name)], nodes[string(m.Name)]
		if now != nil && now.Spec.Unschedulable && (then == nil || !then.Spec.Unschedulable) {
			problems = append(problems, string(m.Name)+" is left cordoned")
		}
	}
	return problems
}

// remainingErrors diagnoses the cluster, records what is found, and says what stands in the way of Fixed.
func (t *trial) remainingErrors(ctx context.Context) ([]string, error) {
	d, err := t.diagnose(ctx, afterEvidence)
	var problems []string
	if errors.Is(err, errAPIUnread) {
		problems = append(problems, err.Error())
	} else if err != nil {
		return nil, err
	}
	t.Result.Fix.Addresses = addressMaps(d.evidence)
	t.Result.Fix.Remaining = slices.DeleteFunc(slices.Clone(d.Findings), func(f detector.Finding) bool { return f.Severity == detector.Info })
	for _, f := range d.Findings {
		if f.Severity == detector.Error {
			problems = append(problems, fmt.Sprintf("%s: %s", f.Detector, f.Message))
		}
	}
	if reason := notChecked(d.Diagnosis, t.Plan.Scenario.Expect.Cause); reason != "" {
		problems = append(problems, reason)
	}
	return problems, nil
}

// missingImage is an error for a pod that wants an image which the lab was not
// told to load. Production could pull it, so that is no verdict on the fix.
func (t *trial) missingImage() error {
	for _, pod := range t.monitor.View().Pods {
		for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			if waiting := status.State.Waiting; waiting != nil && (waiting.Reason == "ErrImagePull" || waiting.Reason == "ImagePullBackOff") {
				return fmt.Errorf("pod %s/%s cannot pull %s; nodes get only the images named in workloads and apply steps", pod.Namespace, pod.Name, status.Image)
			}
		}
	}
	return nil
}
