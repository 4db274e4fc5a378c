package sweep

import (
	"context"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// priorityClassDelay is how long the API server's admission may take to learn of a new PriorityClass.
const priorityClassDelay = 3 * time.Second

// create creates the sweep's objects. If the API server refuses one, the attempts that need it report the refusal.
func (s *Sweep) create(ctx context.Context) error {
	var background context.Context
	background, s.stopBackground = context.WithCancel(context.WithoutCancel(ctx))
	s.mayHaveWritten = true
	if what, err := s.prepare(ctx, background); isAPIError(err) {
		refusal := s.refusal(what, err)
		s.nodePort.missing, s.forwardedPort.missing = refusal, refusal
		for _, g := range s.groups {
			g.blocked, g.node.service.missing = refusal, refusal
		}
		return nil
	} else if err != nil {
		return err
	}

	if !s.options.Standing {
		if err := s.eachNode(ctx, s.createHostPod); err != nil {
			return err
		}
	}
	// The Services come first, so that kube-proxy and DNS know them by the time that the pods run.
	if err := s.createServices(ctx); err != nil {
		return err
	}
	if err := s.dryRunHostPort(ctx); err != nil {
		return err
	}
	return s.createPodsWhereForwarding(ctx)
}

func (s *Sweep) prepare(ctx, background context.Context) (what string, err error) {
	if !s.options.Standing {
		if what, err := s.prepareNamespace(ctx, background); err != nil {
			return what, err
		}
	}
	return "a watch", s.observe(ctx, background)
}

func (s *Sweep) eachNode(ctx context.Context, do func(context.Context, *node) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelism)
	for _, n := range s.nodes {
		group.Go(func() error { return do(ctx, n) })
	}
	return group.Wait()
}

// noteRefusal stores an error from the API server in obstacle. It returns any other error.
func (s *Sweep) noteRefusal(obstacle *outcome, what string, err error) error {
	if isAPIError(err) {
		*obstacle = s.refusal(what, err)
		return nil
	}
	return err
}

// createHostPod falls back to a pod without privileges, which can still read ip_forward.
func (s *Sweep) createHostPod(ctx context.Context, n *node) error {
	if n.hostPod.blocked.isSet() {
		return nil
	}
	if s.options.Hosts {
		err := s.noteRefusal(&n.unprivileged, "a privileged pod", s.postPod(ctx, s.hostPod(n, true)))
		if err != nil || !n.unprivileged.isSet() {
			return err
		}
	}
	err := s.postPod(ctx, s.hostPod(n, false))
	n.hostRefused = isRefusal(err) && !strings.Contains(err.Error(), "exceeded quota")
	return s.noteRefusal(&n.hostPod.blocked, "a pod in its host's network", err)
}

func (s *Sweep) postPod(ctx context.Context, pod *corev1.Pod) error {
	for began := time.Now(); ; {
		_, err := post(ctx, s.client.CoreV1().Pods(s.namespace).Create, pod, s.owners)
		if err == nil || !strings.Contains(err.Error(), "no PriorityClass with name") || time.Since(began) > priorityClassDelay {
			return err
		}
		if err := pause(ctx, cachePollInterval); err != nil {
			return err
		}
	}
}

func (s *Sweep) createServices(ctx context.Context) error {
	create := func(ctx context.Context, made *service, what string, object *corev1.Service) (err error) {
		made.object, err = post(ctx, s.client.CoreV1().Services(s.namespace).Create, object, s.owners)
		return s.noteRefusal(&made.missing, what, err)
	}
	group, ctx := errgroup.WithContext(ctx)
	if s.wantsNodePort() {
		group.Go(func() error { return create(ctx, &s.nodePort, "a NodePort Service", s.nodePortService()) })
	}
	if s.wantsForwardedPort() {
		group.Go(func() error { return create(ctx, &s.forwardedPort, "a NodePort Service", s.forwardedPortService()) })
	}
	group.Go(func() error {
		return s.eachNode(ctx, func(ctx context.Context, n *node) error {
			if n.newPod.blocked.isSet() || !s.wantsServices() {
				n.service.missing = notChecked("%s", n.newPod.blocked.detail)
				return nil
			}
			return create(ctx, &n.service, "a Service", s.serviceOf(n))
		})
	})
	return group.Wait()
}

func (s *Sweep) createPods(ctx context.Context, n *node) error {
	if s.options.Standing {
		if err := s.awaitStart(ctx, n.standingPod); err != nil {
			return err
		}
		return s.createPod(ctx, n.newPod)
	}
	if err := s.createPod(ctx, n.newPod); err != nil {
		return err
	}
	return s.createPod(ctx, n.standingPod)
}

// awaitStart gives a standing pod time to start before the new pod. If two pods get a node's first hostPorts at the same moment,
// the portmap plugin can fail one of them, and the kubelet then waits more than 10 s before it tries again.
func (s *Sweep) awaitStart(ctx context.Context, g *group) error {
	for began := time.Now(); time.Since(began) < s.options.RetryPeriod; {
		if g.blocked.isSet() || s.running(g) != nil || s.reportedProblem(g).isSet() {
			break
		}
		if err := pause(ctx, cachePollInterval); err != nil {
			return err
		}
	}
	return nil
}

func (s *Sweep) createPod(ctx context.Context, g *group) error {
	switch {
	case g.blocked.isSet():
		return nil
	case s.noPriorityClass.isSet():
		return s.noteRefusal(&g.blocked, "a pod", s.postPod(ctx, s.boundPod(g)))
	}
	_, err := post(ctx, s.client.AppsV1().Deployments(s.namespace).Create, s.deploymentOf(g), s.owners)
	return s.noteRefusal(&g.blocked, "a Deployment", err)
}

// post creates an object. It does not cancel a request that has started, so the object cannot appear after the cleanup.
func post[T metav1.Object](
	ctx context.Context, create func(context.Context, T, metav1.CreateOptions) (T, error), object T, owners []metav1.OwnerReference,
) (T, error) {
	if ctx.Err() != nil {
		return object, context.Cause(ctx)
	}
	object.SetOwnerReferences(owners)
	return request(context.WithoutCancel(ctx), func(ctx context.Context) (T, error) { return create(ctx, object, metav1.CreateOptions{}) })
}
