package replicate

import (
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// A replica starts ufw and firewalld from their files. The source's loaded rules may differ from those, as after a change without
// --permanent, or without a reload. The two are compared by the addresses and the cluster's ports that they name.

var (
	clusterPorts = []int{k3s.APIPort, k3s.KubeletPort, k3s.EtcdClientPort, k3s.EtcdPeerPort, k3s.VXLANPort, k3s.WireGuardPort}
	ipv4Text     = regexp.MustCompile(`\b\d{1,3}(\.\d{1,3}){3}(/\d{1,2})?\b`)
	portList     = regexp.MustCompile(`ports?[ ="{]+([\d,: -]+)`)
	portRange    = regexp.MustCompile(`(\d+)(?:[:-](\d+))?`)
	// clusterService matches firewalld's stock services that hold a cluster's port. Their files are not in the evidence.
	clusterService = regexp.MustCompile(`<(service name|include service)="(kube|etcd|wireguard)`)
	// Older versions of firewalld load a forwardPort into another table.
	forwardPort = regexp.MustCompile(`<forward-port [^>]*>`)
	// zoneSource matches a source that makes its zone active. That of a rich rule is indented further.
	zoneSource = regexp.MustCompile(`(?m)^ {0,2}<source `)
)

// namedIn returns the IPv4 addresses and the cluster's ports that a text names.
func namedIn(text string) (addresses []evidence.Value, ports []int) {
	for _, word := range ipv4Text.FindAllString(text, -1) {
		span, isRange := parseRange(word)
		prefix, _ := span.Prefix()
		if isRange && !isUniversal(prefix) {
			addresses = append(addresses, evidence.Value{First: span.From(), Last: span.To()})
		}
	}
	for _, list := range portList.FindAllStringSubmatch(text, -1) {
		for _, ends := range portRange.FindAllStringSubmatch(list[1], -1) {
			// The pattern matches only digits. A single port has no second end, which gives 0.
			first, _ := strconv.Atoi(ends[1])
			last, _ := strconv.Atoi(ends[2])
			ports = append(ports, lists.Filter(clusterPorts, func(port int) bool { return first <= port && port <= max(first, last) })...)
		}
	}
	return addresses, ports
}

func textOf(file evidence.ConfigFile) string { return strings.Join(file.Lines, "\n") }

// hasDrifted reports whether a manager's loaded rules and its files treat the cluster's traffic differently.
// It notes the other loaded rules that the files lack, such as bans of outside addresses, as skipped.
func (c *firewallCopy) hasDrifted(manager *evidence.FirewallManager, owns selection) (drifted bool) {
	configured := strings.Join(lists.Map(manager.Files, textOf), "\n")
	addresses, ports := namedIn(configured)
	if clusterService.MatchString(configured) {
		ports = clusterPorts
	}
	var loaded strings.Builder
	for chain, rule := range c.rules(owns) {
		loaded.WriteString(rule.Quote.Text + "\n")
		ruleAddresses, rulePorts := namedIn(rule.Quote.Text)
		namesMore := len(lists.Without(ruleAddresses, addresses))+len(lists.Without(rulePorts, ports)) > 0
		// The manager writes its base chains itself.
		if namesMore && chain.Hook == "" {
			c.skip(rule.Quote.Text, notConfigured)
			drifted = drifted || c.canMatch(rule)
		}
	}
	if drifted || manager.Name != evidence.Firewalld || loaded.Len() == 0 {
		return drifted
	}
	return c.awaitsReload(manager, loaded.String())
}

// awaitsReload reports whether an active zone's file names a node, a range or a port of the cluster that no loaded rule does.
func (c *firewallCopy) awaitsReload(manager *evidence.FirewallManager, loaded string) bool {
	loadedAddresses, loadedPorts := namedIn(loaded)
	return slices.ContainsFunc(manager.Files, func(file evidence.ConfigFile) bool {
		text, zoneChain := textOf(file), "filter_IN_"+strings.TrimSuffix(path.Base(file.Path), ".xml")
		isLoaded := slices.ContainsFunc(c.chains, func(chain *evidence.Chain) bool { return chain.Name == zoneChain })
		if isActive := isLoaded || zoneSource.MatchString(text); !isActive || path.Dir(file.Path) != firewalldFolder+"zones" {
			return false
		}
		addresses, ports := namedIn(forwardPort.ReplaceAllString(text, ""))
		return len(lists.Without(ports, loadedPorts))+len(slices.DeleteFunc(lists.Without(addresses, loadedAddresses), c.isOutsideLab)) > 0
	})
}
