// Package agentunreachable finds Rancher agents that cannot connect to their server.
package agentunreachable

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/internal/analysis/clue"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

//go:embed doc.md
var doc string

// New gives the agent-unreachable detector.
func New() detector.Detector {
	return detector.Detector{
		ID:        "agent-unreachable",
		Summary:   "A Rancher or Fleet agent cannot connect to its server.",
		Doc:       doc,
		Scenarios: []string{"cloned-node"},
		Signs:     signs,
		Causes:    []detector.ID{"stale-node-address", "cidr-overlap", "vxlan-blocked"},
		Explains:  isPossibleCause,
		Detect:    detect,
	}
}

// isPossibleCause keeps a fault of the network from explaining one of the certificate.
func isPossibleCause(cause, symptom detector.Finding) bool {
	return slices.ContainsFunc(symptom.PossibleCauses, func(possible detector.PossibleCause) bool { return possible.Detector == cause.Detector })
}

// settled is how long an agent must run to have got past its checks: curl waits over two minutes for a silent server.
const settled = 3 * time.Minute

// agent is a pod that is told where its server is, with the probes of that server from its node.
type agent struct {
	*evidence.Pod
	fromPod, fromNode *evidence.Probe
}

func (a agent) cutOff() bool { return !a.Ready && a.fromPod != nil && !a.fromPod.Passed }

func detect(ev *evidence.Evidence) ([]detector.Finding, error) {
	agents := readAgents(ev)
	failures, past := standingFailures(ev, agents)
	cutOff := slices.DeleteFunc(slices.Clone(agents), func(a agent) bool { return !a.cutOff() })
	switch {
	case len(failures)+len(cutOff) > 0:
		return []detector.Finding{finding(agents, cutOff, failures)}, nil
	case len(past) > 0:
		return []detector.Finding{{
			Severity: detector.Info,
			Message:  "the agent once could not connect to its server, but not now.",
			Evidence: clue.Quotes(past),
		}}, nil
	}
	for _, a := range agents {
		if a.fromPod == nil && !a.Ready && a.Restarts > 0 {
			return nil, fmt.Errorf("%s keeps restarting, but no log that was read says why, and no probe of its server was sent", clue.PodRef(a.Pod))
		}
	}
	if !facts.Complete(ev, evidence.PodList) && !facts.HasLogs(ev) {
		return nil, errors.New("it needs the agent's log")
	}
	return nil, nil
}

func readAgents(ev *evidence.Evidence) []agent {
	var agents []agent
	for i := range ev.Pods {
		pod := &ev.Pods[i]
		if pod.ManagementURL == "" && !strings.HasPrefix(pod.Name, "cattle-cluster-agent") || pod.Status == "Terminating" {
			continue
		}
		a := agent{Pod: pod}
		for j := range ev.Probes {
			probe := &ev.Probes[j]
			if probe.From != pod.Node || pod.ManagementURL == "" || hostOf(probe.To) != hostOf(pod.ManagementURL) {
				continue
			}
			if probe.Kind == evidence.NodeToURL {
				a.fromNode = probe
			}
			if probe.Kind == evidence.PodToURL && !pod.HostNetwork || probe.Kind == evidence.NodeToURL && pod.HostNetwork {
				a.fromPod = probe
			}
		}
		agents = append(agents, a)
	}
	return agents
}

func hostOf(address string) string {
	if parsed, err := url.Parse(address); err == nil && parsed.Host != "" {
		return parsed.Host
	}
	return address
}

func standingFailures(ev *evidence.Evidence, agents []agent) (standing, past []clue.Clue) {
	byRef := map[evidence.Ref]agent{}
	for _, a := range agents {
		byRef[clue.PodRef(a.Pod)] = a
	}
	connections, pongs := clue.Find(ev, connected), clue.Find(ev, pingPassed)
	timeline := clue.NewTimeline(ev, nil)
	answered := func(c clue.Clue, by []clue.Clue) bool {
		return slices.ContainsFunc(by, func(r clue.Clue) bool {
			// A node's agent may get through where the cluster's, on the pod network, does not.
			sameAgent := r.Writer == c.Writer && (c.Writer.Name != "" || r.Quote.Source.Name == c.Quote.Source.Name)
			return sameAgent && r.Follows(c) && (r.Fields["url"] == "" || c.Writer.Name != "" || !stillFailing(agents))
		})
	}
	return clue.Split(failuresIn(ev), func(c clue.Clue) bool {
		if a, known := byRef[c.Writer]; known {
			ranOn := a.Ready && a.RunningSince.After(c.Last) && !c.Last.IsZero() && ev.CollectedAt.Sub(a.RunningSince) > settled
			if ranOn || a.fromPod != nil && a.fromPod.Passed && kindOf(c) != certificate {
				return false
			}
		}
		return !timeline.Quiet(c) && !answered(c, connections) && (c.Sign != pingFailed.ID || !answered(c, pongs))
	})
}

func stillFailing(agents []agent) bool {
	return slices.ContainsFunc(agents, func(a agent) bool { return !a.Ready && a.Restarts > 0 })
}

func finding(agents, cutOff []agent, failures []clue.Clue) detector.Finding {
	f := detector.Finding{Severity: detector.Error, Evidence: clue.Quotes(failures)}
	var pods []evidence.Ref
	var server string
	kind, nodes := timeout, clue.Nodes(failures)
	for _, c := range failures {
		if c.Writer.Name != "" && !slices.Contains(pods, c.Writer) {
			pods = append(pods, c.Writer)
		}
		server = cmp.Or(server, c.Fields["url"])
	}
	if len(failures) > 0 {
		kind = kindOf(failures[0])
		// These messages are retried in place, and one alone may be a passing outage.
		if !slices.ContainsFunc(failures, isFatal) {
			f.Severity = detector.Warning
		}
	}
	for _, a := range cutOff {
		if ref := clue.PodRef(a.Pod); !slices.Contains(pods, ref) {
			pods = append(pods, ref)
		}
		f.Severity, server, nodes = detector.Error, cmp.Or(server, a.ManagementURL), append(nodes, a.Node)
		f.Evidence = append(f.Evidence, say.Quote(evidence.Source{Name: "probes"}, "%s fails from a pod on %s", a.fromPod.To, a.Node))
	}
	for _, a := range agents {
		server = cmp.Or(server, a.ManagementURL)
	}

	who := "the agent"
	if len(pods) > 0 {
		who = "the agent " + pods[0].Namespace + "/" + pods[0].Name
	}
	f.Message = fmt.Sprintf("%s cannot connect to %s: %s.", who, cmp.Or(server, "its server"), kind.reason)
	if len(cutOff) > 0 && len(failures) == 0 {
		f.Message = fmt.Sprintf("%s is not ready, and %s does not answer pods on %s.", who, server, say.Nodes(nodes...))
	}
	if len(cutOff) > 0 && cutOff[0].fromNode != nil && cutOff[0].fromNode.Passed {
		f.Message = strings.TrimSuffix(f.Message, ".") + ", though it answers the node itself."
	}
	if len(pods) > 1 {
		f.Details = append(f.Details, fmt.Sprintf("%d agent pods are affected.", len(pods)))
	}
	f.Objects, f.Evidence = append(pods, say.NodeRefs(nodes...)...), clue.Few(f.Evidence)
	f.PossibleCauses, f.Fixes = kind.advise(server, nodes)
	return f
}
