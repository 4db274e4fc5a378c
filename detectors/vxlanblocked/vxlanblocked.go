// Package vxlanblocked finds nodes that drop flannel's VXLAN packets.
package vxlanblocked

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/clue"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

//go:embed doc.md
var doc string

const (
	defaultPort = 8472
	// sampledPeers bounds the work for one node's rules, which seldom tell many peers apart.
	sampledPeers = 16
)

// New gives the vxlan-blocked detector.
func New() detector.Detector {
	return detector.Detector{
		ID:        "vxlan-blocked",
		Summary:   "A node's firewall drops flannel's VXLAN packets, so pods cannot reach pods on other nodes.",
		Doc:       doc,
		Scenarios: []string{"vxlan-blocked"},
		Signs:     slices.Concat(messageSigns, facts.PluginSigns),
		Detect:    detect,
	}
}

// blockage is one node's blocking of one direction.
type blockage struct {
	block
	node      string
	direction direction
	port      int
	// network is the one that the node shares with its peers, if that is known.
	network netip.Prefix
	// failed counts the probes to and from the node that fail.
	failed int
}

func detect(ev *evidence.Evidence) ([]detector.Finding, error) {
	plugin, backend := facts.PluginOf(ev), facts.Backend(ev)
	alone := facts.Complete(ev, evidence.NodeList) && len(ev.Nodes) == 1
	if plugin == facts.OtherPlugin || backend != "" && backend != "vxlan" || alone {
		return nil, nil
	}

	nodes, probes := facts.Nodes(ev), readProbes(ev)
	var blockages []blockage
	hasRules := false
	for _, host := range ev.Hosts {
		if host.Firewall == nil || nodes[host.Node] == nil && host.Node != "" && len(nodes) > 0 && facts.Complete(ev, evidence.NodeList) {
			continue
		}
		hasRules = true
		for _, b := range blockagesOf(ev, host, nodes, probes) {
			// A firewall that merely lacks the port matters only where flannel is known to run.
			if b.namesPort() || plugin == facts.Flannel {
				blockages = append(blockages, b)
			}
		}
	}
	if len(blockages) > 0 {
		return ofRules(blockages), nil
	}
	if findings := ofMessages(ev); len(findings) > 0 && !probes.allPass() {
		return findings, nil
	}
	if !hasRules && !probes.allPass() {
		return nil, errors.New("it needs iptables-save from the nodes; a filter between them, such as a security group, shows only in a packet capture")
	}
	return nil, nil
}

// probeResults are keyed by node, then by peer. Replies cross the other way, so a probe tests both directions.
type probeResults map[string]map[string][]evidence.Probe

func readProbes(ev *evidence.Evidence) probeResults {
	results := probeResults{}
	for _, probe := range ev.Probes {
		if probe.Kind != evidence.PodToPod || probe.From == probe.To {
			continue
		}
		for node, peer := range map[string]string{probe.From: probe.To, probe.To: probe.From} {
			if results[node] == nil {
				results[node] = map[string][]evidence.Probe{}
			}
			results[node][peer] = append(results[node][peer], probe)
		}
	}
	return results
}

func failures(probes []evidence.Probe) int {
	failed := 0
	for _, probe := range probes {
		if !probe.Passed {
			failed++
		}
	}
	return failed
}

func (r probeResults) allPass() bool {
	for _, peers := range r {
		for _, probes := range peers {
			if failures(probes) > 0 {
				return false
			}
		}
	}
	return len(r) > 0
}

func blockagesOf(ev *evidence.Evidence, host evidence.Host, nodes map[string]*evidence.Node, probes probeResults) []blockage {
	chains := indexFirewall(host.Firewall)
	p := packet{port: portOf(ev, host), own: underlayAddress(nodes[host.Node])}
	var network netip.Prefix
	for _, device := range host.Interfaces {
		if at := slices.IndexFunc(device.Addresses, func(a netip.Prefix) bool { return a.Addr() == p.own }); at >= 0 {
			p.device, network = device.Name, device.Addresses[at].Masked()
		}
	}
	peers := peersOf(ev, host.Node)
	if slices.ContainsFunc(peers, func(peer string) bool { return !network.Contains(underlayAddress(nodes[peer])) }) {
		network = netip.Prefix{}
	}
	var blockages []blockage
	for _, p.direction = range []direction{inbound, outbound} {
		found := blockage{node: host.Node, direction: p.direction, port: p.port, network: network}
		for _, peer := range peers {
			p.peer = underlayAddress(nodes[peer])
			b, blocked := chains.blocks(p)
			tried := probes[host.Node][peer]
			failed := failures(tried)
			// Traffic that gets through outranks any reading of the rules.
			if !blocked || failed == 0 && len(tried) > 0 || !b.certain && (!b.namesPort() || failed == 0 && !b.counted()) {
				continue
			}
			found.block, found.failed = b, found.failed+failed
		}
		if found.chain != nil {
			blockages = append(blockages, found)
		}
	}
	return blockages
}

// peersOf gives some of the other nodes, or one unknown peer.
func peersOf(ev *evidence.Evidence, name string) []string {
	var peers []string
	for i := 0; i < len(ev.Nodes) && len(peers) < sampledPeers; i++ {
		if node := &ev.Nodes[i]; name != "" && node.Name != name && !capacity.Dead(node) {
			peers = append(peers, node.Name)
		}
	}
	if len(peers) == 0 {
		return []string{""}
	}
	return peers
}

func underlayAddress(node *evidence.Node) netip.Addr {
	switch {
	case node == nil:
	case node.Flannel != nil && node.Flannel.PublicIP.IsValid():
		return node.Flannel.PublicIP
	case len(node.InternalIPs) > 0:
		return node.InternalIPs[0]
	}
	return netip.Addr{}
}

func portOf(ev *evidence.Evidence, host evidence.Host) int {
	for _, device := range host.Interfaces {
		if device.Name == "flannel.1" && device.VXLANPort > 0 {
			return device.VXLANPort
		}
	}
	for _, s := range ev.Settings {
		if s.FlannelPort > 0 {
			return s.FlannelPort
		}
	}
	return defaultPort
}

// ofRules gives one finding for all the nodes, since one firewall policy is usually the cause.
func ofRules(blockages []blockage) []detector.Finding {
	f := detector.Finding{Severity: detector.Warning}
	fix := detector.Fix{
		Summary: fmt.Sprintf("Let UDP %d through between the nodes, and make the same change in whatever loads the rules at boot.", blockages[0].port),
		Caution: "VXLAN has no authentication: open the port to the other nodes only. Opening the TCP port does nothing.",
	}
	byDirection := map[direction][]string{}
	var nodes []string
	failed := 0
	for _, b := range blockages {
		if b.failed > 0 || b.certain && b.namesPort() && b.counted() {
			f.Severity = detector.Error
		}
		failed = max(failed, b.failed)
		nodes, byDirection[b.direction] = append(nodes, b.node), append(byDirection[b.direction], b.node)
		f.Evidence = append(f.Evidence, b.quote())
	}
	var clauses []string
	for _, d := range []direction{inbound, outbound} {
		if names := byDirection[d]; len(names) > 0 {
			clauses = append(clauses, fmt.Sprintf("%s on %s", d, say.Nodes(names...)))
			b := blockages[slices.IndexFunc(blockages, func(b blockage) bool { return b.direction == d })]
			fix.Commands = append(fix.Commands, say.On(b.opening(), names...))
		}
	}
	f.Message = fmt.Sprintf("the firewall drops flannel's VXLAN packets (UDP %d) %s, so pods there cannot talk to pods on other nodes.", blockages[0].port, say.List(clauses))
	if failed > 0 {
		f.Details = []string{fmt.Sprintf("%s to or from there %s.", say.Count(failed, "probe"), say.Agree(failed, "fails", "fail"))}
	} else if f.Severity == detector.Warning {
		f.Details = []string{"This is read from the rules alone: no traffic was sent."}
	}
	fix.Commands = append(fix.Commands, watchPort(blockages[0].port, nodes))
	fix.TestedBy = "vxlan-blocked/open-port"
	f.Objects, f.Evidence, f.Fixes = say.NodeRefs(nodes...), clue.Few(f.Evidence), []detector.Fix{fix}
	return []detector.Finding{f}
}

func (b blockage) quote() evidence.Quote {
	if b.rule != nil {
		return b.rule.Quote
	}
	return say.Quote(b.chain.Source, "%s has policy DROP, and no rule accepts UDP %d", b.chain.Name, b.port)
}

func (b blockage) opening() string {
	peers := "-s"
	if b.direction == outbound {
		peers = "-d"
	}
	if b.network.IsValid() {
		peers += " " + b.network.String()
	} else {
		peers += " NODE_NETWORK"
	}
	return fmt.Sprintf("sudo iptables -t %s -I %s -p udp --dport %d %s -j ACCEPT", shellescape.Quote(cmp.Or(b.chain.Table, "filter")), shellescape.Quote(b.chain.Name), b.port, peers)
}

func watchPort(port int, nodes []string) string {
	return say.On("sudo tcpdump -ni flannel.1", nodes...) + fmt.Sprintf(": packets from other nodes show here once UDP %d is open", port)
}
