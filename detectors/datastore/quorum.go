package datastore

import (
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/detectors/internal/logs"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/distro"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var quorumLost = rule.Detector{
	ID:        "etcd-quorum-lost",
	Summary:   "etcd has no majority of its members, so the API is down.",
	Scenarios: []string{"etcd-quorum-lost"},
	Effects:   []detector.ID{"etcd-peer-unreachable", "server-unreachable", "kubelet-unreachable"},
	Rules:     []rule.Rule{noLeader},
}

var elected = evidence.Sign{ID: "etcd-elected", Phrases: []string{" elected leader ", " changed leader from ", "became leader at term"}}

var etcdStarted = evidence.Sign{ID: "etcd-started", Phrases: []string{"starting an etcd server"}}

// Requests that were waiting for a leader still fail just after one is elected.
const failuresInFlight = 3 * time.Second

var noLeader = rule.Rule{
	Reason:   "no-leader",
	From:     etcdLog,
	Signs:    []evidence.Sign{leaderless, campaigning, readStalled},
	Context:  []evidence.Sign{peerSilent, peerLost, peerSettled, notAMember, slowWrite, facts.Started, etcdStarted},
	When:     showsLostQuorum,
	Now:      apiAnswers,
	Passed:   []rule.Ending{rule.EndsWhen(hasLeaderAgain, elected, serving, facts.NodeUp, temporaryStarted, temporaryDone)},
	Severity: detector.Error,
	Says:     "etcd on {{nodes}} has no leader, since it does not hear from a majority of the members, so the API there is down.",
	Details:  []string{"Pods that run keep running. Two members need both, three need two, and five need three."},
	Fixes: []rule.Fix{{
		Summary: "Bring the other servers back at their old addresses, with TCP 2379 and 2380 open between all servers. " +
			"etcd then recovers by itself and loses nothing.",
		Commands: []rule.Command{rule.OnServers(etcdctl + " endpoint status -w table")},
	}, {
		If:      func(m rule.Match) bool { return rule.IfRancher(m) && m.Facts.Distro().Name != distro.K3d },
		Summary: "Only if a majority is gone for good: make one server a cluster of its own, and join the others to it afresh.",
		Commands: []rule.Command{
			rule.OnServers("sudo systemctl stop {{distro.ServerUnit}}"),
			rule.Run("sudo cp -a {{distro.EtcdDir}} {{distro.EtcdDir}}.saved  # on the one server to keep"),
			rule.Run("sudo {{distro.Program}} server --cluster-reset  # on that server"),
			rule.Run("sudo systemctl start {{distro.ServerUnit}}  # on that server"),
		},
		Caution: "Writes that this member had not received are lost. The reset is refused while server: is in {{distro.Config}}, and it " +
			"does not read the unit's flags, so repeat those, such as --node-ip. Move {{distro.EtcdDir}} aside on every other " +
			"server before it starts, and point its server: at the one that you kept, or there will be two clusters.",
	}, {
		If:      rule.IfKubeadm,
		Summary: "Only if a majority is gone for good: restore a snapshot into a new cluster of one member, and add the others afresh.",
		Caution: "Writes since the snapshot are lost. Copy {{distro.EtcdDir}} first.",
	}},
}

// hasLeaderAgain takes any server's word.
func hasLeaderAgain(f *rule.Facts, msg detector.Message) bool {
	msg, _ = withoutTemporary(f, msg)
	recoveries := append(memberClues(f, elected, serving), f.Find(facts.NodeUp)...)
	return slices.ContainsFunc(recoveries, func(recovery detector.Message) bool { return logs.Answers(recovery, msg, failuresInFlight) })
}

func showsLostQuorum(f *rule.Facts, msg detector.Message) bool {
	msg, isMembers := withoutTemporary(f, msg)
	if !isMembers {
		return false
	}
	// A member gives up publishing itself only after many elections.
	firstElection := logs.AtStart(f, msg, etcdStarted) && !strings.Contains(msg.Quote.Text, "publish")
	pickedOut := logs.IsExcerpt(f, msg) && !firstElection
	switch {
	case logs.Beside(f, msg, notAMember), !pickedOut && mayBeOneElection(f, msg):
		return false
	case logs.Beside(f, msg, peerSilent, peerLost):
		return true
	case logs.Beside(f, msg, slowWrite):
		// A slow disk costs the leader its place, and then another is elected.
		return false
	}
	return msg.Sign == leaderless.ID || msg.Sign == campaigning.ID && msg.Count > 1
}

// mayBeOneElection holds for a log that ends just after its leader went, while the others may still choose a new one.
func mayBeOneElection(f *rule.Facts, msg detector.Message) bool {
	const longestElection = 8 * time.Second
	var lastLeader time.Time
	for _, leader := range memberClues(f, elected) {
		if leader.Last.After(lastLeader) {
			lastLeader = leader.Last
		}
	}
	longLeaderless := func(t time.Time) bool { return t.After(lastLeader) && msg.Last.Sub(t) >= longestElection }
	if msg.Last.IsZero() || longLeaderless(msg.First) || slices.ContainsFunc(msg.Recent, longLeaderless) {
		return false
	}
	gone, _ := message.Split(f.Find(peerSilent, peerLost), func(peer detector.Message) bool {
		return peer.Origin() == msg.Origin() && !peerHasSettled(f, peer)
	})
	return len(message.Values("peer", gone)) < 2
}

// apiAnswers relies on the list of nodes being a quorum read.
func apiAnswers(f *rule.Facts, _ detector.Message) rule.State {
	if f.Live() && facts.Complete(f.Evidence, evidence.NodeList) {
		return rule.Gone
	}
	return rule.Unknown
}
