// Package cidroverlap finds pod and service ranges that overlap each other or a network of the hosts.
package cidroverlap

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/clue"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

//go:embed doc.md
var doc string

var (
	routeRefused = evidence.Sign{
		ID:      "vxlan-route-refused",
		Phrases: []string{"failed to add vxlanRoute"},
		Details: []*regexp.Regexp{
			regexp.MustCompile(`vxlanRoute \((?P<subnet>[\d.]+/\d+)`),
			regexp.MustCompile(`\): (?P<invalid>invalid argument)`),
		},
	}
	kubeletAddress = evidence.Sign{
		ID:      "kubelet-address",
		Phrases: []string{"Running kubelet "},
		Details: []*regexp.Regexp{regexp.MustCompile(`--node-ip[= ](?P<address>[\d.]+\d)`)},
	}
	flannelNetwork = evidence.Sign{
		ID:      "flannel-network",
		Phrases: []string{"Adding iptables rule: -s ", "Current network or subnet ("},
		Details: []*regexp.Regexp{
			regexp.MustCompile(`rule: -s (?P<network>[\d.]+/\d+) (?:-d \S+ )?(?:-m .* )?-j (?:RETURN|ACCEPT)`),
			regexp.MustCompile(`or subnet \((?P<network>[\d.]+/\d+),`),
		},
	}
)

// New gives the cidr-overlap detector.
func New() detector.Detector {
	return detector.Detector{
		ID:        "cidr-overlap",
		Summary:   "The pod or service range overlaps the other, or a network that the nodes are on.",
		Doc:       doc,
		Scenarios: []string{"cidr-exhaustion-270"},
		Signs:     append([]evidence.Sign{routeRefused, flannelNetwork, kubeletAddress, facts.FlannelAddress}, facts.PluginSigns...),
		Detect:    detect,
	}
}

// clash is a network of the hosts that overlaps one of the cluster's.
type clash struct {
	ours, theirs network
}

func detect(ev *evidence.Evidence) ([]detector.Finding, error) {
	ranges := capacity.RangesOf(ev)
	ours := clusterNetworks(ev, ranges)
	theirs := hostNetworks(ev, ours)

	// Keyed by whether the service range is the one overlapped.
	clashes := map[bool][]clash{}
	for _, other := range theirs {
		if own, found := ours.overlapping(other.prefix); found {
			clashes[own.role == serviceRange] = append(clashes[own.role == serviceRange], clash{own, other})
		}
	}
	var findings []detector.Finding
	for _, services := range []bool{false, true} {
		if len(clashes[services]) > 0 {
			findings = append(findings, withHosts(clashes[services]))
		}
	}
	if len(clashes[false]) == 0 {
		findings = append(findings, refusedRoutes(ev)...)
	}
	findings = append(findings, withServices(ranges)...)
	if len(findings) == 0 && (len(ours.all) == 0 || len(theirs) == 0) {
		return nil, errors.New("it needs the pod range, and the nodes' addresses or routes")
	}
	return findings, nil
}

func withHosts(clashes []clash) detector.Finding {
	// A subnet in use is broken now, and a whole network says more than one address.
	slices.SortStableFunc(clashes, func(a, b clash) int {
		if a.ours.role != b.ours.role {
			return int(b.ours.role - a.ours.role)
		}
		return a.theirs.prefix.Bits() - b.theirs.prefix.Bits()
	})
	worst := clashes[0]
	f := detector.Finding{
		Severity: detector.Warning,
		Message:  fmt.Sprintf("%s %s overlaps %s, so traffic for one goes to the other.", worst.ours.role, worst.ours.prefix, worst.theirs.label),
		Evidence: []evidence.Quote{worst.ours.quote},
	}
	if worst.ours.role == nodeSubnet && !worst.theirs.routed {
		f.Severity = detector.Error
	}
	var nodes, others []string
	for _, c := range clashes {
		nodes, f.Evidence = append(nodes, c.theirs.node), append(f.Evidence, c.theirs.quote)
		if c.theirs.label != worst.theirs.label {
			others = append(others, c.theirs.label)
		}
	}
	f.Objects, f.Evidence = say.NodeRefs(nodes...), clue.Few(f.Evidence)
	if len(others) > 0 {
		f.Details = []string{"Also overlapped: " + say.List(say.Names(others)) + "."}
	}
	if isDockerBridge(worst.theirs.device) {
		f.Fixes = append(f.Fixes, detector.Fix{
			Summary: `Move Docker's networks, with "bip" and "default-address-pools".`,
			Commands: []string{
				say.On("sudoedit /etc/docker/daemon.json", nodes...), say.On("sudo systemctl restart docker", nodes...), say.On("ip route", nodes...),
			},
			Caution: "Restarting Docker stops its containers, and networks that it has already made keep their ranges.",
		})
	}
	flag := "--cluster-cidr"
	if worst.ours.role == serviceRange {
		flag = "--service-cidr"
	}
	f.Fixes = append(f.Fixes, detector.Fix{
		Summary:  fmt.Sprintf("Move one of the two: renumber the other network, or build the cluster again with a %s that no route leads to.", flag),
		Commands: []string{say.On("ip route", nodes...)},
		Caution:  "Do not move the range of a running cluster: a server does not start while any node's podCIDR lies outside it.",
	})
	return f
}

// refusedRoutes reports the one message that an overlap gives. The kernel
// refuses a gateway that is an address, or the base, of one of its own networks.
func refusedRoutes(ev *evidence.Evidence) []detector.Finding {
	_, clues := clue.Split(clue.With("invalid", clue.Find(ev, routeRefused)), clue.NewTimeline(ev, nil).Quiet)
	hosts := facts.Hosts(ev)
	clues, _ = clue.Split(clues, func(c clue.Clue) bool {
		subnet, err := netip.ParsePrefix(c.Fields["subnet"])
		return err != nil || !onOwnBridge(ev, subnet) && (hosts[c.Node] == nil || !hosts[c.Node].AllInterfaces)
	})
	if len(clues) == 0 {
		return nil
	}
	nodes := clue.Nodes(clues)
	return []detector.Finding{{
		Severity: detector.Warning,
		Message: fmt.Sprintf("flannel on %s cannot add its route to %s, probably because a device there already has that network.",
			say.Nodes(nodes...), cmp.Or(say.List(clue.Values("subnet", clues)), "another node")),
		Objects:  say.NodeRefs(nodes...),
		Evidence: clue.Quotes(clues),
		PossibleCauses: []detector.PossibleCause{
			{Summary: "The LAN or docker0 overlaps the pod range.", Command: say.On("ip route", nodes...)},
			{Detector: "stale-cni-bridge", Summary: "cni0 still has a subnet that is now another node's.", Command: say.On("ip addr show cni0", nodes...)},
		},
	}}
}

// onOwnBridge holds when a cni0 in the evidence would explain a refused route.
func onOwnBridge(ev *evidence.Evidence, subnet netip.Prefix) bool {
	return slices.ContainsFunc(ev.Hosts, func(h evidence.Host) bool {
		return slices.ContainsFunc(h.Interfaces, func(i evidence.Interface) bool {
			return i.Name == "cni0" && slices.ContainsFunc(i.Addresses, subnet.Overlaps)
		})
	})
}

func withServices(ranges capacity.Ranges) []detector.Finding {
	for _, pool := range ranges.Pools {
		at := slices.IndexFunc(pool.Services, pool.Range.Overlaps)
		if at < 0 {
			continue
		}
		usage := pool.Use(nil)
		return []detector.Finding{{
			Severity: detector.Warning,
			Message: fmt.Sprintf("the pod range %s overlaps the service range %s, which takes %d of its %d node subnets.",
				pool.Range, pool.Services[at], usage.Reserved, pool.Subnets()),
			Details:  []string{"The allocator skips those subnets, but rules that tell pod traffic from the rest by its range take Services for pods."},
			Evidence: []evidence.Quote{say.Quote(ranges.Source, "pod range %s", pool.Range)},
			Fixes:    []detector.Fix{{Summary: "When the cluster is next built, choose ranges that do not overlap."}},
		}}
	}
	return nil
}
