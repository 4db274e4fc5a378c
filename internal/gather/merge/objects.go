package merge

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/pkg/evidence"
)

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

// fillFrom sets an object's unknown fields from another copy of it.
func fillFrom[T evidence.Node | evidence.Pod | evidence.Host | evidence.Interface | evidence.FlannelStore](object, other *T) {
	to, from := reflect.ValueOf(object).Elem(), reflect.ValueOf(other).Elem()
	for i := range to.NumField() {
		if to.Field(i).IsZero() {
			to.Field(i).Set(from.Field(i))
		}
	}
}

// addNode prefers the live cluster, then a whole object, then the later copy.
func (m *Merger) addNode(node evidence.Node, live bool) {
	node.ReadinessMessage = safetext.Clean(node.ReadinessMessage)
	i, seen := m.nodes[node.Name]
	if !seen || node.Name == "" {
		m.nodes[node.Name] = len(m.all.Nodes)
		m.all.Nodes = append(m.all.Nodes, node)
		return
	}
	better, worse := node, m.all.Nodes[i]
	knownIsWhole := !worse.Created.IsZero()
	addsLess := m.hasLiveObjects() || node.Created.IsZero() || node.LastHeartbeat.Before(worse.LastHeartbeat)
	if !live && knownIsWhole && addsLess {
		better, worse = worse, better
	}
	// If a whole object has no range or lease, the node has none, and the other copy must not fill one in.
	if better.PodCIDRsSeen {
		worse.PodCIDRs = nil
		if !better.Created.IsZero() {
			worse.Flannel, worse.Taints = nil, nil
		}
	}
	fillFrom(&better, &worse)
	m.all.Nodes[i] = better
}

func (m *Merger) hasLiveObjects() bool { return !m.all.CollectedAt.IsZero() }

func (m *Merger) addPod(pod evidence.Pod, live bool) {
	pod.Message, pod.ManagementURL = safetext.Clean(pod.Message), safetext.Clean(pod.ManagementURL)
	name := objectName{pod.Namespace, pod.Name}
	i, seen := m.pods[name]
	if seen && replaces(pod, m.all.Pods[i]) {
		m.all.Pods[i].Status, m.all.Pods[i].Ready = "Terminating", false
		seen = false
	}
	if !seen {
		m.pods[name] = len(m.all.Pods)
		m.all.Pods = append(m.all.Pods, pod)
		return
	}
	better, worse := pod, m.all.Pods[i]
	knownIsWhole, addsLess := worse.UID != "", m.hasLiveObjects() || pod.UID == ""
	if !live && knownIsWhole && addsLess {
		better, worse = worse, better
	}
	if better.Status != "" {
		worse.Ready, worse.Message = false, ""
	}
	fillFrom(&better, &worse)
	m.all.Pods[i] = better
}

// replaces reports whether a table's row shows a new pod with the name of an earlier row, as happens in a StatefulSet.
func replaces(row, earlier evidence.Pod) bool {
	// An age of 0 may also mean that the row was truncated.
	hasAge := row.Age > 0 || row.Status == "Pending" || row.Status == "ContainerCreating"
	laterInTable := row.Created.IsZero() && row.Source.Name == earlier.Source.Name && row.Source.Line > earlier.Source.Line
	return hasAge && row.Age < earlier.Age && laterInTable
}

func (m *Merger) addServices(more []evidence.Service) {
	for _, service := range more {
		if name := (objectName{service.Namespace, service.Name}); !m.services[name] {
			m.services[name], m.all.Services = true, append(m.all.Services, service)
		}
	}
}

func (m *Merger) addWorkloads(more []evidence.Workload) {
	for _, workload := range more {
		if workload.UID == "" || !m.workloads[workloadIdentity{workload.UID, workload.Generation}] {
			m.all.Workloads = append(m.all.Workloads, workload)
		}
	}
	for _, workload := range more {
		m.workloads[workloadIdentity{workload.UID, workload.Generation}] = true
	}
}

func (m *Merger) addEvents(more []evidence.Event) {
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

// addHost keeps apart two descriptions of a machine that contradict each other.
func (m *Merger) addHost(host evidence.Host) {
	name := machine{host.Node, host.Input}
	if i, seen := m.hosts[name]; seen && CombineHost(&m.all.Hosts[i], host) {
		fillFrom(&m.all.Hosts[i], &host)
		return
	}
	m.hosts[name], m.all.Hosts = len(m.all.Hosts), append(m.all.Hosts, host)
}

func (m *Merger) addFlannelStore(more *evidence.FlannelStore) {
	if more == nil {
		return
	}
	store := *more
	if known := m.all.FlannelStore; known != nil {
		fillFrom(&store, known)
	}
	m.all.FlannelStore = &store
}

// linkVolumes lists on a node the local volumes that it holds.
func linkVolumes(node *evidence.Node, volumes []evidence.LocalVolume) {
	for _, volume := range volumes {
		isOnNode := volume.Hostname == node.Name || volume.Hostname == cmp.Or(node.Hostname, node.Name)
		if isOnNode && !slices.Contains(node.LocalVolumes, volume.Name) {
			node.LocalVolumes = append(slices.Clip(node.LocalVolumes), volume.Name)
		}
	}
}
