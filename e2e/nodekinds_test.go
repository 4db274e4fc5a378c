package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/internal/catalog"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/runner"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// TestEveryFixOnHosts runs the runbooks too, since a host node takes each step by the text that the runbook prints.
func TestEveryFixOnHosts(t *testing.T) {
	onlyInTestAll(t)
	t.Parallel()
	for layout, inUnit := range map[string][]string{
		"ranges-in-config": nil,
		"ranges-in-unit":   {"cluster-cidr", "service-cidr", "flannel-backend", "kube-controller-manager-arg"},
	} {
		for _, name := range catalog.Names() {
			s := load(t, name)
			setsKey := slices.ContainsFunc(inUnit, func(key string) bool { return s.Cluster.ServerConfig[key] != nil })
			if inUnit != nil && s.Cluster.Network == (scenario.Network{}) && !setsKey {
				continue // It sets none of these keys, so its hosts would be the same in both layouts.
			}
			t.Run(layout+"/"+name, func(t *testing.T) {
				t.Parallel()
				s.Cluster.NodeKind, s.Cluster.InUnit = scenario.HostNode, inUnit
				assertVerdicts(t, s, run(t, s, runner.Options{}))
			})
		}
	}
}

// TestOtherStepsOnBothKinds takes the verbs, and the fixes of the last release, that no built-in scenario has.
func TestOtherStepsOnBothKinds(t *testing.T) {
	onlyInTestAll(t)
	t.Parallel()
	const released = "../tools/internal/released/testdata/74e8510/scenarios/"
	for _, kind := range []scenario.NodeKind{scenario.PlainNode, scenario.HostNode} {
		for file, skipRestarts := range map[string]bool{
			"testdata/verbs.yaml":                      true,
			"testdata/reset-on-joined-server.yaml":     true,
			"testdata/state-in-tmp.yaml":               false,
			released + "agent-churn.yaml":              false,
			released + "cidr-overlap.yaml":             true,
			released + "cloned-node.yaml":              true,
			released + "mtu-mismatch.yaml":             true,
			released + "etcd-quorum-lost.yaml":         true,
			released + "dns-upstream-unreachable.yaml": true,
		} {
			t.Run(string(kind)+"/"+filepath.Base(file), func(t *testing.T) {
				t.Parallel()
				s := load(t, file)
				assertVerdicts(t, s, run(t, s, runner.Options{NodeKind: kind, SkipRestarts: skipRestarts}))
			})
		}
	}
}

func assertVerdicts(t *testing.T, s *scenario.Scenario, got result.Scenario) {
	assert.Equal(t, result.Passed, got.Outcome, got.Reason)
	require.Len(t, got.Fixes, len(s.Fixes))
	for i, fix := range got.Fixes {
		assert.Equal(t, s.Fixes[i].Expected(), fix.Verdict, "%s: %s", fix.Name, fix.Reasons)
	}
}

// BenchmarkHostAgainstPlainNodes times the built-in scenarios as one suite, on one kind of node and then on the other. Each has its
// first fix that works. The fixes that fail mostly wait for a deadline, which would hide a difference.
func BenchmarkHostAgainstPlainNodes(b *testing.B) {
	for name, skipRestarts := range map[string]bool{"with-restarts": false, "without-restarts": true} {
		b.Run(name, func(b *testing.B) {
			host, plain := timeSuite(b, scenario.HostNode, skipRestarts), timeSuite(b, scenario.PlainNode, skipRestarts)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(plain.Seconds(), "s-plain")
			b.ReportMetric(host.Seconds(), "s-host")
			b.ReportMetric(float64(host)/float64(plain), "host/plain")
		})
	}
}

// timeSuite leaves out the time before the first cluster starts, in which the images are built and loaded.
func timeSuite(b *testing.B, kind scenario.NodeKind, skipRestarts bool) time.Duration {
	var suite []*scenario.Scenario
	for _, name := range catalog.Names() {
		s, err := runner.Load(name, nil)
		require.NoError(b, err)
		if s.Cluster.NodeKind != scenario.HostNode {
			s.Fixes = firstThatWorks(s)
			suite = append(suite, s)
		}
	}
	options := runner.Options{NodeKind: kind, SkipRestarts: skipRestarts, Image: image, OutDir: b.TempDir(), Progress: os.Stderr}
	report, err := runner.Run(b.Context(), suite, options)
	require.NoError(b, err)
	began := time.Now()
	for _, s := range report.Scenarios {
		assert.Equal(b, result.Passed, s.Outcome, "%s on %s nodes: %s", s.Name, kind, s.Reason)
		if len(s.Stages) > 0 && s.Stages[0].Started.Before(began) {
			began = s.Stages[0].Started
		}
	}
	return time.Since(began)
}
