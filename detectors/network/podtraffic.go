package network

import (
	"fmt"
	"slices"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

const (
	largePackets detector.Reason = "large-packets"
	nodeToPod    detector.Reason = "node-to-pod"
	egress       detector.Reason = "egress"
)

var needPodTraffic = need.Swept(
	evidence.SweepPodTraffic, evidence.SweepLargePackets, evidence.SweepUDP, evidence.SweepSourceAddress, evidence.SweepNodeToPod,
	evidence.SweepEgress,
)

var podTraffic = rule.Detector{
	ID:      podTrafficFailing,
	Summary: "Packets to or from pods are lost. A symptom.",
	Symptom: true,
	Causes: slices.Concat([]detector.ID{mtuMismatch}, causesOfTraffic,
		[]detector.ID{iptablesBroken, missingSubnetEnv, podCIDRUnassigned, packetLoss}),
	Explains: func(cause, symptom detector.Finding) bool {
		// A node whose flannel has not started has no route to any pod.
		if cause.Detector == missingSubnetEnv || cause.Detector == podCIDRUnassigned {
			return symptom.Reason == nodeToPod
		}
		// A narrow path lets small packets through. Only a paste leaves their size unknown.
		if cause.Detector == mtuMismatch {
			return symptom.Reason == largePackets || symptom.Severity == detector.Warning
		}
		return isOnPath(cause, symptom)
	},
	Rules: []rule.Rule{
		podUnreachable, pingLost, wireGuardSilent,
		callUnanswered(needPodTraffic, isPodAddress, "a request to {{.address}} in the pod network gets no answer.", podUnreachable.Causes),
	},
	Checks: []rule.Check{sweepCheck(
		needPodTraffic,
		symptom{
			reason: "across-nodes", says: "pods cannot connect %s", causes: causesAcrossNodes, mayBeFiltered: true,
			pick: func(f *rule.Facts) evidence.Attempts { return f.Tried(evidence.SweepPodTraffic).AcrossNodes() },
		},
		symptom{
			reason: "within-node", says: "pods cannot connect to others on the same node, %s",
			pick: func(f *rule.Facts) evidence.Attempts { return f.Tried(evidence.SweepPodTraffic).WithinNodes() },
			causes: []rule.Cause{
				onHosts(forwardDropped, "The node's firewall drops bridged packets."),
				{
					Detector: hostNetworkManager, Summary: "A network manager has taken pods' devices off the bridge.",
					Command: rule.OnNodes("bridge link"),
				},
			},
		},
		symptom{
			reason: largePackets, says: "large packets of pods are lost %s",
			pick: attemptsAt(evidence.SweepLargePackets),
		},
		symptom{
			reason: "udp", says: "UDP between pods is lost %s", though: "TCP passes",
			causes: causesOfLostUDP, mayBeFiltered: true,
			pick: attemptsAt(evidence.SweepUDP),
		},
		symptom{
			reason: "source-address", says: "pods see a wrong source address for their peers %s",
			pick: attemptsAt(evidence.SweepSourceAddress),
			causes: []rule.Cause{
				onHosts(cidrMismatch, "A node's flannel has another pod range, and masquerades the rest."),
				masqueradesAll,
			},
		},
		symptom{
			reason: "ports", says: "some ports of the cluster's Services are closed %s", though: "other ports are open",
			pick: unlessPodsAreCut(evidence.SweepPorts),
			causes: []rule.Cause{
				onHosts(forwardDropped, "A node's firewall drops those ports between pods."), networkPolicy,
			},
		},
		symptom{
			reason: nodeToPod, says: "a node cannot connect to pods %s", though: "pods can",
			causes: causesFromNode,
			pick:   unlessPodsAreCut(evidence.SweepNodeToPod),
		},
		symptom{
			reason: egress, says: "pods %s cannot connect to the host outside the cluster",
			pick: attemptsAt(evidence.SweepEgress),
			causes: []rule.Cause{
				{Summary: "That host does not answer the node either.", Command: rule.OnNodes("nc -vz HOST PORT")},
				onHosts(forwardDropped, "The node's firewall does not forward pods' packets to the uplink."),
				{
					Detector: iptablesBroken, Summary: "Pods' packets leave without masquerading.",
					Command: rule.OnNodes("sudo iptables -t nat -S | grep MASQ"),
				},
			},
		},
	)},
}

var (
	hostFirewall = rule.Cause{
		Detector: forwardDropped, Summary: "A node's firewall, or ip_forward, stops pod traffic.",
		Command: rule.OnNodes("sudo iptables -nvL FORWARD; sysctl net.ipv4.ip_forward"),
	}
	badChecksums = rule.Cause{
		Detector: checksumOffload, Summary: "Tunnel packets have bad checksums. Then ping works, and TCP and DNS do not.",
		Command: rule.OnNodes("nstat -az UdpInCsumErrors"),
	}
	networkPolicy = rule.Cause{
		Detector: policyBlocks, Summary: "A network policy forbids it.", Command: rule.Run("kubectl get networkpolicies -A"),
	}

	causesAcrossNodes = []rule.Cause{
		onHosts(vxlanBlocked, vxlanPort+" is filtered, on a node or between them. This command also tests all the causes below."),
		hostFirewall,
		{
			Detector: staleNodeAddress, Summary: "A node advertises a wrong address to its peers.",
			Command: rule.Run("kubectl describe nodes | grep public-ip"),
		},
		badChecksums,
		{Detector: overlayStateLost, Summary: "A node has lost its route or entries for a peer.", Command: rule.OnNodes("ip route")},
	}
	causesOfLostUDP = []rule.Cause{
		onHosts(forwardDropped, "A node's firewall drops pods' UDP."), badChecksums,
	}
	masqueradesAll = rule.Cause{
		Summary: "A rule of the host's own masquerades every packet.", Command: rule.OnNodes("sudo iptables -t nat -S POSTROUTING"),
	}
	causesFromNode = []rule.Cause{
		onHosts(forwardDropped, "The node's firewall drops its own packets to pods, or their replies."),
		{Detector: hostNetworkManager, Summary: "A routing rule sends the node's packets elsewhere.", Command: rule.OnNodes("ip rule")},
	}
)

var podUnreachable = rule.Rule{
	Reason:  "connection-failed",
	From:    needPodTraffic,
	Signs:   []evidence.Sign{connectionFailed},
	Unless:  []string{"other", "refused", "lookup", "api"},
	Context: []evidence.Sign{facts.NodeUp},
	When: func(f *rule.Facts, msg message.Message) bool {
		// A pod fails its probes as it starts or ends, and a busy one lets them time out.
		if msg.Has("probe") && (!msg.Has("rejected") || msg.Span() < settling) {
			return false
		}
		return !isHostDaemonPort(msg.Fields["port"]) && isPodAddress(f, msg.Fields["address"]) &&
			!wasTried(f, msg, evidence.SweepPodTraffic) && persists(f, msg)
	},
	Passed:   []rule.Ending{stopped},
	Severity: detector.Warning,
	Says:     "connections to {{.address}} in the pod network get no answer.",
	Causes:   append(slices.Clone(causesAcrossNodes), networkPolicy),
}

var (
	pingAnswered = evidence.Sign{ID: "ping-answered", Phrases: []string{"bytes from 10."}}
	// The details make each run's line a separate message, with its own line number.
	pingSummary = evidence.Sign{
		ID: "ping-all-lost", Phrases: []string{"100% packet loss", "100.0% packet loss"},
		Details: rule.Details(`(?P<sent>\d+) packets transmitted`, `time (?P<took>\d+)ms`),
	}
)

var pingLost = rule.Rule{
	Reason: "ping-lost",
	From:   needPodTraffic,
	Signs: []evidence.Sign{{
		ID: "ping-ended", Phrases: []string{"ping statistics ---"}, Details: rule.Details(`--- (?P<address>[\d.]+) ping statistics`),
	}, addressPinged},
	Context: []evidence.Sign{pingSummary, pingUnrouted, pingAnswered},
	When: func(f *rule.Facts, msg message.Message) bool {
		if !isPodAddress(f, msg.Fields["address"]) {
			return false
		}
		if msg.Sign == addressPinged.ID {
			return endsIn(f, msg, []evidence.Sign{pingSummary, pingUnrouted}, addressPinged, pingAnswered)
		}
		return f.Find(pingSummary).Any(func(lost message.Message) bool {
			return lost.LinesBelow(msg) == 0 || lost.LinesBelow(msg) == 1
		})
	},
	Now:      untilPassing(evidence.SweepPodTraffic),
	Severity: detector.Warning,
	Says:     "pings to {{.address}} in the pod network get no answer.",
	Causes:   lists.Filter(causesAcrossNodes, func(cause rule.Cause) bool { return cause.Detector != checksumOffload }),
}

var wireGuardSilent = rule.Rule{
	Reason:   "peer-silent",
	From:     needPodTraffic,
	Signs:    []evidence.Sign{{ID: "wireguard-nothing-received", Phrases: []string{"transfer: 0 B received"}}},
	Context:  []evidence.Sign{wireGuardPeer},
	When:     isPodPeer,
	Now:      untilPassing(evidence.SweepPodTraffic),
	Severity: detector.Warning,
	Says:     "WireGuard on {{nodes}} sends to a peer's pods and has never received anything back.",
	Causes: []rule.Cause{
		{
			Summary: fmt.Sprintf("UDP %d is filtered on a node or between them.", k3s.WireGuardPort),
			Command: rule.OnNodes(fmt.Sprintf("sudo tcpdump -ni any udp port %d", k3s.WireGuardPort)),
		},
		{
			Detector: staleNodeAddress, Summary: "The peer advertises an address that cannot be reached from here, as behind NAT.",
			Command: rule.Run("kubectl describe nodes | grep public-ip"),
		},
	},
}

var wireGuardPeer = evidence.Sign{
	ID: "wireguard-peer", Phrases: []string{"allowed ips: "}, Details: rule.Details(`allowed ips: (?P<address>[\d.]+)/`),
}

// isPodPeer looks for a pod subnet whose last mention is just above the totals.
func isPodPeer(f *rule.Facts, totals message.Message) bool {
	return f.Find(wireGuardPeer).Any(func(peer message.Message) bool {
		above := totals.LinesBelow(peer)
		return above >= 0 && above <= 2 && isPodAddress(f, peer.Fields["address"])
	})
}
