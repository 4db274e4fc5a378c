package live

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/k3repro/k3repro/internal/mirror"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const (
	// maxChanges bounds memory on a long watch. The newest are kept.
	maxChanges = 10_000
	retryPause = time.Second
)

// Watch records changes to the specs of workloads and Fleet Clusters.
type Watch struct {
	client  *client
	streams dynamic.Interface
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
	config.WarningHandlerWithContext, config.UserAgent = rest.NoWarnings{}, "k3repro"
	c, err := newClient(config)
	if err != nil {
		return nil, err
	}
	streams, err := dynamic.NewForConfigAndClient(config, c.http)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	w := &Watch{client: c, streams: streams, masker: masker{maphash.MakeSeed()}, cancel: cancel}
	for _, r := range []resource{deployments, daemonSets, statefulSets, fleetClusters} {
		// A refusal becomes a gap. For Deployments, only a missing permission does.
		err := w.follow(ctx, r)
		isGap := refused(err) && (r != deployments || apierrors.IsForbidden(err))
		if err != nil && !isGap {
			w.Stop()
			return nil, fmt.Errorf("watching API server %s: %w", c.host(), err)
		}
	}
	w.start = time.Now().UTC()
	return w, nil
}

// follow starts watching a resource, and returns the error of the first attempt.
func (w *Watch) follow(ctx context.Context, r resource) error {
	f, first := &follower{watch: w, resource: r, objects: map[evidence.Ref]lastSeen{}}, make(chan error, 1)
	w.followers = append(w.followers, f)
	report := func(failure error) {
		f.report(failure)
		select {
		case first <- failure:
		default:
		}
	}
	w.running.Go(func() { mirror.Follower{Requests: f, Store: f, RetryPause: retryPause, Report: report}.Run(ctx) })
	select {
	case err := <-first:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Snapshot returns what has been recorded so far. While Deployments cannot be watched, its End does not advance, so that a
// failed watch never looks like a quiet period.
func (w *Watch) Snapshot() *evidence.Watch {
	w.mu.Lock()
	defer w.mu.Unlock()
	end := cmp.Or(w.stopped, time.Now().UTC())
	if f := w.followers[0]; !f.failingSince.IsZero() && f.failingSince.Before(end) {
		end = f.failingSince
	}
	if end.Before(w.start) {
		end = w.start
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
	w.stopped = cmp.Or(w.stopped, time.Now().UTC())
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
