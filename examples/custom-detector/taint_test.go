package taint

import (
	"flag"
	"os"
	"os/signal"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/detectors"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/runner"
	"github.com/k3repro/k3repro/pkg/scenario"
)

var image = flag.String("image", "", "the node image, as for k3repro run --image")

func TestOnARealCluster(t *testing.T) {
	// The built-in detectors run too, and must not blame something else.
	all := append(detectors.All(), Detector)
	s, err := runner.Load("leftover-taint.yaml", all)
	require.NoError(t, err)

	// With this, Ctrl-C removes the cluster too.
	ctx, stop := signal.NotifyContext(t.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	report, err := runner.Run(ctx, []*scenario.Scenario{s}, runner.Options{
		Detectors: all,
		Image:     *image,
		OutDir:    t.ArtifactDir(),
		Progress:  t.Output(),
		Command:   "go test -v -artifacts . -image=" + *image,
	})
	require.NoError(t, err)
	require.Len(t, report.Scenarios, 1)
	require.True(t, report.Passed(), report.Scenarios[0].Reason)
	assert.Equal(t, scenario.Fixed, report.Scenarios[0].Fixes[0].Verdict)
}

// A detector is a pure function, so its edge cases need no cluster.
func TestOneOpenNodeIsEnough(t *testing.T) {
	ev := &evidence.Evidence{
		Nodes:  []evidence.Node{{Name: "tainted", Taints: []string{maintenance}}, {Name: "open"}},
		Events: []evidence.Event{{Message: "0/2 nodes are available: 2 node(s) had untolerated taint"}},
	}
	findings, err := Detector.Detect(ev)
	require.NoError(t, err)
	assert.Empty(t, findings)

	ev.Nodes = ev.Nodes[:1]
	findings, err = Detector.Detect(ev)
	require.NoError(t, err)
	assert.Len(t, findings, 1)
}
