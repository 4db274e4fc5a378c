package detector

import (
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Severity says how urgent a finding is.
type Severity string

// The severities.
const (
	// Error is broken now.
	Error Severity = "error"
	// Warning is probably broken, or about to be.
	Warning Severity = "warning"
	// Info is a fault that has ended, or background information.
	Info Severity = "info"
)

// Reason is a lower-case slug, such as "inbound-drop".
type Reason string

// Finding is one fault, with all the objects that it affects.
type Finding struct {
	// ID is unique in a Diagnosis. It and Detector are set by Diagnose.
	ID       string `json:"id"`
	Detector ID     `json:"detector"`
	// Reason distinguishes the kinds of fault that one detector finds. It never changes.
	Reason   Reason   `json:"reason,omitempty"`
	Severity Severity `json:"severity"`
	// Attributes describe the fault more exactly than Reason, such as a firewall's table and direction.
	// They hold no names or addresses, so they are the same on a replica.
	Attributes map[string]string `json:"attributes,omitempty"`
	// Message is one plain sentence with the numbers.
	Message string `json:"message"`
	// Details are further sentences.
	Details  []string         `json:"details,omitempty"`
	Objects  []evidence.Ref   `json:"objects,omitempty"`
	Evidence []evidence.Quote `json:"evidence,omitempty"`
	// Culprits are the rules, devices, routes and settings that it blames, for programs to read.
	Culprits []Culprit `json:"culprits,omitempty"`
	// Openings are the kinds of packet that must pass the blamed firewall rules. They are not printed or saved.
	Openings []Opening `json:"-"`
	// Symptom is copied from the detector by Diagnose.
	Symptom bool `json:"symptom,omitempty"`
	// CausedBy is the ID of the finding that explains this one.
	CausedBy string `json:"causedBy,omitempty"`
	// SameCulprit means that CausedBy names a finding which blames the same rule. This finding reports further harm from that rule.
	SameCulprit bool `json:"sameCulprit,omitempty"`
	// PossibleCauses are given, likeliest first, when the evidence leaves the cause open.
	PossibleCauses []PossibleCause `json:"possibleCauses,omitempty"`
	// Next is the one command to run, for a symptom whose cause could be anything. Diagnose drops it if it finds the cause.
	Next  string `json:"next,omitempty"`
	Fixes []Fix  `json:"fixes,omitempty"`
}

// IsCause reports whether no other fault explains the finding.
func (f Finding) IsCause() bool { return f.CausedBy == "" || f.SameCulprit }

// Nodes returns the names of the Nodes among the finding's objects.
func (f Finding) Nodes() []string {
	return lists.Map(lists.Filter(f.Objects, isNode), func(node evidence.Ref) string { return node.Name })
}

// PossibleCause is a cause that the evidence neither shows nor rules out.
type PossibleCause struct {
	// Detector is empty for a cause that has none.
	Detector ID     `json:"detector,omitempty"`
	Summary  string `json:"summary"`
	// Command shows whether this is the cause.
	Command string `json:"command,omitempty"`
}

// Fix is advice. Its commands are printed, never run.
type Fix struct {
	Summary  string   `json:"summary"`
	Commands []string `json:"commands,omitempty"`
	Caution  string   `json:"caution,omitempty"`
	// TestedBy is the scenario/fix on whose cluster a test has run these commands as printed.
	TestedBy string `json:"testedBy,omitempty"`
	// RehearsedBy is a scenario/fix that makes the same change with the lab's own steps.
	RehearsedBy string `json:"rehearsedBy,omitempty"`
	// Scripts are the same commands for a program to run. They are given only if they are the whole fix, with nothing to fill in.
	Scripts []Script `json:"scripts,omitempty"`
	// Openings are what the Scripts for a firewall manager were written from. They are not printed or saved.
	Openings []Opening `json:"-"`
}

// Script is shell commands that are run in order on one node, exactly as the fix prints them. They use sudo.
type Script struct {
	Node     string   `json:"node"`
	Commands []string `json:"commands"`
}

// Diagnosis is what a set of detectors makes of the evidence.
type Diagnosis struct {
	// Findings is flat: each cause is followed by its symptoms.
	Findings   []Finding    `json:"findings"`
	Checked    []ID         `json:"checked"`
	NotChecked []NotChecked `json:"notChecked"`
}

// NotChecked is a detector that could not check, and why.
type NotChecked struct {
	Detector ID     `json:"detector"`
	Reason   string `json:"reason"`
	// Partly means that it checked some nodes, or some kinds of its fault.
	Partly bool `json:"partly,omitempty"`
	// Crashed means that it panicked, which is a bug in the detector.
	Crashed bool `json:"crashed,omitempty"`
	// Missed names the nodes for which it lacks evidence, if it has evidence for others.
	Missed string `json:"missed,omitempty"`
	// Command collects the missing evidence.
	Command Command `json:"command,omitempty"`
}
