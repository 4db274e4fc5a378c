package compare

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// topics turn a host's state into lines to compare. They leave out counters and the state of single pods and Services,
// which change all the time.
var topics = []struct {
	name    string
	capture evidence.Capture
	lines   func(*evidence.Host) []string
}{
	{"firewall", evidence.CaptureIPTables, firewallLines(evidence.IPTables)},
	{"legacy firewall", evidence.CaptureIPTablesLegacy, firewallLines(evidence.IPTablesLegacy)},
	{"nftables", evidence.CaptureNFTables, firewallLines(evidence.NFTables)},
	{"firewall manager", evidence.CaptureManagers, managerLines},
	{"device", evidence.CaptureAddresses, deviceLines},
	{"offload", evidence.CaptureOffloads, offloadLines},
	{"route", evidence.CaptureRoutes, routeLines},
	{"routing rule", evidence.CaptureRoutingRules, routingRuleLines},
	{"sysctl", evidence.CaptureSysctls, func(h *evidence.Host) []string { return valueLines("", h.Sysctls) }},
	{"config", evidence.CaptureConfig, func(h *evidence.Host) []string { return valueLines("", h.Config) }},
	{"unit", evidence.CaptureUnits, unitLines},
	{"resolver", evidence.CaptureResolvers, resolverLines},
	{"CNI config", evidence.CaptureCNIConfigs, cniLines},
	{"daemon", evidence.CaptureDaemons, func(h *evidence.Host) []string { return say.Names(h.Daemons) }},
	{"kernel", evidence.CaptureKernel, func(h *evidence.Host) []string { return []string{h.Kernel} }},
}

func (r *Result) hosts(before, now Check) {
	current, registered := facts.Hosts(now.Evidence), now.NodesByName()
	for _, old := range before.Hosts {
		host := current[old.Node]
		var unread []evidence.Capture
		for _, topic := range topics {
			switch {
			case !slices.Contains(old.Captured, topic.capture):
			case host != nil && slices.Contains(host.Captured, topic.capture):
				r.addChanges(old.Node, topic.name, topic.lines(&old), topic.lines(host))
			case host != nil || registered[old.Node] != nil:
				unread = append(unread, topic.capture)
			}
		}
		if len(unread) > 0 {
			r.NotCompared = append(r.NotCompared, fmt.Sprintf("the %s of %s could not be read", say.List(unread), say.Nodes(old.Node)))
		}
	}
}

// addChanges counts equal lines, so that a rule which was added twice shows.
func (r *Result) addChanges(node, topic string, before, now []string) {
	surplus := map[string]int{}
	for _, line := range now {
		surplus[line]++
	}
	for _, line := range before {
		if surplus[line]--; surplus[line] < 0 {
			r.Changes = append(r.Changes, Change{Node: node, Topic: topic, Line: line})
		}
	}
	for _, line := range now {
		if surplus[line] > 0 {
			surplus[line]--
			r.Changes = append(r.Changes, Change{Node: node, Topic: topic, Added: true, Line: line})
		}
	}
}

func nodeLines(node *evidence.Node) []string {
	if node == nil {
		return nil
	}
	lines := []string{
		"registered", "version " + node.KubeletVersion,
		fmt.Sprint("addresses ", slices.Concat(node.InternalIPs, node.ExternalIPs)), fmt.Sprint("podCIDRs ", node.PodCIDRs),
	}
	for _, taint := range node.Taints {
		lines = append(lines, "taint "+taint)
	}
	return lines
}

var (
	// managedChain matches the chains whose rules follow pods and Services.
	managedChain = regexp.MustCompile(`^(KUBE-|CNI-|cali-|CILIUM)`)
	ruleCounter  = regexp.MustCompile(`^\[\d+:\d+\] *| packets \d+ bytes \d+| -c \d+ \d+`)
)

func firewallLines(backend evidence.FirewallBackend) func(*evidence.Host) []string {
	return func(host *evidence.Host) (lines []string) {
		if host.Firewall == nil {
			return nil
		}
		for _, chain := range host.Firewall.Chains {
			if chain.Backend != backend || managedChain.MatchString(chain.Name) || strings.HasSuffix(chain.Table, " kube-proxy") {
				continue
			}
			place := chain.Table + ": "
			if backend == evidence.NFTables {
				place = chain.Table + " " + chain.Name + ": "
			}
			if chain.Policy == "DROP" {
				lines = append(lines, fmt.Sprintf("%s: %s has policy DROP", chain.Table, chain.Name))
			}
			for _, rule := range chain.Rules {
				if !strings.HasPrefix(rule.Target, "CNI-") {
					lines = append(lines, place+ruleCounter.ReplaceAllString(rule.Quote.Text, ""))
				}
			}
		}
		return lines
	}
}

func managerLines(host *evidence.Host) (lines []string) {
	for _, manager := range host.Managers {
		lines = append(lines, fmt.Sprintf("%s active=%t enabled=%t", manager.Name, manager.Active, manager.Enabled))
		for _, file := range manager.Files {
			for _, line := range file.Lines {
				lines = append(lines, file.Path+": "+ruleCounter.ReplaceAllString(line, ""))
			}
		}
	}
	return lines
}

func deviceLines(host *evidence.Host) (lines []string) {
	for _, device := range host.Interfaces {
		if facts.HasPrefix(device.Name, "veth", "cali", "lxc") {
			continue // It is the host's end of a pod's link.
		}
		lines = append(lines, fmt.Sprintf("%s mtu %d", device.Name, device.MTU))
		if device.Down {
			lines = append(lines, device.Name+" down")
		}
		for _, address := range device.Addresses {
			// In IPVS mode, kube-proxy puts each Service's address on a device of its own.
			if !address.Addr().IsLinkLocalUnicast() && device.Name != "kube-ipvs0" {
				lines = append(lines, fmt.Sprintf("%s address %s", device.Name, address))
			}
		}
	}
	return lines
}

func offloadLines(host *evidence.Host) (lines []string) {
	for _, device := range host.Interfaces {
		for feature, isOn := range device.Offloads {
			if !isOn {
				lines = append(lines, device.Name+" "+feature+" off")
			}
		}
	}
	slices.Sort(lines)
	return lines
}

func routeLines(host *evidence.Host) (lines []string) {
	for _, route := range slices.Concat(host.Routes, host.RejectRoutes, host.PolicyRoutes) {
		if !facts.IsPodDevice(route.Device) || !route.Destination.IsSingleIP() {
			lines = append(lines, describe("", route.Type, "", route.Destination, "via", route.Via, "dev", route.Device,
				"table", route.Table, "metric", route.Metric, "mtu", route.MTU))
		}
	}
	return lines
}

func routingRuleLines(host *evidence.Host) (lines []string) {
	for _, rule := range host.RoutingRules {
		lines = append(lines, describe("priority", rule.Priority, "from", rule.From, "to", rule.To, "lookup", rule.Table, "", rule.Type))
	}
	return lines
}

// describe takes pairs of a word and a value, and leaves out each value that is not set.
func describe(pairs ...any) string {
	var words []string
	for pair := range slices.Chunk(pairs, 2) {
		if value := fmt.Sprint(pair[1]); value != "" && value != "0" && !strings.HasPrefix(value, "invalid ") {
			words = append(words, strings.TrimSpace(fmt.Sprint(pair[0], " ", value)))
		}
	}
	return strings.Join(words, " ")
}

func valueLines(prefix string, values []evidence.HostValue) (lines []string) {
	for _, value := range values {
		if !strings.HasSuffix(value.Name, "nf_conntrack_count") {
			lines = append(lines, prefix+value.Name+" = "+value.Value)
		}
	}
	return lines
}

func unitLines(host *evidence.Host) (lines []string) {
	for _, unit := range host.Units {
		lines = slices.Concat(lines, []string{unit.Name}, valueLines(unit.Name+": ", slices.Concat(unit.Args, unit.Env)))
	}
	return lines
}

func resolverLines(host *evidence.Host) (lines []string) {
	for _, file := range host.Resolvers {
		lines = append(lines, fmt.Sprintf("%s: nameserver %v, search %v", file.Path, file.Nameservers, file.Search))
	}
	return lines
}

func cniLines(host *evidence.Host) (lines []string) {
	for _, config := range host.CNIConfigs {
		lines = append(lines, fmt.Sprintf("%s: %v", config.Path, config.Plugins))
	}
	return lines
}
