package network

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

const offloadFeature = "tx-checksum-ip-generic"

var checksums = rule.Detector{
	ID:      checksumOffload,
	Summary: "Tunnel packets arrive with bad checksums, so ping works between nodes' pods and TCP and DNS do not.",
	Rules:   []rule.Rule{badChecksumLogged, badChecksumCaptured},
	Checks:  []rule.Check{{Reasons: []detector.Reason{"errors-counted"}, Find: countedChecksumErrors}},
}

var (
	needCounters = need.Any(
		need.Swept(evidence.SweepPodTraffic, evidence.SweepNewService),
		need.OnHosts("the kernel's counters", func(h *evidence.Host) bool { return len(h.Counters) > 0 }),
	)
	// On some kernels the fault affects only traffic that a Service has translated.
	tunnelledChecks = []evidence.SweepCheck{evidence.SweepPodTraffic, evidence.SweepUDP, evidence.SweepNewService, evidence.SweepNodePort}

	handshakeAnswered = evidence.Sign{ID: "tcp-data-captured", Phrases: []string{"Flags [P.]"}}
	offloadTurnedOff  = evidence.Sign{ID: "offload-off", Phrases: []string{offloadFeature + ": off"}}
)

var badChecksumLogged = rule.Rule{
	Reason: "kernel-logged",
	From:   needCounters,
	Signs: []evidence.Sign{{
		ID:      "udp-checksum-logged",
		Phrases: []string{"UDP: bad checksum"},
		Details: rule.Details(`From (?P<sender>[\d.]+):\d+ to [\d.]+:(?:8472|4789)\b`),
	}},
	Require:  []string{"sender"},
	Now:      untilPassing(tunnelledChecks...),
	Passed:   []rule.Ending{stopped},
	Severity: detector.Warning,
	Says:     "the kernel of {{nodes}} drops VXLAN packets from {{.sender}} for bad checksums.",
	Said:     "the kernel of {{nodes}} dropped VXLAN packets for bad checksums",
	Fixes:    []rule.Fix{turnOffloadOff},
	Amend:    errorIfFailing(tunnelledChecks...),
}

var badChecksumCaptured = rule.Rule{
	Reason: "captured",
	From:   needCounters,
	Signs: []evidence.Sign{{
		ID:      "udp-checksum-captured",
		Phrases: []string{"bad udp cksum"},
		Details: rule.Details(`> \S+\.(?P<port>8472|4789|otv|vxlan): `, `> (?P<multicast>22[4-9]|23\d)\.\d+\.\d+\.\d+\.`),
	}},
	// No pod network uses a multicast address for its tunnel.
	Unless:   []string{"multicast"},
	Require:  []string{"port"},
	Context:  []evidence.Sign{handshakeAnswered},
	When:     func(f *rule.Facts, msg message.Message) bool { return !inSameLog(f, msg, handshakeAnswered) },
	Now:      untilPassing(tunnelledChecks...),
	Passed:   []rule.Ending{rule.After(offloadTurnedOff)},
	Severity: detector.Warning,
	Says:     "a capture shows VXLAN packets with bad UDP checksums, and no TCP data getting through.",
	Said:     "a capture showed VXLAN packets with bad UDP checksums before offloading was turned off",
	Details:  []string{"On the sender that can be normal, because the card fills the checksum in later. On the receiver it is the fault."},
	Fixes:    []rule.Fix{turnOffloadOff},
}

var turnOffloadOff = rule.Fix{
	Summary: "On every node, turn off checksum offloading for the tunnel, and add a udev rule that does so at each boot. " +
		"With Calico the device is vxlan.calico.",
	Commands: []rule.Command{
		rule.OnNodes("sudo ethtool -K flannel.1 " + offloadFeature + " off"),
		rule.OnHosts(`echo 'SUBSYSTEM=="net", KERNEL=="flannel.1", RUN+="/usr/sbin/ethtool -K flannel.1 ` + offloadFeature + ` off"' | ` +
			"sudo tee /etc/udev/rules.d/90-flannel-offload.rules"),
	},
	Caution: "It costs some CPU under heavy traffic. Only the sender's setting matters.",
}

// countedChecksumErrors gives only a warning, and only if nothing else explains the failures.
// The counter covers the whole time since boot.
func countedChecksumErrors(f *rule.Facts) []detector.Finding {
	const fewest = 10
	failed := f.Tried(tunnelledChecks...).AcrossNodes().Failed()
	if len(failed) == 0 || f.Alarmed() {
		return nil
	}
	var nodes []string
	var quotes []evidence.Quote
	for node, ofNode := range failed.ByNode() {
		host := f.Host(node)
		maySendBadChecksums := func(peer string) bool { return peer != node && offloads(f.Host(peer)) }
		if host == nil || !slices.ContainsFunc(ofNode.Ends(), maySendBadChecksums) {
			continue
		}
		for _, counter := range host.Counters {
			if count, _ := strconv.Atoi(counter.Value); counter.Name == "UdpInCsumErrors" && count >= fewest {
				nodes, quotes = append(nodes, node), append(quotes, say.Quote(counter.Source, "%s is %d on %s", counter.Name, count, node))
			}
		}
	}
	if len(nodes) == 0 || otherwiseExplained(f) {
		return nil
	}
	slices.SortFunc(quotes, func(a, b evidence.Quote) int { return strings.Compare(a.Text, b.Text) })
	return []detector.Finding{{
		Severity: detector.Warning,
		Message:  fmt.Sprintf("%s dropped UDP packets for bad checksums, and tunnelled traffic fails there.", say.Have(nodes...)),
		Objects:  say.NodeRefs(nodes...), Evidence: quotes, Fixes: f.On(failed.Ends()...).Advise(turnOffloadOff),
	}}
}

// offloads is true unless a host is known not to offload its tunnel's checksums.
func offloads(host *evidence.Host) bool {
	if host == nil || device(host, k3s.VXLANDevice) == nil {
		return true
	}
	on, known := device(host, k3s.VXLANDevice).Offloads[offloadFeature]
	return on || !known
}

func otherwiseExplained(f *rule.Facts) bool {
	findsFault := func(check hostCheck) bool { return len(faultsOfHosts(f, check)) > 0 }
	return slices.ContainsFunc(blockages(f), blockage.ExplainsFailure) ||
		findsFault(forwardingOff) || findsFault(droppingRule) || findsFault(lostState)
}
