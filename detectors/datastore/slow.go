package datastore

import (
	"time"

	"github.com/k3repro/k3repro/detectors/internal/logs"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var datastoreSlow = rule.Detector{
	ID:      "datastore-slow",
	Summary: "etcd or the SQL datastore answers too slowly for the control plane.",
	From:    etcdLog,
	Rules:   []rule.Rule{slowDisk, slowSQL, slowRequests, timeouts},
}

const lostLeases = "When leases cannot be renewed in time, the controllers log \"leaderelection lost\" and exit."

// significantShare is the share of a paste that brief delays must fill to count. It is low because etcd logs two more lines for each.
const significantShare = 0.2

// recovered needs a running cluster. Only that shows that the datastore has been fast since.
var recovered = rule.EndsWhen(func(f *rule.Facts, msg message.Message) bool {
	return f.Live() && f.Timeline().Silence(msg) > time.Minute
})

// persists distinguishes a slow datastore from the occasional stall of a busy one.
func persists(f *rule.Facts, msg message.Message) bool {
	const fewest, within, shortest = 5, 10 * time.Minute, 30 * time.Second
	if logs.IsExcerpt(f, msg) {
		// A start writes much at once.
		return msg.Count >= fewest || !logs.AtStart(f, msg)
	}
	if len(msg.Recent) < fewest {
		return msg.Last.IsZero() && msg.Count >= fewest
	}
	// Only recent repeats count, so that two separate bursts do not add up. In a flood, the recorded times cover only a moment.
	oldest := len(msg.Recent) - 1
	for oldest > 0 && msg.Last.Sub(msg.Recent[oldest-1]) <= within {
		oldest--
	}
	const flood = 100
	isLongFlood := msg.Count >= flood && msg.Last.Sub(msg.First) >= shortest
	lasts := msg.Last.Sub(msg.Recent[oldest]) >= shortest || isLongFlood
	return len(msg.Recent)-oldest >= fewest && lasts
}

var slowWrite = evidence.Sign{
	ID:      "etcd-slow-write",
	Phrases: []string{"slow fdatasync", "wal: sync duration of", "failed to send out heartbeat on time"},
	// A sync is logged from one second, but a heartbeat as soon as it is late.
	Details: rule.Details(`(?:"exceeded-duration": ?"|timeout for )[\d.]+(?P<slightly>[mµn]s)`),
}

var fasterDisk = rule.Fix{
	Summary: "Put {{distro.EtcdDir}} on an SSD that nothing busy shares. etcd needs 99% of its syncs within 10 ms. " +
		"SD cards, hard disks and throttled cloud volumes are too slow.",
	Commands: []rule.Command{rule.OnHosts("iostat -x 5 3"), rule.OnHosts("vmstat 5 3")},
	Caution:  "If the disk is idle, look for a lack of CPU or for swapping. Longer lease times only hide the delay.",
}

var slowDisk = rule.Rule{
	Reason:  "slow-disk",
	Signs:   []evidence.Sign{slowWrite},
	Context: []evidence.Sign{facts.Started},
	When: func(f *rule.Facts, msg message.Message) bool {
		return persists(f, msg) && (!msg.Has("slightly") || logs.Share(f, msg) >= significantShare)
	},
	Passed:   []rule.Ending{recovered},
	Severity: detector.Warning,
	Says:     "etcd on {{nodes}} waited too long for its disk {{count}}.",
	Said:     "etcd on {{nodes}} waited too long for its disk",
	Details:  []string{lostLeases},
	Fixes:    []rule.Fix{fasterDisk},
}

var slowSQL = rule.Rule{
	Reason: "slow-sql",
	Signs: []evidence.Sign{{ID: "kine-slow", Phrases: []string{
		"Slow SQL", "desc = database is locked", `err:"database is locked"`, "lease, error: database is locked",
	}}, {
		ID:      "kine-compaction-failed",
		Phrases: []string{"Compact failed: "},
		Details: rule.Details(`(?P<late>database is locked|deadline exceeded|already been committed or rolled back|Lock wait timeout)`),
	}},
	When: func(f *rule.Facts, msg message.Message) bool {
		// Compaction is tried only every five minutes.
		if msg.Has("late") {
			return msg.Count > 1 || logs.IsExcerpt(f, msg)
		}
		return msg.Sign == "kine-slow" && persists(f, msg)
	},
	Passed:   []rule.Ending{recovered},
	Severity: detector.Warning,
	Says:     "the SQL datastore of {{nodes}} was slow or locked {{count}}.",
	Said:     "the SQL datastore of {{nodes}} was slow",
	Details:  []string{lostLeases},
	Causes: []rule.Cause{{
		Summary: "Compaction has fallen behind, so the table keeps growing. A state.db of over a gigabyte shows it.",
		Command: rule.Log("compact"),
	}, {
		Summary: "The disk, or the external database, is too slow or too busy.",
		Command: rule.OnHosts("iostat -x 5 3"),
	}},
	Fixes: []rule.Fix{{
		Summary: "Give the datastore a faster disk or a larger database server, and upgrade k3s for its faster queries. " +
			"A cluster that has outgrown SQLite moves to etcd when its server restarts with cluster-init: true.",
		Caution: "Copy {{distro.EtcdDir}} and {{distro.TokenFile}} first. There is no way back from etcd to SQLite.",
	}},
}

var slowRequests = rule.Rule{
	Reason: "slow-requests",
	Signs: []evidence.Sign{{
		ID:      "etcd-slow-request",
		Phrases: []string{"apply request took too long", `" took too long (`},
		// Only the unit is taken, so that these lines, which can flood a log, are all alike to the reader.
		Details: rule.Details(
			`(?:"took": ?"|took too long \()(?:\d+m)?[\d.]+(?P<seconds>s)`,
			`"error"?: ?"?(?P<failed>context |etcdserver: )`,
		),
	}},
	Context:  withoutMajority,
	When:     showsSlowRequests,
	Passed:   []rule.Ending{recovered},
	Fallback: true,
	Severity: detector.Warning,
	Says:     "etcd on {{nodes}} took too long to answer a request {{count}}.",
	Details:  []string{lostLeases},
	Fixes:    []rule.Fix{fasterDisk},
}

// withoutMajority are the signs which show that requests wait for a leader, not for a disk.
var withoutMajority = []evidence.Sign{leaderless, campaigning, peerSilent, peerLost, notAMember}

func showsSlowRequests(f *rule.Facts, msg message.Message) bool {
	// etcd logs every request over 100 ms, which healthy clusters have too.
	const fewestBrief = 4
	if !msg.Has("seconds") {
		return logs.Share(f, msg) >= significantShare && msg.Count >= fewestBrief
	}
	return persists(f, msg) && !logs.Meanwhile(f, msg, withoutMajority...)
}

var (
	timedOut = evidence.Sign{
		ID: "etcd-request-timed-out", Phrases: []string{"etcdserver: request timed out", "etcdserver: too many requests"},
	}
	readRetried = evidence.Sign{ID: "etcd-read-retried", Phrases: []string{"waiting for ReadIndex response took too long"}}
	leaseLost   = evidence.Sign{ID: "lease-lost", Phrases: []string{"leaderelection lost", "failed to renew lease kube-system/"}}
	// The API server traces a call to its store only when it is slow.
	slowTrace = evidence.Sign{ID: "datastore-traced", Phrases: []string{
		`"GuaranteedUpdate etcd3`, `"Create etcd3`, `"List etcd3`, `"List(recursive=true) etcd3`, "Object stored in database",
		"before linearized reading'", "in-memory index tree'",
	}, Details: rule.Details(`\s(?:[5-9]\d{3}|\d{5,})(?P<long>ms)`, `' \(?duration: (?:\d+m[\d.]+|(?:[3-9]|\d\d)\.\d+)(?P<long>s)`)}
	// A controller on a server calls the API of that server, so no network is to blame.
	leaseLate = evidence.Sign{
		ID:      "lease-late",
		Phrases: []string{"Failed to update lock", "error retrieving resource lock kube-system/"},
		Details: rule.Details(`https://(?:127\.0\.0\.1|localhost|\[::1\]):644[34]/.*(?P<late>deadline exceeded|Client\.Timeout)`),
	}
)

var timeouts = rule.Rule{
	Reason:   "timeouts",
	Signs:    []evidence.Sign{timedOut, readRetried, slowTrace, leaseLate},
	Context:  append([]evidence.Sign{leaseLost}, withoutMajority...),
	When:     showsTimeouts,
	Passed:   []rule.Ending{recovered},
	Fallback: true,
	Severity: detector.Warning,
	Says:     "requests to the datastore stall or time out on {{nodes}}.",
	Details:  []string{lostLeases},
	Causes: []rule.Cause{{
		Summary: "The datastore's disk is too slow, or the server is short of CPU or memory.",
		Command: rule.Log("slow fdatasync|took too long|Slow SQL"),
	}, {
		Detector: "etcd-quorum-lost",
		Summary:  "etcd has no majority. Its own log then shows one election after another.",
		Command:  rule.OnServers(etcdctl + " endpoint status --cluster -w table"),
	}},
}

func showsTimeouts(f *rule.Facts, msg message.Message) bool {
	// A stall that makes a controller lose its lease counts even during a start.
	costly := logs.IsExcerpt(f, msg) && logs.Beside(f, msg, leaseLost)
	if matters := costly || persists(f, msg); !matters || logs.Meanwhile(f, msg, withoutMajority...) {
		return false
	}
	switch {
	case msg.Sign == timedOut.ID, msg.Has("long"):
		return true
	case msg.Sign == readRetried.ID:
		return logs.Share(f, msg) >= logs.Most
	}
	return (msg.Sign == slowTrace.ID || msg.Has("late")) && logs.Beside(f, msg, leaseLost)
}
