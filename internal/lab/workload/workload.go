package workload

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/lab/probe"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Workload is a declared Pod, Deployment, StatefulSet or DaemonSet.
type Workload struct {
	ref      evidence.Ref
	replicas int
	// healthyPods are those that ran before the fault.
	healthyPods []types.UID
	// Bystander means that the fault left it alone, so that losing it is harm.
	Bystander bool
}

func (w Workload) String() string { return w.ref.String() }

func (w Workload) scales() bool { return w.ref.Kind == "Deployment" || w.ref.Kind == "StatefulSet" }

// MayOwn goes by the pod's name, which begins with its workload's.
func (w Workload) MayOwn(pod *corev1.Pod) bool {
	return pod.Namespace == w.ref.Namespace && strings.HasPrefix(pod.Name, w.ref.Name)
}

// Addons are the Deployments in kube-system.
func Addons(ctx context.Context, c *cluster.Cluster) ([]Workload, error) {
	list, err := c.API().Client.AppsV1().Deployments(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	var addons []Workload
	for _, d := range list.Items {
		addons = append(addons, Workload{ref: evidence.Ref{Kind: "Deployment", Namespace: d.Namespace, Name: d.Name}})
	}
	return addons, nil
}

func workloadOf(object *unstructured.Unstructured) (Workload, bool) {
	w := Workload{replicas: 1, ref: evidence.Ref{
		Kind: object.GetKind(), Namespace: cmp.Or(object.GetNamespace(), metav1.NamespaceDefault), Name: object.GetName(),
	}}
	if replicas, set, _ := unstructured.NestedInt64(object.Object, "spec", "replicas"); set {
		w.replicas = int(replicas)
	}
	switch object.GetAPIVersion() + " " + w.ref.Kind {
	case "v1 Pod":
		// One that may run to its end owes no replica.
		policy, _, _ := unstructured.NestedString(object.Object, "spec", "restartPolicy")
		return w, policy == "" || policy == "Always"
	case "apps/v1 Deployment", "apps/v1 StatefulSet", "apps/v1 DaemonSet":
		return w, true
	}
	return w, false
}

// census counts a workload's pods on the real nodes that are alive.
type census struct {
	wanted int
	ready  []types.UID
}

func (w Workload) census(ctx context.Context, c *cluster.Cluster, view probe.View) (census, error) {
	selector, replicas, err := w.read(ctx, c)
	if err != nil {
		return census{}, err
	}
	live := map[string]bool{}
	for _, node := range c.LiveNodes() {
		live[string(node.Name)] = true
	}
	var counted census
	for i, pod := range view.Pods {
		if pod.Namespace != w.ref.Namespace || !live[pod.Spec.NodeName] || pod.DeletionTimestamp != nil ||
			!selector.Matches(labels.Set(pod.Labels)) || w.ref.Kind == "Pod" && pod.Name != w.ref.Name {
			continue
		}
		counted.wanted++
		if probe.PodReady(&view.Pods[i]) {
			counted.ready = append(counted.ready, pod.UID)
		}
	}
	if replicas != nil {
		counted.wanted = int(*replicas)
	}
	return counted, nil
}

// read gives the live selector, and the replicas of the kinds that have them.
func (w Workload) read(ctx context.Context, c *cluster.Cluster) (labels.Selector, *int32, error) {
	apps, options := c.API().Client.AppsV1(), metav1.GetOptions{}
	selector := &metav1.LabelSelector{}
	var replicas *int32
	switch w.ref.Kind {
	case "Deployment":
		object, err := apps.Deployments(w.ref.Namespace).Get(ctx, w.ref.Name, options)
		if err != nil {
			return nil, nil, err
		}
		selector, replicas = object.Spec.Selector, object.Spec.Replicas
	case "StatefulSet":
		object, err := apps.StatefulSets(w.ref.Namespace).Get(ctx, w.ref.Name, options)
		if err != nil {
			return nil, nil, err
		}
		selector, replicas = object.Spec.Selector, object.Spec.Replicas
	case "DaemonSet":
		object, err := apps.DaemonSets(w.ref.Namespace).Get(ctx, w.ref.Name, options)
		if err != nil {
			return nil, nil, err
		}
		selector = object.Spec.Selector
	}
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return parsed, replicas, err
}

// NoteHealthy remembers the pods that run before the fault.
func (w *Workload) NoteHealthy(ctx context.Context, c *cluster.Cluster, view probe.View) error {
	counted, err := w.census(ctx, c, view)
	w.healthyPods = counted.ready
	return err
}

// Pin makes the replicas that a workload asks for now the least that it must
// have later. One that cannot be read keeps those of its manifest.
func (w *Workload) Pin(ctx context.Context, c *cluster.Cluster, view probe.View) {
	counted, err := w.census(ctx, c, view)
	if err != nil {
		return
	}
	if w.scales() || counted.wanted > 0 {
		w.replicas = counted.wanted
	}
	w.Bystander = len(w.healthyPods) > 0 && len(counted.ready) >= w.replicas &&
		!slices.ContainsFunc(w.healthyPods, func(pod types.UID) bool { return !slices.Contains(counted.ready, pod) })
}

// Rescale gives a workload that was applied afresh the replicas that it was pinned at.
func (w Workload) Rescale(ctx context.Context, c *cluster.Cluster) error {
	if !w.scales() || w.ref.Namespace == metav1.NamespaceSystem {
		return nil
	}
	_, err := c.Kubectl(ctx, nil, "scale", w.ref.Kind, w.ref.Name, "--namespace="+w.ref.Namespace, fmt.Sprintf("--replicas=%d", w.replicas))
	return err
}

// Check returns an error unless all the workload's replicas are ready.
func (w Workload) Check(ctx context.Context, c *cluster.Cluster, view probe.View) error {
	counted, err := w.census(ctx, c, view)
	if err != nil {
		return fmt.Errorf("%s: %w", w.ref, err)
	}
	if wanted := max(w.replicas, counted.wanted); len(counted.ready) < wanted {
		return fmt.Errorf("%s has %d of %d replicas ready", w.ref, len(counted.ready), wanted)
	}
	return nil
}
