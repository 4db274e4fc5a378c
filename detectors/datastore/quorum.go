package datastore

import (
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/detectors/internal/logs"
	"github.com/k3repro/k3repro/detectors/rule"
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
	Says:     "etcd on {{nodes}} has no leader, because it does not hear from a majority of the members, so the API there is down.",
	Details:  []string{"Pods that run keep running. etcd needs 2 of 2 members, 2 of 3, or 3 of 5."},
	Fixes: []rule.Fix{{
		Summary: "Bring the other servers back at their old addresses, with " + etcdPorts + " open between all servers. " +
			"etcd then recovers by itself and loses nothing.",
		Commands: []rule.Command{rule.OnServers(etcdctl + " endpoint status -w table")},
	}, {
		If:      rule.IfSystemd,
		Summary: "Only if a majority is permanently gone: make one server a cluster of its own, and join the others to it again.",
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
		Summary: "Only if a majority is permanently gone: restore a snapshot into a new cluster of one member, and add the others again.",
		Caution: "Writes since the snapshot are lost. Copy {{distro.EtcdDir}} first.",
	}},
}

// hasLeaderAgain accepts a recovery from any server's log.
func hasLeaderAgain(f *rule.Facts, msg message.Message) bool {
	msg, _ = withoutTemporary(f, msg)
	recoveries := append(memberMessages(f, elected, serving), f.Find(facts.NodeUp)...)
	return recoveries.Any(func(recovery message.Message) bool { return logs.Answers(recovery, msg, failuresInFlight) })
}

func showsLostQuorum(f *rule.Facts, msg message.Message) bool {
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
		// A leader with a slow disk loses its leadership, and another member is elected.
		return false
	}
	keepsCampaigning := msg.Sign == campaigning.ID && msg.Count > 1
	return msg.Sign == leaderless.ID || keepsCampaigning
}

// mayBeOneElection reports whether the log ends just after the leader was lost, so that an election may still succeed.
func mayBeOneElection(f *rule.Facts, msg message.Message) bool {
	const longestElection = 8 * time.Second
	var lastLeader time.Time
	for _, leader := range memberMessages(f, elected) {
		if leader.Last.After(lastLeader) {
			lastLeader = leader.Last
		}
	}
	longLeaderless := func(t time.Time) bool { return t.After(lastLeader) && msg.Last.Sub(t) >= longestElection }
	if msg.Last.IsZero() || longLeaderless(msg.First) || slices.ContainsFunc(msg.Recent, longLeaderless) {
		return false
	}
	gone := f.Find(peerSilent, peerLost).Where(func(peer message.Message) bool {
		return peer.Origin() == msg.Origin() && !peerHasSettled(f, peer)
	})
	return len(gone.Values("peer")) < 2
}

// apiAnswers uses the fact that listing the Nodes needs a quorum.
func apiAnswers(f *rule.Facts, _ message.Message) rule.State {
	return rule.GoneIf(f.Live() && f.HasAll(evidence.NodeList))
}

// A k3s or RKE2 server that restarts first runs a temporary etcd on a copy of its data. That etcd is alone,
// so it always elects itself and serves. Its messages say nothing about the cluster.
var (
	temporaryStarted = evidence.Sign{ID: "etcd-temporary-started", Phrases: []string{"Starting temporary etcd"}}
	temporaryDone    = evidence.Sign{ID: "etcd-temporary-done", Phrases: []string{
		"temporary data store connection OK", "Starting etcd for existing cluster member", "Starting etcd for new cluster",
	}}
)

// longestTemporary bounds a temporary etcd whose end is not in the log.
const longestTemporary = time.Minute

// memberMessages returns the messages of the signs, without those of a temporary etcd.
func memberMessages(f *rule.Facts, signs ...evidence.Sign) message.List {
	var messages message.List
	for _, msg := range f.Find(signs...) {
		if own, isLeft := withoutTemporary(f, msg); isLeft {
			messages = append(messages, own)
		}
	}
	return messages
}

// withoutTemporary takes a temporary etcd's repeats out of a message, and reports whether any other is left.
func withoutTemporary(f *rule.Facts, msg message.Message) (message.Message, bool) {
	start, done := inSameLog(f, msg, temporaryStarted), inSameLog(f, msg, temporaryDone)
	if start.Sign == "" {
		return msg, true
	}
	// Lines give the order within a second, but only the line of each message's last repeat is known.
	line := msg.Quote.Source.Line
	doneBefore := start.Quote.Source.Line < done.Quote.Source.Line && done.Quote.Source.Line < line
	if msg.Last.IsZero() {
		return msg, doneBefore || line < start.Quote.Source.Line
	}
	kept := slices.DeleteFunc(slices.Clone(msg.Recent), func(t time.Time) bool {
		isMembersLast := doneBefore && t.Equal(msg.Last) && !t.Before(done.Last.Truncate(time.Second))
		return !isMembersLast && duringTemporary(t, start.Recent, done.Recent)
	})
	if len(kept) == 0 {
		return msg, false
	}
	if dropped := len(msg.Recent) - len(kept); dropped > 0 {
		msg.Count, msg.Recent, msg.First, msg.Last = msg.Count-dropped, kept, kept[0], kept[len(kept)-1]
	}
	return msg, true
}

func inSameLog(f *rule.Facts, msg message.Message, sign evidence.Sign) message.Message {
	for _, other := range f.Find(sign) {
		if other.SameInput(msg) && other.Origin() == msg.Origin() {
			return other
		}
	}
	return message.Message{}
}

// duringTemporary compares whole seconds, which is all that k3s's own lines give.
func duringTemporary(t time.Time, starts, ends []time.Time) bool {
	return slices.ContainsFunc(starts, func(start time.Time) bool {
		end := start.Add(longestTemporary)
		if at := slices.IndexFunc(ends, func(done time.Time) bool { return !done.Before(start) }); at >= 0 && ends[at].Before(end) {
			end = ends[at]
		}
		return start.Unix() <= t.Unix() && t.Unix() <= end.Unix()
	})
}

var servedByMember = rule.Once(func(f *rule.Facts) message.Timeline { return f.TimelineOf(memberMessages(f, serving)) })

// memberServes ends a fault when the same server's real member serves afterwards.
var memberServes = rule.EndsWhen(func(f *rule.Facts, msg message.Message) bool { return servedByMember(f).Recovered(msg) },
	serving, temporaryStarted, temporaryDone)
