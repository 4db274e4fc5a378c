// Package nodepasswordrejected finds k3s nodes that are refused because their name is held by another password.
package nodepasswordrejected

import (
	"cmp"
	_ "embed"
	"regexp"

	"github.com/k3repro/k3repro/internal/analysis/clue"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/need"
	"github.com/k3repro/k3repro/internal/analysis/rule"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

//go:embed doc.md
var doc string

var (
	rejected = evidence.Sign{
		ID:      "node-password-rejected",
		Phrases: []string{"Node password rejected", "Node password validation failed for", "may not match server node-passwd entry"},
		Details: []*regexp.Regexp{regexp.MustCompile(`validation failed for ['\[](?P<node>[\w.-]+)['\]]`)},
	}
	// A server also fails to verify when it cannot read the Secret, or finds that it "already exists".
	unverified = evidence.Sign{
		ID:      "node-password-unverified",
		Phrases: []string{"unable to verify hash for node", "unable to verify password for node", "unable to verify local node password"},
		Details: []*regexp.Regexp{
			regexp.MustCompile(`for node '?(?P<node>[\w.-]+)'?:`),
			regexp.MustCompile(`(?P<mismatch>: hash does|password does not match)`),
		},
	}
	admitted = evidence.Sign{
		ID:      "node-admitted",
		Phrases: []string{"Running kubelet", "certificate CN=system:node:"},
		Details: []*regexp.Regexp{regexp.MustCompile(`CN=system:node:(?P<node>[\w.-]+),`)},
	}
)

// New gives the node-password-rejected detector.
func New() detector.Detector {
	return rule.Detector{
		ID:      "node-password-rejected",
		Summary: "A k3s node cannot join, because the server holds another password for its name.",
		Doc:     doc,
		Rules:   []rule.Rule{passwordDiffers},
	}.Build()
}

var passwordDiffers = rule.Rule{
	Reason:   "password-differs",
	From:     need.Any(need.ServerLog, need.NodeLog),
	Signs:    []evidence.Sign{rejected, unverified},
	When:     func(_ *rule.Facts, c clue.Clue) bool { return c.Sign == rejected.ID || c.Fields["mismatch"] != "" },
	Passed:   []rule.Ending{rule.EndsWhen(admittedSince, admitted, facts.NodeUp)},
	Severity: detector.Error,
	Says:     "the server rejects the password of {{nodes}}: the name was registered by another machine, or before a reinstall.",
	Said:     "the password of {{nodes}} was once rejected, but not now.",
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
	var secrets []string
	for _, node := range m.Nodes {
		secrets = append(secrets, node+suffix)
	}
	return []string{"kubectl -n kube-system delete secret " + say.Operands("NODE"+suffix, secrets...)}
}

// admissions are kept apart: an agent's own messages name no node, so another node's certificate must not answer them.
type admissions struct{ byServer, byAgent clue.Timeline }

var admissionsOf = rule.Once(func(f *rule.Facts) admissions {
	all := f.Find(admitted, facts.NodeUp)
	return admissions{clue.NewTimeline(f.Evidence, clue.With("node", all)), clue.NewTimeline(f.Evidence, clue.Without("node", all))}
})

func admittedSince(f *rule.Facts, c clue.Clue) bool {
	seen := admissionsOf(f)
	switch {
	case c.Fields["node"] != "" && seen.byServer.Recovered(c):
		return true
	case c.Sign == unverified.ID:
		// A server lets its own kubelet start first, and checks the password afterwards.
		return c.Event == nil && seen.byAgent.Outlived(c)
	}
	return seen.byAgent.Recovered(c) || seen.byAgent.Outlived(c)
}
