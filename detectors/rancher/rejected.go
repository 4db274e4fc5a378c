package rancher

import (
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var agentRejected = rule.Detector{
	ID:      "agent-rejected",
	Summary: "Rancher or Fleet is reached, but refuses the agent.",
	Causes:  []detector.ID{"agent-churn"},
	From:    agentLog,
	Rules:   []rule.Rule{tunnelRefused, registrationRefused, noCredentials, machineRefused},
}

var accepted = []rule.Ending{rule.After(working), rule.EndsWhen(podGone), stopped}

// podGone replaces WriterRecovered here, since a refused agent is still ready.
func podGone(f *rule.Facts, msg message.Message) bool {
	return f.Live() && msg.Writer.Name != "" && f.Pod(msg.Writer) == nil
}

var tunnelRefused = rule.Rule{
	Reason: "tunnel-refused",
	Signs: []evidence.Sign{{
		ID:      "agent-tunnel-refused",
		Phrases: []string{"Failed to connect to proxy. Response status: 4", "Failed to handle tunnel request from remote address"},
		Details: rule.Details(
			facts.AgentRefused,
			// k3s's own tunnel logs the same words.
			`(?P<k3s>\b(?:k3s|rke2)\[|/v1-(?:k3s|rke2)/|"kind":"Status")`,
		),
	}},
	Unless:   []string{"k3s"},
	When:     rule.HasAny("unknown", "denied"),
	Passed:   accepted,
	Severity: detector.Error,
	Says: `Rancher is reached, but {{if .unknown}}has no cluster or node for an agent's token` +
		`{{else}}it or a proxy in front of it refuses an agent's token{{end}}.`,
	Said:    "Rancher refused an agent",
	Details: []string{"The cluster was deleted or recreated in Rancher, Rancher was reinstalled or restored, or the agent is left over."},
	Fixes: []rule.Fix{{
		Summary: "Take the cluster's current registration command from Rancher, and apply it to the cluster again. " +
			"If Rancher should not manage this cluster, remove the agent.",
		Commands: []rule.Command{
			rule.Run("kubectl get clusterregistrationtokens.management.cattle.io -A  # in Rancher's own cluster"), showAgents,
		},
		Caution: "Do not delete a cluster that Rancher provisioned in order to import it again: that deletes its machines.",
	}},
}

const refusal = `(?P<refused>Unauthorized|provide credentials|[Ff]orbidden|must authenticate)`

var registrationRefused = rule.Rule{
	Reason: "registration-refused",
	Signs: []evidence.Sign{{
		ID:      "fleet-registration-refused",
		Phrases: []string{"Failed to register agent", "Current credential failed", "failed to register with upstream cluster"},
		Details: rule.Details(refusal),
	}},
	Require:  []string{"refused"},
	Passed:   accepted,
	Severity: detector.Error,
	Says:     "Fleet's agent reaches its management cluster, which refuses its credentials, so nothing is deployed.",
	Details: []string{
		"The token in fleet-agent-bootstrap lasts only a short while, and both tokens become invalid after a restore or with a new CA.",
	},
	Fixes: []rule.Fix{redeployFleetAgent},
}

var redeployFleetAgent = rule.Fix{
	Summary: "Make Fleet deploy the agent again with a new token: use Force Update on the cluster in Continuous Delivery, or this.",
	Commands: []rule.Command{rule.Run("kubectl -n WORKSPACE patch clusters.fleet.cattle.io CLUSTER --type merge " +
		`-p "{\"spec\":{\"redeployAgentGeneration\":$(date +%s)}}"  # in the management cluster`)},
	Caution: "An agent that registered itself needs its Helm chart installed again, with a new ClusterRegistrationToken.",
}

var noCredentials = rule.Rule{
	Reason: "no-credentials",
	Signs: []evidence.Sign{{
		ID:      "fleet-bootstrap-missing",
		Phrases: []string{`secrets "fleet-agent-bootstrap" not found`, "fleet-agent-bootstrap: invalid configuration"},
		Details: rule.Details(`(?P<registering>Failed to register agent|looking up secret)`),
	}},
	Require:  []string{"registering"},
	Passed:   accepted,
	Fallback: true,
	Severity: detector.Warning,
	Says:     "Fleet's agent must register, and has no usable fleet-agent-bootstrap Secret, so nothing is deployed.",
	Details:  []string{"That Secret is deleted after the first registration, so an agent whose own credentials fail later cannot recover."},
	Fixes:    []rule.Fix{redeployFleetAgent},
}

var systemAgentRefused = evidence.Sign{
	ID: "system-agent-refused", Phrases: []string{"error while connecting to Kubernetes cluster"}, Details: rule.Details(refusal),
}

var machineRefused = rule.Rule{
	Reason: "machine-refused",
	Signs: []evidence.Sign{{ID: "system-agent-install-refused", Phrases: []string{
		"401 received while downloading Rancher connection", "403 received while downloading Rancher connection",
		"500 received while downloading Rancher connection",
	}}, systemAgentRefused},
	When:     rule.OnlyWith(systemAgentRefused, "refused"),
	Passed:   accepted,
	Severity: detector.Error,
	Says:     "Rancher is reached, but rejects the system agent of {{nodes}}.",
	Said:     "Rancher rejected the system agent of {{nodes}}",
	Causes: []rule.Cause{{
		Summary: "The machine or its cluster was deleted in Rancher, or the registration command is an old one.",
		Command: rule.Run("kubectl get machines.cluster.x-k8s.io -A  # in Rancher's own cluster"),
	}, {
		Summary: "Rancher could not create the machine's record. Its log says why.",
		Command: rule.Run("kubectl -n cattle-system logs -l app=rancher --tail=500 | grep -i rkebootstrap  # in Rancher's own cluster"),
	}},
}
