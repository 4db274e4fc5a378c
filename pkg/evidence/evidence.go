// Package evidence is the one model of what is known about a cluster.
//
// Live clusters, logs, pasted text and archives are all read into it, and
// detectors read nothing else. Evidence is often partial: a zero field means
// "not seen", and where "seen to be empty" matters, a field says so.
package evidence

import (
	"slices"
	"time"
)

// FormatVersion is the version of the saved form of Evidence.
const FormatVersion = 1

// Evidence is everything known about one cluster at one time.
type Evidence struct {
	// CollectedAt is set only for evidence taken from a running cluster.
	CollectedAt time.Time `json:"collectedAt,omitzero"`
	Inputs      []Input   `json:"inputs,omitempty"`
	Gaps        []Gap     `json:"gaps,omitempty"`
	// Complete names the lists that hold every object of the cluster, so that
	// absence from them means something.
	Complete []List `json:"complete,omitempty"`

	Settings  []Setting  `json:"settings,omitempty"`
	Versions  []Version  `json:"versions,omitempty"`
	Nodes     []Node     `json:"nodes,omitempty"`
	Pods      []Pod      `json:"pods,omitempty"`
	Services  []Service  `json:"services,omitempty"`
	Workloads []Workload `json:"workloads,omitempty"`
	Events    []Event    `json:"events,omitempty"`
	APIs      []API      `json:"apis,omitempty"`
	Watch     *Watch     `json:"watch,omitempty"`
	// LocalVolumes may be read before their Nodes, which list them too.
	LocalVolumes []LocalVolume `json:"localVolumes,omitempty"`

	Hosts        []Host        `json:"hosts,omitempty"`
	FlannelStore *FlannelStore `json:"flannelStore,omitempty"`
	Sightings    []Sighting    `json:"sightings,omitempty"`
	// ErrorLines are each input's fatal, panic and exit lines, and its latest errors.
	ErrorLines []ErrorLine `json:"errorLines,omitempty"`
	LastLines  []LastLine  `json:"lastLines,omitempty"`
	// Sought is nil if no text was read.
	Sought Sought `json:"sought,omitzero"`
	// Probes are only in the evidence that earlier releases saved of the lab. No detector reads them.
	Probes []Probe `json:"probes,omitempty"`
	// Sweep holds the results of the sweep. Attempts has the filters for them.
	Sweep []SweepResult `json:"sweep,omitempty"`
	// Traffic comes from check --for, and Connection from check --from.
	Traffic    *Traffic    `json:"traffic,omitempty"`
	Connection *Connection `json:"connection,omitempty"`
}

// NodesByName indexes the nodes that have a name.
func (ev *Evidence) NodesByName() map[string]*Node {
	nodes := make(map[string]*Node, len(ev.Nodes))
	for i := range ev.Nodes {
		if node := &ev.Nodes[i]; node.Name != "" {
			nodes[node.Name] = node
		}
	}
	return nodes
}

// List names a kind of object list.
type List string

// The lists that can be complete.
const (
	NodeList     List = "nodes"
	PodList      List = "pods"
	ServiceList  List = "services"
	WorkloadList List = "workloads"
	EventList    List = "events"
)

// Source says where a fact was read.
type Source struct {
	// Name is a file, an archive member or an API resource.
	Name string `json:"name"`
	// Line counts from 1, and is 0 where the source has no lines.
	Line int `json:"line,omitempty"`
}

// Quote is a piece of evidence that can be shown to a person.
type Quote struct {
	Source Source `json:"source"`
	Text   string `json:"text"`
}

// Input is one thing that was read.
type Input struct {
	Name string `json:"name"`
	// Node is the node that the input came from, if known.
	Node string `json:"node,omitempty"`
	// Pod is set when the input is known to be a pod's log.
	Pod Ref `json:"pod,omitzero"`
	// Formats are the formats recognised in it. None means that nothing was.
	Formats []string `json:"formats,omitempty"`
	// Programs are the first few that its journal or syslog lines name as their writers.
	Programs []string `json:"programs,omitempty"`
	Lines    int      `json:"lines,omitempty"`
	// First and Last span the times in it.
	First time.Time `json:"first,omitzero"`
	Last  time.Time `json:"last,omitzero"`
}

// Gap is something that could not be read.
type Gap struct {
	What   string `json:"what"`
	Reason string `json:"reason"`
}

// AddGap records that something could not be read.
func (ev *Evidence) AddGap(what, reason string) {
	ev.Gaps = append(ev.Gaps, Gap{What: what, Reason: reason})
}

// SomeNodes is the What of a Gap for a list of nodes that was read only in part.
const SomeNodes = "some " + string(NodeList)

// NodeListGap says why the list of nodes was refused or is incomplete, unless another input gave all of it.
func (ev *Evidence) NodeListGap() (gap Gap, found bool) {
	for _, gap := range ev.Gaps {
		if gap.What == string(NodeList) || gap.What == SomeNodes {
			return gap, !slices.Contains(ev.Complete, NodeList)
		}
	}
	return Gap{}, false
}

// Ref names a Kubernetes object or a host.
type Ref struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// String returns the object as Kind namespace/name.
func (r Ref) String() string {
	if r.Namespace == "" {
		return r.Kind + " " + r.Name
	}
	return r.Kind + " " + r.Namespace + "/" + r.Name
}
