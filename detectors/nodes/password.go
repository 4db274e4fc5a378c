package nodes

import (
	"cmp"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var (
	passwordRefused = evidence.Sign{
		ID:      "node-password-rejected",
		Phrases: []string{"Node password rejected", "Node password validation failed for", "may not match server node-passwd entry"},
		Details: rule.Details(`validation failed for ['\[](?P<node>[\w.-]+)['\]]`),
	}
	// A server also fails to verify when it cannot read the Secret, or finds that it "already exists".
	passwordUnverified = evidence.Sign{
		ID:      "node-password-unverified",
		Phrases: []string{"unable to verify hash for node", "unable to verify password for node", "unable to verify local node password"},
		Details: rule.Details(
			`for node '?(?P<node>[\w.-]+)'?:`,
			`(?P<mismatch>: hash does|password does not match)`,
		),
	}
	passwordAccepted = evidence.Sign{
		ID:      "node-admitted",
		Phrases: []string{"Running kubelet", "certificate CN=system:node:"},
		Details: rule.Details(`CN=system:node:(?P<node>[\w.-]+),`),
	}
)

var passwordRejected = rule.Detector{
	ID:      "node-password-rejected",
	Summary: "A k3s node cannot join, because the server holds another password for its name.",
	Rules:   []rule.Rule{passwordDiffers},
}

var passwordDiffers = rule.Rule{
	Reason:   "password-differs",
	From:     need.Any(need.ServerLog, need.NodeLog),
	Signs:    []evidence.Sign{passwordRefused, passwordUnverified},
	When:     rule.OnlyWith(passwordUnverified, "mismatch"),
	Passed:   []rule.Ending{rule.EndsWhen(admittedSince, passwordAccepted, facts.NodeUp)},
	Severity: detector.Error,
	Says:     "the server rejects the password of {{nodes}}: the name was registered by another machine, or before a reinstall.",
	Said:     "the password of {{nodes}} was rejected",
	Fixes: []rule.Fix{
		{
			Summary:  "If the machine was reinstalled, remove the stored password. The node's next try stores its new one.",
			Commands: []rule.Command{deleteSecrets, rule.Run("kubectl get node {{nodes}}")},
			Caution: "Not if another machine still runs under this name. " +
				"Before v1.20.2 the password is a line of {{distro.DataDir}}/server/cred/node-passwd instead.",
		},
		{
			Summary:  "If two machines have one hostname, give this one a name of its own, with node-name or with-node-id.",
			Commands: []rule.Command{rule.EditConfig, rule.Restart},
		},
	},
}

func deleteSecrets(m rule.Match) []string {
	suffix := cmp.Or(m.Facts.Distro().PasswordSuffix, ".node-password.k3s")
	secrets := lists.Map(m.Nodes, func(node string) string { return node + suffix })
	return []string{"kubectl -n kube-system delete secret " + say.Operands("NODE"+suffix, secrets...)}
}

// admissions separates the server's messages from the agent's.
// An agent's messages name no node, so another node's certificate must not end them.
type admissions struct{ byServer, byAgent message.Timeline }

var admissionsOf = rule.Once(func(f *rule.Facts) admissions {
	named, unnamed := f.Find(passwordAccepted, facts.NodeUp).Split(func(msg message.Message) bool { return msg.Has("node") })
	return admissions{f.TimelineOf(named), f.TimelineOf(unnamed)}
})

func admittedSince(f *rule.Facts, msg message.Message) bool {
	seen := admissionsOf(f)
	switch {
	case msg.Has("node") && seen.byServer.Recovered(msg):
		return true
	case msg.Sign == passwordUnverified.ID:
		// A server lets its own kubelet start first, and checks the password afterwards.
		return msg.Event == nil && seen.byAgent.Outlived(msg)
	}
	return seen.byAgent.Recovered(msg) || seen.byAgent.Outlived(msg)
}
