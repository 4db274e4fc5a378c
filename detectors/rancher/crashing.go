package rancher

import (
	"cmp"
	"strings"

	"github.com/k3repro/k3repro/detectors/internal/logs"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var agentCrashing = rule.Detector{
	ID:      "agent-crashing",
	Summary: "Rancher's or Fleet's agent crashes, although it can reach its server.",
	From:    agentLog,
	Rules:   []rule.Rule{lacksVariable, panics, exits, outOfMemory},
}

var (
	// Any Go program can crash with these words, so the rest of the input must show that it is an agent.
	agentMark = evidence.Sign{ID: "log-of-agent", Phrases: []string{
		"Rancher agent version", "CATTLE_SERVER=", "Rancher System Agent version", "running registration",
		"rancher/fleet/internal/cmd/agent", "rancher/fleet/modules/agent", "rancher/fleet/cmd/fleetagent",
		"rancher/rancher/cmd/agent", "rancher/rancher/pkg/agent", "rancher/system-agent",
		"app=cattle-cluster-agent", "app=fleet-agent", "cattle-system/cattle ca/token",
	}}

	// The agents also die when they cannot reach or trust a server, or are refused. Other detectors have those.
	deathDetails = rule.Details(
		` (?P<program>[\w.-]+)\[\d+\]: `, logs.NoConnection, `(?P<elsewhere>[Cc]ertificate|x509|root CA|connecting to Kubernetes cluster)`,
	)

	restarted   = []rule.Ending{rule.WriterRecovered, rule.After(working), stopped}
	otherFaults = []string{"noConnection", "elsewhere"}
)

var previousLog = rule.Run("kubectl -n NAMESPACE logs POD --all-containers --previous")

var lacksVariable = rule.Rule{
	Reason: "variable-missing",
	Signs: []evidence.Sign{{
		ID: "agent-variable-missing", Phrases: []string{"environment variable CATTLE_"},
		Details: rule.Details(`variable (?P<variable>CATTLE_\w+) (?:is )?not set`),
	}},
	Require:  []string{"variable"},
	Passed:   restarted,
	Severity: detector.Error,
	Says:     "Fleet's agent exits, because its pod lacks the variable {{.variable}}.",
	Said:     "Fleet's agent lacked a variable",
	Details: []string{
		"After an upgrade, the new image runs under the old manifest. The agent cannot start, so it cannot update that manifest.",
	},
	Fixes: []rule.Fix{{
		Summary: "Make Fleet deploy the agent again, from the cluster that Rancher runs on.",
		Commands: []rule.Command{rule.Run(`kubectl -n FLEET_NAMESPACE patch clusters.fleet.cattle.io CLUSTER --type merge -p ` +
			`'{"spec":{"redeployAgentGeneration":-1}}'`)},
	}},
}

var panics = rule.Rule{
	Reason: "panic",
	Signs: []evidence.Sign{{
		ID: "go-panic", Phrases: []string{"panic: ", "fatal error: ", "panic({0x", "runtime.gopanic"}, Details: deathDetails,
	}},
	Unless:   otherFaults,
	Context:  []evidence.Sign{agentMark},
	When:     byAnAgent,
	Passed:   restarted,
	Severity: detector.Error,
	Says:     "Rancher's or Fleet's agent panics.",
	Said:     "Rancher's or Fleet's agent panicked",
	Causes: []rule.Cause{{
		Summary: "After an upgrade, a new image runs under an old manifest and lacks settings. Deploying the agent again fixes that.",
		Command: rule.Run("kubectl get deployments,statefulsets -A -o wide | grep -e cattle-cluster-agent -e fleet-agent"),
	}, {
		Summary: "It is a bug in this version. Look for the first frames of the trace in the release notes of later ones.",
		Command: previousLog,
	}},
}

var exits = rule.Rule{
	Reason: "fatal-error",
	Signs: []evidence.Sign{{
		ID:      "fatal-line",
		Phrases: []string{"level=fatal", "[FATAL]", "failed to start agent", "problem running manager"},
		Details: deathDetails,
	}},
	Unless:   otherFaults,
	Context:  []evidence.Sign{agentMark},
	When:     byAnAgent,
	Passed:   restarted,
	Fallback: true,
	Severity: detector.Error,
	Says:     "Rancher's or Fleet's agent exits with an error of its own.",
	Said:     "Rancher's or Fleet's agent exited with an error",
	Causes: []rule.Cause{{
		Summary: "Its ServiceAccount, token or role is missing or stale, or its version does not support this Kubernetes.",
		Command: rule.Run("kubectl -n cattle-system get serviceaccounts,secrets"),
	}, {
		Summary: "It lost its lease, because its own cluster's API was slow or down.",
		Command: previousLog,
	}},
}

// byAnAgent identifies the writer by its pod, or else by the program in the line's header, or else by the rest of the input.
func byAnAgent(f *rule.Facts, msg message.Message) bool {
	switch pod := cmp.Or(msg.Writer.Name, msg.Object.Name); {
	case pod != "":
		return isAgent(evidence.Pod{Name: pod})
	case msg.Has("program"):
		return strings.HasSuffix(msg.Fields["program"], "system-agent")
	}
	return f.Find(agentMark).Any(msg.SameInput) || onlyAgentsFail(f)[msg.Quote.Source.Name]
}

// onlyAgentsFail marks the inputs in which all failing pods are agents.
var onlyAgentsFail = rule.Once(func(f *rule.Facts) map[string]bool {
	inputs := map[string]bool{}
	for _, pod := range f.Pods {
		isDown := !pod.Ready && pod.Status != "Completed"
		if pod.Restarts > 0 || isDown {
			only, seen := inputs[pod.Source.Name]
			inputs[pod.Source.Name] = isAgent(pod) && (only || !seen)
		}
	}
	return inputs
})

var outOfMemory = rule.Rule{
	Reason:   "out-of-memory",
	Signs:    []evidence.Sign{{ID: "killed-for-memory", Phrases: []string{"Reason: OOMKilled", "reason: OOMKilled"}}},
	Observed: killedForMemory,
	Context:  []evidence.Sign{agentMark},
	When:     func(f *rule.Facts, msg message.Message) bool { return msg.IsObservation() || byAnAgent(f, msg) },
	Passed:   restarted,
	Severity: detector.Error,
	Says:     "Rancher's or Fleet's agent is killed for lack of memory.",
	Said:     "Rancher's or Fleet's agent was killed for lack of memory",
	Fixes: []rule.Fix{{
		Summary: "Raise its limit where it is deployed from: the cluster's agent settings in Rancher, or agentResources of the Fleet " +
			"Cluster. The agent caches the cluster's objects, so look for a great many Secrets or ConfigMaps too.",
		Commands: []rule.Command{showAgents},
		Caution:  "An edit of the agent's Deployment is undone when it is next deployed.",
	}},
}

func killedForMemory(f *rule.Facts) message.List {
	var killed message.List
	for _, pod := range f.Pods {
		if isAgent(pod) && strings.HasSuffix(pod.Status, "OOMKilled") {
			msg := message.Observation(pod.Node, say.Quote(pod.Source, "%s is OOMKilled", pod.Name))
			msg.Object = pod.Ref()
			killed = append(killed, msg)
		}
	}
	return killed
}
