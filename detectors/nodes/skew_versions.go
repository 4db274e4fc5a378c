package nodes

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// csiNodeSince is the minor version from which kubelets need CSINode v1.
const csiNodeSince = 17

// program is a Kubernetes 1.x program.
type program struct {
	node, text string
	minor      uint
	quote      evidence.Quote
}

func parseProgram(node, what, text string, source evidence.Source) (program, bool) {
	parsed, err := version.ParseGeneric(text)
	// k3s's own 1.0 was Kubernetes 1.16.
	if err != nil || parsed.Major() != 1 || parsed.Minor() == 0 {
		return program{}, false
	}
	return program{node: node, text: text, minor: parsed.Minor(), quote: say.Quote(source, "%s is %s", what, text)}, true
}

func (p program) allowedLag() uint {
	if p.minor < 25 {
		return 2
	}
	return 3
}

type versions struct {
	server program
	// exact means that server is the API server's own version, and not a control plane kubelet's, which may lag.
	exact    bool
	kubelets []program
}

func readVersions(ev *evidence.Evidence) versions {
	var v versions
	listed := facts.Nodes(ev)
	for i := range ev.Nodes {
		node := &ev.Nodes[i]
		kubelet, ok := parseProgram(node.Name, "the kubelet of "+node.Name, node.KubeletVersion, node.Source)
		if !ok {
			continue
		}
		// Servers differ for a while during an upgrade, and each one's kubelet talks to its own.
		if node.Server && kubelet.minor > v.server.minor {
			v.server, v.exact = kubelet, strings.Contains(kubelet.text, "k3s") || strings.Contains(kubelet.text, "rke2")
		}
		// A kubelet that cannot make its CSINode stops reporting, but is still there.
		gone := facts.Live(ev) && node.Readiness == evidence.Unreachable && !lacksCSINode(ev)
		if !gone {
			v.kubelets = append(v.kubelets, kubelet)
		}
	}
	fromServerNode := v.server
	// A log can hold several starts, and the last one counts.
	stated := map[string]bool{}
	for _, seen := range slices.Backward(ev.Versions) {
		p, ok := parseProgram(seen.Node, string(seen.Component), seen.Version, seen.Source)
		switch {
		case !ok:
		case seen.Component == evidence.APIServer && !stated[""] && (p.minor >= fromServerNode.minor || !v.exact):
			v.server, v.exact, stated[""] = p, true, true
		case seen.Component == evidence.Kubelet && listed[seen.Node] == nil && !facts.Live(ev) && !stated["/"+seen.Node]:
			v.kubelets, stated["/"+seen.Node] = append(v.kubelets, p), true
		}
	}
	return v
}

func (v versions) comparable() bool { return v.server.text != "" && len(v.kubelets) > 0 }

func (v versions) outOfPolicy() (newer, older []program) {
	if !v.comparable() {
		return nil, nil
	}
	for _, kubelet := range v.kubelets {
		if kubelet.minor > v.server.minor {
			newer = append(newer, kubelet)
		} else if v.server.minor-kubelet.minor > kubelet.allowedLag() {
			older = append(older, kubelet)
		}
	}
	return newer, older
}

func servesCSINode(ev *evidence.Evidence) (served, asked bool) {
	for _, api := range ev.APIs {
		if api.GroupVersion == "storage.k8s.io/v1" && api.Resource == "csinodes" {
			return api.Served, true
		}
	}
	return false, false
}

func lacksCSINode(ev *evidence.Evidence) bool {
	served, asked := servesCSINode(ev)
	return asked && !served
}
