package sweep

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	// lookInterval paces looks at what the watches have brought, which cost the API nothing.
	lookInterval = 25 * time.Millisecond
	// stallLimit is how long pods are awaited while none makes progress and nothing says why.
	// A user's cluster gets longer: its pods may be slow, and a kubelet takes 45 s to give up a stalled connection.
	stallLimit        = 20 * time.Second
	unknownStallLimit = time.Minute
	pullLimit         = 2 * time.Minute
)

// awaitGroups returns when each group runs, or has an obstacle. A reason that the cluster gives must last for the patience.
func (s *Sweep) awaitGroups(ctx context.Context, groups []*group, patience time.Duration) error {
	waiting, progressed, stepsLeft := slices.Clone(groups), time.Now(), 0
	for {
		waiting = slices.DeleteFunc(waiting, func(g *group) bool { return s.settle(g, time.Since(progressed), patience) })
		if len(waiting) == 0 {
			return nil
		}
		if left := s.stepsLeft(waiting); left != stepsLeft {
			stepsLeft, progressed = left, time.Now()
			s.waitsFor("the sweep's pod on " + waiting[0].node.name)
		}
		if err := pause(ctx, lookInterval); err != nil {
			return err
		}
	}
}

// stepsLeft counts what has yet to happen to the pods: each is made, placed and started.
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

// settle reports whether the wait for a group is over.
func (s *Sweep) settle(g *group, stalled, patience time.Duration) bool {
	if g.hindered = (outcome{}); g.barred.known() || s.running(g) != nil {
		return true
	}
	if reason := s.hindrance(g); reason.known() {
		if g.hindered = reason.forNow(); g.hinderedSince.IsZero() {
			g.hinderedSince = time.Now()
		}
		return time.Since(g.hinderedSince) >= patience
	}
	if reason, limit := s.delay(g); stalled >= max(limit, s.options.Patience) {
		g.bar(reason)
	}
	return g.barred.known()
}

var pullFailures = []string{"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "RegistryUnavailable"}

// hindrance is the reason that the cluster gives for a group's not running, if it gives one.
func (s *Sweep) hindrance(g *group) outcome {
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
			if obstacle := s.containerHindrance(name, status); obstacle.known() {
				return obstacle
			}
		}
	}
	// A sandbox that failed once has been made since, if the kubelet went on to the image.
	if sandbox := s.event(g, "FailedCreatePodSandBox"); sandbox != nil && !s.pulling(g) {
		return failed("a new pod gets no sandbox: %s", sandbox.Message)
	}
	return outcome{}
}

func (s *Sweep) containerHindrance(name string, status corev1.ContainerStatus) outcome {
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

// delay says how far a group has come with no reason given, and how long that may last.
func (s *Sweep) delay(g *group) (outcome, time.Duration) {
	limit := unknownStallLimit
	if s.options.Strict {
		limit = stallLimit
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
