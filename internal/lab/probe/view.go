package probe

import (
	"cmp"
	"context"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/mirror"
	"github.com/k3repro/k3repro/internal/sweep"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// View holds the cluster's objects from when the API last answered. Callers must not change it.
type View struct {
	Nodes       map[string]*corev1.Node
	Pods        []corev1.Pod
	Controllers map[evidence.Ref]Controller
	taken       time.Time
}

// Controller is a Deployment, StatefulSet or DaemonSet.
type Controller struct {
	Selector *metav1.LabelSelector
	// Asked and Made count replicas, and are zero for a DaemonSet. They differ during a rollout.
	Asked, Made int32
}

// podOn returns a node's standing pod, or nil if it does not run.
func (v View) podOn(node scenario.Target) *corev1.Pod {
	for i := range v.Pods {
		pod := &v.Pods[i]
		runs := pod.DeletionTimestamp == nil && pod.Status.Phase == corev1.PodRunning && pod.Status.PodIP != ""
		if runs && sweep.IsStandingPod(pod, string(node)) {
			return pod
		}
	}
	return nil
}

// mirrors holds local copies of the objects in a View. They restart when a rebuild replaces the cluster's API.
type mirrors struct {
	api          *cluster.API
	pods         *mirror.Mirror[*corev1.Pod]
	nodes        *mirror.Mirror[*corev1.Node]
	deployments  *mirror.Mirror[*appsv1.Deployment]
	statefulSets *mirror.Mirror[*appsv1.StatefulSet]
	daemonSets   *mirror.Mirror[*appsv1.DaemonSet]
}

func (m *mirrors) follow(ctx context.Context, api *cluster.API) {
	if m.api == api {
		return
	}
	m.stop()
	core, apps := api.Client.CoreV1().RESTClient(), api.Client.AppsV1().RESTClient()
	*m = mirrors{
		api:          api,
		pods:         mirror.Start(ctx, mirror.Source[*corev1.Pod]{Client: core, Resource: "pods"}),
		nodes:        mirror.Start(ctx, mirror.Source[*corev1.Node]{Client: core, Resource: "nodes"}),
		deployments:  mirror.Start(ctx, mirror.Source[*appsv1.Deployment]{Client: apps, Resource: "deployments"}),
		statefulSets: mirror.Start(ctx, mirror.Source[*appsv1.StatefulSet]{Client: apps, Resource: "statefulsets"}),
		daemonSets:   mirror.Start(ctx, mirror.Source[*appsv1.DaemonSet]{Client: apps, Resource: "daemonsets"}),
	}
}

func (m *mirrors) stop() {
	if m.api != nil {
		m.pods.Stop()
		m.nodes.Stop()
		m.deployments.Stop()
		m.statefulSets.Stop()
		m.daemonSets.Stop()
	}
}

// view reports false while any copy is out of date.
func (m *mirrors) view(taken time.Time) (view View, current bool) {
	if cmp.Or(m.pods.Err(), m.nodes.Err(), m.deployments.Err(), m.statefulSets.Err(), m.daemonSets.Err()) != nil {
		return view, false
	}
	view = View{Nodes: map[string]*corev1.Node{}, Controllers: m.controllers(), taken: taken}
	for _, pod := range m.pods.All() {
		view.Pods = append(view.Pods, *pod)
	}
	for _, node := range m.nodes.All() {
		view.Nodes[node.Name] = node
	}
	return view, true
}

func (m *mirrors) controllers() map[evidence.Ref]Controller {
	all := map[evidence.Ref]Controller{}
	ref := func(kind string, object metav1.Object) evidence.Ref {
		return evidence.Ref{Kind: kind, Namespace: object.GetNamespace(), Name: object.GetName()}
	}
	for _, d := range m.deployments.All() {
		all[ref("Deployment", d)] = Controller{Selector: d.Spec.Selector, Asked: *d.Spec.Replicas, Made: d.Status.Replicas}
	}
	for _, s := range m.statefulSets.All() {
		all[ref("StatefulSet", s)] = Controller{Selector: s.Spec.Selector, Asked: *s.Spec.Replicas, Made: s.Status.Replicas}
	}
	for _, d := range m.daemonSets.All() {
		all[ref("DaemonSet", d)] = Controller{Selector: d.Spec.Selector}
	}
	return all
}

// PodReady reports whether a pod is Ready and is not being deleted.
func PodReady(pod *corev1.Pod) bool {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady {
			return condition.Status == corev1.ConditionTrue && pod.DeletionTimestamp == nil
		}
	}
	return false
}
