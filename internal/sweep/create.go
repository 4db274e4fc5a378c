package sweep

import (
	"context"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3repro/k3repro/pkg/evidence"
)

// create makes the objects. What the API server refuses becomes the obstacle of whatever needs it.
func (s *Sweep) create(ctx context.Context) error {
	var background context.Context
	background, s.stopBackground = context.WithCancel(context.WithoutCancel(ctx))
	s.written = true
	owners, what, err := s.prepareNamespace(ctx, background)
	if err != nil {
		if !answered(err) {
			return err
		}
		refusal := s.refusal(what, err)
		s.nodePort.missing, s.forwardedPort.missing = refusal, refusal
		for _, n := range s.nodes {
			n.noPods, n.noHostPod, n.service.missing = refusal, refusal, refusal
		}
		return nil
	}

	if s.options.Hosts {
		if err := s.createHostPods(ctx, owners); err != nil {
			return err
		}
	}
	return s.createWorkloads(ctx, owners)
}

// noteRefusal gives back only an error that is no answer of the API's.
func (s *Sweep) noteRefusal(obstacle *outcome, what string, err error) error {
	if answered(err) {
		*obstacle = s.refusal(what, err)
		return nil
	}
	return err
}

func (s *Sweep) createHostPods(ctx context.Context, owners []metav1.OwnerReference) error {
	group, creating := errgroup.WithContext(ctx)
	group.SetLimit(parallelism)
	for _, n := range s.nodes {
		if !n.noHostPod.known() {
			group.Go(func() error {
				_, err := post(creating, s.client.CoreV1().Pods(s.namespace).Create, s.hostPod(n), owners)
				return s.noteRefusal(&n.noHostPod, "a privileged pod", err)
			})
		}
	}
	if err := group.Wait(); err != nil || !s.options.SpareForwarding {
		return err
	}
	return s.spareForwarding(ctx)
}

func (s *Sweep) createWorkloads(ctx context.Context, owners []metav1.OwnerReference) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelism)
	services := s.client.CoreV1().Services(s.namespace)
	if s.wants(evidence.SweepNodePort) {
		group.Go(func() (err error) {
			s.nodePort.object, err = post(ctx, services.Create, s.nodePortService(), owners)
			return s.noteRefusal(&s.nodePort.missing, "a NodePort Service", err)
		})
	}
	if s.wants(evidence.SweepNodePort) && s.backend != nil {
		group.Go(func() (err error) {
			s.forwardedPort.object, err = post(ctx, services.Create, s.forwardedPortService(), owners)
			return s.noteRefusal(&s.forwardedPort.missing, "a NodePort Service", err)
		})
	}
	for _, n := range s.nodes {
		if n.noPods.known() {
			n.service.missing = notChecked("%s", n.noPods.detail)
		} else {
			// The Service comes first, so that kube-proxy and DNS know it by the time that the pods run.
			group.Go(func() (err error) {
				if s.wantsServices() {
					n.service.object, err = post(ctx, services.Create, s.serviceOf(n), owners)
					if err := s.noteRefusal(&n.service.missing, "a Service", err); err != nil {
						return err
					}
				}
				_, err = post(ctx, s.client.AppsV1().Deployments(s.namespace).Create, s.deployment(n), owners)
				return s.noteRefusal(&n.noPods, "a Deployment", err)
			})
		}
	}
	return group.Wait()
}

// prepareNamespace gives the owners of all further objects, or what it failed on.
func (s *Sweep) prepareNamespace(ctx, background context.Context) (owners []metav1.OwnerReference, what string, err error) {
	if s.ownsNamespace() {
		s.others = s.findOtherSweeps(ctx)
	}
	if _, err := post(ctx, s.client.CoreV1().Namespaces().Create, s.namespaceObject(), nil); err != nil {
		if s.ownsNamespace() || !apierrors.IsAlreadyExists(err) {
			if answered(err) {
				s.stopBackground()
				s.written = false
			}
			return nil, "a namespace", err
		}
	}
	_, err = post(ctx, s.client.CoreV1().ServiceAccounts(s.namespace).Create, s.account(), nil)
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return nil, "a service account", err
	}
	if s.ownsNamespace() {
		if owners, err = s.startTimer(ctx, background); err != nil {
			return nil, "a Job", err
		}
	}
	return owners, "a watch", s.observe(ctx, background)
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
