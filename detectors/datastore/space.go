package datastore

import (
	"slices"
	"time"

	"github.com/k3repro/k3repro/detectors/internal/logs"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var spaceExceeded = rule.Detector{
	ID:        "etcd-space-exceeded",
	Summary:   "etcd has reached its quota, and refuses every write.",
	Scenarios: []string{"etcd-space-exceeded"},
	// k3s exits when it cannot renew its lease, and that stops its kubelet too.
	Effects: []detector.ID{"server-unreachable", "kubelet-unreachable"},
	Rules:   []rule.Rule{quotaReached},
}

var disarmed = evidence.Sign{ID: "etcd-alarm-disarmed", Phrases: []string{"alarm disarmed", "disarmed successfully"}}

var quotaReached = rule.Rule{
	Reason: "quota-reached",
	From:   etcdLog,
	Signs: []evidence.Sign{{
		ID: "etcd-space-exceeded",
		Phrases: []string{
			"database space exceeded", "etcdserver: no space", "exceeded backend quota",
			"alarm:NOSPACE", `"alarm":"NOSPACE"`, "alarm NOSPACE raised", "ALARM NOSPACE", "NOSPACE alarm",
		},
		Details: rule.Details(`(?P<disarmed>disarmed)`),
	}},
	Unless:   []string{"disarmed"},
	Now:      writtenSince,
	Passed:   []rule.Ending{logs.AfterAnywhere(failuresInFlight, disarmed)},
	Severity: detector.Error,
	Says:     "etcd has reached its quota and raised the NOSPACE alarm, so the API refuses every write.",
	Said:     "etcd reached its quota",
	Details:  []string{"The alarm stays until it is disarmed, however much is deleted."},
	Fixes: []rule.Fix{{
		Summary: "Compact the old revisions, defragment each member, and only then disarm the alarm.",
		Commands: []rule.Command{
			rule.OnServers(etcdctl + ` compact --physical "$(` + etcdctl + ` endpoint status -w fields | awk '/"Revision"/ {print $3}')"`),
			rule.OnServers(etcdctl + " defrag --command-timeout 10m"),
			rule.OnServers(etcdctl + " alarm disarm"),
		},
		Caution: "Take a snapshot first. A member answers nothing while it is defragmented, so do one at a time, and disarm " +
			"after the last. Compaction is for the whole cluster: on the other servers it may say that it was done already.",
	}, {
		Summary: "If the current objects fill the quota, raise the quota ({{if distro.IsRancher}}etcd-arg: quota-backend-bytes" +
			"{{else}}--quota-backend-bytes{{end}}=8589934592) on every server, disarm the alarm, " +
			"and find which kind of object is so numerous.",
		Commands: []rule.Command{
			rule.EditOnServers("{{if distro.IsRancher}}{{distro.Config}}{{else}}/etc/kubernetes/manifests/etcd.yaml{{end}}"),
			rule.RestartRancherServers,
			rule.Run("kubectl get --raw /metrics | grep ^apiserver_storage_objects | sort -g -k2 | tail"),
		},
	}},
}

// writtenSince looks for an object that was stored after the message.
func writtenSince(f *rule.Facts, msg message.Message) rule.State {
	later := func(t time.Time) bool { return !msg.Last.IsZero() && t.Sub(msg.Last) > failuresInFlight }
	written := slices.ContainsFunc(f.Events, func(e evidence.Event) bool { return later(e.Last) }) ||
		slices.ContainsFunc(f.Pods, func(pod evidence.Pod) bool { return later(pod.Created) }) ||
		slices.ContainsFunc(f.Nodes, func(node evidence.Node) bool { return later(node.LastHeartbeat) })
	return rule.GoneIf(written)
}
