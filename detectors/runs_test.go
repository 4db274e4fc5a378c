package detectors_test

import (
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/detectors"
	"github.com/k3repro/k3repro/internal/catalog"
	"github.com/k3repro/k3repro/internal/gather/files"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// testdata/runs holds the evidence and the logs of real runs, saved by `make fixtures`.

// warningsOfRuns are all the warnings that those runs deserve. Their errors follow from the scenario files.
var warningsOfRuns = map[string][]detector.ID{
	// Full, or nearly, with nobody waiting.
	"cidr-exhaustion/after-delete-dead-node":       {"cidr-headroom"},
	"cidr-exhaustion-270/after-delete-dead-nodes":  {"cidr-headroom"},
	"flannel-out-of-subnets/healthy":               {"cidr-headroom"},
	"flannel-out-of-subnets/broken":                {"cidr-headroom"},
	"flannel-out-of-subnets/after-restart-flannel": {"cidr-headroom"},
	// The pod range now holds the service range.
	"cidr-exhaustion/after-widen-into-service-range": {"cidr-overlap"},
	"cidr-exhaustion-270/after-widen-to-15":          {"cidr-overlap"},
	"cidr-exhaustion-270/after-widen-to-14":          {"cidr-overlap"},
	// The servers differ.
	"cidr-exhaustion-ha/after-widen-one-server": {"cidr-mismatch"},
	// The server's pods now send 1500 bytes, and its old routes still lead into the tunnel.
	"switch-to-host-gw/after-servers-only": {"mtu-mismatch"},
	// The machines of its dead nodes are gone.
	"node-churn/broken":                  {"node-not-ready"},
	"node-churn/after-add-another-agent": {"node-not-ready"},
	// Bridged packets bypass the rules of network policies too.
	"bridge-netfilter-off/broken":                {"network-policy-blocks"},
	"bridge-netfilter-off/after-restart-coredns": {"network-policy-blocks"},
	// The unit's file is right again, and only k3s itself would log the flag that systemd still passes.
	"server-flag-on-agent/after-forget-daemon-reload": {"node-not-ready"},
	// Its peers are still gone.
	"etcd-quorum-lost/after-restart-survivor": {"etcd-peer-unreachable"},
}

// errorsAfterChange replace the scenario's own errors.
var errorsAfterChange = map[string][]detector.ID{
	"cidr-exhaustion/after-move-to-new-range":         {"cidr-mismatch", "cidr-exhaustion", "missing-subnet-env"},
	"cidr-exhaustion-ha/after-widen-one-server":       {"podcidr-unassigned", "missing-subnet-env"},
	"missing-subnet-env/after-write-file-by-hand":     {"cidr-mismatch", "kubelet-unreachable"},
	"switch-to-host-gw/after-servers-only":            {"overlay-state-lost"},
	"ufw-enabled/after-restrict-api":                  {"server-unreachable", "service-unreachable"},
	"firewalld-enabled/after-restrict-api":            {"server-unreachable", "service-unreachable"},
	"server-flag-on-agent/after-forget-daemon-reload": {},
	"upgrade/after-agents-first":                      {"version-skew"},
}

// loadRun reads a fixture as diagnose would, so that its logs are searched for today's signs.
func loadRun(t *testing.T, name string) *evidence.Evidence {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join("testdata", "runs", name+".*.gz"))
	require.NoError(t, err)
	require.Len(t, paths, 1, "run `make fixtures`")
	reader := files.New(detector.Signs(detectors.All()))
	require.NoError(t, reader.ReadPath(t.Context(), paths[0], ""))
	return reader.Evidence()
}

func reporters(d detector.Diagnosis, severity detector.Severity) []detector.ID {
	var ids []detector.ID
	for _, f := range d.Findings {
		// A symptom is expected only beneath its cause.
		if isExplained := f.Symptom && f.CausedBy != ""; f.Severity == severity && !isExplained && !slices.Contains(ids, f.Detector) {
			ids = append(ids, f.Detector)
		}
	}
	return ids
}

func faultOf(s *scenario.Scenario) []detector.ID {
	var ids []detector.ID
	for _, id := range slices.Concat(s.Expect.AllCauses(), s.Expect.Effects) {
		ids = append(ids, detector.ID(id))
	}
	return ids
}

func builtInScenarios(t *testing.T) []*scenario.Scenario {
	var all []*scenario.Scenario
	for _, name := range catalog.Names() {
		s, err := catalog.Scenario(name, detectors.All())
		require.NoError(t, err)
		all = append(all, s)
	}
	return all
}

func TestEveryDetectorOnEveryRealRun(t *testing.T) {
	errorsOf := map[string][]detector.ID{}
	for _, s := range builtInScenarios(t) {
		if !s.FaultAtBoot {
			errorsOf[string(s.Name)+"/healthy"] = nil
		}
		// A node that is down is only a warning.
		errors := slices.DeleteFunc(faultOf(s), func(id detector.ID) bool { return id == "node-not-ready" })
		errorsOf[string(s.Name)+"/broken"] = errors
		for _, fix := range s.Fixes {
			name := string(s.Name) + "/after-" + string(fix.Name)
			if errorsOf[name] = errorsAfterChange[name]; errorsOf[name] == nil && fix.Expected() == scenario.Ineffective {
				errorsOf[name] = errors
			}
		}
	}
	fixtures, err := filepath.Glob("testdata/runs/*/*")
	require.NoError(t, err)
	assert.Len(t, fixtures, len(errorsOf), "run `make fixtures`")

	for name, errors := range errorsOf {
		t.Run(name, func(t *testing.T) {
			d, err := detector.Diagnose(loadRun(t, name), detectors.All())
			require.NoError(t, err)
			assert.ElementsMatch(t, errors, reporters(d, detector.Error), "errors")
			assert.ElementsMatch(t, warningsOfRuns[name], reporters(d, detector.Warning), "warnings")
		})
	}
}

func TestAnOverlapIsNoStrayRouteWhereIPPrintsNoProtocol(t *testing.T) {
	ev := loadRun(t, "cidr-overlap/broken")
	for _, host := range ev.Hosts {
		for i := range host.Routes {
			host.Routes[i].Protocol = ""
		}
	}
	d, err := detector.Diagnose(ev, detectors.All())
	require.NoError(t, err)
	assert.Equal(t, []detector.ID{"cidr-overlap"}, reporters(d, detector.Error))
	require.NotEmpty(t, d.Findings[0].Culprits)
	assert.Equal(t, "docker0", d.Findings[0].Culprits[0].Device.Name)
}

// A user's diagnose has no probes and no sweep, and sees no node's log or network state through the API.
func TestTheAPIAloneAgreesWithTheRunOrSaysWhatItLacks(t *testing.T) {
	for _, s := range builtInScenarios(t) {
		t.Run(string(s.Name), func(t *testing.T) {
			ev := loadRun(t, string(s.Name)+"/broken")
			ev.Probes, ev.Sweep, ev.Hosts, ev.FlannelStore, ev.Watch = nil, nil, nil, nil, nil
			ev.Sightings = slices.DeleteFunc(ev.Sightings, func(s evidence.Sighting) bool { return s.Pod.Name == "" })
			ev.Inputs = slices.DeleteFunc(ev.Inputs, func(input evidence.Input) bool { return input.Node != "" && input.Pod.Name == "" })
			d, err := detector.Diagnose(ev, detectors.All())
			require.NoError(t, err)

			found := append(reporters(d, detector.Error), reporters(d, detector.Warning)...)
			// A pod that crashes is seen through the API, even where its cause is not.
			allowed := slices.Concat(faultOf(s), warningsOfRuns[string(s.Name)+"/broken"], []detector.ID{"system-pod-failing"})
			assert.Subset(t, allowed, found, "no false alarm")
			if cause := detector.ID(s.Expect.Cause); cause != "" {
				lacking := slices.ContainsFunc(d.NotChecked, func(n detector.NotChecked) bool { return n.Detector == cause })
				assert.True(t, lacking || slices.Contains(found, cause), "%s is neither found nor said to be unchecked", cause)
			}
		})
	}
}

func TestServersWithDifferentRangesAreNamed(t *testing.T) {
	d, err := detector.Diagnose(loadRun(t, "cidr-exhaustion-ha/after-widen-one-server"), detectors.All())
	require.NoError(t, err)
	assert.True(t, slices.ContainsFunc(d.Findings, func(f detector.Finding) bool { return f.Reason == "server-ranges-differ" }))
}

func TestAPodsLogDoesNotCheckItsNode(t *testing.T) {
	ev := &evidence.Evidence{Inputs: []evidence.Input{{
		Name: "agent's log", Node: "agent-0", Pod: evidence.Ref{Kind: "Pod", Name: "cattle-cluster-agent-1"}, Last: time.Unix(1, 0),
	}}}
	d, err := detector.Diagnose(ev, detectors.All())
	require.NoError(t, err)
	for _, id := range []detector.ID{"stale-node-address", "node-password-rejected", "flannel-lease-exhaustion"} {
		assert.NotContains(t, d.Checked, id)
	}
}
