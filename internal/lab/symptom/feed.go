package symptom

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/k3repro/k3repro/internal/lab/cluster"
)

// eventFeed follows Events. Listing them at every look would load the cluster
// under test, and an informer hides the outages that must not pass for quiet.
type eventFeed struct {
	life  context.Context //nolint:containedctx // The watch outlasts the call that starts it.
	api   *cluster.API
	watch watch.Interface
}

// next gives the Events that changed since the last call, or all of them after a break in the watch.
func (f *eventFeed) next(ctx context.Context, api *cluster.API) ([]corev1.Event, error) {
	var events []corev1.Event
	// The channel has no buffer, so an empty one may only mean that the next Event is being decoded.
	const decodeTime = 10 * time.Millisecond
	for f.watch != nil && f.api == api {
		select {
		case change := <-f.watch.ResultChan():
			if event, ok := change.Object.(*corev1.Event); ok {
				events = append(events, *event)
			} else {
				f.watch.Stop()
				f.watch = nil
			}
		case <-time.After(decodeTime):
			return events, nil
		}
	}

	if f.watch != nil {
		f.watch.Stop() // It is of the cluster before a rebuild.
		f.watch = nil
	}

	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	client := api.Client.CoreV1().Events("")
	list, err := client.List(ctx, metav1.ListOptions{})
	if err != nil {
		return events, err
	}
	started, err := client.Watch(f.life, metav1.ListOptions{ResourceVersion: list.ResourceVersion})
	if err == nil {
		f.api, f.watch = api, started
	}
	return append(events, list.Items...), err
}
