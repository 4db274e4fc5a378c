package live

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3repro/k3repro/pkg/evidence"
)

const (
	// streamSeconds renews each stream often enough to notice a dead connection.
	streamSeconds = 60
	firstPause    = 50 * time.Millisecond
	longestPause  = time.Second
)

// follower keeps up with one resource. It is not client-go's reflector, which
// logs to stderr, backs off for 30 s and hides when it cannot see.
type follower struct {
	watch    *Watch
	resource resource
	objects  map[evidence.Ref]sight
	// primed means that objects is a baseline to compare with.
	primed bool
	// version is where the stream resumes. Empty means that a new list is needed.
	version string

	// These two are guarded by the Watch's lock.
	failure    error
	blindSince time.Time
}

// sight is the last state seen under a name.
type sight struct {
	uid     string
	spec    json.RawMessage
	writes  []write
	deleted bool
}

type watchedObject struct {
	Metadata struct {
		Name, Namespace, UID, ResourceVersion string
		ManagedFields                         []managedFields
	}
	Spec json.RawMessage
}

func (f *follower) run(ctx context.Context) {
	pause := firstPause
	for {
		began := time.Now()
		err := f.follow(ctx)
		if ctx.Err() != nil {
			f.setState(false, nil)
			return
		}
		if err != nil {
			// A restarted or restored server may not know the old version.
			f.version = ""
			f.setState(false, err)
		}
		if time.Since(began) > longestPause {
			pause = firstPause
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
		pause = min(2*pause, longestPause)
	}
}

func (f *follower) setState(seeing bool, failure error) {
	f.watch.mu.Lock()
	defer f.watch.mu.Unlock()
	switch {
	case seeing:
		f.blindSince = time.Time{}
	case f.blindSince.IsZero():
		f.blindSince = time.Now().UTC()
	}
	if seeing || failure != nil {
		f.failure = failure
	}
}

// absent means that Fleet is not installed, which is no failure.
func (f *follower) absent(err error) bool {
	return f.resource == fleetClusters && apierrors.IsNotFound(err)
}

func (f *follower) follow(ctx context.Context) error {
	if f.version == "" {
		if err := f.relist(ctx); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, streamSeconds*time.Second+smallTimeout)
	defer cancel()
	body, err := f.watch.client.request(f.resource.prefix, f.resource.name).
		Param("watch", "true").Param("resourceVersion", f.version).Param("allowWatchBookmarks", "true").
		Param("timeoutSeconds", strconv.Itoa(streamSeconds)).Stream(ctx)
	if err != nil {
		return err
	}
	defer body.Close()
	f.setState(true, nil)
	for decoder := json.NewDecoder(body); err == nil; {
		err = f.next(decoder)
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (f *follower) next(decoder *json.Decoder) error {
	var event struct {
		Type   string
		Object json.RawMessage
	}
	if err := decoder.Decode(&event); err != nil {
		return err
	}
	if event.Type == "ERROR" {
		var status metav1.Status
		if err := json.Unmarshal(event.Object, &status); err != nil {
			return err
		}
		return &apierrors.StatusError{ErrStatus: status}
	}
	var object watchedObject
	if err := json.Unmarshal(event.Object, &object); err != nil {
		return err
	}
	switch event.Type {
	case "ADDED", "MODIFIED":
		f.see(object)
	case "DELETED":
		f.forget(f.ref(object))
	}
	f.version = object.Metadata.ResourceVersion
	return nil
}

// relist records the net effect of whatever was missed.
func (f *follower) relist(ctx context.Context) error {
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
		f.primed = true
	}
	if err := errors.Join(err, unreadable); err != nil {
		return err
	}
	byName := func(a, b evidence.Ref) int { return strings.Compare(a.String(), b.String()) }
	for _, ref := range slices.SortedFunc(maps.Keys(f.objects), byName) {
		if !listed[ref] {
			f.forget(ref)
		}
	}
	f.version, f.primed = version, true
	return nil
}

func (f *follower) ref(object watchedObject) evidence.Ref {
	return evidence.Ref{Kind: f.resource.kind, Namespace: object.Metadata.Namespace, Name: object.Metadata.Name}
}

func (f *follower) see(object watchedObject) {
	ref, entries := f.ref(object), object.Metadata.ManagedFields
	last, known := f.objects[ref]
	if f.primed && known && last.uid != object.Metadata.UID {
		f.forget(ref)
		last.deleted = true
	}
	f.objects[ref] = sight{uid: object.Metadata.UID, spec: object.Spec, writes: writes(entries)}
	if !f.primed {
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

// forget keeps the spec, to compare with an object that returns under the same name.
func (f *follower) forget(ref evidence.Ref) {
	if last, known := f.objects[ref]; known && !last.deleted {
		last.deleted = true
		f.objects[ref] = last
		f.watch.record(evidence.Change{Object: ref, UID: last.uid, Type: evidence.Deleted})
	}
}
