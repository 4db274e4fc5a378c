package nodes

import (
	"time"

	"github.com/k3repro/k3repro/detectors/internal/logs"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// admitted follows only once a node has its configuration from a server.
var admitted = evidence.Sign{ID: "node-configured", Phrases: []string{
	"Running kubelet ", "Running containerd -c", "containerd is now running", "This node has joined the cluster",
}}

// joined ends a fault that keeps a node out.
var joined = []rule.Ending{rule.After(admitted, facts.NodeUp), rule.NodeReady, logs.StoppedFor(5 * time.Minute)}

// showSettings names every place where a node's server and token can be set, and prints no token.
var showSettings = rule.OnNodes(`sudo grep -rlsiE '(K3S|RKE2)_(URL|TOKEN)|^ *(server|token)|--(server|token)' ` +
	`{{distro.Config}}* /etc/systemd/system/{{distro.Program}}*`)
