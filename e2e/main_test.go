// Package e2e tests k3repro on real clusters. Where none can be started, it fails.
package e2e

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/klog/v2"
	"sigs.k8s.io/e2e-framework/pkg/env"

	"github.com/k3repro/k3repro/internal/lab/engine"
	"github.com/k3repro/k3repro/internal/lab/images"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/runner"
	"github.com/k3repro/k3repro/pkg/scenario"
)

var (
	environment = env.New()
	// lab is held for all tests, so that they share one engine and its capacity.
	lab *engine.Engine
	// userEnv is the environment before lab changed it.
	userEnv = os.Environ()
	binary  string
	// image is the Makefile's IMAGE.
	image = os.Getenv("IMAGE")
)

func TestMain(m *testing.M) {
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	status, err := runTests(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, "e2e:", err)
		status = 1
	}
	os.Exit(status)
}

func runTests(m *testing.M) (int, error) {
	dir, err := os.MkdirTemp("", "k3repro-e2e-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "k3repro")
	if output, err := exec.CommandContext(context.Background(), "go", "build", "-o", binary, "../cmd/k3repro").CombinedOutput(); err != nil {
		return 0, fmt.Errorf("%w: %s", err, output)
	}
	if lab, err = engine.Open(context.Background()); err != nil {
		return 0, err
	}
	status := environment.Run(m)
	return status, lab.Close()
}

// testLog sends progress lines to a test's log.
type testLog struct{ t testing.TB }

func (l testLog) Write(line []byte) (int, error) {
	l.t.Log(strings.TrimSpace(string(line)))
	return len(line), nil
}

// onlyInTestAll marks a test for which `make test` has no time on two cores.
func onlyInTestAll(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("make test-all runs this")
	}
}

func load(t *testing.T, nameOrFile string) *scenario.Scenario {
	t.Helper()
	s, err := runner.Load(nameOrFile, nil)
	require.NoError(t, err)
	return s
}

// run runs one scenario in this process. options.OutDir defaults to a folder of the test's.
func run(t *testing.T, s *scenario.Scenario, options runner.Options) result.Scenario {
	t.Helper()
	if options.OutDir == "" {
		options.OutDir = t.TempDir()
	}
	if holdsRoom(t) {
		options.Parallel = max(1, options.Parallel) // It runs in the test's own room, and does not queue again.
	}
	options.SkipRestarts = options.SkipRestarts || testing.Short() // A fix with durable: true still gets them.
	options.Image, options.Progress = image, testLog{t}
	report, err := runner.Run(t.Context(), []*scenario.Scenario{s}, options)
	require.NoError(t, err)
	return report.Scenarios[0]
}

// buildHostImages is for a test that runs the command line with host nodes. That process runs beside a private engine, where it
// cannot download Debian.
func buildHostImages(t *testing.T) {
	t.Helper()
	set, err := images.Choose(t.Context(), lab, image, func(string) {})
	require.NoError(t, err)
	_, err = set.HostNode(t.Context(), "", false)
	require.NoError(t, err)
	_, err = set.Ansible(t.Context())
	require.NoError(t, err)
}
