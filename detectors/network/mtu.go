package network

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"github.com/k3repro/k3repro/detectors/internal/hostfirewall"
	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/distro"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

const usualPodMTU = 1450

var needSizes = need.Any(need.Interfaces, need.Swept(evidence.SweepLargePackets))

var mtu = rule.Detector{
	ID:        mtuMismatch,
	Summary:   "The path between nodes carries smaller packets than pods send, so small requests work and large ones stall.",
	Scenarios: []string{"mtu-mismatch"},
	Rules:     []rule.Rule{tooBig},
	Checks: []rule.Check{
		{
			Reasons: []detector.Reason{"uplink", "pod-device", "route", "nodes-differ", firewallRule},
			From:    needSizes, Find: onEachHost(narrowHost),
		},
		{Reasons: []detector.Reason{"path"}, Find: narrowPath},
	},
}

var tooBig = rule.Rule{
	Reason: "too-big-reported",
	From:   needSizes,
	Signs: []evidence.Sign{{
		ID:      "packet-too-big",
		Phrases: []string{"need to frag (mtu", "Frag needed and DF set", "dropped over-mtu packet"},
		Details: rule.Details(`\(mtu (?:= )?(?P<mtu>\d+)\)`, `over-mtu packet: \d+ > (?P<mtu>\d+)`),
	}},
	// A node that reports its pods' normal MTU to an outside sender is working correctly.
	When: func(_ *rule.Facts, msg message.Message) bool {
		limit, err := strconv.Atoi(msg.Fields["mtu"])
		return err == nil && limit < usualPodMTU
	},
	Now:      untilPassing(evidence.SweepLargePackets),
	Passed:   []rule.Ending{stopped},
	Severity: detector.Warning,
	Says:     "a hop on the path carries only {{.mtu}} bytes, which is less than pods usually send.",
	Said:     "a hop on the path carried only {{.mtu}} bytes",
	Fixes:    []rule.Fix{lowerPodMTU},
}

var lowerPodMTU = rule.Fix{
	Summary: "Give the uplink of every node the smallest MTU of any path between nodes, in its permanent settings, and reboot the " +
		"nodes one at a time. flannel takes the pods' MTU from the uplink's when it starts.",
	Commands: []rule.Command{rule.OnNodes("ping -c 1 -M do -s 1472 PEER_ADDRESS"), rule.Drain, rule.Reboot, rule.Uncordon},
	InTurn:   true,
	Caution: distro.DrainCaution + " Lower -s until the ping is answered: the path's MTU is 28 more. " +
		"If you only restart flannel, running pods keep their old MTU.",
}

// tunnelOverheads are the bytes that each tunnel adds over IPv4.
var tunnelOverheads = []struct {
	device string
	bytes  int
}{{k3s.VXLANDevice, 50}, {k3s.WireGuardDevice, 60}, {"vxlan.calico", 50}, {"tunl0", 20}}

// sizes are the MTUs on one host's way from a pod to another node. What is unknown is zero.
type sizes struct {
	host           *evidence.Host
	tunnel, uplink *evidence.Interface
	pod, overhead  int
}

func sizesOf(f *rule.Facts, host *evidence.Host) sizes {
	s := sizes{host: host, uplink: uplinkOf(f, host)}
	for _, tunnel := range tunnelOverheads {
		found := devices(host, tunnel.device)
		if len(found) > 1 {
			return sizes{host: host}
		}
		if len(found) == 0 || s.tunnel != nil {
			continue
		}
		if isUnused := tunnel.device == "tunl0" && !hasIPv4(found[0]); !isUnused && !found[0].Down {
			s.tunnel, s.overhead = found[0], tunnel.bytes
		}
	}
	// After a change of backend the old tunnel stays until a reboot. It counts only while a route leads into it.
	node, intoTunnel := f.Node(host.Node), func(r evidence.Route) bool { return r.Device == k3s.VXLANDevice && r.Via.IsValid() }
	if node != nil && node.Flannel != nil && node.Flannel.Backend == "host-gw" && !slices.ContainsFunc(host.Routes, intoTunnel) {
		s.tunnel, s.overhead = nil, 0
	}
	if host.SubnetEnv != nil {
		s.pod = host.SubnetEnv.MTU
	}
	for _, d := range host.Interfaces {
		if leadsToPod := d.Master == k3s.PodBridge || facts.HasPrefix(d.Name, "cali"); leadsToPod {
			s.pod = max(s.pod, d.MTU)
		}
	}
	// A bridge with no pods returns to MTU 1500, so its MTU is not used.
	if s.pod == 0 && s.tunnel != nil {
		s.pod = s.tunnel.MTU
	}
	return s
}

// widestHost is the first of the hosts whose pods send the largest packets.
var widestHost = rule.Once(func(f *rule.Facts) (widest sizes) {
	for _, host := range currentHosts(f) {
		if s := sizesOf(f, host); s.pod > widest.pod && host.Node != "" {
			widest = s
		}
	}
	return widest
})

func narrowHost(f *rule.Facts, host *evidence.Host, tried evidence.Attempts) *fault {
	if facts.SingleNode(f.Evidence) {
		return nil
	}
	s, tried := sizesOf(f, host), tried.Of(evidence.SweepLargePackets)
	x := cmp.Or(s.narrowDevice(), s.narrowRoute(f, tried), s.narrowerThan(widestHost(f), tried))
	if x == nil && tried.AnyFailed() {
		x = s.ruleOnLength(f)
	}
	if x != nil {
		x.failed, x.fixes = tried.Failed(), append(x.fixes, lowerPodMTU)
	}
	return x
}

// tooNarrow blames a device's MTU. The format says what needs a larger one.
func (s sizes) tooNarrow(reason detector.Reason, d *evidence.Interface, format string, args ...any) *fault {
	return &fault{
		reason: reason, culprit: detector.Culprit{Device: d}, quotes: []evidence.Quote{quoteMTU(d)},
		message: fmt.Sprintf("%s on %s has MTU %d, but %s.", d.Name, say.Nodes(s.host.Node), d.MTU, fmt.Sprintf(format, args...)),
	}
}

func (s sizes) narrowDevice() *fault {
	if up, size := s.uplink, s.pod+s.overhead; up != nil && up.MTU > 0 && size > up.MTU {
		x := s.tooNarrow("uplink", up, "its pods' packets of %d bytes need %d there, so large ones are lost or fragmented", s.pod, size)
		x.fixes = raiseMTU(up, size)
		return x
	}
	narrow := []*evidence.Interface{s.tunnel}
	for i, d := range s.host.Interfaces {
		if d.Master == k3s.PodBridge {
			narrow = append(narrow, &s.host.Interfaces[i])
		}
	}
	for _, d := range append(narrow, device(s.host, k3s.PodBridge)) {
		if d != nil && d.MTU > 0 && d.MTU < s.pod {
			x := s.tooNarrow("pod-device", d, "pods there send packets of %d bytes", s.pod)
			x.fixes = raiseMTU(d, s.pod)
			return x
		}
	}
	return nil
}

// narrowRoute reports only if traffic fails, since a route's MTU can also be a fix for a path with a small MTU.
func (s sizes) narrowRoute(f *rule.Facts, tried evidence.Attempts) *fault {
	if !tried.AnyFailed() {
		return nil
	}
	for _, link := range hostfirewall.Of(f, s.host).Links {
		for _, hop := range []struct {
			to   netip.Addr
			size int
		}{{link.PeerAddress, s.pod + s.overhead}, {link.Pods(firewall.Outbound).To, s.pod}, {link.Pods(firewall.Inbound).To, s.pod}} {
			if route := facts.RouteTo(hop.to, s.host.Routes); route != nil && route.MTU > 0 && route.MTU < hop.size {
				return &fault{
					reason: "route", culprit: detector.Culprit{Route: route},
					message: fmt.Sprintf("the route to %s on %s has MTU %d, but pods' packets need %d there.",
						route.Destination, say.Nodes(s.host.Node), route.MTU, hop.size),
					quotes: []evidence.Quote{say.Quote(route.Source, "%s mtu %d", quoteRoute(route).Text, route.MTU)},
					fixes: []rule.Fix{{
						Summary:  "Remove the MTU from the route, if the network can carry full packets.",
						Commands: []rule.Command{sudo(append([]string{"ip", "route", "replace"}, routeArgs(route)...)...)},
					}},
				}
			}
		}
	}
	return nil
}

// narrowerThan compares a host with the host whose pods send the largest packets.
// A router between them would report the smaller MTU to the sender, so they must share a network unless traffic fails.
func (s sizes) narrowerThan(widest sizes, tried evidence.Attempts) *fault {
	if s.uplink == nil || widest.uplink == nil || s.uplink.MTU == 0 || s.host.Node == "" || tried.AllPassed() {
		return nil
	}
	shareNetwork := slices.ContainsFunc(s.uplink.Addresses, func(a netip.Prefix) bool {
		return a.Addr().Is4() && slices.ContainsFunc(widest.uplink.Addresses, a.Overlaps)
	})
	fits, mayMatter := s.uplink.MTU >= widest.pod+widest.overhead, tried.AnyFailed() || shareNetwork
	if fits || !mayMatter {
		return nil
	}
	x := s.tooNarrow("nodes-differ", s.uplink, "node %s sends it packets of up to %d bytes", widest.host.Node, widest.pod+widest.overhead)
	x.quotes = append(x.quotes, quoteMTU(widest.uplink))
	return x
}

// ruleOnLength finds a rule that lets small packets through and drops full ones.
func (s sizes) ruleOnLength(f *rule.Facts) *fault {
	wall, pod := hostfirewall.Of(f, s.host), cmp.Or(s.pod, usualPodMTU)
	for _, link := range wall.Links {
		for _, direction := range []firewall.Direction{firewall.Inbound, firewall.Outbound} {
			x := cmp.Or(dropsAtLength(wall, link.Pods(direction), pod), dropsAtLength(wall, link.VXLAN(direction), pod+s.overhead))
			if x != nil {
				return x
			}
		}
	}
	return nil
}

func dropsAtLength(wall *hostfirewall.Firewall, small firewall.Packet, length int) *fault {
	full := small
	full.Length = length
	drop := wall.Follow(full)
	if drop.Outcome != firewall.Dropped || wall.Follow(small).Outcome == firewall.Dropped {
		return nil
	}
	return &fault{
		reason: firewallRule, attributes: drop.Attributes(), culprit: drop.Culprit(), quotes: []evidence.Quote{drop.Quote()},
		message: fmt.Sprintf("the firewall of %s drops packets of %d bytes, in %s.", say.Nodes(wall.Host.Node), length, drop.Place()),
		fixes:   []rule.Fix{{Summary: "Remove that rule, and the copy that is loaded at boot."}},
	}
}

// narrowPath reports large packets that are lost where no host explains it.
func narrowPath(f *rule.Facts) []detector.Finding {
	lost := f.Tried(evidence.SweepLargePackets).Failed().Where(func(r evidence.SweepResult) bool {
		return !hasErrorOn(f, r.From) && !hasErrorOn(f, r.To)
	})
	if len(lost) == 0 {
		return nil
	}
	nodes := commonEnds(lost)
	detail := "The nodes' devices were not all read: k3repro check --hosts compares their MTUs."
	if allCaptured(f, lost.Ends(), evidence.CaptureAddresses) {
		detail = "No host explains it, so look at the network between them: a VPN, a tunnel or a switch with a smaller MTU."
	}
	return []detector.Finding{{
		Severity: detector.Error, Details: []string{detail},
		Message: fmt.Sprintf("small packets pass %s and full-size ones are lost, so the path's MTU is smaller than the pods' MTU.",
			where(lost)),
		Objects: say.NodeRefs(nodes...), Evidence: lost.Quotes(), Fixes: f.On(nodes...).Advise(lowerPodMTU),
	}}
}

func hasErrorOn(f *rule.Facts, node string) bool {
	return slices.ContainsFunc(f.Found, func(found detector.Finding) bool {
		return found.Severity == detector.Error && slices.Contains(found.Nodes(), node)
	})
}

func quoteMTU(d *evidence.Interface) evidence.Quote {
	return say.Quote(d.Source, "%s has mtu %d", d.Name, d.MTU)
}

func raiseMTU(d *evidence.Interface, size int) []rule.Fix {
	return []rule.Fix{{
		Summary:  "If the network can carry it, restore the device's MTU, and correct whatever lowered it.",
		Commands: []rule.Command{sudo("ip", "link", "set", "dev", d.Name, "mtu", strconv.Itoa(size))},
		Caution: "Some drivers drop the link for a moment. " +
			"If the network really has a smaller MTU, this stalls the node's own traffic too.",
	}}
}
