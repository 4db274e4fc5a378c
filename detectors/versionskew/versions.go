package versionskew

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// csiNodeSince is the minor version from which kubelets need CSINode v1.
const csiNodeSince = 17

// program is a Kubernetes 1.x program.
type program struct {
	node, text string
	minor      int
	quote      evidence.Quote
}

var minorVersion = regexp.MustCompile(`^v?1\.(\d{1,3})\b`)

func parse(node, what, version string, source evidence.Source) (program, bool) {
	match := minorVersion.FindStringSubmatch(version)
	if match == nil {
		return program{}, false
	}
	minor, _ := strconv.Atoi(match[1])
	// k3s's own 1.0 was Kubernetes 1.16.
	return program{node: node, text: version, minor: minor, quote: say.Quote(source, "%s is %s", what, version)}, minor > 0
}

func (p program) allowedLag() int {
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
		kubelet, ok := parse(node.Name, "the kubelet of "+node.Name, node.KubeletVersion, node.Source)
		if !ok {
			continue
		}
		// Servers differ for a while during an upgrade, and each one's kubelet talks to its own.
		if node.Server && kubelet.minor > v.server.minor {
			v.server, v.exact = kubelet, strings.Contains(kubelet.text, "k3s")
		}
		if node.Readiness != evidence.Unreachable || !facts.Live(ev) || len(ev.APIs) > 0 && !servesAll(ev) {
			v.kubelets = append(v.kubelets, kubelet)
		}
	}
	fromServerNode := v.server
	// A log can hold several starts, and the last one counts.
	stated := map[string]bool{}
	for _, version := range slices.Backward(ev.Versions) {
		p, ok := parse(version.Node, string(version.Component), version.Version, version.Source)
		switch {
		case !ok:
		case version.Component == evidence.APIServer && !stated[""] && (p.minor >= fromServerNode.minor || !v.exact):
			v.server, v.exact, stated[""] = p, true, true
		case version.Component == evidence.Kubelet && listed[version.Node] == nil && !facts.Live(ev) && !stated["/"+version.Node]:
			v.kubelets, stated["/"+version.Node] = append(v.kubelets, p), true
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

func servesAll(ev *evidence.Evidence) bool {
	served, asked := servesCSINode(ev)
	return served || !asked
}
