package network

import (
	"fmt"
	"slices"

	"github.com/k3repro/k3repro/detectors/internal/hostfirewall"
	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

var loss = rule.Detector{
	ID:        packetLoss,
	Summary:   "Traffic between pods is lost some of the time. A symptom.",
	Scenarios: []string{"packet-loss"},
	Symptom:   true,
	Causes:    slices.Concat([]detector.ID{mtuMismatch}, causesOfTraffic),
	Explains: func(cause, symptom detector.Finding) bool {
		// A narrow path loses only large packets.
		return isOnPath(cause, symptom) && (cause.Detector != mtuMismatch || symptom.Reason == "slow-transfer")
	},
	Checks: []rule.Check{sweepCheck(
		need.Swept(evidence.SweepPacketLoss),
		lossIn(evidence.SweepBurst, "burst", "some of pods' packets are lost %s"),
		lossIn(evidence.SweepOverTime, "over-time", "pods' connections fail now and then %s"),
		lossIn(evidence.SweepTransfer, "slow-transfer", "a download between pods stalls, or is very slow, %s"),
	)},
}

func lossIn(part evidence.SweepPart, reason detector.Reason, says string) symptom {
	return symptom{
		reason: reason, says: says, causes: causesOfLoss, amend: blameRandomDrops,
		pick: func(f *rule.Facts) evidence.Attempts { return unlessPodsAreCut(evidence.SweepPacketLoss)(f).Part(part) },
	}
}

var causesOfLoss = []rule.Cause{
	{
		Summary: "A device, a cable or a queue loses packets. Then its counters of errors or drops grow.",
		Command: rule.OnNodes("ip -s link; tc -s qdisc"),
	},
	{
		Summary: "The table of tracked connections is full.",
		Command: rule.OnNodes("sysctl net.netfilter.nf_conntrack_count net.netfilter.nf_conntrack_max"),
	},
	{
		Summary: "The network between the nodes loses them, or two machines have one address.",
		Command: rule.OnNodes("ping -q -c 200 -i 0.2 PEER_ADDRESS"),
	},
}

// blameRandomDrops names the rules that drop packets by chance or by rate, on the hosts at either end of the failed attempts.
func blameRandomDrops(f *rule.Facts, failed evidence.Attempts, found *detector.Finding) {
	byNode := failed.ByNode()
	var random, limited []hostfirewall.Drop
	for _, node := range failed.Ends() {
		host := f.Host(node)
		if host == nil || host.Firewall == nil {
			continue
		}
		wall := hostfirewall.Of(f, host)
		for _, packet := range lossyPackets(wall, byNode[node]) {
			drop := wall.Follow(packet)
			isSame := func(other hostfirewall.Drop) bool { return other.Rule == drop.Rule && other.Limiter == drop.Limiter }
			switch {
			case dropsAtRandom(drop) && drop.Counted():
				if !slices.ContainsFunc(random, func(other hostfirewall.Drop) bool { return other.Rule == drop.Rule }) {
					random = append(random, drop)
				}
			case dropsOverLimit(drop) && !slices.ContainsFunc(limited, isSame):
				limited = append(limited, drop)
			}
		}
	}
	for _, drop := range slices.Concat(random, limited) {
		addNodes(found, drop.Host.Node)
	}
	blameDroppingRules(found, random)
	blameLimits(found, limited)
}

func blameDroppingRules(found *detector.Finding, drops []hostfirewall.Drop) {
	if len(drops) == 0 {
		return
	}
	found.Culprits = lists.Map(drops, hostfirewall.Drop.Culprit)
	found.Details = append(found.Details,
		fmt.Sprintf("A rule of node %s drops some of these packets, in %s.", drops[0].Host.Node, drops[0].Place()))
	if len(drops) > 1 {
		found.Details = append(found.Details, fmt.Sprintf("There are %d such rules.", len(drops)))
	}
	found.Evidence, found.PossibleCauses = append(lists.Map(drops, hostfirewall.Drop.Quote), found.Evidence...), nil
	found.Fixes = append(found.Fixes, detector.Fix{
		Summary:     "Remove that rule, or accept the cluster's packets before it. Change the copy that is loaded at boot too.",
		RehearsedBy: "packet-loss/remove-rule",
	})
}

// blameLimits gives no culprit, because a replica's fix removes the culprit, and neither of the two rules is safe to remove.
func blameLimits(found *detector.Finding, drops []hostfirewall.Drop) {
	if len(drops) == 0 {
		return
	}
	var quotes []evidence.Quote
	for _, drop := range drops {
		quotes = append(quotes, drop.Limiter.Quote, drop.Quote())
	}
	first := drops[0]
	found.Details = append(found.Details,
		fmt.Sprintf("A rule of node %s allows these packets only up to a limit, and the rest are dropped in %s.",
			first.Host.Node, first.Place()))
	if first.Rule != nil && len(firewall.Conditions(first.Rule)) > 0 {
		found.PossibleCauses = nil
	} else {
		found.Details = append(found.Details,
			"Other packets may be dropped there too, so the counters do not prove that the limit was reached.")
	}
	found.Evidence = append(quotes, found.Evidence...)
	found.Fixes = append(found.Fixes, detector.Fix{
		Summary: "Raise the limit, or accept the cluster's packets before that rule. Change the copy that is loaded at boot too.",
		Caution: "Do not just delete one of the two. Without the limited rule all these packets are dropped, " +
			"and without the drop the firewall may be open to others.",
	})
}

func dropsAtRandom(drop hostfirewall.Drop) bool {
	return drop.Rule != nil && firewall.MatchesOnlySome(drop.Rule)
}

// dropsOverLimit reports whether a limited allow rule is in use, and what follows it may have dropped the excess.
// iptables over nftables may never count for a policy, so only a rule must have counted.
func dropsOverLimit(drop hostfirewall.Drop) bool {
	return drop.LimiterCounted() && (drop.Rule == nil || drop.Counted())
}

// lossyPackets returns the packets of a host's failed attempts: the tunnel's, and the pings and TCP inside it, in both directions.
func lossyPackets(wall *hostfirewall.Firewall, failed evidence.Attempts) []firewall.Packet {
	var packets, ofPods []firewall.Packet
	for _, link := range wall.Links {
		if len(withPeer(failed, link)) > 0 {
			packets = append(packets, link.VXLAN(firewall.Inbound), link.VXLAN(firewall.Outbound))
			ofPods = append(ofPods, link.Pods(firewall.Inbound), link.Pods(firewall.Outbound))
		}
	}
	if len(failed.WithinNodes()) > 0 {
		ofPods = append(ofPods, wall.Links[0].OwnPods())
	}
	for _, packet := range ofPods {
		for _, tcp := range wall.ForAnyPods(packet) {
			tcp.Port = sweptTCPPort
			ping := tcp
			ping.Protocol = "icmp"
			packets = append(packets, tcp, reply(tcp), ping, reply(ping))
		}
	}
	return packets
}
