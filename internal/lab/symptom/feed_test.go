package symptom

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/k3repro/k3repro/internal/lab/cluster"
)

// apiWithEvent closes the channel when its watch ends.
func apiWithEvent(t *testing.T, reason string) (*cluster.API, <-chan struct{}) {
	ended := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if !r.URL.Query().Has("watch") {
			_, _ = fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "EventList", "items": [{"reason": %q}]}`, reason)
			return
		}
		assert.NoError(t, http.NewResponseController(w).Flush())
		<-r.Context().Done()
		close(ended)
	}))
	t.Cleanup(server.Close)
	return &cluster.API{Client: kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL})}, ended
}

func TestARebuildEndsTheWatchOfTheOldCluster(t *testing.T) {
	feed := eventFeed{life: t.Context()}
	old, oldEnded := apiWithEvent(t, "Old")
	rebuilt, _ := apiWithEvent(t, "Rebuilt")
	_, err := feed.all(t.Context(), old)
	require.NoError(t, err)

	events, err := feed.all(t.Context(), rebuilt)
	require.NoError(t, err)
	require.Len(t, events, 1)
	assert.Equal(t, "Rebuilt", events[0].Reason)
	select {
	case <-oldEnded:
	case <-time.After(time.Minute):
		t.Error("the old watch is still open")
	}
}
