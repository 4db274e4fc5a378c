package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/lab/probe"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Workload is a Pod, Deployment, StatefulSet or DaemonSet from a manifest.
type Workload struct {
	ref evidence.Ref
	// replicas is the fewest ready pods that it must have. A DaemonSet uses nodes instead.
	replicas int
	// nodes must each have a pod of the DaemonSet while they are alive.
	nodes []string
}

// State is a workload at one moment, on the real nodes that are alive.
type State struct {
	Name   string
	Wanted int
	Pods   map[types.UID]Pod
	// Unreadable is why the workload itself could not be read.
	Unreadable error
}

// Pod is a pod's state. It changes whenever the pod restarts or its readiness changes.
type Pod struct {
	Ready    bool
	Since    time.Time
	Restarts int32
}

// Ready returns the number of ready pods.
func (s State) Ready() (count int) {
	for _, pod := range s.Pods {
		if pod.Ready {
			count++
		}
	}
	return count
}

// Shortfall says why fewer than least pods are ready. It is empty if enough are.
func (s State) Shortfall(least int) string {
	switch {
	case s.Unreadable != nil:
		return fmt.Sprintf("%s: %v", s.Name, s.Unreadable)
	case s.Ready() < least:
		return fmt.Sprintf("%s has %d of %d replicas ready", s.Name, s.Ready(), s.Wanted)
	}
	return ""
}

func (w Workload) scales() bool { return w.ref.Kind == "Deployment" || w.ref.Kind == "StatefulSet" }

// addonDeployments maps k3s's add-ons to their Deployments. A Helm Job creates Traefik's later than the others.
var addonDeployments = map[string]string{
	"traefik": "traefik", "local-storage": "local-path-provisioner", "metrics-server": "metrics-server", "coredns": "coredns",
}

// Addons returns the Deployments of the named add-ons.
func Addons(names []string) []Workload {
	var addons []Workload
	for _, name := range names {
		if deployment, has := addonDeployments[name]; has {
			ref := evidence.Ref{Kind: "Deployment", Namespace: metav1.NamespaceSystem, Name: deployment}
			addons = append(addons, Workload{replicas: 1, ref: ref})
		}
	}
	return addons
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
		// A pod that may complete is not expected to stay ready.
		policy, _, _ := unstructured.NestedString(object.Object, "spec", "restartPolicy")
		return w, policy == "" || policy == "Always"
	case "apps/v1 Deployment", "apps/v1 StatefulSet", "apps/v1 DaemonSet":
		return w, true
	}
	return w, false
}

// Look finds the workload and its pods in the view.
func (w Workload) Look(view probe.View, liveNodes []string) State {
	state := State{Name: w.ref.String(), Wanted: w.replicas, Pods: map[types.UID]Pod{}}
	controller, selector, err := w.read(view)
	if err != nil {
		state.Unreadable = err
		return state
	}
	for _, pod := range w.podsIn(view, selector, liveNodes) {
		state.Pods[pod.UID] = Pod{Ready: probe.PodReady(pod), Since: readinessChanged(pod), Restarts: Restarts(pod)}
	}
	if w.scales() {
		// In a stuck rollout, the old pods must not count in place of the new ones.
		state.Wanted = max(state.Wanted, int(controller.Asked), int(controller.Made))
		return state
	}
	if len(w.nodes) > 0 {
		state.Wanted = len(slices.DeleteFunc(slices.Clone(w.nodes), func(node string) bool { return !slices.Contains(liveNodes, node) }))
	}
	state.Wanted = max(state.Wanted, len(state.Pods))
	return state
}

func (w Workload) podsIn(view probe.View, selector labels.Selector, nodes []string) (pods []*corev1.Pod) {
	for i := range view.Pods {
		pod := &view.Pods[i]
		nameFits := w.ref.Kind != "Pod" || pod.Name == w.ref.Name
		isOwn := nameFits && pod.Namespace == w.ref.Namespace && selector.Matches(labels.Set(pod.Labels))
		if isOwn && pod.DeletionTimestamp == nil && slices.Contains(nodes, pod.Spec.NodeName) {
			pods = append(pods, pod)
		}
	}
	return pods
}

func readinessChanged(pod *corev1.Pod) time.Time {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady {
			return condition.LastTransitionTime.UTC()
		}
	}
	return time.Time{}
}

// Restarts sums the restarts of a pod's containers.
func Restarts(pod *corev1.Pod) (total int32) {
	for _, status := range pod.Status.ContainerStatuses {
		total += status.RestartCount
	}
	return total
}

// read returns the workload's controller and the selector of its pods. A bare pod has no controller, and is found by its name.
func (w Workload) read(view probe.View) (probe.Controller, labels.Selector, error) {
	if w.ref.Kind == "Pod" {
		return probe.Controller{}, labels.Everything(), nil
	}
	controller, exists := view.Controllers[w.ref]
	if !exists {
		return controller, nil, errors.New("not found")
	}
	selector, err := metav1.LabelSelectorAsSelector(controller.Selector)
	return controller, selector, err
}

// Pin records the workload's current size as its minimum, so that scaling it down does not count as a fix. A workload that cannot
// be read keeps the replicas of its manifest.
func (w *Workload) Pin(view probe.View, liveNodes []string) {
	controller, selector, err := w.read(view)
	switch {
	case err != nil:
	case w.scales():
		w.replicas = int(controller.Asked)
	case w.ref.Kind == "DaemonSet":
		for _, pod := range w.podsIn(view, selector, liveNodes) {
			w.nodes = append(w.nodes, pod.Spec.NodeName)
		}
		w.nodes = slices.Compact(slices.Sorted(slices.Values(w.nodes)))
	}
}

// Rescale restores the pinned replicas of a workload that was applied again.
func (w Workload) Rescale(ctx context.Context, c *cluster.Cluster) error {
	if !w.scales() || w.ref.Namespace == metav1.NamespaceSystem {
		return nil
	}
	_, err := c.Kubectl(ctx, nil, "scale", w.ref.Kind, w.ref.Name, "--namespace="+w.ref.Namespace, fmt.Sprint("--replicas=", w.replicas))
	return err
}
