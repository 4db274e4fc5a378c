package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/internal/lab/engine"
	"github.com/k3repro/k3repro/internal/lab/images"
)

const releasedCommit = "74e8510"

// side is the released k3repro or today's, each with its own node images, on one engine.
type side struct {
	*user
	binary, imageSet string
}

func bothSides(b *testing.B) (released, today side) {
	set, err := images.Choose(b.Context(), lab, image, func(string) {})
	require.NoError(b, err)
	imageSet := images.K3sSet
	if set.Offline() {
		imageSet = images.OfflineSet
	}
	released, today = side{user: newUser(b), imageSet: imageSet}, side{newUser(b), binary, imageSet}
	released.binary = released.installRelease(set.Offline())
	for _, s := range []side{released, today} {
		s.spend("doctor", "--image", imageSet) // It loads the images.
	}
	return released, today
}

// spent is wall time, and the CPU time of the whole machine, which must be otherwise idle.
type spent struct{ wall, cpu float64 }

func (s *spent) add(more spent) { s.wall, s.cpu = s.wall+more.wall, s.cpu+more.cpu }

func (s side) spend(args ...string) spent {
	busy := func() float64 {
		times, err := cpu.TimesWithContext(s.t.Context(), false)
		require.NoError(s.t, err)
		return times[0].User + times[0].Nice + times[0].System + times[0].Irq + times[0].Softirq
	}
	before := busy()
	wall := s.timed(s.program(append([]string{s.binary}, args...)...))
	return spent{wall.Seconds(), busy() - before}
}

func (s side) run(args ...string) spent {
	return s.spend(append([]string{"run", "--image", s.imageSet, "--durable=false", "--out", "out"}, args...)...)
}

func reportRatio(b *testing.B, unit string, released, today float64) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(today/released, unit+"-today/released")
	b.ReportMetric(released, unit+"-released")
	b.ReportMetric(today, unit+"-today")
}

func BenchmarkTrialAgainstTheRelease(b *testing.B) {
	const pairs = 3
	released, today := bothSides(b)
	var before, now spent
	for range pairs {
		before.add(released.run("cidr-exhaustion", "--fix", "delete-dead-node"))
		now.add(today.run("cidr-exhaustion", "--fix", "delete-dead-node"))
	}
	reportRatio(b, "s", before.wall/pairs, now.wall/pairs)
	reportRatio(b, "cpu-s", before.cpu/pairs, now.cpu/pairs)
}

// BenchmarkScenariosAgainstTheRelease times the first twelve scenarios, with all their fixes.
func BenchmarkScenariosAgainstTheRelease(b *testing.B) {
	pattern, err := filepath.Abs("../tools/internal/released/testdata/7883968/scenarios/*.yaml")
	require.NoError(b, err)
	files, err := filepath.Glob(pattern)
	require.NoError(b, err)
	require.Len(b, files, 12)
	released, today := bothSides(b)
	reportRatio(b, "s", released.run(files...).wall, today.run(files...).wall)
}

// BenchmarkCheckAgainstTheRelease checks the same three healthy nodes in turn.
func BenchmarkCheckAgainstTheRelease(b *testing.B) {
	const pairs = 5
	released, today := bothSides(b)
	today.write("cluster.yaml", checkedScenario)
	today.run("cluster.yaml", "--no-fix", "--keep")
	check := func(s side) spent {
		took := s.spend("check", "--hosts", "--yes", "--kubeconfig", filepath.Join(today.dir, "out", checkedName, "kubeconfig"))
		// Neither side is timed while Kubernetes finishes with the other's namespace.
		today.succeed("shell", checkedName, "--node", "server-0", "--",
			"kubectl", "wait", "--for=delete", "namespace", "--selector=k3repro.io/sweep", "--timeout="+time.Minute.String())
		return took
	}
	var before, now spent
	for range pairs {
		before.add(check(released))
		now.add(check(today))
	}
	reportRatio(b, "s", before.wall/pairs, now.wall/pairs)
}

// installRelease builds the release from the repository's history, and gives the user its images.
func (u *user) installRelease(offline bool) (program string) {
	dir, err := engine.CachePath("release-" + releasedCommit)
	require.NoError(u.t, err)
	script := `mkdir -p "$1/source"; git -C .. archive "$2" | tar -xC "$1/source"; make -C "$1/source" build`
	if offline {
		script += " images"
	}
	build := exec.CommandContext(u.t.Context(), "sh", "-ec", script, "sh", dir, releasedCommit)
	build.Env = append(slices.Clone(userEnv), "K3REPRO_CACHE_DIR="+dir)
	output, err := build.CombinedOutput()
	require.NoError(u.t, err, "%s\nA shallow clone needs `git fetch --unshallow`.", output)
	link := filepath.Join(u.cache, "images")
	require.NoError(u.t, os.Remove(link))
	require.NoError(u.t, os.Symlink(filepath.Join(dir, "images"), link))
	return filepath.Join(dir, "source", "bin", "k3repro")
}
