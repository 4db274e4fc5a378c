package sweep

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	// cachePollInterval is how often the local copies of pods and Events are read. This sends no request.
	cachePollInterval = 25 * time.Millisecond
	// A stall limit is how long to wait while no pod makes progress and the cluster reports no problem.
	// A user's cluster gets longer: its pods may be slow, and a kubelet takes 45 s to give up a stalled connection.
	labStallLimit  = 20 * time.Second
	userStallLimit = time.Minute
	pullLimit      = 2 * time.Minute
)

// awaitGroups waits until each group runs or has an obstacle, and calls settled for each as soon as it does.
// A reported problem must last for retryPeriod to count.
func (s *Sweep) awaitGroups(ctx context.Context, groups []*group, retryPeriod time.Duration, settled func(*group)) error {
	waiting, progressed, stepsLeft := slices.Clone(groups), time.Now(), 0
	for {
		waiting = slices.DeleteFunc(waiting, func(g *group) bool {
			isOver := s.updateObstacle(g, time.Since(progressed), retryPeriod)
			if isOver {
				settled(g)
			}
			return isOver
		})
		if len(waiting) == 0 {
			return nil
		}
		if left := s.stepsLeft(waiting); left != stepsLeft {
			stepsLeft, progressed = left, time.Now()
			s.waitsFor("the sweep's pod on " + waiting[0].node.name)
		}
		if err := pause(ctx, cachePollInterval); err != nil {
			return err
		}
	}
}

// stepsLeft measures progress. Each pod has three steps: it is created, scheduled and started.
func (s *Sweep) stepsLeft(waiting []*group) (steps int) {
	for _, g := range waiting {
		switch pods := s.podsOf(g); {
		case len(pods) == 0:
			steps += 3
		case pods[0].Spec.NodeName == "":
			steps += 2
		default:
			steps++
		}
	}
	return steps
}

// updateObstacle records why a group does not run, and reports whether the wait for it is over.
func (s *Sweep) updateObstacle(g *group, stalled, retryPeriod time.Duration) bool {
	if g.delayed = (outcome{}); g.blocked.isSet() || s.running(g) != nil {
		return true
	}
	if reason := s.reportedProblem(g); reason.isSet() {
		if g.delayed = reason.retryable(); g.delayedSince.IsZero() {
			g.delayedSince = time.Now()
		}
		return time.Since(g.delayedSince) >= retryPeriod
	}
	if reason, limit := s.stallReason(g); stalled >= max(limit, s.options.RetryPeriod) {
		g.block(reason)
	}
	return g.blocked.isSet()
}

var pullFailures = []string{"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "RegistryUnavailable"}

// reportedProblem returns the reason that the cluster gives for a pod that does not run, if there is one.
func (s *Sweep) reportedProblem(g *group) outcome {
	name, pods := g.node.name, s.podsOf(g)
	if refused := s.event(g, "FailedCreate"); refused != nil && len(pods) == 0 {
		return s.declined("%s", describeRefusal("a pod", strings.TrimPrefix(refused.Message, "Error creating: ")))
	}
	for _, pod := range pods {
		if pod.Status.Phase == corev1.PodFailed && pod.Status.Reason != "" {
			return s.declined("%s takes no pod: %s: %s", name, pod.Status.Reason, pod.Status.Message)
		}
		for _, condition := range pod.Status.Conditions {
			if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
				return s.declined("%s takes no pod: %s", name, condition.Message)
			}
		}
		for _, status := range pod.Status.ContainerStatuses {
			if obstacle := s.containerProblem(name, status); obstacle.isSet() {
				return obstacle
			}
		}
	}
	// If the kubelet is pulling the image, an earlier sandbox failure is over.
	if sandbox := s.event(g, "FailedCreatePodSandBox"); sandbox != nil && !s.pulling(g) {
		return failed("a new pod gets no sandbox: %s", sandbox.Message)
	}
	return outcome{}
}

func (s *Sweep) containerProblem(name string, status corev1.ContainerStatus) outcome {
	waiting, ended := status.State.Waiting, status.State.Terminated
	if ended == nil && waiting != nil {
		ended = status.LastTerminationState.Terminated
	}
	switch {
	case ended != nil:
		return s.declined("the image %s does not run on %s (it must be a busybox): status %d %s",
			s.options.Image, name, ended.ExitCode, strings.TrimSpace(ended.Reason+" "+ended.Message))
	case waiting == nil || waiting.Reason == "ContainerCreating" || waiting.Reason == "PodInitializing":
		return outcome{}
	case slices.Contains(pullFailures, waiting.Reason):
		return s.declined("the image %s cannot be pulled on %s: %s", s.options.Image, name, waiting.Message)
	}
	return failed("a new pod does not start: %s: %s", waiting.Reason, waiting.Message)
}

func (s *Sweep) pulling(g *group) bool {
	return s.event(g, "Pulling") != nil && s.event(g, "Pulled") == nil
}

// stallReason names the step at which a group is stuck with no reported problem, and how long to wait for that step.
func (s *Sweep) stallReason(g *group) (outcome, time.Duration) {
	limit := userStallLimit
	if s.options.Strict {
		limit = labStallLimit
	}
	switch pods := s.podsOf(g); {
	case s.pulling(g):
		return s.declined("the image %s cannot be pulled on %s in time", s.options.Image, g.node.name), pullLimit
	case len(pods) == 0:
		return failed("the controller manager makes no pod for a new Deployment"), limit
	case pods[0].Spec.NodeName == "":
		return failed("the scheduler does not place a new pod"), limit
	}
	return failed("the kubelet does not start a new pod"), limit
}
