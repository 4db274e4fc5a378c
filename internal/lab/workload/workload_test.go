package workload

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k3repro/k3repro/internal/lab/probe"
	"github.com/k3repro/k3repro/pkg/evidence"
)

var live = []string{"a", "b"}

func web(kind string) Workload {
	return Workload{replicas: 1, ref: evidence.Ref{Kind: kind, Namespace: "shop", Name: "web"}}
}

// viewOf has the workload, with one ready pod on each of the nodes.
func viewOf(w Workload, controller probe.Controller, nodes ...string) probe.View {
	controller.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}
	view := probe.View{Controllers: map[evidence.Ref]probe.Controller{w.ref: controller}}
	for i, node := range nodes {
		view.Pods = append(view.Pods, corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{UID: types.UID(fmt.Sprint(i)), Namespace: "shop", Name: "web", Labels: controller.Selector.MatchLabels},
			Spec:       corev1.PodSpec{NodeName: node},
			Status:     corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
		})
	}
	return view
}

func shortfall(w Workload, view probe.View) string {
	state := w.Look(view, live)
	return state.Shortfall(state.Wanted)
}

func TestADeploymentNeedsTheReplicasThatItHadBeforeTheFix(t *testing.T) {
	w := web("Deployment")
	before := viewOf(w, probe.Controller{Asked: 2, Made: 2}, "a", "b")
	w.Pin(before, live)
	assert.Empty(t, shortfall(w, before))
	assert.Contains(t, shortfall(w, viewOf(w, probe.Controller{Asked: 1, Made: 1}, "a")), "1 of 2", "it was scaled down")
	assert.Contains(t, shortfall(w, viewOf(w, probe.Controller{Asked: 2, Made: 3}, "a", "b")), "2 of 3", "its rollout is stuck")
	assert.Contains(t, shortfall(w, viewOf(w, probe.Controller{Asked: 2, Made: 2}, "a", "dead")), "1 of 2", "a node is dead")
	assert.Contains(t, shortfall(w, probe.View{Pods: before.Pods}), "not found", "only its pods are left")
}

func TestADaemonSetNeedsAPodOnEachLiveNodeThatHadOne(t *testing.T) {
	w := web("DaemonSet")
	w.Pin(viewOf(w, probe.Controller{}, "a", "b", "retired"), []string{"a", "b", "retired"})
	assert.Empty(t, shortfall(w, viewOf(w, probe.Controller{}, "a", "b")))
	assert.Contains(t, shortfall(w, viewOf(w, probe.Controller{}, "a")), "1 of 2")
}

func TestABarePodIsFoundByItsName(t *testing.T) {
	w := web("Pod")
	view := probe.View{Pods: viewOf(w, probe.Controller{}, "a").Pods}
	assert.Empty(t, shortfall(w, view))
	view.Pods[0].Name = "other"
	assert.Contains(t, shortfall(w, view), "0 of 1")
}
