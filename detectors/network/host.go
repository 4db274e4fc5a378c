package network

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/evidence"
)

var (
	// podDevice matches the devices of flannel and Calico, and pods' own.
	podDevice = regexp.MustCompile(`^(?:flannel[\w.-]*|cni0|veth\w+|cali\w+|vxlan\.calico|tunl0)$`)

	needRoutes   = need.OnHosts("ip route", func(h *evidence.Host) bool { return len(h.Routes) > 0 })
	needFirewall = need.OnHosts("iptables-save", func(h *evidence.Host) bool {
		return h.Firewall != nil || captured(h, evidence.CaptureIPTables)
	})
)

var pluginOf = rule.Once(func(f *rule.Facts) facts.Plugin { return facts.PluginOf(f.Evidence) })

// captured reports whether all the captures were made on a host, which may be nil.
func captured(host *evidence.Host, captures ...evidence.Capture) bool {
	return host != nil && !slices.ContainsFunc(captures, func(c evidence.Capture) bool { return !slices.Contains(host.Captured, c) })
}

// currentHosts leaves out the machines that are known not to be among the cluster's nodes.
func currentHosts(f *rule.Facts) (hosts []*evidence.Host) {
	nodesAreKnown := len(f.Nodes) > 0 && f.HasAll(evidence.NodeList)
	for i, host := range f.Hosts {
		if hasLeft := nodesAreKnown && host.Node != "" && f.Node(host.Node) == nil; !hasLeft {
			hosts = append(hosts, &f.Hosts[i])
		}
	}
	return hosts
}

// hasChain reports whether a host has a chain, or a jump to one, whose name begins with one of the prefixes.
func hasChain(host *evidence.Host, prefixes ...string) bool {
	return slices.ContainsFunc(facts.Chains(host), func(chain evidence.Chain) bool {
		return facts.HasPrefix(chain.Name, prefixes...) ||
			slices.ContainsFunc(chain.Rules, func(r evidence.Rule) bool { return facts.HasPrefix(r.Target, prefixes...) })
	})
}

func hasDeviceNamed(host *evidence.Host, prefixes ...string) bool {
	return slices.ContainsFunc(host.Interfaces, func(d evidence.Interface) bool { return facts.HasPrefix(d.Name, prefixes...) })
}

// devices returns the devices with a name. A paste may hold several nodes' devices.
func devices(host *evidence.Host, name string) []*evidence.Interface {
	var found []*evidence.Interface
	for i := range host.Interfaces {
		if host.Interfaces[i].Name == name {
			found = append(found, &host.Interfaces[i])
		}
	}
	return found
}

// device returns the device with a name, or nil if there is not exactly one.
func device(host *evidence.Host, name string) *evidence.Interface {
	if found := devices(host, name); len(found) == 1 {
		return found[0]
	}
	return nil
}

func hasIPv4(d *evidence.Interface) bool {
	return slices.ContainsFunc(d.Addresses, func(a netip.Prefix) bool { return a.Addr().Is4() && a.Addr().IsGlobalUnicast() })
}

// uplinkOf returns the device by which a host reaches other nodes, or nil.
func uplinkOf(f *rule.Facts, host *evidence.Host) *evidence.Interface {
	if tunnel := device(host, k3s.VXLANDevice); tunnel != nil && tunnel.VXLANDevice != "" {
		return device(host, tunnel.VXLANDevice)
	}
	own := firewall.UnderlayAddress(f.Node(host.Node))
	var candidates []*evidence.Interface
	for i := range host.Interfaces {
		d := &host.Interfaces[i]
		if slices.ContainsFunc(d.Addresses, func(a netip.Prefix) bool { return a.Addr() == own }) {
			return d
		}
		if hasIPv4(d) && !facts.IsPodDevice(d.Name) && !facts.HasPrefix(d.Name, "docker", "br-", "virbr", "lo") {
			candidates = append(candidates, d)
		}
	}
	if len(candidates) == 1 {
		return candidates[0]
	}
	return nil
}

// sysctl returns a setting, or nil. Tools spell the dot in a device's name as a slash.
func sysctl(host *evidence.Host, name string) *evidence.HostValue {
	for i, value := range slices.Backward(host.Sysctls) {
		if strings.ReplaceAll(value.Name, "/", ".") == name {
			return &host.Sysctls[i]
		}
	}
	return nil
}

// defaultRouteOf returns the IPv4 default route that is in use, or nil.
func defaultRouteOf(host *evidence.Host) *evidence.Route {
	defaults := lists.Filter(host.Routes, func(r evidence.Route) bool { return r.Destination.Bits() == 0 })
	return facts.RouteTo(netip.IPv4Unspecified(), defaults)
}

func routeArgs(route *evidence.Route) []string {
	var words []string
	if route.Type != "" {
		words = append(words, route.Type)
	}
	words = append(words, route.Destination.String())
	if route.Via.IsValid() {
		words = append(words, "via", route.Via.String())
	}
	if route.Device != "" && route.Type == "" {
		words = append(words, "dev", route.Device)
	}
	if route.Table != "" {
		words = append(words, "table", route.Table)
	}
	return words
}

func quoteRoute(route *evidence.Route) evidence.Quote {
	return evidence.Quote{Source: route.Source, Text: strings.Join(routeArgs(route), " ")}
}
