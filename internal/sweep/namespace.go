package sweep

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// prepareNamespace makes the sweep's own namespace, and what its pods need. With an error, it says what that was about.
func (s *Sweep) prepareNamespace(ctx, background context.Context) (what string, err error) {
	s.others = s.findOtherSweeps(ctx)
	namespace, err := s.createNamespace(ctx)
	if err != nil {
		s.written = !answered(err)
		return "a namespace", err
	}
	// After SIGKILL, the class goes when the next sweep removes the namespace.
	inNamespace := []metav1.OwnerReference{{APIVersion: "v1", Kind: "Namespace", Name: namespace.Name, UID: namespace.UID}}
	if _, err := post(ctx, s.client.SchedulingV1().PriorityClasses().Create, s.priorityClass(), inNamespace); answered(err) {
		s.noPriorityClass = optional("%s; so the pods were put on their nodes without the scheduler, which could have preempted others",
			describeRefusal("a PriorityClass", err.Error()))
	} else if err != nil {
		return "a PriorityClass", err
	}
	_, err = post(ctx, s.client.CoreV1().ServiceAccounts(s.namespace).Create, s.account(), nil)
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return "a service account", err
	}
	s.owners, err = s.startTimer(ctx, background)
	return "a Job", err
}

// createNamespace asks for less each time that it is refused. A pod in its host's network needs the level "privileged",
// and ping and traceroute need "baseline". Rancher lets only some users name a level at all.
func (s *Sweep) createNamespace(ctx context.Context) (namespace *corev1.Namespace, err error) {
	for _, level := range []securityLevel{privileged, baseline, ""} {
		if namespace, err = post(ctx, s.client.CoreV1().Namespaces().Create, s.namespaceObject(level), nil); !isRefusal(err) {
			break
		}
	}
	return namespace, err
}
