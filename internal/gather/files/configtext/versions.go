package configtext

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/gather/files/transcript"
	"github.com/k3repro/k3repro/pkg/evidence"
)

var (
	versionNumber = regexp.MustCompile(`\bv1\.\d+\.\d+(?:[+-][\w.+-]*\w)?`)
	versionLines  = []struct {
		start     string
		component evidence.Component
	}{
		{"Server Version:", evidence.APIServer},
		{"kubeadm version:", evidence.Kubeadm},
		{"k3s version v", evidence.K3s},
		{"Kubernetes v1.", evidence.Kubelet},
		{"Client Version:", ""},
		{"Kustomize Version:", ""},
	}
	loggedVersion = regexp.MustCompile(`(Starting k3s agent |Starting k3s |kubeletVersion=\\*")(v1\.\d+\.\d+[\w.+-]*)`)
)

// versionLine returns the component whose version a line starts to give. It is "" for a version that is not kept.
func versionLine(text string) (component evidence.Component, found bool) {
	for _, known := range versionLines {
		if strings.HasPrefix(strings.TrimSpace(text), known.start) {
			return known.component, true
		}
	}
	return "", false
}

func (p *Parser) readVersion(line transcript.Line) bool {
	text := strings.TrimSpace(line.Text)
	// kubectl version's two lines are often run together.
	if i := strings.Index(text, "Server Version:"); i > 0 {
		text = text[i:]
	}
	component, isVersion := versionLine(text)
	switch key := strings.Trim(line.Fields[0], `":`); {
	case key == "serverVersion":
		p.versionOf = evidence.APIServer
		return true
	case key == "gitVersion":
		component, p.versionOf = cmp.Or(component, p.versionOf), ""
	case isVersion:
	case len(line.Fields) == 1 && p.t.Command.Has("kubeadm") && p.t.Command.Has("version"):
		component = evidence.Kubeadm
	default:
		return false
	}
	// kubelet --version prints two words. A longer line is a sentence.
	if component == evidence.Kubelet && (len(line.Fields) > 2 || !p.t.Command.Mentions("kubelet")) {
		return false
	}
	node := p.node()
	if component == evidence.APIServer {
		node = ""
	}
	if version := versionNumber.FindString(text); version != "" && component != "" {
		p.addVersion(component, node, version, line.Source, node != "")
	}
	return true
}

func (p *Parser) readLoggedVersion(line transcript.Line, node string) bool {
	// This is called for every line of a log, and is much faster than the pattern.
	if !strings.Contains(line.Text, "Starting k3s") && !strings.Contains(line.Text, "kubeletVersion=") {
		return false
	}
	match := loggedVersion.FindStringSubmatch(line.Text)
	if match == nil {
		return false
	}
	components := []evidence.Component{evidence.Kubelet}
	switch match[1] {
	case "Starting k3s ":
		components = []evidence.Component{evidence.K3s, evidence.APIServer}
	case "Starting k3s agent ":
		components = append(components, evidence.K3s)
	}
	for _, component := range components {
		p.addVersion(component, node, match[2], line.Source, true)
	}
	return true
}

// addVersion records a version. replaces means that an earlier version was certainly of the same program, and is out of
// date.
func (p *Parser) addVersion(component evidence.Component, node, version string, source evidence.Source, replaces bool) {
	const mostUnplaced = 100
	ev, of := p.t.Evidence, program{component, node}
	found := evidence.Version{Source: source, Component: component, Node: node, Version: version}
	p.t.NoteFormat("versions")
	i, seen := p.versions[of]
	if seen && (replaces || len(ev.Versions) > mostUnplaced) {
		ev.Versions[i] = found
		return
	}
	isSame := func(v evidence.Version) bool { return v.Component == component && v.Version == version }
	if !seen || !slices.ContainsFunc(ev.Versions, isSame) {
		p.versions[of] = len(ev.Versions)
		ev.Versions = append(ev.Versions, found)
	}
}
