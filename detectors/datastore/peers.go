package datastore

import (
	"fmt"
	"slices"
	"time"

	"github.com/k3repro/k3repro/detectors/internal/hostfirewall"
	"github.com/k3repro/k3repro/detectors/internal/logs"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/firewall"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var etcdPorts = fmt.Sprintf("TCP %d and %d", k3s.EtcdClientPort, k3s.EtcdPeerPort)

var peerUnreachable = rule.Detector{
	ID:        "etcd-peer-unreachable",
	Summary:   "An etcd member is down, cannot be reached or cannot join.",
	Scenarios: []string{"etcd-ports-blocked"},
	From:      etcdLog,
	Rules:     []rule.Rule{otherCluster, peerRejected, joinStalls, peerDoesNotAnswer},
	Checks: []rule.Check{
		{Reasons: []detector.Reason{"check-failed"}, Find: peersInSweep},
		{Reasons: []detector.Reason{"server-down"}, Find: serversDown},
	},
}

const (
	// etcd complains of a silent peer every five seconds, and once more after it is back.
	probeLag      = 10 * time.Second
	severalProbes = 30 * time.Second
)

// peerSettled is logged when a peer returns or is removed, or when the member itself shuts down.
var peerSettled = evidence.Sign{ID: "etcd-peer-settled", Details: peerDetails, Phrases: []string{
	"became active", "removed remote peer", "rafthttp: removed peer", "stopped remote peer", "rafthttp: stopped peer",
}}

var peerDoesNotAnswer = rule.Rule{
	Reason:   "no-answer",
	Signs:    []evidence.Sign{peerSilent, peerLost},
	Unless:   []string{"certificate", "shutdown"},
	Context:  []evidence.Sign{notAMember, slowWrite},
	When:     showsSilentPeer,
	Now:      peerReadySince,
	Passed:   []rule.Ending{rule.EndsWhen(peerHasSettled, peerSettled), memberServes, logs.StoppedFor(severalProbes)},
	Fallback: true,
	Severity: detector.Warning,
	Says: `etcd on {{nodes}} cannot reach {{if .address}}its peer at {{.address}}{{else}}{{or .peer "a peer"}}{{end}} ` +
		fmt.Sprintf("on TCP %d.", k3s.EtcdPeerPort),
	Details: []string{"The API works only while a majority of the members can reach each other."},
	Causes:  peerCauses,
	Fixes:   []rule.Fix{removeDeadServer},
	Amend:   namePeers,
}

var peerCauses = []rule.Cause{{
	Summary: `That server is stopped or keeps exiting. The error is then "connection refused".`,
	Command: rule.Run("kubectl get nodes -o wide"),
}, {
	Summary: "A firewall, NAT or a proxy between the servers interferes with " + etcdPorts + ".",
	Command: rule.OnNodes(fmt.Sprintf(`nc -zv -w 5 {{or .address "PEER"}} %d`, k3s.EtcdPeerPort)),
}, {
	Detector: "stale-node-address",
	Summary:  "The member is listed under an address that its server does not have, or that the others cannot route to.",
	Command:  rule.OnNodes(etcdctl + " member list -w table"),
}}

var removeDeadServer = rule.Fix{
	Summary: "Bring the server back. If it is permanently gone, " +
		"remove it before you add another: a dead member still counts toward the quorum.",
	Commands: []rule.Command{
		rule.Run("kubectl delete node DEAD_SERVER"),
		rule.Run("{{if not distro.IsRancher}}" + etcdctl + " member remove MEMBER_ID  # on a server that works{{end}}"),
	},
	Caution: "Do not restart another server during this. " +
		"Removal needs a working majority, and the removed server can return only with empty data.",
}

func showsSilentPeer(f *rule.Facts, msg message.Message) bool {
	if len(failedToPeers(f)) > 0 {
		return false // peersInSweep says more.
	}
	// One broken stream is not an outage. On a running cluster it can be the first message of one.
	isOneBrokenStream := msg.Sign == peerLost.ID && !f.Live()
	if isOneBrokenStream || logs.Beside(f, msg, notAMember) {
		return false
	}
	return msg.Has("address") || !logs.Beside(f, msg, slowWrite)
}

func peerReadySince(f *rule.Facts, msg message.Message) rule.State {
	peer := logs.NodeAt(f, msg.Fields["address"])
	if peer != nil && f.Tried(evidence.SweepEtcdPeers).At(peer.Name).AllPassed() {
		return rule.Gone
	}
	return rule.GoneIf(peer != nil && peer.Readiness == evidence.Ready && !msg.Last.IsZero() && peer.ReadinessSince.After(msg.Last))
}

func peerHasSettled(f *rule.Facts, msg message.Message) bool {
	return f.Find(peerSettled).Any(func(settled message.Message) bool {
		return settled.Has("peer") && settled.Fields["peer"] == msg.Fields["peer"] && logs.Answers(settled, msg, probeLag)
	})
}

func namePeers(m rule.Match, found *detector.Finding) {
	for _, address := range m.Messages.Values("address") {
		if node := logs.NodeAt(m.Facts, address); node != nil && node.Name != address {
			found.Details = append(found.Details, fmt.Sprintf("%s is node %s.", address, node.Name))
		}
	}
}

var joinStalls = rule.Rule{
	Reason: "join-stalls",
	Signs: []evidence.Sign{{
		ID: "etcd-join-stalls",
		Phrases: []string{
			"failed to get cluster response", "could not get cluster response from", "cannot fetch cluster info from peer urls",
			"etcdserver: unhealthy cluster", "etcdserver: re-configuration failed due to not enough started members",
			"etcd cluster join failed: context deadline", "ETCD join failed: context deadline", "stalled at RaftAppliedIndex",
			"Failed to get member list from etcd cluster", "Failed to get etcd MemberList for",
		},
		Details: rule.Details(
			`//`+logs.Host+logs.EtcdPeerPort, logs.Certificate,
			// A learner takes some seconds to start.
			`RaftAppliedIndex=\d+ for [\d.]+(?P<brief>[mµn]?s)`,
		),
	}},
	Unless: []string{"certificate", "brief"},
	Passed: []rule.Ending{
		memberServes,
		rule.After(evidence.Sign{ID: "etcd-promoted", Phrases: []string{"Promoted learner", `"promote member"`}}),
		logs.StoppedFor(2 * time.Minute),
	},
	Severity: detector.Warning,
	Says:     `the log of {{nodes}} shows a server that cannot join etcd, because not all members can reach each other.`,
	Causes: []rule.Cause{peerCauses[1], peerCauses[2], {
		Summary: "A member is down. etcd accepts no new member until that one is back or removed.",
		Command: rule.OnServers(etcdctl + " endpoint health --cluster"),
	}},
}

var peerRejected = rule.Rule{
	Reason: "peer-rejected",
	Signs: []evidence.Sign{{
		ID: "etcd-peer-rejected", Phrases: []string{"does not match any of DNSNames"},
		Details: rule.Details(`tls: "(?P<address>[\w.:]+)" does not match`),
	}},
	Passed:   []rule.Ending{logs.StoppedFor(severalProbes)},
	Severity: detector.Warning,
	Says:     `etcd on {{nodes}} rejects a peer, because it connects from {{or .address "an address"}}, which is not in its certificate.`,
	Said:     "etcd on {{nodes}} rejected a peer because of its address",
	Causes: []rule.Cause{{
		Detector: "stale-node-address",
		Summary:  "The peer has several addresses, or a new one, and sends from an address that it does not advertise.",
		Command:  rule.OnServers("ip route get OTHER_SERVER"),
	}, peerCauses[1]},
}

var otherCluster = rule.Rule{
	Reason:   "other-cluster",
	Signs:    []evidence.Sign{{ID: "etcd-cluster-id-differs", Phrases: []string{"cluster ID mismatch"}}},
	Passed:   []rule.Ending{logs.StoppedFor(severalProbes)},
	Severity: detector.Warning,
	Says:     "etcd on {{nodes}} and a peer refuse each other, because they belong to different clusters.",
	Said:     "etcd on {{nodes}} met a member of another cluster",
	Details:  []string{"A server creates a new cluster when it starts with empty data and no server to join, or after a reset."},
	Fixes: []rule.Fix{{
		Summary: "Find the server whose cluster ID differs from that of the data you want. Stop it, remove its member from the good " +
			"cluster, move {{distro.EtcdDir}} aside on it, and join it to one of the others.",
		Commands: []rule.Command{rule.OnServers(etcdctl + " endpoint status -w fields | grep -e ClusterID -e Revision")},
		Caution:  "What was written only to the other cluster is lost. Take a snapshot on both sides first.",
	}},
}

// failedToPeers leaves out servers that are down, which serversDown reports.
var failedToPeers = rule.Once(func(f *rule.Facts) evidence.Attempts {
	return f.Tried(evidence.SweepEtcdPeers).Failed().Where(func(r evidence.SweepResult) bool {
		return f.Node(r.To) == nil || !capacity.Dead(f.Node(r.To))
	})
})

func peersInSweep(f *rule.Facts) []detector.Finding {
	failed := failedToPeers(f)
	if len(failed) == 0 {
		return nil
	}
	found := detector.Finding{
		Severity: detector.Error,
		Message:  fmt.Sprintf("new connections to etcd fail between %s.", say.Nodes(failed.Ends()...)),
		Details:  []string{"Open connections keep working, so etcd works only until one of its members restarts."},
		Objects:  say.NodeRefs(failed.Ends()...), Evidence: failed.Quotes(),
		Fixes: []detector.Fix{{
			Summary: "Open " + etcdPorts + " between all servers, in their own firewalls and in any between them.",
			Caution: "Do not restart any server until then. Keep the ports closed to all other hosts.",
		}},
	}
	hostfirewall.BlameForFailures(f, &found, failed, firewall.EtcdPorts...)
	return []detector.Finding{found}
}

// serversDown needs no log, so it works when only the API was read.
func serversDown(f *rule.Facts) []detector.Finding {
	if f.Alarmed() || !f.Live() || !f.HasAll(evidence.NodeList) || !runsEtcd(f) {
		return nil
	}
	var down rule.Affected
	servers := 0
	for _, node := range f.Nodes {
		if !node.Server || slices.Contains(node.K3sArgs, "--disable-etcd") {
			continue
		}
		servers++
		if node.Readiness == evidence.Unreachable {
			down.Add(node.Name, say.Quote(node.Source, "server %s has stopped reporting", node.Name))
		}
	}
	// The API has just answered, so etcd has a quorum even if most kubelets are silent.
	up := servers - len(down.Nodes)
	spare := up - (servers/2 + 1)
	if spare < 0 {
		return nil
	}
	says := fmt.Sprintf("%s stopped reporting, so etcd probably has %d of its %d members, and can lose %d more.",
		say.Have(down.Nodes...), up, servers, spare)
	return f.Report(down, detector.Finding{Severity: detector.Warning, Message: says}, removeDeadServer)
}

func runsEtcd(f *rule.Facts) bool {
	founded := func(node evidence.Node) bool { return slices.Contains(node.K3sArgs, "--cluster-init") }
	return slices.ContainsFunc(f.Nodes, founded) || slices.ContainsFunc(f.Pods, isEtcdPod)
}
