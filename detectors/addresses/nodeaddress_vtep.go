package addresses

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var (
	vtepAnnotation = evidence.Sign{
		ID:      "vtep-annotation",
		Phrases: []string{"flannel.alpha.coreos.com/backend-data"},
		Details: rule.Details(`VtepMAC\\*": ?\\*"(?P<mac>[\da-fA-F:]{17})`),
	}
	etcdLease = evidence.Sign{
		ID:      "flannel-lease-mac",
		Phrases: []string{`"BackendData":{`},
		Details: rule.Details(`"PublicIP": ?"(?P<address>[\d.]+)".*"VtepMAC": ?"(?P<mac>[\da-f:]{17})`),
	}
	macChanged = evidence.Sign{
		ID:      "vtep-mac-changed",
		Phrases: []string{"'s mac address want"},
		Details: rule.Details(`but got: (?P<mac>[\da-f:]{17})`),
	}
)

// macClaim is a MAC that peers use for a node's VXLAN device.
type macClaim struct {
	mac   string
	quote evidence.Quote
}

// macClaims are indexed by what ties them to a device.
type macClaims struct {
	byNode map[string][]macClaim
	// A flannel.1 has the first address of its node's subnet, which ties claims to it across inputs.
	byAddress  map[netip.Addr][]macClaim
	byUnderlay map[string][]macClaim
}

func readClaims(f *rule.Facts) macClaims {
	all := macClaims{map[string][]macClaim{}, map[netip.Addr][]macClaim{}, map[string][]macClaim{}}
	for _, host := range f.Hosts {
		// A captured host's entry that differs from the annotation is that host's fault: overlay-state-lost.
		isComparedElsewhere := len(host.Captured) > 0 && len(f.Nodes) > 0
		for _, n := range host.Neighbours {
			if n.Device == k3s.VXLANDevice && n.MAC != "" && !isComparedElsewhere {
				claim := macClaim{n.MAC, say.Quote(n.Source, "a peer has %s at %s", n.Address, n.MAC)}
				all.byAddress[n.Address] = append(all.byAddress[n.Address], claim)
			}
		}
	}
	for _, node := range lists.Filter(f.Nodes, hasVTEP) {
		mac := node.Flannel.VtepMAC
		claim := macClaim{mac, say.Quote(node.Source, "the annotation of Node %s has VtepMAC %s", node.Name, mac)}
		if node.Name != "" {
			all.byNode[node.Name] = []macClaim{claim}
		}
		if len(node.PodCIDRs) > 0 {
			address := node.PodCIDRs[0].Addr()
			all.byAddress[address] = append(all.byAddress[address], claim)
		}
	}
	for _, msg := range f.Find(forwardingEntry, etcdLease).With("mac") {
		if address := msg.Fields["address"]; !onNAT(msg) {
			all.byUnderlay[address] = append(all.byUnderlay[address], claimIn(msg))
		}
	}
	return all
}

func hasVTEP(node evidence.Node) bool { return node.Flannel != nil && node.Flannel.VtepMAC != "" }

func claimIn(msg message.Message) macClaim { return macClaim{msg.Fields["mac"], msg.Quote} }

// certainlyAbout returns the claims that are tied to a device by its node or its subnet.
func (all macClaims) certainlyAbout(vtep detector.Culprit) []macClaim {
	// An old address can stay on the device beside its present one.
	if addresses := lists.Filter(vtep.Device.Addresses, isIPv4); len(addresses) == 1 {
		return slices.Concat(all.byNode[vtep.Node], all.byAddress[addresses[0].Addr()])
	}
	return all.byNode[vtep.Node]
}

func vxlanDevices(f *rule.Facts) (vteps []detector.Culprit) {
	for _, host := range f.Hosts {
		for _, device := range host.Interfaces {
			if device.Name == k3s.VXLANDevice {
				vteps = append(vteps, deviceOf(&host, &device))
			}
		}
	}
	return vteps
}

var staleVTEPs = rule.Once(func(f *rule.Facts) []detector.Finding {
	vteps := lists.Filter(vxlanDevices(f), func(vtep detector.Culprit) bool { return vtep.Device.MAC != "" })
	all := readClaims(f)
	found := detector.Finding{Severity: detector.Warning}
	var stale rule.Affected
	for _, vtep := range vteps {
		device, claims := vtep.Device, all.certainlyAbout(vtep)
		isRight := func(c macClaim) bool { return strings.EqualFold(c.mac, device.MAC) }
		certain, sent := len(claims) > 0, all.byUnderlay[device.VXLANLocal.String()]
		switch {
		case certain:
		case slices.ContainsFunc(sent, isRight):
			// Old entries for an address can stay beside the right one.
		case len(sent) > 0:
			claims = sent
		case len(vteps) == 1:
			claims = loneAnnotation(f, vtep)
		}
		wrong := slices.DeleteFunc(slices.Clone(claims), isRight)
		if len(wrong) == 0 {
			continue
		}
		isFirstCertain := certain && found.Severity != detector.Error
		if found.Message == "" || isFirstCertain {
			found.Message = fmt.Sprintf("flannel.1 on %s has the MAC %s, but its peers use %s, so it drops their packets.",
				say.Nodes(vtep.Node), device.MAC, wrong[0].mac)
		}
		if certain {
			found.Severity = detector.Error
		}
		found.Culprits = append(found.Culprits, vtep)
		stale.Add(vtep.Node, say.Quote(device.Source, "flannel.1 has %s", device.MAC), wrong[0].quote)
	}
	return f.Report(stale, found, keepMAC)
})

// changedMAC is the check that flannel makes of its new device.
var changedMAC = rule.Rule{
	Reason: "vtep-mac-changed", Signs: []evidence.Sign{macChanged},
	When:     func(f *rule.Facts, _ message.Message) bool { return len(staleVTEPs(f)) == 0 },
	Passed:   flannelStarted,
	Severity: detector.Warning,
	Says:     `the MAC of flannel.1 on {{nodes}} was changed to {{or .mac "another"}} after flannel created the device, so flannel exits.`,
	Said:     "the MAC of flannel.1 on {{nodes}} was changed after flannel created the device",
	Fixes:    []rule.Fix{keepMAC},
}

var keepMAC = rule.Fix{
	Summary: "Restart flannel, which advertises the current MAC. Also stop systemd from changing the MAC of a new flannel device.",
	Commands: []rule.Command{
		rule.OnHosts(`printf '[Match]\nOriginalName=flannel*\n[Link]\nMACAddressPolicy=none\n' | sudo tee ` +
			`/etc/systemd/network/10-flannel.link`),
		rule.RestartFlannel,
	},
}

// loneAnnotation assumes that an input's only annotation belongs to its only device, unless a podCIDR or a name shows otherwise.
func loneAnnotation(f *rule.Facts, vtep detector.Culprit) []macClaim {
	claims := lists.Map(f.Find(vtepAnnotation).With("mac"), claimIn)
	for _, node := range lists.Filter(f.Nodes, hasVTEP) {
		subnetsDiffer, namesDiffer := len(node.PodCIDRs) > 0 && len(vtep.Device.Addresses) > 0, vtep.Node != "" && node.Name != ""
		if subnetsDiffer || namesDiffer {
			return nil
		}
		mac := node.Flannel.VtepMAC
		claims = append(claims, macClaim{mac, say.Quote(node.Source, "the annotation has VtepMAC %s", mac)})
	}
	isAnother := func(c macClaim) bool { return c.mac != claims[0].mac || c.quote.Source.Name != vtep.Device.Source.Name }
	if slices.ContainsFunc(claims, isAnother) {
		return nil
	}
	return claims
}
