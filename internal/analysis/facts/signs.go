package facts

import (
	"regexp"

	"github.com/k3repro/k3repro/pkg/evidence"
)

// The signs that several detectors read.
var (
	// FlannelUp is flannel's word that it has a subnet and has written it down.
	FlannelUp = evidence.Sign{ID: "flannel-up", Phrases: []string{
		"Wrote flannel subnet file to", "Wrote subnet file to", "Running flannel backend", "Subnet lease acquired", "Lease acquired: ",
		// The offline image's launcher runs flannel's library, and has words of its own.
		"The overlay is up on this host",
	}}

	// FlannelAddress is the address that flannel chose for its node.
	FlannelAddress = evidence.Sign{
		ID:      "flannel-address",
		Phrases: []string{"Using interface with name", "will be used by flannel", "as external interface"},
		Details: []*regexp.Regexp{
			regexp.MustCompile(`interface (?:with name )?(?P<device>\S+) (?:and|with ipv4) address (?P<address>[\d.]+\d)`),
			regexp.MustCompile(`Using (?P<address>[\d.]+) as external interface`),
		},
	}

	// Started is the first line of k3s, RKE2 or a kubelet.
	Started = evidence.Sign{ID: "node-started", Phrases: []string{"Starting k3s", "Starting rke2", "Started kubelet"}}

	// NodeUp is logged only once a node has been let in and its kubelet runs.
	NodeUp = evidence.Sign{ID: "node-up", Phrases: []string{
		"Successfully registered node", "Node was previously registered", "was previously registered",
	}}

	// NodeListRefused is what a k3s agent older than 1.32 gets from a newer server. Its flannel then never starts.
	NodeListRefused = evidence.Sign{ID: "node-list-refused", Phrases: []string{"cannot read all nodes"}}
)

// AgentRefused is the detail of a tunnel's handshake that Rancher answered with a refusal.
// It sets "unknown" if Rancher has no record for the token, and otherwise "denied".
const AgentRefused = `Response status: 4.*(?P<unknown>(?:cluster|management\.cattle\.io.{0,80}) not found)|` +
	`response 400: (?P<unknown>cluster not found)|(?P<denied>(?:status:|response) 40[13]|failed authentication)`
