// Package rancher holds the detectors of Rancher's and Fleet's agents.
package rancher

import (
	"embed"
	"time"

	"github.com/k3repro/k3repro/detectors/internal/logs"
	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

//go:embed docs
var docs embed.FS

// Detectors returns them all.
func Detectors() []detector.Detector {
	return rule.BuildAll(docs, agentUnreachable, agentChurn, agentRejected, agentCrashing)
}

var (
	agentLog = need.Any(need.RancherLog, need.FleetLog)

	isAgent = need.Named("cattle-cluster-agent", "cattle-node-agent", "fleet-agent")

	// working is what each agent logs after its server has accepted it.
	working = evidence.Sign{ID: "agent-working", Phrases: []string{
		"Starting plan monitor", "Starting /v1, Kind=Service controller", `msg="Connected to proxy"`,
		"successfully registered with upstream cluster", "Starting fleet.cattle.io/v1alpha1, Kind=BundleDeployment controller",
		"Successfully downloaded Rancher connection information", "Starting /v1, Kind=Secret controller",
	}}
)

// longestBackOff is more than the five minutes that a pod waits at most before it restarts.
const longestBackOff = 6 * time.Minute

var stopped = logs.StoppedFor(longestBackOff)

var showAgents = rule.Run("kubectl get pods -A -l 'app in (cattle-cluster-agent,cattle-agent,fleet-agent)' -o wide")
