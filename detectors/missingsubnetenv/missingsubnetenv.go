// Package missingsubnetenv finds nodes whose pods cannot start for want of flannel's subnet.env.
package missingsubnetenv

import (
	_ "embed"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/k3repro/k3repro/internal/analysis/clue"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/sandbox"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

//go:embed doc.md
var doc string

var unreadable = evidence.Sign{
	ID: "subnet-env-unreadable",
	Phrases: []string{
		"subnet.env: no such file", "loadFlannelSubnetEnv failed", "failed to load flannel 'subnet.env' file",
		"subnet.env is missing FLANNEL_", "open /run/flannel/subnet.env",
	},
	Details: []*regexp.Regexp{sandbox.PodDetail, regexp.MustCompile(`Couldn't \w+ (?P<previous>previous) FLANNEL_`)},
}

// New gives the missing-subnet-env detector.
func New() detector.Detector {
	return detector.Detector{
		ID:        "missing-subnet-env",
		Summary:   "Pods cannot start because flannel has not written /run/flannel/subnet.env.",
		Doc:       doc,
		Scenarios: []string{"missing-subnet-env", "cidr-exhaustion"},
		Signs:     slices.Concat([]evidence.Sign{unreadable, facts.FlannelUp}, obstacleSigns(), facts.PluginSigns),
		Causes: []detector.ID{
			"podcidr-unassigned", "cidr-exhaustion", "flannel-lease-exhaustion", "cidr-mismatch", "version-skew", "stale-node-address",
		},
		Detect: detect,
	}
}

// standing sorts nodes by what their podCIDR says of the cause.
type standing int

const (
	withoutPodCIDR standing = iota
	withPodCIDR
	podCIDRUnknown
)

// group is the nodes of one standing that lack the file.
type group struct {
	nodes    []string
	failures []clue.Clue
	// lookups quote the file's being looked for in vain.
	lookups []evidence.Quote
}

func detect(ev *evidence.Evidence) ([]detector.Finding, error) {
	nodes, hosts := facts.Nodes(ev), facts.Hosts(ev)
	// flannel itself reads the file of its last start, and goes on without it.
	clues := slices.DeleteFunc(clue.Find(ev, unreadable), func(c clue.Clue) bool { return c.Fields["previous"] != "" })
	lookedUp := slices.ContainsFunc(ev.Hosts, func(h evidence.Host) bool { return h.SubnetEnv != nil })
	if len(clues) == 0 && !lookedUp && !facts.HasMessages(ev) {
		return nil, errors.New("it needs pod events, a node's log or the file itself")
	}

	pods := sandbox.Read(ev, clues)
	timeline := clue.NewTimeline(ev, clue.Find(ev, facts.FlannelUp))
	failures, past := clue.Split(clues, func(c clue.Clue) bool {
		if host := hosts[c.Node]; host != nil && host.SubnetEnv != nil {
			return host.SubnetEnv.Missing || len(host.SubnetEnv.Subnets) == 0
		}
		return pods.Stands(c) && !pods.OnlyAtBoot(c) && !timeline.Over(c) && !timeline.InFlight(c)
	})

	var groups [podCIDRUnknown + 1]group
	groupOf := func(name string) *group {
		switch node := nodes[name]; {
		case node != nil && len(node.PodCIDRs) > 0:
			return &groups[withPodCIDR]
		case node != nil && node.PodCIDRsSeen:
			return &groups[withoutPodCIDR]
		}
		return &groups[podCIDRUnknown]
	}
	for _, c := range failures {
		g := groupOf(c.Node)
		g.nodes, g.failures = append(g.nodes, c.Node), append(g.failures, c)
	}
	if len(failures) > 0 || facts.PluginOf(ev) != facts.OtherPlugin {
		for _, host := range ev.Hosts {
			// A machine that is not a Node runs no pods, and needs no such file.
			runsPods := nodes[host.Node] != nil || !facts.Live(ev) && (host.Node == "" || !facts.Complete(ev, evidence.NodeList))
			if host.SubnetEnv != nil && host.SubnetEnv.Missing && runsPods {
				g := groupOf(host.Node)
				g.nodes = append(g.nodes, host.Node)
				g.lookups = append(g.lookups, say.Quote(host.SubnetEnv.Source, "/run/flannel/subnet.env does not exist"))
			}
		}
	}

	var findings []detector.Finding
	for s, g := range groups {
		if len(g.nodes) > 0 {
			g.nodes = say.Names(g.nodes)
			findings = append(findings, g.finding(ev, standing(s), pods))
		}
	}
	if len(findings) == 0 && len(past) > 0 {
		findings = append(findings, detector.Finding{
			Severity: detector.Info,
			Message: fmt.Sprintf("pods on %s once failed for want of /run/flannel/subnet.env, but not now; a few such failures are normal while flannel starts.",
				say.Nodes(clue.Nodes(past)...)),
			Objects:  say.NodeRefs(clue.Nodes(past)...),
			Evidence: clue.Quotes(past),
		})
	}
	return findings, nil
}

func (g group) finding(ev *evidence.Evidence, s standing, pods *sandbox.Pods) detector.Finding {
	f := detector.Finding{
		Severity: detector.Error,
		Message:  fmt.Sprintf("%s no usable /run/flannel/subnet.env, so %s", say.Have(g.nodes...), sandbox.CannotStart(pods.Blocked(g.nodes, g.failures))),
		Objects:  say.NodeRefs(g.nodes...),
		Evidence: clue.Few(slices.Concat(clue.Quotes(g.failures), g.lookups)),
	}
	if s == withPodCIDR {
		f.Message += fmt.Sprintf("; %s a podCIDR, so the cause is not exhaustion", say.Agree(len(g.nodes), "it has", "each has"))
	}
	f.Message += "."
	if s == withoutPodCIDR {
		return f
	}
	if facts.Live(ev) && len(g.lookups) == 0 && g.firstTry() {
		f.Severity = detector.Warning
		f.Details = append(f.Details, "Each pod has failed only once, which is normal while flannel starts. Look again in a minute.")
	}
	explain(ev, &f, g.nodes, s)
	return f
}

func (g group) firstTry() bool {
	tries := map[evidence.Ref]int{}
	for _, c := range g.failures {
		if tries[c.Object] += c.Count; tries[c.Object] > 1 {
			return false
		}
	}
	return true
}
