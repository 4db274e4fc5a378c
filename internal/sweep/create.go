package sweep

import (
	"context"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3repro/k3repro/pkg/evidence"
)

// classPatience is how long the API server's admission may take to learn of a new PriorityClass.
const classPatience = 3 * time.Second

// create makes the objects. What the API server refuses becomes the obstacle of whatever needs it.
func (s *Sweep) create(ctx context.Context) error {
	var background context.Context
	background, s.stopBackground = context.WithCancel(context.WithoutCancel(ctx))
	s.written = true
	if what, err := s.prepare(ctx, background); answered(err) {
		refusal := s.refusal(what, err)
		s.nodePort.missing, s.forwardedPort.missing = refusal, refusal
		for _, g := range s.groups {
			g.barred, g.node.service.missing = refusal, refusal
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
	if err := s.spareForwarding(ctx); err != nil {
		return err
	}
	if err := s.rehearseHostPort(ctx); err != nil {
		return err
	}
	return s.eachNode(ctx, s.createPods)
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

// noteRefusal gives back only an error that is no answer of the API's.
func (s *Sweep) noteRefusal(obstacle *outcome, what string, err error) error {
	if answered(err) {
		*obstacle = s.refusal(what, err)
		return nil
	}
	return err
}

// createHostPod falls back on a pod without privileges, which can still read whether the node forwards.
func (s *Sweep) createHostPod(ctx context.Context, n *node) error {
	if n.host.barred.known() {
		return nil
	}
	if s.options.Hosts {
		if err := s.noteRefusal(&n.notRoot, "a privileged pod", s.postPod(ctx, s.hostPod(n, true))); err != nil || !n.notRoot.known() {
			return err
		}
	}
	err := s.postPod(ctx, s.hostPod(n, false))
	n.hostRefused = isRefusal(err) && !strings.Contains(err.Error(), "exceeded quota")
	return s.noteRefusal(&n.host.barred, "a pod in its host's network", err)
}

func (s *Sweep) postPod(ctx context.Context, pod *corev1.Pod) error {
	for began := time.Now(); ; {
		_, err := post(ctx, s.client.CoreV1().Pods(s.namespace).Create, pod, s.owners)
		if err == nil || !strings.Contains(err.Error(), "no PriorityClass with name") || time.Since(began) > classPatience {
			return err
		}
		if err := pause(ctx, lookInterval); err != nil {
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
	if s.wants(evidence.SweepNodePort, evidence.SweepClientAddress) {
		group.Go(func() error { return create(ctx, &s.nodePort, "a NodePort Service", s.nodePortService()) })
	}
	if s.wants(evidence.SweepNodePort) && s.backend != nil {
		group.Go(func() error { return create(ctx, &s.forwardedPort, "a NodePort Service", s.forwardedPortService()) })
	}
	group.Go(func() error {
		return s.eachNode(ctx, func(ctx context.Context, n *node) error {
			if n.fresh.barred.known() || !s.wantsServices() {
				n.service.missing = notChecked("%s", n.fresh.barred.detail)
				return nil
			}
			return create(ctx, &n.service, "a Service", s.serviceOf(n))
		})
	})
	return group.Wait()
}

func (s *Sweep) createPods(ctx context.Context, n *node) error {
	if err := s.createPod(ctx, n.fresh); err != nil || s.options.Standing {
		return err
	}
	return s.createPod(ctx, n.standing)
}

func (s *Sweep) createPod(ctx context.Context, g *group) error {
	switch {
	case g.barred.known():
		return nil
	case s.noPriorityClass.known():
		return s.noteRefusal(&g.barred, "a pod", s.postPod(ctx, s.placedPod(g)))
	}
	_, err := post(ctx, s.client.AppsV1().Deployments(s.namespace).Create, s.deploymentOf(g), s.owners)
	return s.noteRefusal(&g.barred, "a Deployment", err)
}

// post lets a request that has begun end, so that cleaning up cannot overtake it.
func post[T metav1.Object](
	ctx context.Context, create func(context.Context, T, metav1.CreateOptions) (T, error), object T, owners []metav1.OwnerReference,
) (T, error) {
	if ctx.Err() != nil {
		return object, context.Cause(ctx)
	}
	object.SetOwnerReferences(owners)
	return request(context.WithoutCancel(ctx), func(ctx context.Context) (T, error) { return create(ctx, object, metav1.CreateOptions{}) })
}
