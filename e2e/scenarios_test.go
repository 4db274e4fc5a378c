package e2e

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/internal/catalog"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/runner"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// longScenarios are left to `make test-all`, so that .ci/run ends within 45 minutes on a new machine with two cores.
// Each is like one that stays, and the detectors' unit tests read the evidence of all.
var longScenarios = []string{
	"api-port-blocked", "bridge-netfilter-off", "cidr-exhaustion-270", "cidr-exhaustion-ha", "cni-config-broken", "csinode-api-missing",
	"dns-upstream-unreachable", "etcd-ports-blocked", "etcd-space-exceeded", "firewalld-enabled", "node-churn",
	"node-external-ip", "packet-loss", "server-flag-on-agent", "stale-cni-bridge", "switch-to-host-gw",
	"token-of-another-cluster", "vpn-route",
}

func TestScenarios(t *testing.T) {
	t.Parallel()
	for _, name := range catalog.Names() {
		t.Run(name, func(t *testing.T) {
			if slices.Contains(longScenarios, name) {
				onlyInTestAll(t)
			}
			t.Parallel()
			s, out := load(t, name), t.TempDir()
			s.Fixes = fixesToTry(s)
			got := run(t, s, runner.Options{OutDir: out})
			assert.Equal(t, result.Passed, got.Outcome, got.Reason)
			assert.Equal(t, max(1, len(s.Fixes)), got.Reproduced)
			assert.Len(t, got.Symptoms, len(s.Expect.Symptoms))

			require.Len(t, got.Fixes, len(s.Fixes))
			for i, fix := range got.Fixes {
				assert.Equal(t, s.Fixes[i].Expected(), fix.Verdict, "%s: %s", fix.Name, fix.Reasons)
				assert.Equal(t, s.Fixes[i].Modelled, fix.Modelled)
				assert.FileExists(t, filepath.Join(out, fix.Folder, "logs", "server-0.log"))
			}
			require.NotNil(t, got.Diagnosis)
			assert.Equal(t, sentences(*got.Diagnosis), sentences(newUser(t).diagnose(out)), "diagnose on the saved output")
		})
	}
}

// fixesToTry leaves some fixes to the second opinion. With -short it gives only the first that works.
func fixesToTry(s *scenario.Scenario) []scenario.Fix {
	if testing.Short() {
		return firstThatWorks(s)
	}
	opinion := secondOpinions[string(s.Name)]
	return slices.DeleteFunc(s.Fixes, func(fix scenario.Fix) bool {
		return string(fix.Name) == opinion.works || string(fix.Name) == opinion.harms
	})
}

// firstThatWorks returns that fix alone, without its further stages. If no fix works, it returns all of them.
func firstThatWorks(s *scenario.Scenario) []scenario.Fix {
	for _, fix := range s.Fixes {
		if fix.Expected() == scenario.Fixed {
			fix.Durable, fix.Rollback, fix.RollbackVerdict = false, nil, ""
			return []scenario.Fix{fix}
		}
	}
	return s.Fixes
}

// sentences are the errors and warnings of a diagnosis.
func sentences(d detector.Diagnosis) []string {
	var all []string
	for _, f := range d.Findings {
		if f.Severity != detector.Info {
			all = append(all, string(f.Severity)+" "+string(f.Detector)+": "+f.Message)
		}
	}
	return all
}

func (u *user) diagnose(args ...string) (d detector.Diagnosis) {
	u.t.Helper()
	p := u.finish(u.command(append([]string{"diagnose", "-o", "json"}, args...)...))
	require.LessOrEqual(u.t, p.status, 1, p.stderr.String())
	require.NoError(u.t, json.Unmarshal([]byte(p.stdout.String()), &d))
	return d
}
