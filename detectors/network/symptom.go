package network

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// causesOfTraffic can each stop pods' packets, likeliest first.
var causesOfTraffic = []detector.ID{
	vxlanBlocked, forwardDropped, hostNetworkManager, overlayStateLost, staleNodeAddress, cidrMismatch, staleCNIBridge, cniConfigBroken,
	cidrOverlap, vpnConflict, checksumOffload, noDefaultRoute,
}

// onHosts is a possible cause that shows when the hosts are read.
func onHosts(id detector.ID, summary string) rule.Cause {
	return rule.Cause{Detector: id, Summary: summary, Command: rule.Run(string(detector.ReadHosts))}
}

// connectionFailed is a client's error. The address in it decides which symptom it is.
var connectionFailed = evidence.Sign{
	ID: "connection-failed",
	// Any program may log it, since its rules require the address of a pod or a Service.
	AnyProgram: true,
	Phrases: []string{
		"o route to host", "i/o timeout", "onnection timed out", "Operation timed out", "etwork is unreachable", "Host is unreachable",
		"TLS handshake timeout", "Client.Timeout exceeded", "context deadline exceeded", ".0.1:443: connect: connection refused",
		".0.1:443: getsockopt: connection refused", ":53: read: connection refused", "Failed to connect to 10.",
	},
	Details: rule.Details(
		`(?:dial (?:tcp|udp)4? |[Cc]onnect to (?:host )?|remote host \()(?P<address>\d+\.\d+\.\d+\.\d+)(?:(?::| port )(?P<port>\d+))?`,
		`->(?P<address>\d+\.\d+\.\d+\.\d+):(?P<port>53): `,
		`(?:Get|Post|Put|Patch|from|upstream:) "?https?://\[?(?P<address>\d+\.\d+\.\d+\.\d+)\]?(?::(?P<port>\d+))?`,
		`(?:Get|Post) "?https?://(?P<service>[\w-]+\.[\w-]+\.svc)\b`,
		`(?i)(?P<rejected>no route to host|host is unreachable)|(?P<refused>connection refused)|(?P<stalled>TLS handshake timeout)|`+
			`(?P<unrouted>network is unreachable)`,
		// Only the API's Service has the first address of a private range, port 443 and these paths.
		`https://(?:10|172|192\.168)[\d.]+\.1:443/(?P<api>apis?/|version)`,
		`(?P<probe>[Pp]robe (?:failed|errored))`,
		// CoreDNS's upstream and Rancher's server have detectors of their own.
		`(?P<other>plugin/errors|unreachable backend|is not accessible)`,
		`(?P<lookup>lookup) `,
	),
}

// isHostDaemonPort reports whether only nodes serve a port. A node's address may be inside a pod or service range that is only assumed.
func isHostDaemonPort(port string) bool {
	const ssh, rke2Join = 22, 9345
	number, _ := strconv.Atoi(port) // Other text gives 0.
	return slices.Contains([]int{ssh, rke2Join, k3s.EtcdClientPort, k3s.EtcdPeerPort, k3s.APIPort}, number)
}

// symptom is a kind of failure that the sweep can see.
type symptom struct {
	reason detector.Reason
	// says is a format with one %s for the place of the failures. It has no full stop.
	says string
	// though is added to the message if plain pod traffic passed between the ends of every failure.
	though string
	pick   picker
	causes []rule.Cause
	// mayBeFiltered means that the network between the nodes can cause it.
	mayBeFiltered bool
	// amend, if set, adds to the finding about some failed attempts.
	amend func(*rule.Facts, evidence.Attempts, *detector.Finding)
}

type picker func(*rule.Facts) evidence.Attempts

func attemptsAt(check evidence.SweepCheck) picker {
	return func(f *rule.Facts) evidence.Attempts { return f.Tried(check) }
}

// unlessPodsAreCut leaves out the attempts between ends whose plain traffic fails too.
func unlessPodsAreCut(check evidence.SweepCheck) picker {
	return func(f *rule.Facts) evidence.Attempts {
		return f.Tried(check).Where(func(r evidence.SweepResult) bool { return plainTraffic(f, r) != evidence.SweepFailed })
	}
}

func sweepCheck(from detector.Need, symptoms ...symptom) rule.Check {
	check := rule.Check{From: from}
	for _, s := range symptoms {
		check.Reasons = append(check.Reasons, s.reason)
	}
	check.Find = func(f *rule.Facts) []detector.Finding {
		var findings []detector.Finding
		for _, s := range symptoms {
			all := s.pick(f)
			for _, failed := range byWorstNode(all) {
				found := s.finding(f, failed, len(all))
				if s.amend != nil {
					s.amend(f, failed, &found)
				}
				findings = append(findings, found)
			}
		}
		return findings
	}
	return check
}

func (s symptom) finding(f *rule.Facts, failed evidence.Attempts, tried int) detector.Finding {
	nodes := commonEnds(failed)
	// Several nodes that have no route fail towards the same pods, whose node is not at fault.
	if s.reason == nodeToPod {
		nodes = say.Names(append(nodes, failed.Senders()...))
	}
	message := fmt.Sprintf(s.says, where(failed))
	isInDoubt := func(r evidence.SweepResult) bool { return plainTraffic(f, r) != evidence.SweepPassed }
	if s.though != "" && !slices.ContainsFunc(failed, isInDoubt) {
		message += ", though " + s.though
	}
	found := detector.Finding{
		Reason: s.reason, Severity: detector.Error, Message: message + ".",
		Details: []string{fmt.Sprintf("%d of %s failed in this way.", len(failed), say.Count(tried, "attempt"))},
		Objects: say.NodeRefs(nodes...), Evidence: failed.Quotes(),
	}
	if !slices.ContainsFunc(failed, func(r evidence.SweepResult) bool { return mayUseTunnel(f, r) }) {
		found.Attributes = map[string]string{tunnelAttribute: tunnelUnused}
	}
	m := f.On(nodes...)
	hostsWereRead := allCaptured(f, failed.Ends(), evidence.CaptureIPTables, evidence.CaptureRoutes, evidence.CaptureSysctls)
	if !s.mayBeFiltered || !hostsWereRead {
		found.PossibleCauses = m.Rank(s.causes...)
		for i := range found.PossibleCauses {
			if cause := &found.PossibleCauses[i]; hostsWereRead && cause.Command == string(detector.ReadHosts) {
				cause.Command = f.Distro().On("sudo iptables-save -c; sudo nft list ruleset", nodes...)
			}
		}
		return found
	}
	// Diagnose drops this if it finds a cause.
	found.PossibleCauses = m.Rank(rule.Cause{
		Summary: "No host explains it: their rules, routes and settings were read. Look at the network between them, where " +
			"a security group, a firewall or VMware NSX may drop the tunnel's UDP, or a cloud may drop packets with pods' addresses. " +
			"A capture at both ends shows packets that leave one node and never reach the other.",
		Command: rule.OnNodes(fmt.Sprintf("sudo tcpdump -ni any udp port %d", k3s.VXLANPort)),
	})
	return found
}

// plainTraffic returns the status of pods' plain traffic between the ends of an attempt, or "" if it was not tried.
func plainTraffic(f *rule.Facts, r evidence.SweepResult) evidence.SweepStatus {
	return podTrafficByEnds(f)[[2]string{r.From, r.To}]
}

var podTrafficByEnds = rule.Once(func(f *rule.Facts) map[[2]string]evidence.SweepStatus {
	statuses := map[[2]string]evidence.SweepStatus{}
	for _, r := range f.Tried(evidence.SweepPodTraffic) {
		statuses[[2]string{r.From, r.To}] = r.Status
	}
	return statuses
})

func allCaptured(f *rule.Facts, nodes []string, captures ...evidence.Capture) bool {
	return !slices.ContainsFunc(nodes, func(node string) bool { return !captured(f.Host(node), captures...) })
}

func addNodes(found *detector.Finding, nodes ...string) {
	found.Objects = lists.Unique(append(found.Objects, say.NodeRefs(nodes...)...))
}

// byWorstNode groups failures by the nodes that have most of them, so that the cause of one group does not hide another.
func byWorstNode(all evidence.Attempts) []evidence.Attempts {
	const mostGroups = 5
	failed := all.Failed()
	if len(failed) == 0 {
		return nil
	}
	if !all.AnyPassed() || len(failed.AcrossNodes()) == 0 {
		return []evidence.Attempts{failed}
	}
	var groups []evidence.Attempts
	for len(failed) > 0 && len(groups) < mostGroups-1 {
		byNode := failed.ByNode()
		worst := slices.MaxFunc(failed.Ends(), func(a, b string) int { return len(byNode[a]) - len(byNode[b]) })
		groups = append(groups, byNode[worst])
		failed = failed.Where(func(r evidence.SweepResult) bool { return r.From != worst && r.To != worst })
	}
	if len(failed) > 0 {
		groups = append(groups, failed)
	}
	return groups
}

// commonEnds returns the nodes that every attempt has at an end or, if there are none, all the ends.
func commonEnds(failed evidence.Attempts) []string {
	byNode := failed.ByNode()
	common := slices.DeleteFunc(failed.Ends(), func(node string) bool { return len(byNode[node]) < len(failed) })
	if len(common) == 0 {
		return failed.Ends()
	}
	return common
}

// where describes the place of some failures: "on node a", or "between node a and 2 nodes (b and c)".
func where(failed evidence.Attempts) string {
	common, all := commonEnds(failed), failed.Ends()
	switch {
	case len(failed.AcrossNodes()) == 0:
		return "on " + say.Nodes(all...)
	case len(common) == len(all):
		return "between " + say.Nodes(all...)
	}
	others := slices.DeleteFunc(all, func(node string) bool { return node == common[0] })
	return "between " + say.Nodes(common[0]) + " and " + say.Nodes(others...)
}

// A symptom has this attribute and value if none of its failed attempts goes through the tunnel between nodes.
const tunnelAttribute, tunnelUnused = "tunnel", "unused"

func mayUseTunnel(f *rule.Facts, r evidence.SweepResult) bool {
	switch r.Check {
	case evidence.SweepEgress, evidence.SweepPodToAPI, evidence.SweepHostPort, evidence.SweepClientAddress:
		return false
	case evidence.SweepNodePort:
		return r.Part == evidence.SweepForwarded
	case evidence.SweepDNS:
		servers := podsOfCoreDNS(f)
		return len(servers) == 0 || slices.ContainsFunc(servers, func(server evidence.Pod) bool { return server.Node != r.From })
	default:
		return r.CrossesNodes()
	}
}

// isOnPath reports whether the symptom's packets can have met the cause.
func isOnPath(cause, symptom detector.Finding) bool {
	switch {
	case cause.Detector == vxlanBlocked, cause.Detector == checksumOffload:
		return symptom.Attributes[tunnelAttribute] != tunnelUnused
	case cause.Detector == forwardDropped && cause.Reason == firewallRule:
		// A rule that stopped the sweep's packets is an error.
		return cause.Severity == detector.Error || symptom.Severity != detector.Error
	case cause.Detector == apiAddressWrong:
		return symptom.Reason == "api" || symptom.Severity != detector.Error
	case cause.Reason == masqueradeMissing:
		return symptom.Reason == egress || symptom.Reason == outsideNamesOnlyFail.reason || symptom.Severity != detector.Error
	}
	return true
}
