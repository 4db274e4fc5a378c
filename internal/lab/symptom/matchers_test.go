package symptom

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3repro/k3repro/internal/sweep"
)

func TestASweepsStartingPodIsNoSymptom(t *testing.T) {
	for namespace, want := range map[string]int{sweep.StandingNamespace: 0, "default": 1} {
		starting := corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: "new", Namespace: namespace, Labels: map[string]string{"k3repro.io/sweep": "sweep-abcde"}},
			Spec:       corev1.PodSpec{NodeName: "agent-0"},
		}
		seen, _ := podMatcher{Node: "agent-0"}.among([]corev1.Pod{starting})
		assert.Equal(t, want, seen, namespace)
	}
}
