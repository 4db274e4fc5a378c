package nodes

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/k3repro/k3repro/detectors/internal/logs"
	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var knownBadRelease = rule.Detector{
	ID:      "known-bad-release",
	Summary: "The symptom is a known regression of the release that the node runs.",
	Rules:   lists.Map(regressions, regression.rule),
}

// regression is a fault of some releases of k3s. It is reported only where its message is seen too.
type regression struct {
	reason detector.Reason
	// what completes "this release has a known fault: ...".
	what    string
	issue   string
	phrases []string
	// unless, if set, matches the messages that have a phrase but show another fault.
	unless string
	// fixedIn maps the first release with the fault to the first release of the same minor version without it.
	fixedIn map[string]string
	effects []detector.ID
}

var regressions = []regression{{
	reason: "pods-restarted", what: "containerd forgets pods' networks when k3s restarts, so all pods are recreated",
	issue: "https://github.com/k3s-io/k3s/issues/6692", phrases: []string{"Pod sandbox changed, it will be killed and re-created"},
	fixedIn: map[string]string{
		"v1.23.15+k3s1": "v1.23.16+k3s1", "v1.24.9+k3s1": "v1.24.9+k3s2", "v1.25.5+k3s1": "v1.25.5+k3s2", "v1.26.0+k3s1": "v1.26.0+k3s2",
	},
}, {
	reason: "kubelet-through-proxy", what: "logs and exec fail where the server has an HTTP proxy or a bind-address",
	issue:   "https://github.com/k3s-io/k3s/pull/5780",
	phrases: []string{logs.KubeletPort + "/containerLogs", logs.KubeletPort + "/exec"},
	// These show that the request went to the kubelet itself.
	unless:  `x509: |dial tcp \S+` + logs.KubeletPort + ": ",
	fixedIn: map[string]string{"v1.22.11+k3s1": "v1.22.11+k3s2", "v1.23.8+k3s1": "v1.23.8+k3s2", "v1.24.1+k3s1": "v1.24.2+k3s2"},
	effects: []detector.ID{"kubelet-unreachable"},
}, {
	reason: "node-list-refused", what: "under a server of 1.32 or later, the agent's flannel may not list the nodes, and never starts",
	issue: "https://github.com/k3s-io/k3s/issues/11551", phrases: facts.NodeListRefused.Phrases,
	fixedIn: map[string]string{"v1.29.0+k3s1": "v1.29.13+k3s1", "v1.30.0+k3s1": "v1.30.9+k3s1", "v1.31.0+k3s1": "v1.31.5+k3s1"},
	effects: []detector.ID{"missing-subnet-env"},
}}

func (r regression) rule() rule.Rule {
	sign := evidence.Sign{ID: evidence.SignID("regression-" + r.reason), Phrases: r.phrases}
	if r.unless != "" {
		sign.Details = rule.Details("(?P<otherFault>" + r.unless + ")")
	}
	return rule.Rule{
		Reason: r.reason, From: need.NodeLogOrEvents, Effects: r.effects, Severity: detector.Warning,
		Signs: []evidence.Sign{sign},
		When: func(f *rule.Facts, msg message.Message) bool {
			return !msg.Has("otherFault") && r.fixFor(releaseOn(f, msg.Node)) != ""
		},
		Passed:  []rule.Ending{rule.SilentFor(time.Hour)},
		Details: []string{"See " + r.issue + "."},
		Amend: func(m rule.Match, found *detector.Finding) {
			release := releaseOn(m.Facts, m.Messages[0].Node)
			found.Message = fmt.Sprintf("k3s %s on %s has a known fault: %s.", release, say.Nodes(m.Nodes...), r.what)
			found.Fixes = []detector.Fix{{
				Summary: "Upgrade to " + r.fixFor(release) + " or later. If the servers are older, upgrade them first.",
			}}
		},
	}
}

// fixFor returns the release that fixes the fault, or "" if this release does not have it.
func (r regression) fixFor(release string) string {
	own := releaseNumbers(release)
	for first, fixed := range r.fixedIn {
		if slices.Compare(own, releaseNumbers(first)) >= 0 && slices.Compare(own, releaseNumbers(fixed)) < 0 {
			return fixed
		}
	}
	return ""
}

var k3sRelease = regexp.MustCompile(`^v1\.(\d+)\.(\d+)[+-]k3s(\d+)$`)

// releaseNumbers returns nil if the version is not a release of k3s.
func releaseNumbers(release string) []int {
	var numbers []int
	for i, digits := range k3sRelease.FindStringSubmatch(release) {
		if number, err := strconv.Atoi(digits); i > 0 && err == nil {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

// releaseOn returns what a node runs. For an unknown node it gives the one release that all the evidence agrees on, or "".
func releaseOn(f *rule.Facts, name string) string {
	if node := f.Node(name); node != nil && node.KubeletVersion != "" {
		return node.KubeletVersion
	}
	var releases []string
	for _, seen := range slices.Backward(f.Versions) {
		if name != "" && seen.Node == name {
			return seen.Version
		}
		if name == "" || seen.Node == "" {
			releases = append(releases, seen.Version)
		}
	}
	for _, node := range f.Nodes {
		releases = append(releases, node.KubeletVersion)
	}
	if releases = say.Names(releases); len(releases) == 1 {
		return releases[0]
	}
	return ""
}
