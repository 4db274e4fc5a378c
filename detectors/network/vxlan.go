package network

import (
	"fmt"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/detectors/internal/hostfirewall"
	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

var rulesOrTraffic = need.Any(
	need.OnHosts("the nodes' firewall rules", func(host *evidence.Host) bool { return host.Firewall != nil }),
	detector.Need{{Name: "traffic that passes between nodes", Read: vxlanRuledOut}},
)

var vxlan = rule.Detector{
	ID:        vxlanBlocked,
	Summary:   "A node's firewall drops flannel's VXLAN packets, so pods cannot reach pods on other nodes.",
	Scenarios: []string{"vxlan-blocked"},
	Checks: []rule.Check{
		{Reasons: []detector.Reason{firewallRule}, From: rulesOrTraffic, Context: facts.PluginSigns, Find: vxlanInRules},
		{
			Reasons: []detector.Reason{
				"drop-logged", "refusal-captured", "port-denied", "tcp-only", "port-not-opened", "no-answer", "overlay-test-fails",
			},
			Context: slices.Concat(messageSigns, silenceSigns), Find: vxlanInMessages,
		},
	},
	Undecided: doubtOfRules,
}

// usesVXLAN is true unless the evidence shows otherwise.
func usesVXLAN(ev *evidence.Evidence) bool {
	return facts.PluginOf(ev) != facts.OtherPlugin && isOneOf(facts.Backend(ev), "", "vxlan") && !facts.SingleNode(ev)
}

// vxlanRuledOut reports whether the fault cannot be there, whatever the rules say, and names the nodes of which that is not known.
func vxlanRuledOut(ev *evidence.Evidence) (bool, []string) {
	if !usesVXLAN(ev) {
		return true, nil
	}
	_, untried := need.SweepCoverage(ev, func(r evidence.SweepResult) bool { return r.Check == evidence.SweepPodTraffic && r.From != r.To })
	return ev.Tried(evidence.SweepPodTraffic).AcrossNodes().AllPassed(), untried
}

// blockage is what drops, or may drop, one node's VXLAN packets in one direction.
type blockage struct {
	hostfirewall.Drop
	// failed counts the attempts between the node and the blocked peers that fail.
	failed int
	// lonePeer is set where the rules stop one peer and let others through.
	lonePeer string
	// mayBeUnused is set where the firewall merely lacks the port, and nothing shows that VXLAN needs it.
	mayBeUnused bool
}

// isShown reports whether a drop is certain, or failing traffic confirms it.
// The last rule of an allow list always counts other hosts' packets, so its counter proves nothing.
func (b blockage) isShown() bool {
	if b.Outcome == firewall.Dropped {
		return true
	}
	if dropsAtRandom(b.Drop) {
		return false // That is packet-loss.
	}
	// The general rules of Kubernetes and of firewalls are not specific to UDP.
	isUDPRule := b.Rule != nil && b.Rule.Protocol == "udp" && !strings.HasPrefix(b.Chain.Name, "KUBE-")
	targetsTunnel := b.NamesPort() || b.Counted() && isUDPRule
	return b.failed > 0 && !b.AllowList && targetsTunnel
}

var blockages = rule.Once(func(f *rule.Facts) []blockage {
	if !usesVXLAN(f.Evidence) {
		return nil
	}
	runsFlannel, backend := pluginOf(f) == facts.Flannel, facts.Backend(f.Evidence)
	var all []blockage
	for _, host := range currentHosts(f) {
		if host.Firewall == nil {
			continue
		}
		wall, tried := hostfirewall.Of(f, host), triedByNode(f)[host.Node].Of(evidence.SweepPodTraffic).AcrossNodes().ByNode()
		for _, direction := range []firewall.Direction{firewall.Inbound, firewall.Outbound} {
			if b := blockageOf(wall, direction, tried); b.Chain != nil {
				// Where the backend is unknown, an opening for WireGuard suggests that flannel uses it.
				wireGuard := b.Packet
				wireGuard.Port = k3s.WireGuardPort
				mayUseWireGuard := backend == "" && wall.Follow(wireGuard).Outcome == firewall.Accepted
				b.mayBeUnused = !b.NamesPort() && (!runsFlannel || mayUseWireGuard)
				all = append(all, b)
			}
		}
	}
	return all
})

// blockageOf is given the host's attempts with each peer. An attempt needs a reply, so it tests both directions.
func blockageOf(wall *hostfirewall.Firewall, direction firewall.Direction, tried map[string]evidence.Attempts) blockage {
	var found blockage
	var stopped []string
	failed := 0
	for _, link := range wall.Links {
		// If traffic passes, the rules do not matter.
		if tried[link.Peer].AllPassed() {
			continue
		}
		b := blockage{Drop: wall.Follow(link.VXLAN(direction)), failed: len(tried[link.Peer].Failed())}
		if b.isShown() {
			failed, stopped = failed+b.failed, append(stopped, link.Peer)
		}
		isFirstShown := b.isShown() && !found.isShown()
		if found.Chain == nil || isFirstShown {
			found = b
		}
	}
	if found.failed = failed; len(stopped) == 1 && len(wall.Links) > 1 {
		found.lonePeer = stopped[0]
	}
	return found
}

// vxlanInRules returns one finding for all the nodes with a drop in the same place, since one policy is usually the cause.
func vxlanInRules(f *rule.Facts) []detector.Finding {
	shown := lists.Filter(blockages(f), func(b blockage) bool { return b.isShown() && !b.mayBeUnused })
	groups := lists.GroupBy(shown, func(b blockage) string { return fmt.Sprint(b.Attributes()) })
	return lists.Map(groups, func(alike []blockage) detector.Finding { return vxlanFinding(f, alike) })
}

func vxlanFinding(f *rule.Facts, alike []blockage) detector.Finding {
	first := alike[0]
	found := detector.Finding{Severity: detector.Warning, Attributes: first.Attributes()}
	var nodes []string
	var drops []hostfirewall.Drop
	failed := 0
	for _, b := range alike {
		hasDroppedVXLAN := b.NamesPort() && b.Counted()
		if b.failed > 0 || hasDroppedVXLAN {
			found.Severity = detector.Error
		}
		failed, nodes, found.Evidence = max(failed, b.failed), append(nodes, b.Host.Node), append(found.Evidence, b.Quote())
		drops = append(drops, b.Drop)
	}

	port := first.Packet.Port
	peers, named := "other nodes", nodes
	if first.lonePeer != "" && !slices.ContainsFunc(alike, func(b blockage) bool { return b.lonePeer != first.lonePeer }) {
		// Where several allow-lists miss one node, the failures have only that node in common.
		if peers = say.Nodes(first.lonePeer); len(nodes) > 1 {
			named = append(slices.Clone(nodes), first.lonePeer)
		}
	}
	found.Message = fmt.Sprintf("the firewall drops flannel's VXLAN packets (UDP %d) %s on %s, so pods there cannot talk to pods on %s.",
		port, first.Direction, say.Nodes(nodes...), peers)
	found.Details = []string{fmt.Sprintf("They are dropped in %s.", first.Place())}
	if failed > 0 {
		found.Details = append(found.Details,
			fmt.Sprintf("%s to or from there %s.", say.Count(failed, "attempt"), say.Agree(failed, "fails", "fail")))
	} else if found.Severity == detector.Warning {
		found.Details = append(found.Details, "This is based only on the rules. No traffic was sent.")
	}
	found.Objects = say.NodeRefs(named...)
	hostfirewall.Blame(&found, detector.Fix{
		Summary: fmt.Sprintf("Let UDP %d through between the nodes, and make the same change in whatever loads the rules at boot.",
			port) + watchNote,
		Commands:    []string{f.Distro().On(watchTunnel, nodes...)},
		Caution:     "VXLAN has no authentication: open the port to the other nodes only. Opening the TCP port does nothing.",
		RehearsedBy: "vxlan-blocked/open-port",
	}, drops...)
	return found
}

// doubtOfRules returns an error if a rule may drop VXLAN, so that the detector is listed as not checked.
func doubtOfRules(f *rule.Facts) error {
	for _, b := range blockages(f) {
		if b.mayBeUnused && b.isShown() {
			return fmt.Errorf("%s on %s drops UDP %d, but the evidence does not show whether flannel's VXLAN is in use",
				b.Place(), say.Nodes(b.Host.Node), b.Packet.Port)
		}
		if b.NamesPort() || b.AllowList {
			return fmt.Errorf("whether %s on %s drops UDP %d from other nodes depends on addresses, sets or matches that were not read",
				b.Place(), say.Nodes(b.Host.Node), b.Packet.Port)
		}
	}
	return nil
}

const (
	watchTunnel = "sudo tcpdump -ni flannel.1"
	watchNote   = " tcpdump then shows packets from other nodes."
)
