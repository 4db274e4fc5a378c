package network

import (
	"regexp"
	"slices"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var (
	echoRequest = evidence.Sign{ID: "echo-request-captured", Phrases: []string{"ICMP echo request"}}
	echoReply   = evidence.Sign{ID: "echo-reply-captured", Phrases: []string{"ICMP echo reply"}}
	captureRun  = evidence.Sign{
		ID:      "capture-run",
		Phrases: []string{"tcpdump -", ", link-type ", "0 packets captured"},
		Details: []*regexp.Regexp{
			regexp.MustCompile(`(?:^|\D)(?P<empty>0 packets captured)`),
			regexp.MustCompile(`tcpdump .*(?P<vxlan>port (?:8472|otv))`),
			regexp.MustCompile(`tcpdump .* (?P<oneway>(?:src|dst) (?:host|net|\d)|-Q ?(?:in|out)\b)`),
			regexp.MustCompile(`(?:listening on|tcpdump .*i) (?:(?P<bridge>cni0|docker0|veth)|(?P<tunnel>flannel))`),
		},
	}
	// Rancher's documentation gives a script that pings between pods on every two nodes.
	overlayTest       = evidence.Sign{ID: "overlay-test", Phrases: []string{"network overlay test", "FAIL: overlaytest"}}
	overlayTestFailed = evidence.Sign{
		ID:      "overlay-test-failed",
		Phrases: []string{" cannot reach "},
		Details: []*regexp.Regexp{
			regexp.MustCompile(`on (?P<from>[\w.-]+) cannot reach pod IP \S+ on (?P<to>[\w.-]+)`),
			// The older script names only the nodes, and a digit tells their names from prose.
			regexp.MustCompile(`(?P<from>[\w.-]*\d[\w.-]*) cannot reach (?P<to>[\w.-]*\d[\w.-]*)`),
		},
	}
	// Checksum offload and VirtualBox's address can keep packets from arriving, as a filter does.
	lostOtherwise = evidence.Sign{
		ID:      "overlay-loss-hint",
		Phrases: []string{"bad udp cksum", "UDP: bad checksum", "tx-checksum", "10.0.2.15"},
		Details: []*regexp.Regexp{regexp.MustCompile(`(?P<hint>bad udp cksum|bad checksum|tx-checksum|\b10\.0\.2\.15\b)`)},
	}
	// Denied forwarding leaves packets unanswered that did arrive.
	droppedOnArrival = evidence.Sign{ID: "overlay-drop-hint", Phrases: []string{
		"IN=flannel.1 OUT=", "unreachable - admin prohibited", "FORWARD DROP", "FORWARD (policy DROP",
	}}
	// So does a stale MAC. Every healthy node has these lines too, so they count only where someone pasted them beside a test.
	macsCompared = evidence.Sign{ID: "overlay-mac-hint", Phrases: []string{"VtepMAC", "dev flannel.1 dst", "PERM on flannel.1"}}

	silenceSigns = []evidence.Sign{echoRequest, echoReply, captureRun, overlayTest, overlayTestFailed, lostOtherwise, droppedOnArrival, macsCompared}
)

// vxlanInSilence reads traffic that gets no answer. A filter is its commonest cause, but not its only one.
func vxlanInSilence(f *rule.Facts) []detector.Finding {
	runs := f.Find(captureRun)
	neverArrived := len(message.With("empty", runs)) > 0 && len(message.With("tunnel", runs)) == 0
	mayHaveArrived := !neverArrived && (f.Seen(droppedOnArrival) || suspectsMACs(f))
	if len(message.With("hint", f.Find(lostOtherwise))) > 0 || mayHaveArrived {
		return nil
	}
	var findings []detector.Finding
	if sent := unanswered(f, runs); len(sent) > 0 {
		findings = reportVXLAN(vxlanUnanswered, sent, nil,
			"a capture shows packets to another node getting no answer, so UDP 8472 is probably filtered on the way.")
	} else if failed := failedAcrossNodes(f); len(failed) > 0 {
		findings = reportVXLAN(overlayTestFails, failed, nil,
			"the overlay test cannot ping pods on %s from other nodes, so UDP 8472 is probably filtered on the way.",
			say.Nodes(message.Values("to", failed)...))
	} else {
		return nil
	}
	findings[0].PossibleCauses = []detector.PossibleCause{
		{Summary: "A firewall, a security group or VMware NSX drops UDP 8472. Then nothing from the peer shows here.", Command: say.On("sudo tcpdump -ni flannel.1")},
		{Summary: "Forwarding is denied. Then the packets show on flannel.1, but not on cni0.", Command: say.On("sudo iptables -nvL FORWARD")},
		{Detector: "stale-node-address", Summary: "Peers have a wrong address or MAC for the node.", Command: say.On("ip -d link show flannel.1; bridge fdb show dev flannel.1")},
	}
	return findings
}

func suspectsMACs(f *rule.Facts) bool {
	tests := slices.Concat(f.Find(vxlanCaptured), f.Find(echoRequest), f.Find(overlayTestFailed))
	return slices.ContainsFunc(f.Find(macsCompared), func(hint detector.Message) bool {
		isBeside := func(test detector.Message) bool { return test.Quote.Source.Name == hint.Quote.Source.Name }
		return hint.Last.IsZero() && slices.ContainsFunc(tests, isBeside)
	})
}

// unanswered gives the captured packets if all of them go one way.
func unanswered(f *rule.Facts, runs []detector.Message) []detector.Message {
	// Whoever captures on the bridge has already seen the packets arrive.
	if f.Seen(echoReply) || len(message.With("oneway", runs))+len(message.With("bridge", runs)) > 0 {
		return nil
	}
	packets, pings, empty := message.With("from", f.Find(vxlanCaptured)), f.Find(echoRequest), message.With("empty", runs)
	senders := message.Values("from", packets)
	switch {
	case slices.ContainsFunc(packets, func(msg detector.Message) bool { return slices.Contains(senders, msg.Fields["to"]) }):
		return nil
	// Packets on flannel.1 may be the receiver's, which have got through.
	case len(empty) == 0 && len(message.With("tunnel", runs)) > 0:
		return nil
	// Pings survive a checksum fault, so other packets count only beside a capture that saw none.
	case message.Total(packets) > 1 && len(pings) > 0, len(packets) > 0 && len(empty) > 0:
		return append(packets, empty...)
	case len(pings) > 0 && len(empty) > 0 && len(message.With("vxlan", runs)) > 0:
		return append(pings, empty...)
	}
	return nil
}

func failedAcrossNodes(f *rule.Facts) []detector.Message {
	within, across := message.Split(message.With("to", f.Find(overlayTestFailed)), func(msg detector.Message) bool { return msg.Fields["from"] == msg.Fields["to"] })
	// A ping within one node uses no VXLAN.
	if len(within) > 0 || !f.Seen(overlayTest) {
		return nil
	}
	return across
}
