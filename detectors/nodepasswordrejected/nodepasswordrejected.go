// Package nodepasswordrejected finds k3s nodes that are refused because their name is held by another password.
package nodepasswordrejected

import (
	_ "embed"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/k3repro/k3repro/internal/analysis/clue"
	"github.com/k3repro/k3repro/internal/analysis/facts"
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
	return detector.Detector{
		ID:      "node-password-rejected",
		Summary: "A k3s node cannot join, because the server holds another password for its name.",
		Doc:     doc,
		Signs:   []evidence.Sign{rejected, unverified, admitted, facts.NodeUp},
		Detect:  detect,
	}
}

func detect(ev *evidence.Evidence) ([]detector.Finding, error) {
	clues := slices.Concat(clue.Find(ev, rejected), clue.With("mismatch", clue.Find(ev, unverified)))
	if len(clues) == 0 {
		if !facts.HasNodeLogs(ev) {
			return nil, errors.New("it needs the k3s log of the node or of a server")
		}
		return nil, nil
	}
	// An agent's own messages name no node, so another node's certificate must not answer them.
	named, own := clue.Split(clue.Find(ev, admitted, facts.NodeUp), func(c clue.Clue) bool { return c.Fields["node"] != "" })
	byServer, byAgent := clue.NewTimeline(ev, named), clue.NewTimeline(ev, own)
	past, refused := clue.Split(clues, func(c clue.Clue) bool {
		// A server lets its own kubelet start first, and checks the password afterwards.
		deferred := c.Sign == unverified.ID
		return byAgent.Quiet(c) || !deferred && (byAgent.Recovered(c) || byAgent.Outlived(c)) ||
			c.Fields["node"] != "" && byServer.Recovered(c) || deferred && c.Event == nil && byAgent.Outlived(c)
	})
	if len(refused) == 0 {
		return []detector.Finding{{
			Severity: detector.Info,
			Message:  fmt.Sprintf("the password of %s was once rejected, but not now.", say.Nodes(clue.Nodes(past)...)),
			Objects:  say.NodeRefs(clue.Nodes(past)...),
			Evidence: clue.Quotes(past),
		}}, nil
	}

	nodes := clue.Nodes(refused)
	secrets := make([]string, len(nodes))
	for i, node := range nodes {
		secrets[i] = node + ".node-password.k3s"
	}
	return []detector.Finding{{
		Severity: detector.Error,
		Message:  fmt.Sprintf("the server rejects the password of %s: the name was registered by another machine, or before a reinstall.", say.Nodes(nodes...)),
		Objects:  say.NodeRefs(nodes...),
		Evidence: clue.Quotes(refused),
		Fixes: []detector.Fix{
			{
				Summary: "If the machine was reinstalled, remove the stored password. The node's next try stores its new one.",
				Commands: []string{
					"kubectl -n kube-system delete secret " + say.Operands("NODE.node-password.k3s", secrets...),
					"kubectl get node " + say.Operands("NODE", nodes...),
				},
				Caution: "Not if another machine still runs under this name. Before v1.20.2 the password is a line of /var/lib/rancher/k3s/server/cred/node-passwd instead.",
			},
			{
				Summary:  "If two machines have one hostname, give this one a name of its own, with node-name or with-node-id.",
				Commands: append([]string{say.On("sudoedit /etc/rancher/k3s/config.yaml", nodes...)}, facts.Systemctl(ev, "restart", nodes...)...),
			},
		},
	}}, nil
}
