// Package cidrmismatch finds places that disagree about the pod range or a node's subnet.
package cidrmismatch

import (
	_ "embed"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"

	"github.com/k3repro/k3repro/internal/analysis/clue"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/podcidr"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

//go:embed doc.md
var doc string

var (
	outsideRange = evidence.Sign{
		ID:      "podcidr-outside-range",
		Phrases: []string{"failed to mark cidr", "is out the range of cluster cidr"},
		Details: []*regexp.Regexp{
			regexp.MustCompile(`as occupied for node: (?P<node>[\w.-]+):`),
			regexp.MustCompile(`cidr (?P<subnet>[\w.:]+/\d+) is out the`),
			regexp.MustCompile(`of cluster cidr (?P<range>[\w.:]+/\d+)`),
			regexp.MustCompile(`(?i)(?P<service>filtering out (?:secondary )?service cidr)`),
			regexp.MustCompile(`(?P<family>as occupied as it does not exist in cluster cidrs)`),
		},
	}
	outsideFlannel = evidence.Sign{
		ID:      "podcidr-outside-flannel",
		Phrases: []string{"specified in the flannel net config doesn't contain", "specified in the flannel net config doesn’t contain"},
		Details: []*regexp.Regexp{
			regexp.MustCompile(`"(?P<range>[\w.:]+/\d+)" specified in the flannel`),
			regexp.MustCompile(`t contain "(?P<subnet>[\w.:]+/\d+)"`),
			regexp.MustCompile(`PodCIDR of the "(?P<node>[^"\s]+)"`),
		},
	}
	// Versions that do not check the subnet still log it beside the network, as they set up masquerading.
	masqueraded = evidence.Sign{
		ID:      "flannel-masquerades",
		Phrases: []string{"Current network or subnet (", "Adding iptables rule: ! -s "},
		Details: []*regexp.Regexp{
			regexp.MustCompile(`or subnet \((?P<range>[\d.]+/\d+), (?P<subnet>[\d.]+/\d+)\)`),
			regexp.MustCompile(`rule: ! -s (?P<range>[\d.]+/\d+) -d (?P<subnet>[\d.]+/\d+) (?:-m .* )?-j RETURN`),
		},
	}
	maskTooShort     = evidence.Sign{ID: "node-mask-too-short", Phrases: []string{"mask size of cluster CIDR must be less than"}}
	serversDisagree  = evidence.Sign{ID: "servers-disagree-on-range", Phrases: []string{"critical configuration mismatched: ClusterIPRange"}}
	allocatorStarted = evidence.Sign{ID: "allocator-started", Phrases: []string{"Starting range CIDR allocator"}}
)

// New gives the cidr-mismatch detector.
func New() detector.Detector {
	return detector.Detector{
		ID:        "cidr-mismatch",
		Summary:   "The controller manager, flannel and the nodes disagree about the pod range.",
		Doc:       doc,
		Scenarios: []string{"cidr-exhaustion", "missing-subnet-env"},
		Signs: append([]evidence.Sign{outsideRange, outsideFlannel, masqueraded, maskTooShort, serversDisagree, allocatorStarted, facts.FlannelUp},
			facts.PluginSigns...),
		Detect: detect,
	}
}

func detect(ev *evidence.Evidence) ([]detector.Finding, error) {
	c := newComparison(ev)
	// What a program refused says more than a comparison that foretells it.
	refusals := allocatorRefusals(ev, c)
	findings := slices.Concat(
		orElse(refusedByAllocator(ev, refusals), c.nodesAgainstRange()),
		orElse(refusedByFlannel(ev, c, clue.Values("range", refusals)), c.flannelAgainstCluster()),
		c.subnetFiles(),
		refusedAtStart(ev),
	)
	findings = orElse(findings, loggedByFlannel(ev, c))
	if len(findings) == 0 && !c.possible() && !facts.HasLogs(ev) {
		return nil, errors.New("it needs a log, subnet.env, or the pod range and the nodes' podCIDRs")
	}
	return findings, nil
}

func orElse(findings, fallback []detector.Finding) []detector.Finding {
	if len(findings) > 0 {
		return findings
	}
	return fallback
}

func allocatorRefusals(ev *evidence.Evidence, state comparison) []clue.Clue {
	// The message names a node, but comes from a server, whose log holds the recovery.
	starts := clue.Find(ev, allocatorStarted)
	timeline := clue.NewTimeline(ev, nil)
	clues, _ := clue.Split(clue.Find(ev, outsideRange), func(c clue.Clue) bool {
		restarted := slices.ContainsFunc(starts, func(start clue.Clue) bool {
			return start.Quote.Source.Name == c.Quote.Source.Name && start.Follows(c)
		})
		return c.Fields["service"] == "" && c.Fields["family"] == "" && !restarted && !timeline.Quiet(c) && !state.rangeHoldsAllNodes()
	})
	return clues
}

func refusedByAllocator(ev *evidence.Evidence, clues []clue.Clue) []detector.Finding {
	if len(clues) == 0 {
		return nil
	}
	return []detector.Finding{{
		Severity: detector.Error,
		Message: fmt.Sprintf("the podCIDR%s of %s lies outside the pod range%s, so the controller manager cannot start.",
			values("subnet", clues), say.Nodes(clue.Values("node", clues)...), values("range", clues)),
		Objects:  say.NodeRefs(clue.Values("node", clues)...),
		Evidence: clue.Quotes(clues),
		Fixes:    restoreRange(ev, clue.Values("node", clues)),
	}}
}

// refusedByFlannel leaves out the ranges that the allocator refuses too: then it is the range that moved, and flannel only followed.
func refusedByFlannel(ev *evidence.Evidence, state comparison, moved []string) []detector.Finding {
	timeline := clue.NewTimeline(ev, clue.Find(ev, facts.FlannelUp))
	hosts := facts.Hosts(ev)
	clues, _ := clue.Split(clue.Find(ev, outsideFlannel), func(c clue.Clue) bool {
		if host := hosts[c.Node]; host != nil && host.SubnetEnv != nil && facts.Live(ev) && !host.SubnetEnv.Missing {
			return false
		}
		return !timeline.Over(c) && !state.flannelHoldsAllNodes() && !slices.Contains(moved, c.Fields["range"])
	})
	if len(clues) == 0 {
		return nil
	}
	return []detector.Finding{{
		Severity: detector.Error,
		Message: fmt.Sprintf("flannel's network%s does not contain the podCIDR%s of %s, so flannel exits.",
			values("range", clues), values("subnet", clues), say.Nodes(clue.Nodes(clues)...)),
		Objects:  say.NodeRefs(clue.Nodes(clues)...),
		Evidence: clue.Quotes(clues),
		Fixes:    []detector.Fix{state.alignFlannel(clue.Nodes(clues))},
	}}
}

func loggedByFlannel(ev *evidence.Evidence, state comparison) []detector.Finding {
	stated := clue.With("subnet", clue.Find(ev, masqueraded))
	wrong, right := clue.Split(stated, func(c clue.Clue) bool {
		network, networkErr := netip.ParsePrefix(c.Fields["range"])
		subnet, subnetErr := netip.ParsePrefix(c.Fields["subnet"])
		return networkErr == nil && subnetErr == nil && outside([]netip.Prefix{network}, subnet)
	})
	_, wrong = clue.Split(wrong, clue.NewTimeline(ev, right).Recovered)
	if len(wrong) == 0 || state.flannelHoldsAllNodes() {
		return nil
	}
	return []detector.Finding{{
		Severity: detector.Warning,
		Message: fmt.Sprintf("flannel on %s started with the subnet%s, which lies outside its network%s.",
			say.Nodes(clue.Nodes(wrong)...), values("subnet", wrong), values("range", wrong)),
		Objects:  say.NodeRefs(clue.Nodes(wrong)...),
		Evidence: clue.Quotes(wrong),
		Fixes:    []detector.Fix{state.alignFlannel(clue.Nodes(wrong))},
	}}
}

func refusedAtStart(ev *evidence.Evidence) []detector.Finding {
	timeline := clue.NewTimeline(ev, clue.Find(ev, allocatorStarted))
	var findings []detector.Finding
	for _, refusal := range []struct {
		sign         evidence.Sign
		message, fix string
	}{
		{
			maskTooShort, "the pod range is smaller than one node subnet, so the controller manager cannot start.",
			"Give --cluster-cidr a larger range, or --node-cidr-mask-size a longer mask.",
		},
		{
			serversDisagree, "a server's pod range differs from the cluster's, so it cannot join.",
			"Give every server the same cluster-cidr.",
		},
	} {
		if _, clues := clue.Split(clue.Find(ev, refusal.sign), timeline.Over); len(clues) > 0 {
			findings = append(findings, detector.Finding{
				Severity: detector.Error, Message: refusal.message, Objects: say.NodeRefs(clue.Nodes(clues)...), Evidence: clue.Quotes(clues),
				Fixes: []detector.Fix{{Summary: refusal.fix, Commands: []string{editRange(ev)}}},
			})
		}
	}
	return findings
}

// values gives a field's values after a space, or nothing when the lines were cut.
func values(field string, clues []clue.Clue) string {
	if found := clue.Values(field, clues); len(found) > 0 {
		return " " + say.List(found)
	}
	return ""
}

func editRange(ev *evidence.Evidence) string {
	if facts.IsK3s(ev) {
		return "sudoedit /etc/rancher/k3s/config.yaml  # on every server: cluster-cidr, then restart k3s"
	}
	return "sudoedit /etc/kubernetes/manifests/kube-controller-manager.yaml  # on every control plane node: --cluster-cidr"
}

func restoreRange(ev *evidence.Evidence, nodes []string) []detector.Fix {
	return []detector.Fix{
		{
			Summary:  "Go back to a pod range that contains every node's podCIDR.",
			Commands: []string{editRange(ev), podcidr.ListCommand},
		},
		{
			Summary: "Or keep the new range, and register the nodes again: a podCIDR cannot be edited.",
			Commands: []string{
				"kubectl drain --ignore-daemonsets " + say.Operands("NODE", nodes...),
				"kubectl delete node " + say.Operands("NODE", nodes...),
				say.On("sudo reboot", nodes...),
			},
			Caution: "Their pods are evicted. Deleting a server's Node also removes its etcd member, and a k3s server stays up for only moments while this fault lasts.",
		},
	}
}
