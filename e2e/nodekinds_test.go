package e2e

import (
	"path/filepath"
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
			t.Run(layout+"/"+name, func(t *testing.T) {
				t.Parallel()
				s := load(t, name)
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
		for _, file := range []string{"testdata/verbs.yaml", released + "etcd-quorum-lost.yaml", released + "dns-upstream-unreachable.yaml"} {
			t.Run(string(kind)+"/"+filepath.Base(file), func(t *testing.T) {
				t.Parallel()
				s := load(t, file)
				assertVerdicts(t, s, run(t, s, runner.Options{NodeKind: kind, SkipRestarts: true}))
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

// BenchmarkHostAgainstPlainNodes times each built-in scenario, with all its fixes, on one kind of node and then on the other.
func BenchmarkHostAgainstPlainNodes(b *testing.B) {
	u := newUser(b)
	u.timed(u.command("run", "healthy", "--node-kind", "host", "--durable=false", "--out", "first")) // This builds the image.
	var allPlain, allHost time.Duration
	for _, name := range catalog.Names() {
		s, err := runner.Load(name, nil)
		require.NoError(b, err)
		if s.Cluster.NodeKind == scenario.HostNode {
			continue
		}
		b.Run(name, func(b *testing.B) {
			u := newUser(b)
			plain := u.timed(u.command("run", name, "--node-kind", "plain", "--out", "plain"))
			host := u.timed(u.command("run", name, "--node-kind", "host", "--out", "host"))
			allPlain, allHost = allPlain+plain, allHost+host
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(plain.Seconds(), "s-plain")
			b.ReportMetric(host.Seconds(), "s-host")
			b.ReportMetric(float64(host)/float64(plain), "host/plain")
			b.ReportMetric(float64(allHost)/float64(allPlain), "host/plain-so-far")
		})
	}
}
