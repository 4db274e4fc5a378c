package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/network"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/detectors"
	"github.com/k3repro/k3repro/internal/lab/engine"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/runner"
)

// lone is the cheapest cluster. Its break step holds it up for as long as a test needs.
const lone = `{apiVersion: k3repro/v1, kind: Scenario, name: lone, break: [{exec: {node: server-0, command: [sleep, "%d"]}}]}`

func (u *user) startLone(holdSeconds int, flags ...string) *process {
	u.write("lone.yaml", fmt.Sprintf(lone, holdSeconds))
	return u.startRun(u.command(append([]string{"run", "lone.yaml", "--out", "out"}, flags...)...))
}

// onEngine names the user's containers, their volumes and networks on the tests' engine.
func (u *user) onEngine() (names, volumes []string) {
	u.t.Helper()
	host, err := os.Hostname()
	require.NoError(u.t, err)
	owner := sha256.Sum256([]byte(host + "\x00" + filepath.Join(u.cache, "runs")))
	theirs := filters.NewArgs(filters.Arg("label", fmt.Sprintf("k3repro.io/owner=%x", owner[:8])))
	containers, err := lab.Docker.ContainerList(u.t.Context(), container.ListOptions{All: true, Filters: theirs})
	require.NoError(u.t, err)
	for _, c := range containers {
		names = append(names, c.Names...)
		for _, mount := range c.Mounts {
			volumes = append(volumes, mount.Name)
		}
	}
	networks, err := lab.Docker.NetworkList(u.t.Context(), network.ListOptions{Filters: theirs})
	require.NoError(u.t, err)
	for _, n := range networks {
		names = append(names, n.Name)
	}
	return names, volumes
}

// awaitContainer returns the volumes of the user's first containers.
func (u *user) awaitContainer() (volumes []string) {
	u.t.Helper()
	require.Eventually(u.t, func() bool {
		_, volumes = u.onEngine()
		return len(volumes) > 0
	}, patience, 100*time.Millisecond)
	return volumes
}

func (u *user) assertNothingOnEngine(volumes []string) {
	u.t.Helper()
	names, _ := u.onEngine()
	assert.Empty(u.t, names)
	for _, volume := range volumes {
		_, err := lab.Docker.VolumeInspect(u.t.Context(), volume)
		assert.Error(u.t, err, "volume %s is left", volume)
	}
}

func (u *user) assertPartialReport() {
	u.t.Helper()
	report := u.report("out")
	assert.True(u.t, report.Interrupted)
	assert.Equal(u.t, result.Error, report.Scenarios[0].Outcome)
	assert.FileExists(u.t, filepath.Join(u.dir, "out", "junit.xml"))
}

func TestInterruptWhileBooting(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	p := u.startLone(600)
	volumes := u.awaitContainer()
	p.signal(syscall.SIGINT)
	assert.Equal(t, 130, p.wait().status, p.all())
	u.assertNothingOnEngine(volumes)
	u.assertPartialReport()
}

func TestTimeout(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	p := u.startLone(600, "--timeout", "30s")
	volumes := u.awaitContainer()
	assert.Equal(t, 1, p.wait().status, p.all())
	assert.Contains(t, p.stderr.String(), "the time-out of 30s was reached")
	u.assertNothingOnEngine(volumes)
	u.assertPartialReport()
}

func TestTerminateMakeWhileJudging(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("fix.yaml", "{apiVersion: k3repro/v1, kind: Fix, name: mine, steps: [{exec: {node: server-0, command: [kubectl, get, nodes]}}]}")
	require.NoError(t, os.Mkdir(filepath.Join(u.dir, "bin"), 0o700))
	require.NoError(t, os.Symlink(binary, filepath.Join(u.dir, "bin", "k3repro")))
	require.NoError(t, os.Mkdir(filepath.Join(u.dir, "scripts"), 0o700))
	// The lab is prepared already, and this folder has no source to build.
	require.NoError(t, os.WriteFile(filepath.Join(u.dir, "scripts", "prepare-lab.sh"), []byte("#!/bin/sh\n"), 0o700))
	makefile, err := filepath.Abs("../Makefile")
	require.NoError(t, err)

	p := u.startRun(u.program("make", "-f", makefile, "--assume-old=build", "e2e", "SCENARIO=missing-subnet-env", "FIX=fix.yaml"))
	p.await("missing-subnet-env/mine  applied")
	volumes := u.awaitContainer()
	p.signal(syscall.SIGTERM)
	assert.NotZero(t, p.wait().status)
	assert.Contains(t, p.stderr.String(), "k3repro: interrupted")
	u.assertNothingOnEngine(volumes)
	reports, err := filepath.Glob(filepath.Join(u.dir, "out", "*", "report.json"))
	require.NoError(t, err)
	assert.Len(t, reports, 1)
}

func TestCleanSparesWhatRunsOrIsKeptAndRemovesWhatWasKilled(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.reserve(engine.Size{Servers: 2})
	victim := u.startLone(600)
	victim.await(" healthy ")
	assert.Contains(t, u.succeed("clean", "--kept"), "its run is still going")

	// A second run of the same scenario. It takes no turn to boot, since the first would not wait for that.
	u.write("lone.yaml", fmt.Sprintf(lone, 0))
	u.succeed("run", "lone.yaml", "--keep", "--out", "kept")
	require.False(t, victim.hasEnded(), victim.all())
	volumes := u.awaitContainer()

	victim.signal(syscall.SIGKILL)
	victim.wait()
	cleaned := u.succeed("clean")
	assert.Equal(t, 1, strings.Count(cleaned, "removed "), cleaned)
	assert.Contains(t, cleaned, "it was kept")

	u.reachAndRemoveKept("kept")
	u.assertNothingOnEngine(volumes)
}

// reachAndRemoveKept finds the user's one kept cluster, which is lone, and reaches it in every way.
func (u *user) reachAndRemoveKept(out string) {
	u.t.Helper()
	var kept []struct{ Name, Scenario string }
	require.NoError(u.t, json.Unmarshal([]byte(u.succeed("clusters", "-o", "json")), &kept))
	require.Len(u.t, kept, 1)
	assert.Equal(u.t, "lone", kept[0].Scenario)

	printed := u.finish(u.program("sh", "-c", u.report(out).Scenarios[0].Kept))
	assert.Contains(u.t, printed.stdout.String(), "server-0", printed.all())
	assert.Contains(u.t, u.succeed("shell", kept[0].Name, "--node", "server-0", "--", "kubectl", "get", "nodes"), "server-0")
	u.succeed("shell", "--", binary, "diagnose", "--fail-on", "error", "--require", "cidr-exhaustion")
	assert.Equal(u.t, 7, u.finish(u.command("shell", "lone", "--node", "server-0", "--", "sh", "-c", "exit 7")).status)
	assert.Contains(u.t, u.finish(u.command("shell", "--node", "agent-9")).all(), `has no node "agent-9"`)

	mistaken := u.finish(u.command("clean", "--kept", kept[0].Name, "another"))
	assert.Equal(u.t, 2, mistaken.status, mistaken.all())
	assert.Contains(u.t, u.succeed("clean", "--kept", kept[0].Name), "removed "+kept[0].Name)
	assert.JSONEq(u.t, "[]", u.succeed("clusters", "-o", "json"))
}

func TestTheNextRunRemovesWhatWasKilled(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	victim := u.startLone(600)
	volumes := u.awaitContainer()
	victim.signal(syscall.SIGKILL)
	victim.wait()
	next := u.finish(u.command("run", "lone.yaml", "--image", "k3repro/offline-node:absent"))
	assert.Equal(t, 3, next.status, next.all())
	assert.Regexp(t, "k3repro/offline-node:absent|offline images are not built", next.stderr.String())
	u.assertNothingOnEngine(volumes)
}

func TestAPanicLeavesAReportAndNoCluster(t *testing.T) {
	t.Parallel()
	var networkName string
	faulty := detector.Detector{ID: "faulty", Summary: "Panics.", Doc: "Panics.", Detect: func(ev *evidence.Evidence) ([]detector.Finding, error) {
		if len(ev.Nodes) > 0 {
			networkName = networkOf(t, ev.Nodes[0].InternalIPs[0].String())
			panic("a detector's bug")
		}
		return nil, nil
	}}
	file := filepath.Join(t.TempDir(), "lone.yaml")
	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, lone, 0), 0o600))
	got := run(t, load(t, file), runner.Options{Detectors: append(detectors.All(), faulty)})
	assert.Equal(t, result.Error, got.Outcome)
	assert.Contains(t, got.Reason, "a detector's bug")
	require.NotEmpty(t, networkName)
	_, err := lab.Docker.NetworkInspect(t.Context(), networkName, network.InspectOptions{})
	assert.Error(t, err, "the cluster's network, which is removed last, is left")
}

func networkOf(t *testing.T, address string) string {
	containers, err := lab.Docker.ContainerList(t.Context(), container.ListOptions{})
	assert.NoError(t, err)
	for _, c := range containers {
		for name, endpoint := range c.NetworkSettings.Networks {
			if endpoint.IPAddress == address {
				return name
			}
		}
	}
	return ""
}

func TestANodeThatDiesAtBootIsTheMachinesFailure(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("s.yaml", "{apiVersion: k3repro/v1, kind: Scenario, name: s, cluster: {serverConfig: {kube-apiserver-arg: no-such-flag=1}}}")
	p := u.startRun(u.command("run", "s.yaml", "--out", "out")).wait()
	assert.Equal(t, 3, p.status, p.all())
	assert.Contains(t, p.stderr.String(), "k3s on server-0 died")
	assert.Contains(t, p.stderr.String(), "no-such-flag")
	assert.FileExists(t, filepath.Join(u.dir, "out", "s", "logs", "server-0.log"))
	u.assertNothingOnEngine(nil)
}

// newUserOfAPrivateEngine skips the test where Docker answers, since k3repro then starts no engine of its own.
func newUserOfAPrivateEngine(t *testing.T) *user {
	if !lab.Private() {
		t.Skip("Docker answers on this machine, so there is no private engine to test")
	}
	return newUserWithoutDocker(t)
}

func TestAFullDiskIsTheMachinesFailure(t *testing.T) {
	t.Parallel()
	u := newUserOfAPrivateEngine(t)
	p := u.finish(u.program("unshare", "--mount", "sh", "-ec",
		`mkdir "$1"; mount -t tmpfs -o size=100m tmpfs "$1"; exec "$0" run healthy`, binary, filepath.Join(u.cache, "engines")))
	assert.Equal(t, 3, p.status, p.all())
	assert.Contains(t, p.stderr.String(), "the engine's disk is full")
}

func TestAPrivateEngineLeavesNothingBehind(t *testing.T) {
	onlyInTestAll(t)
	t.Parallel()
	u := newUserOfAPrivateEngine(t)
	u.reserve(engine.Size{Servers: 1})

	kept := u.startLone(0, "--keep").wait()
	require.Zero(t, kept.status, kept.all())
	assert.NotEmpty(t, u.privateRemains())
	u.reachAndRemoveKept("out")
	assert.Empty(t, u.privateRemains())

	killed := u.startLone(600)
	killed.await(" healthy ")
	killed.signal(syscall.SIGKILL)
	killed.wait()
	assert.NoFileExists(t, filepath.Join(u.dir, "out", "report.json"), "the earlier run's report would pass for this one's")
	assert.Contains(t, u.succeed("clean"), "removed ")
	assert.Empty(t, u.privateRemains())

	orphaned := u.startLone(600)
	orphaned.await(" healthy ")
	pid, err := os.ReadFile(filepath.Join(u.cache, "engines", "0", "pid"))
	require.NoError(t, err)
	enginePID, err := strconv.Atoi(string(pid))
	require.NoError(t, err)
	require.NoError(t, syscall.Kill(enginePID, syscall.SIGKILL))
	assert.Equal(t, 3, orphaned.wait().status, orphaned.all())
	assert.True(t, u.report("out").Scenarios[0].MachineFailure)
	u.succeed("clean")
	assert.Empty(t, u.privateRemains())
}

// privateRemains lists the processes, mounts, containers, volumes and cgroups of the user's private engine.
func (u *user) privateRemains() (remains []string) {
	slot := filepath.Join(u.cache, "engines", "0")
	// A namespace lasts only while a process or a mount holds it, and every process of the engine sees its storage mounted.
	mountTables, _ := filepath.Glob("/proc/[0-9]*/mountinfo")
	for _, table := range mountTables {
		if mounts, _ := os.ReadFile(table); strings.Contains(string(mounts), slot) {
			remains = append(remains, table)
		}
	}
	for _, pattern := range []string{"data/containers/*", "data/volumes/*/_data"} {
		found, _ := filepath.Glob(filepath.Join(slot, pattern))
		remains = append(remains, found...)
	}
	sum := sha256.Sum256([]byte(slot))
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, _ fs.DirEntry, _ error) error {
		if filepath.Base(path) == fmt.Sprintf("k3repro-%x", sum[:4]) {
			remains = append(remains, path)
		}
		return nil
	})
	return remains
}
