// Package merge joins evidence from several inputs, so that an object seen in more than one counts once.
package merge

import (
	"maps"
	"reflect"
	"slices"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Merger combines evidence. It does not modify the evidence that it is given.
type Merger struct {
	all      evidence.Evidence
	nodes    map[string]int
	pods     map[objectName]int
	services map[objectName]bool
	hosts    map[machine]int
	// events and workloads are those of earlier inputs. Within one input, equal rows are separate occurrences.
	events    map[eventIdentity][]int
	workloads map[workloadIdentity]bool
	moments   []Moment
	nodeLists []nodeList
}

// New makes a Merger that holds nothing.
func New() *Merger {
	return &Merger{
		nodes: map[string]int{}, pods: map[objectName]int{}, services: map[objectName]bool{}, hosts: map[machine]int{},
		events: map[eventIdentity][]int{}, workloads: map[workloadIdentity]bool{},
	}
}

// Add merges more in. A field with no rule of its own is appended to if it is a list, and otherwise replaced.
func (m *Merger) Add(more *evidence.Evidence) {
	if more != nil {
		m.noteMoments(more)
		m.add(more)
	}
}

func (m *Merger) add(more *evidence.Evidence) {
	all, rest := &m.all, *more
	live := !rest.CollectedAt.IsZero()
	if at := take(&rest.CollectedAt); at.After(all.CollectedAt) {
		all.CollectedAt = at
	}
	for _, gap := range take(&rest.Gaps) {
		all.AddGap(safetext.Clean(gap.What), safetext.Clean(gap.Reason))
	}
	all.Complete = lists.Unique(slices.Concat(all.Complete, take(&rest.Complete)))
	all.APIs = lists.Unique(slices.Concat(all.APIs, take(&rest.APIs)))
	all.Sought = soughtInBoth(all.Sought, take(&rest.Sought))
	for _, node := range take(&rest.Nodes) {
		m.addNode(node, live)
	}
	all.Pods = slices.Grow(all.Pods, len(rest.Pods))
	for _, pod := range take(&rest.Pods) {
		m.addPod(pod, live)
	}
	for _, host := range take(&rest.Hosts) {
		m.addHost(host)
	}
	m.addServices(take(&rest.Services))
	m.addWorkloads(take(&rest.Workloads))
	m.addEvents(take(&rest.Events))
	m.addFlannelStore(take(&rest.FlannelStore))
	m.addOtherFields(&rest)
}

// take clears a field and returns its old value.
func take[T any](field *T) (value T) {
	value, *field = *field, value
	return value
}

func (m *Merger) addOtherFields(more *evidence.Evidence) {
	all, added := reflect.ValueOf(&m.all).Elem(), reflect.ValueOf(more).Elem()
	for i := range all.NumField() {
		switch field, value := all.Field(i), added.Field(i); {
		case value.IsZero():
		case value.Kind() == reflect.Slice:
			field.Set(reflect.AppendSlice(field, value))
		default:
			field.Set(value)
		}
	}
}

// soughtInBoth returns the signs that both inputs were searched for. nil means that an input had no text to search.
func soughtInBoth(a, b evidence.Sought) evidence.Sought {
	switch {
	case a == nil:
		return b
	case b == nil:
		return a
	}
	both := maps.Clone(a)
	maps.DeleteFunc(both, func(id evidence.SignID, hash string) bool { return b[id] != hash })
	return both
}

// Gaps are those merged so far.
func (m *Merger) Gaps() []evidence.Gap { return m.all.Gaps }

// Evidence returns a copy that later merging does not change.
func (m *Merger) Evidence() *evidence.Evidence {
	ev := m.all
	ev.Nodes, ev.Pods, ev.Events = slices.Clone(ev.Nodes), slices.Clone(ev.Pods), slices.Clone(ev.Events)
	ev.Hosts, ev.Sightings = slices.Clone(ev.Hosts), slices.Clone(ev.Sightings)
	m.dropDeletedNodes(&ev)
	for i := range ev.Nodes {
		linkVolumes(&ev.Nodes[i], ev.LocalVolumes)
	}
	for i, sighting := range ev.Sightings {
		if pod, known := m.pods[objectName{sighting.Pod.Namespace, sighting.Pod.Name}]; known && sighting.Node == "" {
			ev.Sightings[i].Node = ev.Pods[pod].Node
		}
	}
	return &ev
}

// AddAll merges in what another Merger holds, without the copy that Evidence makes.
func (m *Merger) AddAll(other *Merger) {
	m.moments, m.nodeLists = append(m.moments, other.moments...), append(m.nodeLists, other.nodeLists...)
	m.add(&other.all)
}
