// Package replicate writes a scenario, the replica, that reproduces a real cluster, the source.
//
// No text of the source is copied. The replica holds only numbers, parsed ranges and words from fixed lists, so it cannot hold a
// secret or a name.
package replicate

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/namemap"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// MostNodes is twice what Kubernetes supports.
const MostNodes = 10_000

// Options adjust Build.
type Options struct {
	// Nodes is how many nodes the cluster should grow to, up to MostNodes, or 0.
	Nodes int
}

// Replica is a scenario file, with notes on how it differs from its source.
type Replica struct {
	YAML        []byte
	Summary     string
	Assumed     []string
	Differences []string
	// Warning says why the scenario may not hold the source's fault. It is empty if it does, or if the source has none.
	Warning string
	// LeftOut are the rules that were not copied, and Names maps the source's names to the replica's. Both are private.
	LeftOut []string
	Names   *namemap.Map
}

type builder struct {
	ev        *evidence.Evidence
	detectors []detector.Detector
	options   Options

	// reproduced are the findings that the scenario reproduces. assumesCause means that their cause is a guess.
	reproduced   []detector.Finding
	assumesCause bool
	// replica collects the notes. Until Build ends, its Warning is the first difference that could change a verdict.
	replica Replica

	// copied is nil unless the scenario has the source's ranges.
	copied *network
	lab    *labMap
	// undo reverts the copied host state, but no firewall: most of its rules are not at fault.
	undo []scenario.Step
	// firewalls are the copies that hold a blamed rule.
	firewalls map[*evidence.Host]*firewallCopy
	scenario  *scenario.Scenario
	notCopied []string
}

func (b *builder) assume(format string, args ...any) {
	b.replica.Assumed = append(b.replica.Assumed, fmt.Sprintf(format, args...))
}

func (b *builder) omit(format string, args ...any) {
	b.notCopied = append(b.notCopied, fmt.Sprintf(format, args...))
}

// differ notes a difference that matters to a fix. Each verdict repeats it.
func (b *builder) differ(format string, args ...any) {
	b.replica.Differences = lists.AppendNew(b.replica.Differences, fmt.Sprintf(format, args...))
}

// warn notes a difference that could change a verdict.
func (b *builder) warn(format string, args ...any) {
	b.differ(format, args...)
	b.replica.Warning = cmp.Or(b.replica.Warning, fmt.Sprintf(format, args...))
}

// Build diagnoses the evidence and writes its replica, which has passed the scenario loader's checks.
func Build(ev *evidence.Evidence, detectors []detector.Detector, options Options) (*Replica, error) {
	diagnosis, err := detector.Diagnose(ev, detectors)
	if err != nil {
		return nil, err
	}
	b := &builder{ev: ev, detectors: detectors, options: options, firewalls: map[*evidence.Host]*firewallCopy{}}
	causes := rootCauses(diagnosis)
	if err := b.build(causes, diagnosis); err != nil {
		return nil, err
	}
	b.copyHosts(causes)
	b.noteUnread()
	s, replica := b.scenario, &b.replica
	replica.Warning = b.warning(causes)
	s.APIVersion, s.Kind, s.Name = scenario.APIVersion, "Scenario", "replica"
	s.Replica = &scenario.Replica{Warning: replica.Warning, Servers: servers(ev), Differences: replica.Differences}
	if replica.Warning != "" && len(b.reproduced) == 0 {
		s.Summary = "A copy of the cluster without its fault."
	}
	replica.Summary, replica.Names = s.Summary, b.lab.names
	if replica.YAML, err = b.render(); err == nil {
		_, err = scenario.Parse("replica", replica.YAML, b.detectorIDs())
	}
	if err != nil {
		return nil, fmt.Errorf("this cluster cannot be written as a scenario:\n%w", err)
	}
	return replica, nil
}

func (b *builder) detectorIDs() []scenario.DetectorID {
	return lists.Map(b.detectors, func(d detector.Detector) scenario.DetectorID { return scenario.DetectorID(d.ID) })
}

func showsCluster(ev *evidence.Evidence) bool {
	return len(ev.Nodes) > 0 || slices.ContainsFunc(ev.Settings, func(s evidence.Setting) bool { return len(s.ClusterCIDRs) > 0 })
}

func servers(ev *evidence.Evidence) int {
	return countFunc(ev.Nodes, func(node evidence.Node) bool { return node.Server })
}

// labServers returns 1, 3 or 5: the source's number of servers, rounded down.
func labServers(ev *evidence.Evidence) int {
	n := min(max(servers(ev), 1), 5)
	return n - (n+1)%2
}

func (b *builder) noteUnread() {
	switch {
	case len(b.ev.Nodes) == 0:
		b.differ("The input shows no nodes, so the numbers of nodes and servers are assumed.")
	case !facts.Complete(b.ev, evidence.NodeList):
		b.assume("The input shows %s, and the cluster has no others.", say.Count(len(b.ev.Nodes), "node"))
	}
	if has := b.scenario.Cluster.ServerCount(); has > 1 && has != servers(b.ev) {
		b.differ("The source has %d servers, and the replica has %d.", servers(b.ev), has)
	}
	if len(b.ev.Gaps) > 0 {
		b.omit("%s of the source that could not be read; k3repro diagnose lists them.", say.Count(len(b.ev.Gaps), "part"))
	}
	b.omit("Workloads and volumes. Add manifests with k3repro run --workload.")
	b.omit("Node names, addresses, labels and taints; tokens and certificates; the datastore.")
	b.omit("Kernels, the network between the machines, ip6tables rules, and host settings that are not part of the fault.")
}
