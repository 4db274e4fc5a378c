// Package taint is an example of a detector that lives outside k3repro.
package taint

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// maintenance is the taint that our own tooling sets while it works on a node.
const maintenance = "example.com/maintenance:NoSchedule"

// Detector finds a maintenance taint that was left on every node.
var Detector = detector.Detector{
	ID:      "leftover-taint",
	Summary: "Every node still has the maintenance taint, so pods cannot be scheduled.",
	Doc:     "Running pods ignore a NoSchedule taint, so nothing shows until one is replaced. Remove the taint.",
	Detect:  detect,
}

func detect(ev *evidence.Evidence) ([]detector.Finding, error) {
	// An error makes reports say "not checked", where no finding would say "fine".
	if !slices.Contains(ev.Complete, evidence.NodeList) || !slices.Contains(ev.Complete, evidence.PodList) {
		return nil, errors.New("it needs all Nodes and all Pods")
	}
	finding := detector.Finding{Severity: detector.Error}
	for _, node := range ev.Nodes {
		if !slices.Contains(node.Taints, maintenance) {
			return nil, nil
		}
		quote := evidence.Quote{Source: node.Source, Text: node.Name + " has the taints " + strings.Join(node.Taints, ", ")}
		finding.Evidence = append(finding.Evidence, quote)
	}
	for _, pod := range ev.Pods {
		if pod.Node == "" && pod.Status == "Pending" {
			finding.Objects = append(finding.Objects, evidence.Ref{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name})
		}
	}
	if len(ev.Nodes) == 0 || len(finding.Objects) == 0 {
		return nil, nil
	}
	finding.Message = fmt.Sprintf("Every node has the taint %s; pods without a node: %d.", maintenance, len(finding.Objects))
	finding.Fixes = []detector.Fix{{
		Summary:     "Remove the taint.",
		Commands:    []string{"kubectl taint nodes --all " + maintenance + "-"},
		RehearsedBy: "leftover-taint/remove-taint",
	}}
	return []detector.Finding{finding}, nil
}
