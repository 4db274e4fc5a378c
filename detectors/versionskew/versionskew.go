// Package versionskew finds nodes whose version the control plane cannot serve.
package versionskew

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"slices"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/internal/analysis/clue"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

//go:embed doc.md
var doc string

// New gives the version-skew detector.
func New() detector.Detector {
	return detector.Detector{
		ID:        "version-skew",
		Summary:   "A node is newer than its server or far older, or needs an API that the server lacks.",
		Doc:       doc,
		Scenarios: []string{"version-skew", "csinode-api-missing"},
		Signs:     signs(),
		Detect:    detect,
	}
}

func detect(ev *evidence.Evidence) ([]detector.Finding, error) {
	v := readVersions(ev)
	symptoms := standingSymptoms(ev, v)
	newer, older := v.outOfPolicy()

	var findings []detector.Finding
	if len(newer) > 0 {
		findings = append(findings, ofNewer(ev, v, newer, symptoms))
	} else if f, found := ofMissingAPI(ev, v, symptoms); found {
		findings = append(findings, f)
	} else if len(symptoms) > 0 && len(older) == 0 {
		findings = append(findings, ofSymptoms(ev, symptoms))
	}
	if len(older) > 0 {
		findings = append(findings, ofOlder(v, older))
	}
	if len(findings) == 0 && !v.comparable() && !facts.HasLogs(ev) {
		return nil, errors.New("it needs the versions of the server and the nodes, or a kubelet's log")
	}
	return findings, nil
}

func ofNewer(ev *evidence.Evidence, v versions, newer []program, symptoms []clue.Clue) detector.Finding {
	nodes, texts, quotes := describe(newer)
	f := detector.Finding{
		Severity: detector.Warning,
		Message: fmt.Sprintf("the kubelet of %s is %s and the server is %s, but a kubelet must never be newer than the API server.",
			say.Nodes(nodes...), say.List(texts), v.server.text),
		Objects:  say.NodeRefs(nodes...),
		Evidence: clue.Few(slices.Concat(quotes[:1], []evidence.Quote{v.server.quote}, clue.Quotes(symptoms), quotes[1:])),
		Fixes:    []detector.Fix{matchVersions(ev, nodes, v.server.text)},
	}
	farAhead := slices.ContainsFunc(newer, func(p program) bool { return p.minor > v.server.minor+1 })
	if len(symptoms) > 0 || v.exact && farAhead || showsEnvFailure(ev, nodes) {
		f.Severity = detector.Error
	}
	if slices.ContainsFunc(symptoms, isCSINode) {
		f.Details = append(f.Details, csiMigrationGone)
	}
	return f
}

func ofOlder(v versions, older []program) detector.Finding {
	nodes, texts, quotes := describe(older)
	return detector.Finding{
		Severity: detector.Warning,
		Message: fmt.Sprintf("the kubelet of %s is %s and the server is %s, but such a kubelet may be at most %d minor versions older than the API server.",
			say.Nodes(nodes...), say.List(texts), v.server.text, older[0].allowedLag()),
		Objects:  say.NodeRefs(nodes...),
		Evidence: clue.Few(append([]evidence.Quote{v.server.quote}, quotes...)),
		Fixes: []detector.Fix{{
			Summary:  fmt.Sprintf("Drain the nodes and upgrade them to %s.", v.server.text),
			Commands: []string{"kubectl drain --ignore-daemonsets " + say.Operands("NODE", nodes...), "kubectl get nodes"},
		}},
	}
}

const csiMigrationGone = "The `CSIMigration: false` workaround no longer exists: the feature gate was removed, and a kubelet that is given it does not start."

func ofMissingAPI(ev *evidence.Evidence, v versions, symptoms []clue.Clue) (detector.Finding, bool) {
	failures, _ := clue.Split(symptoms, isCSINode)
	served, asked := servesCSINode(ev)
	nodes := clue.Nodes(failures)
	if asked && !served {
		for _, kubelet := range v.kubelets {
			if kubelet.minor >= csiNodeSince {
				nodes = append(nodes, kubelet.node)
			}
		}
	}
	if len(nodes)+len(failures) == 0 {
		return detector.Finding{}, false
	}
	f := detector.Finding{
		Severity: detector.Error,
		Message:  fmt.Sprintf("the API server does not serve CSINode (storage.k8s.io/v1), without which the kubelet of %s cannot start.", say.Nodes(nodes...)),
		Details:  []string{csiMigrationGone},
		Objects:  say.NodeRefs(nodes...),
		Evidence: clue.Quotes(failures),
	}
	if asked {
		f.Evidence = append(f.Evidence, say.Quote(evidence.Source{Name: "API discovery"}, "storage.k8s.io/v1 has no csinodes"))
	}
	serve := detector.Fix{
		Summary: "Serve the API: remove the runtime-config setting that turns it off, and restart the servers, then the nodes.",
		Commands: []string{
			"sudo grep -r runtime-config /etc/rancher/k3s /etc/systemd/system /etc/kubernetes/manifests  # on every server",
			"kubectl api-resources --api-group=storage.k8s.io",
		},
		TestedBy: "csinode-api-missing/serve-api",
	}
	if v.comparable() && v.exact && v.server.minor >= csiNodeSince {
		f.Details = slices.Insert(f.Details, 0, fmt.Sprintf("This is a missing API, not a skew: the server is %s, and no kubelet is newer.", v.server.text))
		f.Fixes = []detector.Fix{serve}
		return f, true
	}
	f.PossibleCauses = []detector.PossibleCause{
		{Summary: "The kubelet is newer than the API server. CSINode v1 came with 1.17.", Command: compareCommand},
		{Summary: "The API is turned off with --runtime-config.", Command: serve.Commands[1]},
	}
	f.Fixes = []detector.Fix{matchVersions(ev, nodes, v.server.text), serve}
	return f, true
}

const compareCommand = "kubectl version; kubectl get nodes"

func ofSymptoms(ev *evidence.Evidence, symptoms []clue.Clue) detector.Finding {
	nodes, s := clue.Nodes(symptoms), symptomOf(symptoms[0])
	f := detector.Finding{
		Severity: s.severity,
		Message:  fmt.Sprintf(s.message, say.Nodes(nodes...)),
		Details:  []string{"A node must never be newer than the API server. To see the versions, run: " + compareCommand},
		Objects:  say.NodeRefs(nodes...),
		Evidence: clue.Quotes(symptoms),
		Fixes:    []detector.Fix{matchVersions(ev, nodes, "")},
	}
	for _, version := range ev.Versions {
		// A kubelet's version may be any node's.
		if version.Component != evidence.Kubelet {
			f.Evidence = append(f.Evidence, say.Quote(version.Source, "%s is %s", version.Component, version.Version))
		}
	}
	f.Evidence = clue.Few(f.Evidence)
	return f
}

func matchVersions(ev *evidence.Evidence, nodes []string, server string) detector.Fix {
	fix := detector.Fix{
		Summary:  fmt.Sprintf("Install %s on %s, or upgrade the servers first.", cmp.Or(server, "the server's version"), cmp.Or(say.List(say.Names(nodes)), "the node")),
		Caution:  "Servers are upgraded one minor version at a time, and are never downgraded.",
		TestedBy: "version-skew/match-versions",
	}
	if len(nodes) > 0 {
		fix.Commands = append(fix.Commands, "kubectl drain --ignore-daemonsets "+say.Operands("NODE", nodes...))
	}
	if facts.IsK3s(ev) && server != "" {
		fix.Commands = append(fix.Commands,
			say.On("curl -sfL https://get.k3s.io | INSTALL_K3S_VERSION="+shellescape.Quote(server)+" K3S_URL=SERVER_URL K3S_TOKEN_FILE=FILE sh -", nodes...))
		fix.Caution += " The installer rewrites the service, so give it the node's other options again."
	}
	if len(nodes) > 0 {
		fix.Commands = append(fix.Commands, "kubectl uncordon "+say.Operands("NODE", nodes...))
	}
	fix.Commands = append(fix.Commands, compareCommand)
	return fix
}

func describe(programs []program) (nodes, texts []string, quotes []evidence.Quote) {
	for _, p := range programs {
		nodes, texts, quotes = append(nodes, p.node), append(texts, p.text), append(quotes, p.quote)
	}
	return say.Names(nodes), say.Names(texts), quotes
}
