package sweep

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// podEndLimit is how long a kubelet gets to release a pod's address, before the pod is deleted without it.
	podEndLimit       = 8 * time.Second
	removalLimit      = 45 * time.Second
	removalPerNode    = 500 * time.Millisecond
	namespaceInterval = 500 * time.Millisecond
)

func (s *Sweep) remove(interruptible context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(interruptible), removalLimit+removalPerNode*time.Duration(len(s.nodes)))
	defer cancel()
	if !s.ownsNamespace() {
		return s.removeWorkloads(ctx)
	}
	var group errgroup.Group
	for namespace := range s.others.timers {
		group.Go(func() error {
			if interruptible.Err() != nil || !s.isAbandoned(interruptible, namespace) {
				return nil //nolint:nilerr // After an interrupt, the next sweep removes what others left.
			}
			return s.removeNamespace(ctx, namespace, func() { _ = s.deleteAll(ctx, namespace, "pods", true) })
		})
	}
	// Kubernetes waits 5 s before it empties a namespace. The pods can end meanwhile, and it removes whatever is missed here.
	err := s.removeNamespace(ctx, s.namespace, func() { _ = s.removeWorkloads(ctx) })
	return errors.Join(err, group.Wait())
}

// removeWorkloads does not leave it to the garbage collector, which may be what is broken.
// It takes those of any sweep, so that one which lost the API leaves nothing for good.
func (s *Sweep) removeWorkloads(ctx context.Context) error {
	for _, resource := range []string{"deployments", "replicasets", "pods", "services"} {
		if err := s.deleteAll(ctx, s.namespace, resource, false); err != nil {
			return fmt.Errorf("removing the sweep's %s: %w", resource, err)
		}
	}
	for began := time.Now(); s.seen.anyPods(); {
		if time.Since(began) > podEndLimit {
			return s.deleteAll(ctx, s.namespace, "pods", true)
		}
		if err := pause(ctx, lookInterval); err != nil {
			return err
		}
	}
	return nil
}

func (s *Sweep) deleteAll(ctx context.Context, namespace, resource string, force bool) error {
	client := s.client.CoreV1().RESTClient()
	if resource == "deployments" || resource == "replicasets" {
		client = s.client.AppsV1().RESTClient()
	}
	options := &metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}
	if force {
		options.GracePeriodSeconds = new(int64(0))
	}
	return client.Delete().Namespace(namespace).Resource(resource).Param("labelSelector", sweepLabel).Body(options).Do(ctx).Error()
}

func (s *Sweep) removeNamespace(ctx context.Context, name string, meanwhile func()) error {
	namespaces := s.client.CoreV1().Namespaces()
	err := namespaces.Delete(ctx, name, metav1.DeleteOptions{})
	if !apierrors.IsNotFound(err) {
		meanwhile()
	}
	for err == nil || apierrors.IsConflict(err) {
		var namespace *corev1.Namespace
		if namespace, err = namespaces.Get(ctx, name, metav1.GetOptions{}); err == nil && waitsOnlyForDiscovery(namespace) {
			namespace.Spec.Finalizers = nil
			_, err = namespaces.Finalize(ctx, namespace, metav1.UpdateOptions{})
		}
		if err == nil {
			err = pause(ctx, namespaceInterval)
		}
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return fmt.Errorf("namespace %s is not gone yet: %w", name, err)
}

// waitsOnlyForDiscovery is true of a namespace that is empty, and would stay for as long as an aggregated API is down.
// On a broken network, metrics-server's is. The sweep has made nothing there.
func waitsOnlyForDiscovery(namespace *corev1.Namespace) bool {
	waits := false
	for _, condition := range namespace.Status.Conditions {
		if condition.Status == corev1.ConditionTrue {
			if condition.Type != corev1.NamespaceDeletionDiscoveryFailure {
				return false
			}
			waits = true
		}
	}
	return waits
}
