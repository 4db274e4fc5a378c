package result

import "github.com/k3repro/k3repro/internal/text/say"

// Changes is the difference between the cluster just before a fix and at its first verdict.
// It leaves out what a healthy cluster changes by itself.
type Changes struct {
	Parts []Change `json:"parts"`
	// OpenedPorts were closed to outside addresses before the fix, and are open now.
	OpenedPorts []OpenedPort `json:"openedPorts,omitempty"`
	// NotRead names the nodes, or the API, that could not be read both times.
	NotRead []string `json:"notRead,omitempty"`
}

// ChangeKind is the sort of thing that a fix changed.
type ChangeKind string

// The kinds, in the order in which reports list them.
const (
	VolumeChange ChangeKind = "volume"
	FileChange   ChangeKind = "file"
	// RulesChange is one table of iptables or nft.
	RulesChange ChangeKind = "rules"
	UnitChange  ChangeKind = "unit"
	// NetworkChange is a sysctl, a link, an address or a route.
	NetworkChange ChangeKind = "network"
	ObjectChange  ChangeKind = "object"
)

// ChangeAction says how a thing changed.
type ChangeAction string

// The actions.
const (
	Added   ChangeAction = "added"
	Changed ChangeAction = "changed"
	Removed ChangeAction = "removed"
)

// ShortDiffLines is how much of a diff the reports for people show. The most relevant lines come first.
const ShortDiffLines = 12

// Change is one thing that a fix changed, in the same way on all the nodes named.
type Change struct {
	Kind   ChangeKind   `json:"kind"`
	Action ChangeAction `json:"action"`
	// Name is a path, a table, a unit, a setting, or an object's kind and name.
	Name string `json:"name"`
	// Nodes is empty for an object.
	Nodes []string `json:"nodes,omitempty"`
	// Diff has the removed and added lines, marked "-" and "+". It is empty if they may be secret.
	Diff string `json:"diff,omitempty"`
	// Lost means that the change destroys something that nothing recreates.
	Lost bool `json:"lost,omitempty"`
	// Undone means that a restart or a reboot reverted the change, fully or partly.
	Undone bool `json:"undone,omitempty"`
}

// Subject names the thing and its nodes, as in "file /etc/hosts on agent-0".
func (c Change) Subject() string {
	nouns := map[ChangeKind]string{VolumeChange: "the data in ", FileChange: "file ", RulesChange: "the rules of ", UnitChange: "unit "}
	return nouns[c.Kind] + c.Name + onNodes(c.Nodes)
}

// OpenedPort is a port that a fix has opened to outside.
type OpenedPort struct {
	// Port is like "8472/udp".
	Port string `json:"port"`
	// Nodes is empty for a NodePort, which every node serves.
	Nodes []string `json:"nodes,omitempty"`
}

func (p OpenedPort) String() string { return p.Port + onNodes(p.Nodes) }

func onNodes(nodes []string) string {
	if len(nodes) == 0 {
		return ""
	}
	return " on " + say.List(nodes)
}
