// Package stalecnibridge finds pod bridges that keep a subnet that is no longer their node's.
package stalecnibridge

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/internal/analysis/clue"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/sandbox"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

//go:embed doc.md
var doc string

// "failed to set bridge addr: could not add IP address" is another fault.
var addressDiffers = evidence.Sign{
	ID:      "bridge-address-differs",
	Phrases: []string{"already has an IP address different", `"cni0" already has`},
	Details: []*regexp.Regexp{
		regexp.MustCompile(`"(?P<bridge>[\w.-]+)" already has an IP`),
		regexp.MustCompile(`different from (?P<wanted>[\w.:]+/\d+)`),
		// Podman and nerdctl use the bridge plugin too, for containers that are no pod's.
		regexp.MustCompile(`"(?P<foreign>cni-podman|nerdctl)\d+" already`),
		sandbox.PodDetail,
	},
}

const podBridge = "cni0"

// New gives the stale-cni-bridge detector.
func New() detector.Detector {
	return detector.Detector{
		ID:      "stale-cni-bridge",
		Summary: "cni0 keeps the address of an earlier subnet, so pods cannot start.",
		Doc:     doc,
		Signs:   []evidence.Sign{addressDiffers},
		Causes:  []detector.ID{"cidr-mismatch"},
		Detect:  detect,
	}
}

func detect(ev *evidence.Evidence) ([]detector.Finding, error) {
	clues := clue.Without("foreign", clue.Find(ev, addressDiffers))
	stale, compared := staleBridges(ev)
	if len(clues) == 0 && !compared && !facts.HasMessages(ev) {
		return nil, errors.New("it needs pod events, a node's log, or ip addr from a node")
	}
	pods, timeline, hosts := sandbox.Read(ev, clues), clue.NewTimeline(ev, nil), facts.Hosts(ev)
	failures, past := clue.Split(clues, func(c clue.Clue) bool {
		wanted, err := netip.ParsePrefix(c.Fields["wanted"])
		if host := hosts[c.Node]; host != nil && host.AllInterfaces && err == nil {
			has := addressesOn(*host, cmp.Or(c.Fields["bridge"], podBridge))
			return len(has) > 0 && !slices.Contains(has, wanted) && !timeline.Quiet(c)
		}
		return pods.Stands(c) && !timeline.Quiet(c)
	})

	nodes := clue.Nodes(failures)
	f := detector.Finding{Severity: detector.Error, Evidence: clue.Quotes(failures)}
	for _, bridge := range stale {
		nodes, f.Evidence = append(nodes, bridge.node), append(f.Evidence, bridge.quote)
	}
	bridge := podBridge
	if named := clue.Values("bridge", failures); len(named) > 0 {
		bridge = named[0]
	}
	switch {
	case len(failures) > 0:
		f.Message = fmt.Sprintf("%s on %s keeps an old address instead of %s, so %s.", bridge, say.Nodes(nodes...),
			cmp.Or(say.List(clue.Values("wanted", failures)), "its subnet's"), sandbox.CannotStart(pods.Blocked(clue.Nodes(failures), failures)))
	case len(stale) > 0:
		f.Severity = detector.Warning
		f.Message = fmt.Sprintf("%s on %s has %s, which is not in the node's subnet.", bridge, say.Nodes(stale[0].node), stale[0].address)
	case len(past) > 0:
		return []detector.Finding{{
			Severity: detector.Info,
			Message:  fmt.Sprintf("the bridge on %s once kept an old address, but not now.", say.Nodes(clue.Nodes(past)...)),
			Objects:  say.NodeRefs(clue.Nodes(past)...),
			Evidence: clue.Quotes(past),
		}}, nil
	default:
		return nil, nil
	}
	f.Objects, f.Evidence = say.NodeRefs(nodes...), clue.Few(f.Evidence)
	f.Fixes = []detector.Fix{{
		Summary: "Drain the node and delete the bridge, or reboot. The next pod makes it again with the right address.",
		Commands: []string{
			"kubectl drain --ignore-daemonsets " + say.Operands("NODE", say.Names(nodes)...),
			say.On("sudo ip link delete dev "+shellescape.Quote(bridge), nodes...),
			"kubectl uncordon " + say.Operands("NODE", say.Names(nodes)...),
			say.On("ip addr show dev "+shellescape.Quote(bridge), nodes...),
		},
		Caution: "Pods still on the bridge lose their network until they are deleted. If another file in /etc/cni/net.d uses this bridge, remove it first.",
	}}
	return []detector.Finding{f}, nil
}

type staleBridge struct {
	node    string
	address netip.Prefix
	quote   evidence.Quote
}

// staleBridges also reports whether any bridge could be compared with its node's subnet.
func staleBridges(ev *evidence.Evidence) (stale []staleBridge, compared bool) {
	nodes := facts.Nodes(ev)
	for _, host := range ev.Hosts {
		bridges := addressesOn(host, podBridge)
		own := addressesOn(host, "flannel.1")
		// A paste may hold several nodes' devices, so a bridge is stale only if a flannel.1 lacks its bridge too.
		own = slices.DeleteFunc(own, func(vtep netip.Prefix) bool {
			return host.Node == "" && len(bridges) > 1 && within(vtep.Addr(), bridges)
		})
		if node := nodes[host.Node]; node != nil {
			own = append(own, node.PodCIDRs...)
		}
		if host.SubnetEnv != nil && (host.Node != "" || len(bridges) == 1) {
			own = append(own, host.SubnetEnv.Subnets...)
		}
		for _, device := range host.Interfaces {
			for _, address := range device.Addresses {
				if device.Name != podBridge || !address.Addr().Is4() || len(own) == 0 {
					continue
				}
				compared = true
				holds := func(subnet netip.Prefix) bool { return address.Contains(subnet.Addr()) }
				if !slices.ContainsFunc(own, holds) && !slices.ContainsFunc(addressesOn(host, "flannel.1"), holds) {
					stale = append(stale, staleBridge{host.Node, address, say.Quote(device.Source, "%s has %s, and the node's subnet starts at %s", podBridge, address, own[0].Addr())})
				}
			}
		}
	}
	return stale, compared
}

func within(address netip.Addr, subnets []netip.Prefix) bool {
	return slices.ContainsFunc(subnets, func(subnet netip.Prefix) bool { return subnet.Contains(address) })
}

func addressesOn(host evidence.Host, name string) []netip.Prefix {
	var addresses []netip.Prefix
	for _, device := range host.Interfaces {
		for _, address := range device.Addresses {
			if device.Name == name && !address.Addr().IsLinkLocalUnicast() {
				addresses = append(addresses, address)
			}
		}
	}
	return addresses
}
