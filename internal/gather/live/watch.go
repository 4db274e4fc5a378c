package live

import (
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/k3repro/k3repro/pkg/evidence"
)

// maxChanges bounds memory on a long watch. The newest are kept.
const maxChanges = 10_000

// Watch records changes to the specs of workloads and Fleet Clusters.
type Watch struct {
	client  *client
	masker  masker
	cancel  context.CancelFunc
	running sync.WaitGroup
	start   time.Time

	mu        sync.Mutex
	followers []*follower
	changes   []evidence.Change
	stopped   time.Time
}

// StartWatch returns once the present state is known, so that every later
// change is seen. It goes on until Stop is called or ctx ends.
func StartWatch(ctx context.Context, config *rest.Config) (*Watch, error) {
	config = rest.CopyConfig(config)
	config.Timeout = 0 // It would cut the streams.
	c, err := newClient(config)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	w := &Watch{client: c, masker: masker{maphash.MakeSeed()}, cancel: cancel}
	for _, r := range []resource{deployments, daemonSets, statefulSets, fleetClusters} {
		f := &follower{watch: w, resource: r, objects: map[evidence.Ref]sight{}}
		f.failure = f.relist(ctx)
		if f.failure != nil && (!refused(f.failure) || r == deployments && !apierrors.IsForbidden(f.failure)) {
			w.Stop()
			return nil, fmt.Errorf("watching API server %s: %w", c.host(), f.failure)
		}
		w.followers = append(w.followers, f)
	}
	w.start = time.Now().UTC()
	for _, f := range w.followers {
		f.blindSince = w.start
		w.running.Go(func() { f.run(ctx) })
	}
	return w, nil
}

// Snapshot gives what has been recorded so far. While Deployments cannot be
// watched its End stands still, so that blindness never passes for calm.
func (w *Watch) Snapshot() *evidence.Watch {
	w.mu.Lock()
	defer w.mu.Unlock()
	end := time.Now().UTC()
	if !w.stopped.IsZero() {
		end = w.stopped
	}
	if f := w.followers[0]; !f.blindSince.IsZero() && f.blindSince.Before(end) {
		end = f.blindSince
	}
	return &evidence.Watch{Start: w.start, End: end, Changes: slices.Clone(w.changes)}
}

// Gaps names what cannot be watched at present.
func (w *Watch) Gaps() []evidence.Gap {
	w.mu.Lock()
	defer w.mu.Unlock()
	var gaps []evidence.Gap
	for _, f := range w.followers {
		if f.failure == nil || f.absent(f.failure) {
			continue
		}
		what := "changes to " + f.resource.name
		if f.resource == fleetClusters {
			what = "changes to Fleet's clusters"
		}
		gaps = append(gaps, evidence.Gap{What: what, Reason: reason(f.failure)})
	}
	return gaps
}

// Stop ends the watch. Snapshot and Gaps still work after it.
func (w *Watch) Stop() {
	w.mu.Lock()
	if w.stopped.IsZero() {
		w.stopped = time.Now().UTC()
	}
	w.mu.Unlock()
	w.cancel()
	w.running.Wait()
	w.client.close()
}

func (w *Watch) record(change evidence.Change) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change.Time = time.Now().UTC()
	if len(w.changes) == maxChanges {
		w.changes = w.changes[1:]
	}
	w.changes = append(w.changes, change)
}
