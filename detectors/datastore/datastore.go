// Package datastore holds the detectors of etcd, and of the SQL databases that k3s can use instead.
package datastore

import (
	"embed"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/detectors/internal/logs"
	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

//go:embed docs
var docs embed.FS

// Detectors returns them all.
func Detectors() []detector.Detector {
	return rule.BuildAll(docs, quorumLost, peerUnreachable, spaceExceeded, datastoreSlow, databaseUnreachable)
}

// etcdctl is the command with a server's own client certificate.
const etcdctl = `sudo etcdctl {{if distro.IsRancher}}` +
	`--cacert {{distro.TLSDir}}/etcd/server-ca.crt --cert {{distro.TLSDir}}/etcd/client.crt --key {{distro.TLSDir}}/etcd/client.key` +
	`{{else}}--cacert {{distro.TLSDir}}/etcd/ca.crt --cert {{distro.TLSDir}}/etcd/healthcheck-client.crt ` +
	`--key {{distro.TLSDir}}/etcd/healthcheck-client.key{{end}}`

// etcdLog is a pod's log or, since k3s runs etcd itself, a server's.
var etcdLog = need.Any(need.ServerLog, etcdPodLog())

func isEtcdPod(pod evidence.Pod) bool {
	return pod.Namespace == "kube-system" && strings.HasPrefix(pod.Name, "etcd-")
}

func etcdPodLog() detector.Need {
	log := need.PodLog("etcd's log", isEtcdPod)
	wasRead := log[0].Read
	log[0].Read = func(ev *evidence.Evidence) (bool, []string) {
		// A cluster with no etcd pod still has a datastore.
		if facts.Complete(ev, evidence.PodList) && !slices.ContainsFunc(ev.Pods, isEtcdPod) {
			return false, nil
		}
		return wasRead(ev)
	}
	return log
}

// etcd writes JSON from 3.4 on, and plain sentences before. The signs have both.
var (
	peerDetails = rule.Details(
		`(?:peer-id|remote-member-id)": ?"(?P<peer>[\da-f]+)`,
		`(?:peer|member) (?P<peer>[\da-f]{12,16})\b`,
	)
	peerFailureDetails = slices.Concat(peerDetails, rule.Details(
		`(?:dial tcp |//|->)`+logs.Host+logs.EtcdPeerPort, logs.NoConnection, logs.Certificate, `(?P<shutdown>context canceled)`,
	))
	peerSilent = evidence.Sign{ID: "etcd-peer-silent", Details: peerFailureDetails, Phrases: []string{
		"prober detected unhealthy status", "health check for peer", "failed to reach the peer URL",
	}}
	peerLost = evidence.Sign{ID: "etcd-peer-lost", Details: peerFailureDetails, Phrases: []string{
		"became inactive (message send to peer failed)",
	}}

	leaderless = evidence.Sign{ID: "etcd-leaderless", Phrases: []string{
		"stepped down to follower since quorum is not active", "no leader at term", "etcdserver: no leader",
		"/health false; no leader", "/health error; no leader", "RAFT NO LEADER",
		"failed to publish local member to cluster through raft", "publish error: etcdserver: request timed out",
		"sent MsgVote request to", "sent MsgPreVote request to",
	}}
	// A single member holds an election at every start, and a slow member also fails reads.
	campaigning = evidence.Sign{ID: "etcd-campaigning", Phrases: []string{"is starting a new election at term"}}
	readStalled = evidence.Sign{ID: "etcd-read-stalled", Phrases: []string{"timed out waiting for read index response"}}

	serving = evidence.Sign{ID: "etcd-serving", Phrases: []string{
		"ready to serve client requests", "published local member to cluster", "ETCD server is now running",
		"etcd data store connection OK",
	}}

	// notAMember marks peer failures that are no fault of the cluster's etcd peers.
	// A member that has moved or was removed has another finding.
	// A member whose peers have Services' names belongs to an application, and the advice here would harm it.
	notAMember = evidence.Sign{ID: "etcd-outside-cluster", Phrases: []string{
		"not a member of the etcd cluster", "has been permanently removed from the cluster",
		".svc.cluster.local" + logs.EtcdPeerPort, ".svc" + logs.EtcdPeerPort,
	}}
)
