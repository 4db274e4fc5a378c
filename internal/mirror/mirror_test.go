package mirror

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

func TestAnOutageShowsAndWhatWentMeanwhileIsGone(t *testing.T) {
	var name atomic.Pointer[string]
	name.Store(new("before"))
	endWatch := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch held := name.Load(); {
		case held == nil:
			w.WriteHeader(http.StatusServiceUnavailable)
		case !r.URL.Query().Has("watch"):
			fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "PodList", "items": [{"metadata": {"name": %q}}]}`, *held)
		default:
			assert.NoError(t, http.NewResponseController(w).Flush())
			select {
			case <-endWatch:
			case <-r.Context().Done():
			}
		}
	}))
	defer server.Close()
	pods := Start(t.Context(), Source[*corev1.Pod]{
		Client: kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL}).CoreV1().RESTClient(), Resource: "pods",
		Group: func(pod *corev1.Pod) string { return pod.Name },
	})
	defer pods.Stop()
	require.NoError(t, pods.Await(t.Context()))
	assert.Len(t, pods.InGroup("before"), 1)

	name.Store(nil)
	endWatch <- struct{}{}
	require.Eventually(t, func() bool { return pods.Err() != nil }, time.Minute, time.Millisecond)
	name.Store(new("after"))
	require.Eventually(t, func() bool { return pods.Err() == nil }, time.Minute, time.Millisecond)
	assert.Empty(t, pods.InGroup("before"))
	require.Len(t, pods.All(), 1)
	assert.Equal(t, "after", pods.All()[0].Name)
}
