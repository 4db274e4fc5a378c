package live

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/k3repro/k3repro/pkg/evidence"
)

// follower watches one resource. It makes the requests of a client-go reflector, and is also its store.
type follower struct {
	watch    *Watch
	resource resource
	objects  map[evidence.Ref]lastSeen
	// hasBaseline means that the first list is complete, so later differences are changes.
	hasBaseline bool

	// These two are guarded by the Watch's lock.
	failure      error
	failingSince time.Time
}

// lastSeen is the latest state of the object with some name.
type lastSeen struct {
	uid     string
	spec    json.RawMessage
	writes  []write
	deleted bool
}

type watchedObject struct {
	Metadata struct {
		Name, Namespace, UID string
		ManagedFields        []managedFields
	}
	Spec json.RawMessage
}

// report notes that the watch is open, or why it is not.
func (f *follower) report(failure error) {
	f.watch.mu.Lock()
	defer f.watch.mu.Unlock()
	f.failure = failure
	switch {
	case failure == nil:
		f.failingSince = time.Time{}
	case f.failingSince.IsZero():
		f.failingSince = time.Now().UTC()
	}
}

// absent reports whether an error only means that Fleet is not installed.
func (f *follower) absent(err error) bool {
	return f.resource == fleetClusters && apierrors.IsNotFound(err)
}

// WatchWithContext opens the stream of changes.
func (f *follower) WatchWithContext(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	return f.watch.streams.Resource(f.resource.groupVersionResource()).Watch(ctx, options)
}

// Add, Update and Delete take the stream's changes.
func (f *follower) Add(object any) error    { return withObject(object, f.see) }
func (f *follower) Update(object any) error { return withObject(object, f.see) }
func (f *follower) Delete(object any) error {
	return withObject(object, func(deleted watchedObject) { f.forget(f.ref(deleted)) })
}

// Replace and Resync have nothing to do, since ListWithContext has seen every object.
func (*follower) Replace([]any, string) error { return nil }
func (*follower) Resync() error               { return nil }

func withObject(streamed any, use func(watchedObject)) error {
	var object watchedObject
	data, err := json.Marshal(streamed)
	if err == nil {
		err = json.Unmarshal(data, &object)
	}
	if err == nil {
		use(object)
	}
	return err
}

// ListWithContext lists the objects, and records the changes that the watch missed. The list that it returns has only a
// resource version.
func (f *follower) ListWithContext(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	var listed map[evidence.Ref]bool
	var unreadable error
	begin := func() { listed = map[evidence.Ref]bool{} }
	version, err := f.watch.client.list(ctx, f.resource, begin, func(item []byte) {
		var object watchedObject
		if err := json.Unmarshal(item, &object); err != nil {
			unreadable = err
			return
		}
		listed[f.ref(object)] = true
		f.see(object)
	})
	if f.absent(err) {
		f.hasBaseline = true
	}
	if err := errors.Join(err, unreadable); err != nil {
		return nil, err
	}
	byName := func(a, b evidence.Ref) int { return strings.Compare(a.String(), b.String()) }
	for _, ref := range slices.SortedFunc(maps.Keys(f.objects), byName) {
		if !listed[ref] {
			f.forget(ref)
		}
	}
	f.hasBaseline = true
	list := &unstructured.UnstructuredList{}
	list.SetResourceVersion(version)
	return list, nil
}

func (f *follower) ref(object watchedObject) evidence.Ref {
	return evidence.Ref{Kind: f.resource.kind, Namespace: object.Metadata.Namespace, Name: object.Metadata.Name}
}

func (f *follower) see(object watchedObject) {
	ref, entries := f.ref(object), object.Metadata.ManagedFields
	last, known := f.objects[ref]
	if f.hasBaseline && known && last.uid != object.Metadata.UID {
		f.forget(ref)
		last.deleted = true
	}
	f.objects[ref] = lastSeen{uid: object.Metadata.UID, spec: object.Spec, writes: writes(entries)}
	if !f.hasBaseline {
		return
	}

	var differences []difference
	if known && !bytes.Equal(last.spec, object.Spec) {
		differences = diff(path{{field: "spec"}}, f.watch.masker.parse(last.spec), f.watch.masker.parse(object.Spec))
	}
	change := evidence.Change{Object: ref, UID: object.Metadata.UID, Fields: fieldChanges(differences)}
	switch {
	case !known || last.deleted:
		change.Type, change.Managers = evidence.Created, creators(entries)
	case len(differences) > 0:
		change.Type, change.Managers = evidence.Updated, updaters(entries, last.writes, differences)
	default:
		return
	}
	f.watch.record(change)
}

// forget records a deletion. It keeps the spec, to compare it with a new object of the same name.
func (f *follower) forget(ref evidence.Ref) {
	if last, known := f.objects[ref]; known && !last.deleted {
		last.deleted = true
		f.objects[ref] = last
		f.watch.record(evidence.Change{Object: ref, UID: last.uid, Type: evidence.Deleted})
	}
}
