package mirror

import (
	"context"
	"errors"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

var errListAgain = errors.New("the watch has ended")

// Follower tells a store of the objects of one kind, and of every change to them.
type Follower struct {
	Requests cache.ListerWatcherWithContext
	Store    cache.ReflectorStore
	// RetryPause does not grow, so that the end of an outage is seen at once.
	RetryPause time.Duration
	// Report is told nil when a watch opens, and the error when a list or a watch fails.
	Report func(error)
}

// Run follows until ctx ends. It lists afresh before each watch: after a restore of the datastore, one that resumed would stay silent.
func (f Follower) Run(ctx context.Context) {
	listed := false
	requests := withoutStreamedLists{&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.ResourceVersion = ""
			list, err := f.Requests.ListWithContext(ctx, options)
			if listed = err == nil; !listed && ctx.Err() == nil {
				f.Report(err)
			}
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			if !listed {
				return nil, errListAgain
			}
			listed = false
			changes, err := f.Requests.WatchWithContext(ctx, options)
			if ctx.Err() == nil {
				f.Report(err)
			}
			return changes, err
		},
	}}
	reflector := cache.NewReflectorWithOptions(requests, nil, f.Store, cache.ReflectorOptions{Backoff: &wait.Backoff{Duration: f.RetryPause}})
	reflector.RunWithContext(logr.NewContext(ctx, logr.Discard())) // Report says what the reflector would log.
}

type withoutStreamedLists struct{ *cache.ListWatch }

// IsWatchListSemanticsUnSupported is how the reflector asks whether it must list.
func (withoutStreamedLists) IsWatchListSemanticsUnSupported() bool { return true }
