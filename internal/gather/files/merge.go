package files

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/k3repro/k3repro/internal/gather/files/hosttext"
	"github.com/k3repro/k3repro/internal/gather/objects"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// merger joins evidence so that an object seen in several inputs counts once.
type merger struct {
	all      evidence.Evidence
	nodes    map[string]int
	pods     map[objectName]int
	services map[objectName]int
	hosts    map[machine]int
	// events and workloads are those of earlier inputs. Within one input, equal
	// rows are separate occurrences.
	events    map[eventIdentity][]int
	workloads map[workloadIdentity]bool
}

type objectName struct{ namespace, name string }

type machine struct{ node, input string }

type eventIdentity struct {
	object          evidence.Ref
	reason, message string
}

type workloadIdentity struct {
	uid        string
	generation int64
}

func newMerger() *merger {
	return &merger{
		nodes: map[string]int{}, pods: map[objectName]int{}, services: map[objectName]int{}, hosts: map[machine]int{},
		events: map[eventIdentity][]int{}, workloads: map[workloadIdentity]bool{},
	}
}

func (m *merger) add(more *evidence.Evidence) {
	if more == nil {
		return
	}
	all := &m.all
	if more.CollectedAt.After(all.CollectedAt) {
		all.CollectedAt = more.CollectedAt
	}
	all.Inputs = append(all.Inputs, more.Inputs...)
	for _, gap := range more.Gaps {
		all.Gaps = append(all.Gaps, evidence.Gap{What: safetext.Clean(gap.What), Reason: safetext.Clean(gap.Reason)})
	}
	all.Complete = appendNew(all.Complete, more.Complete)
	all.APIs = appendNew(all.APIs, more.APIs)
	all.Settings = append(all.Settings, more.Settings...)
	all.Versions = append(all.Versions, more.Versions...)
	all.LocalVolumes = append(all.LocalVolumes, more.LocalVolumes...)
	all.Sightings = append(all.Sightings, more.Sightings...)
	all.Probes = append(all.Probes, more.Probes...)
	all.Watch = cmp.Or(more.Watch, all.Watch)
	m.addFlannelStore(more.FlannelStore)

	live := !more.CollectedAt.IsZero()
	for _, node := range more.Nodes {
		m.addNode(node, live)
	}
	all.Pods = slices.Grow(all.Pods, len(more.Pods))
	for _, pod := range more.Pods {
		m.addPod(pod, live)
	}
	for _, service := range more.Services {
		if _, seen := place(m.services, objectName{service.Namespace, service.Name}, len(all.Services)); !seen {
			all.Services = append(all.Services, service)
		}
	}
	m.addWorkloads(more.Workloads)
	m.addEvents(more.Events)
	for _, host := range more.Hosts {
		m.addHost(host)
	}
}

func appendNew[T comparable](known, more []T) []T {
	for _, item := range more {
		if !slices.Contains(known, item) {
			known = append(known, item)
		}
	}
	return known
}

// place gives the position of a key, which is next if it is new.
func place[K comparable](positions map[K]int, key K, next int) (position int, seen bool) {
	if position, seen = positions[key]; !seen {
		position, positions[key] = next, next
	}
	return position, seen
}

// fillFrom sets the fields that are not known from another sight of the same object.
func fillFrom[T evidence.Node | evidence.Pod | evidence.FlannelStore](object, other *T) {
	to, from := reflect.ValueOf(object).Elem(), reflect.ValueOf(other).Elem()
	for i := range to.NumField() {
		if to.Field(i).IsZero() {
			to.Field(i).Set(from.Field(i))
		}
	}
}

// addNode prefers the live cluster, then a whole object, then the later sight.
func (m *merger) addNode(node evidence.Node, live bool) {
	node.ReadinessMessage = safetext.Clean(node.ReadinessMessage)
	i, seen := place(m.nodes, node.Name, len(m.all.Nodes))
	if !seen || node.Name == "" {
		m.all.Nodes = append(m.all.Nodes, node)
		return
	}
	better, worse := node, m.all.Nodes[i]
	if !live && !worse.Created.IsZero() && (!m.all.CollectedAt.IsZero() || node.Created.IsZero() || node.LastHeartbeat.Before(worse.LastHeartbeat)) {
		better, worse = worse, better
	}
	// A range or a lease that a whole object lacks is absent, not unknown.
	if better.PodCIDRsSeen {
		worse.PodCIDRs = nil
		if !better.Created.IsZero() {
			worse.Flannel, worse.Taints = nil, nil
		}
	}
	fillFrom(&better, &worse)
	m.all.Nodes[i] = better
}

func (m *merger) addPod(pod evidence.Pod, live bool) {
	pod.Message, pod.ManagementURL = safetext.Clean(pod.Message), safetext.Clean(pod.ManagementURL)
	name := objectName{pod.Namespace, pod.Name}
	i, seen := place(m.pods, name, len(m.all.Pods))
	if seen && succeeds(pod, m.all.Pods[i]) {
		m.all.Pods[i].Status, m.all.Pods[i].Ready = "Terminating", false
		m.pods[name], seen = len(m.all.Pods), false
	}
	if !seen {
		m.all.Pods = append(m.all.Pods, pod)
		return
	}
	better, worse := pod, m.all.Pods[i]
	if !live && worse.UID != "" && (!m.all.CollectedAt.IsZero() || pod.UID == "") {
		better, worse = worse, better
	}
	if better.Status != "" {
		worse.Ready, worse.Message = false, ""
	}
	fillFrom(&better, &worse)
	m.all.Pods[i] = better
}

// succeeds reports whether a table's row is of a new pod under an earlier row's name, as a StatefulSet makes.
func succeeds(row, earlier evidence.Pod) bool {
	// A row that was cut has no age either.
	aged := row.Age > 0 || row.Status == "Pending" || row.Status == "ContainerCreating"
	return aged && row.Age < earlier.Age && row.Created.IsZero() && row.Source.Name == earlier.Source.Name && row.Source.Line > earlier.Source.Line
}

func (m *merger) addWorkloads(more []evidence.Workload) {
	for _, workload := range more {
		if workload.UID == "" || !m.workloads[workloadIdentity{workload.UID, workload.Generation}] {
			m.all.Workloads = append(m.all.Workloads, workload)
		}
	}
	for _, workload := range more {
		m.workloads[workloadIdentity{workload.UID, workload.Generation}] = true
	}
}

func (m *merger) addEvents(more []evidence.Event) {
	here := map[eventIdentity]int{}
	for _, event := range more {
		event.Message = safetext.Clean(event.Message)
		id := eventIdentity{event.Object, event.Reason, event.Message}
		if earlier := m.events[id]; here[id] >= len(earlier) || event.Object.Name == "" {
			m.events[id] = append(earlier, len(m.all.Events))
			m.all.Events = append(m.all.Events, event)
		} else if known := &m.all.Events[earlier[here[id]]]; event.Last.After(known.Last) {
			*known = event
		}
		here[id]++
	}
}

func (m *merger) addHost(host evidence.Host) {
	name := machine{host.Node, host.Input}
	if i, seen := m.hosts[name]; !seen || !hosttext.Combine(&m.all.Hosts[i], host) {
		m.hosts[name], m.all.Hosts = len(m.all.Hosts), append(m.all.Hosts, host)
	}
}

func (m *merger) addFlannelStore(more *evidence.FlannelStore) {
	if more == nil {
		return
	}
	store := *more
	if known := m.all.FlannelStore; known != nil {
		fillFrom(&store, known)
	}
	m.all.FlannelStore = &store
}

// result is a copy that later merging leaves alone.
func (m *merger) result() *evidence.Evidence {
	ev := m.all
	ev.Nodes, ev.Pods, ev.Hosts, ev.Sightings = slices.Clone(ev.Nodes), slices.Clone(ev.Pods), slices.Clone(ev.Hosts), slices.Clone(ev.Sightings)
	for i := range ev.Nodes {
		ev.Nodes[i].LocalVolumes = slices.Clip(ev.Nodes[i].LocalVolumes)
	}
	objects.LinkVolumes(&ev)
	for i, sighting := range ev.Sightings {
		if pod, known := m.pods[objectName{sighting.Pod.Namespace, sighting.Pod.Name}]; known && sighting.Node == "" {
			ev.Sightings[i].Node = ev.Pods[pod].Node
		}
	}
	return &ev
}
