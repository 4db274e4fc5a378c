package network

import (
	"fmt"

	"github.com/k3repro/k3repro/detectors/internal/logs"
	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

var policies = rule.Detector{
	ID:      policyBlocks,
	Summary: "A NetworkPolicy refuses the traffic in question, or a node does not apply policies as they are written.",
	Causes:  []detector.ID{iptablesBroken, forwardDropped},
	// A host's fault can explain a policy that is applied wrongly. It cannot explain what a policy says.
	Explains: func(_, symptom detector.Finding) bool {
		return symptom.Reason == notEnforced || symptom.Reason == allowedRefused
	},
	Rules: []rule.Rule{policyDropLogged},
	Checks: []rule.Check{
		{Reasons: []detector.Reason{"connection-refused"}, Find: refusedConnection},
		{Reasons: []detector.Reason{dnsClosed}, From: needPolicyTrial, Find: closedDNS},
		misapplied(notEnforced, evidence.SweepResult.ForbiddenPassed, "{{nodes}} lets through a connection that a NetworkPolicy forbids."),
		misapplied(allowedRefused, evidence.SweepResult.AllowedFailed, "{{nodes}} refuses a connection that a NetworkPolicy allows."),
	},
}

const (
	dnsClosed      detector.Reason = "dns-closed"
	notEnforced    detector.Reason = "not-enforced"
	allowedRefused detector.Reason = "allowed-refused"
)

var needPolicyTrial = need.Any(
	need.Swept(evidence.SweepNetworkPolicy),
	need.Excuse("a connection followed by k3repro check --from", func(ev *evidence.Evidence) bool { return ev.Connection != nil }),
)

var policyDropLogged = rule.Rule{
	Reason: "drop-logged",
	From:   needPolicyTrial,
	Signs: []evidence.Sign{{
		ID: "policy-drop-logged", Phrases: []string{"DROP by policy "},
		Details: rule.Details(`by policy (?P<policy>[\w.-]+/[\w.-]+) .*SRC=(?P<from>\S+) DST=(?P<to>\S+)`),
	}},
	Require: []string{"policy"},
	// Policies are meant to drop packets, so this line counts only in a short paste.
	When:     logs.IsExcerpt,
	Passed:   []rule.Ending{stopped},
	Severity: detector.Warning,
	Says:     "the NetworkPolicy {{.policy}} does not allow packets from {{.from}} to {{.to}}.",
	Details:  []string{"They are dropped unless another policy allows them. k3s logs this line in both cases."},
	Fixes:    []rule.Fix{{Summary: allowInPolicy, Commands: []rule.Command{rule.Run("kubectl get networkpolicies -A")}}},
}

const allowInPolicy = "If this traffic is wanted, allow it in that policy or in another that selects the same pods. " +
	"Do not delete the policy."

func refusedConnection(f *rule.Facts) []detector.Finding {
	if f.Connection == nil {
		return nil
	}
	var findings []detector.Finding
	for _, hop := range f.Connection.Hops {
		isPolicy := hop.Kind == evidence.HopEgressPolicy || hop.Kind == evidence.HopIngressPolicy
		if !isPolicy || hop.Status != evidence.SweepFailed || len(hop.Objects) == 0 {
			continue
		}
		first := hop.Objects[0]
		findings = append(findings, detector.Finding{
			Severity: detector.Error, Objects: hop.Objects,
			Message: fmt.Sprintf("the connection from %s to %s is refused by %s.",
				f.Connection.From, f.Connection.To, say.List(hop.Objects)),
			Evidence: []evidence.Quote{say.Quote(evidence.Source{Name: "connection"}, "%s: %s", hop.Kind, hop.Detail)},
			Fixes: []detector.Fix{{
				Summary: allowInPolicy,
				Commands: []string{
					"kubectl -n " + say.Operands("NAMESPACE", first.Namespace) + " describe networkpolicy " +
						say.Operands("POLICY", first.Name),
				},
			}},
		})
	}
	return findings
}

// closedDNS reads the policy that the sweep has found in the way of its lookups.
func closedDNS(f *rule.Facts) []detector.Finding {
	failed := f.Tried(evidence.SweepDNS).Failed().Where(func(r evidence.SweepResult) bool { return r.Policy.Name != "" })
	if len(failed) == 0 {
		return nil
	}
	policy := failed[0].Policy
	return []detector.Finding{{
		Severity: detector.Error, Objects: []evidence.Ref{policy}, Evidence: failed.Quotes(),
		Message: fmt.Sprintf("%s selects CoreDNS, and no policy lets other namespaces' queries in on UDP 53.", policy),
		Fixes: []detector.Fix{{
			Summary:  "Add a policy that opens port 53 of the pods k8s-app=kube-dns to all, for UDP and for TCP. Do not delete the others.",
			Commands: []string{"kubectl -n kube-system describe networkpolicy"},
		}},
	}}
}

// misapplied reads the sweep's trial of a policy of its own.
func misapplied(reason detector.Reason, shows func(evidence.SweepResult) bool, says string) rule.Check {
	find := func(f *rule.Facts) []detector.Finding {
		failed := f.Tried(evidence.SweepNetworkPolicy).Failed().Where(shows)
		if len(failed) == 0 {
			return nil
		}
		m := f.On(failed.Receivers()...)
		return []detector.Finding{{
			Severity: detector.Warning, Message: m.Say(says), Objects: say.NodeRefs(m.Nodes...),
			Evidence: failed.Quotes(), PossibleCauses: m.Rank(causesOfMisapplied...),
		}}
	}
	return rule.Check{Reasons: []detector.Reason{reason}, From: needPolicyTrial, Find: find}
}

var causesOfMisapplied = []rule.Cause{
	{
		Summary: "A rule of the host accepts or drops pods' packets before the policies' rules.",
		Command: rule.OnNodes("sudo iptables -S FORWARD | head"),
	},
	{
		Detector: iptablesBroken, Summary: "The policy controller does not run, or cannot load its rules.",
		Command: rule.Log("network.?policy"),
	},
	{Summary: "iptables does not see the bridge's packets.", Command: rule.OnNodes("sysctl " + bridgeFilter)},
}
