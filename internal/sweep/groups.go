package sweep

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/k3repro/k3repro/internal/mirror"
)

// group is one of the three pods that a node runs, with any that replace it.
type group struct {
	// name is that of its Deployment, or of the pod itself.
	name string
	node *node
	// barred says why the pod will never run. hindered says why it does not run at present.
	barred, hindered outcome
	hinderedSince    time.Time
}

func (g *group) obstacle() outcome { return cmp.Or(g.barred, g.hindered) }

// bar keeps the first reason that is given.
func (g *group) bar(reason outcome) {
	reason.retry = false
	g.barred = cmp.Or(g.barred, reason)
}

// nameGroups gives a node its groups. A node's index stands in the names, since its own name may be too long.
func (s *Sweep) nameGroups(n *node) {
	n.fresh = &group{name: s.id + "-" + n.key(), node: n}
	n.standing = &group{name: s.id + "-standing-" + n.key(), node: n}
	n.host = &group{name: s.id + "-host-" + n.key(), node: n}
	if s.options.Standing {
		n.standing.name, n.host.name = StandingName(n.name), standingHostName(n.name)
	}
	for _, g := range []*group{n.fresh, n.standing, n.host} {
		s.groups[g.name] = g
	}
}

func (s *Sweep) observe(ctx, background context.Context) error {
	core := s.client.CoreV1().RESTClient()
	s.pods = mirror.Start(background, mirror.Source[*corev1.Pod]{
		Client: core, Resource: "pods", Namespace: s.namespace, Group: func(pod *corev1.Pod) string { return pod.Labels[groupLabel] },
	})
	s.events = mirror.Start(background, mirror.Source[*corev1.Event]{
		Client: core, Resource: "events", Namespace: s.namespace, Group: func(e *corev1.Event) string { return s.groupOf(e.InvolvedObject.Name) },
	})
	return cmp.Or(s.pods.Await(ctx), s.events.Await(ctx))
}

// groupOf cuts off what controllers add to the names of a Deployment's ReplicaSets and pods.
func (s *Sweep) groupOf(name string) string {
	for name != "" && s.groups[name] == nil {
		name = name[:max(0, strings.LastIndex(name, "-"))]
	}
	return name
}

// podsOf leaves out those that are on their way out.
func (s *Sweep) podsOf(g *group) []*corev1.Pod {
	return slices.DeleteFunc(s.pods.InGroup(g.name), func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
}

// running is nil if the group has no pod that runs.
func (s *Sweep) running(g *group) *corev1.Pod {
	for _, pod := range s.podsOf(g) {
		statuses := pod.Status.ContainerStatuses
		idle := slices.ContainsFunc(statuses, func(status corev1.ContainerStatus) bool { return status.State.Running == nil })
		if pod.Status.PodIP != "" && len(statuses) > 0 && !idle {
			return pod
		}
	}
	return nil
}

// event is the group's latest with that reason, or nil.
func (s *Sweep) event(g *group, reason string) (latest *corev1.Event) {
	for _, event := range s.events.InGroup(g.name) {
		if event.Reason == reason && (latest == nil || !event.LastTimestamp.Before(&latest.LastTimestamp)) {
			latest = event
		}
	}
	return latest
}
