package probe

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/mirror"
	"github.com/k3repro/k3repro/internal/sweep"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// View is the cluster's objects when the API last answered. It must not be changed.
type View struct {
	Nodes map[string]*corev1.Node
	Pods  []corev1.Pod
	taken time.Time
}

// podOn is a node's standing pod if that runs, or nil.
func (v View) podOn(node scenario.Target) *corev1.Pod {
	for i := range v.Pods {
		pod := &v.Pods[i]
		if sweep.IsStandingPod(pod, string(node)) && pod.DeletionTimestamp == nil && pod.Status.Phase == corev1.PodRunning && pod.Status.PodIP != "" {
			return pod
		}
	}
	return nil
}

// mirrors follow the pods and Nodes of one API. A rebuild makes a new one.
type mirrors struct {
	api   *cluster.API
	pods  *mirror.Mirror[*corev1.Pod]
	nodes *mirror.Mirror[*corev1.Node]
}

func (m *mirrors) follow(ctx context.Context, api *cluster.API) {
	if m.api == api {
		return
	}
	m.stop()
	core := api.Client.CoreV1().RESTClient()
	*m = mirrors{
		api:   api,
		pods:  mirror.Start(ctx, mirror.Source[*corev1.Pod]{Client: core, Resource: "pods"}),
		nodes: mirror.Start(ctx, mirror.Source[*corev1.Node]{Client: core, Resource: "nodes"}),
	}
}

func (m *mirrors) stop() {
	if m.api != nil {
		m.pods.Stop()
		m.nodes.Stop()
	}
}

// view gives none while either copy is out of date.
func (m *mirrors) view(taken time.Time) (view View, current bool) {
	if cmp.Or(m.pods.Err(), m.nodes.Err()) != nil {
		return view, false
	}
	view = View{Nodes: map[string]*corev1.Node{}, taken: taken}
	for _, pod := range m.pods.All() {
		view.Pods = append(view.Pods, *pod)
	}
	for _, node := range m.nodes.All() {
		view.Nodes[node.Name] = node
	}
	return view, true
}

// PodReady reports whether a pod serves and is not on its way out.
func PodReady(pod *corev1.Pod) bool {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady {
			return condition.Status == corev1.ConditionTrue && pod.DeletionTimestamp == nil
		}
	}
	return false
}

// ReadyCondition is a Node's, or the zero value if it or the Node is missing.
func ReadyCondition(node *corev1.Node) corev1.NodeCondition {
	if node != nil {
		for _, condition := range node.Status.Conditions {
			if condition.Type == corev1.NodeReady {
				return condition
			}
		}
	}
	return corev1.NodeCondition{}
}
