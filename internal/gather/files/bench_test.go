//go:build unix

package files

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/detectors"
	"github.com/k3repro/k3repro/pkg/detector"
)

// The benchmarks diagnose in a process of their own, as grep runs in one, so
// that its CPU time and peak memory are the kernel's figures. -short divides
// the sizes by eight.
const benchInputVariable = "K3REPRO_BENCH_INPUT"

func TestMain(m *testing.M) {
	path := os.Getenv(benchInputVariable)
	if path == "" {
		os.Exit(m.Run())
	}
	r := New(detector.Signs(detectors.All()))
	if err := r.ReadPath(context.Background(), path, ""); err != nil {
		panic(err)
	}
	ev := r.Evidence()
	diagnosis, err := detector.Diagnose(ev, detectors.All())
	if err != nil {
		panic(err)
	}
	fmt.Printf("%d lines, %d nodes, %d pods, gaps: %d;", ev.Inputs[0].Lines, len(ev.Nodes), len(ev.Pods), len(ev.Gaps))
	for _, finding := range diagnosis.Findings {
		fmt.Print(" ", finding.Detector)
	}
}

type cost struct {
	wall, cpu time.Duration
	peakMB    float64
	output    string
}

func measure(b *testing.B, command *exec.Cmd) cost {
	start := time.Now()
	output, err := command.CombinedOutput()
	require.NoError(b, err, "%s", output)
	state := command.ProcessState
	peak := float64(state.SysUsage().(*syscall.Rusage).Maxrss)
	if runtime.GOOS != "darwin" {
		peak *= 1024
	}
	return cost{time.Since(start), state.UserTime() + state.SystemTime(), peak / 1e6, string(output)}
}

func measureDiagnosis(b *testing.B, path string) cost {
	self, err := os.Executable()
	require.NoError(b, err)
	command := exec.CommandContext(b.Context(), self)
	command.Env = append(os.Environ(), benchInputVariable+"="+path)
	return measure(b, command)
}

func generate(b *testing.B, write func(io.Writer)) string {
	file, err := os.Create(filepath.Join(b.TempDir(), "input"))
	require.NoError(b, err)
	buffered := bufio.NewWriterSize(file, 1<<20)
	write(buffered)
	require.NoError(b, buffered.Flush())
	require.NoError(b, file.Close())
	return file.Name()
}

func scaled(size int) int {
	if testing.Short() {
		return size / 8
	}
	return size
}

var grepPatterns = []string{
	"subnet.env: no such file", "pod cidr not assigned", "no remaining CIDRs", "CIDRNotAvailable", "out of subnets",
	"failed to mark cidr", "no IP addresses available", "already has an IP address", "Failed to initialize CSINode",
	"Node password rejected", "not a member of the etcd", "failed to find interface", "is not accessible",
	"Deployed new agent", "Deleted old agent", "wait for PodCIDR", "doesn't contain", "cannot read all nodes",
	"down-level server", "Wrote flannel subnet file",
}

// BenchmarkJournal compares with grep -cF. Growth is linear if the cost of a
// gigabyte is the same at both sizes.
func BenchmarkJournal(b *testing.B) {
	mixed := func(pods int, matching float64) func(io.Writer, int) int {
		return func(w io.Writer, size int) int { return writeJournal(w, size, pods, matching) }
	}
	for _, mix := range []struct {
		name  string
		write func(w io.Writer, size int) (lines int)
	}{
		{"few-match", mixed(110, 0.001)},
		{"most-match", mixed(110, 0.9)},
		{"most-match-no-pod-twice", mixed(1<<30, 0.9)},
		{"crash-loop", writeCrashLoop},
	} {
		for _, megabytes := range []int{scaled(256), scaled(1024)} {
			b.Run(fmt.Sprintf("%s/%dMB", mix.name, megabytes), func(b *testing.B) {
				var lines int
				path := generate(b, func(w io.Writer) { lines = mix.write(w, megabytes<<20) })
				var ours, grep cost
				for b.Loop() {
					grep = measure(b, exec.CommandContext(b.Context(), "grep", "-cF", strings.Join(grepPatterns, "\n"), path))
					ours = measureDiagnosis(b, path)
				}
				require.Contains(b, ours.output, fmt.Sprintf("%d lines, 0 nodes, 0 pods", lines))
				require.Contains(b, ours.output, "missing-subnet-env")
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(ours.wall.Seconds()/grep.wall.Seconds(), "wall/grep")
				b.ReportMetric(ours.cpu.Seconds()/grep.cpu.Seconds(), "cpu/grep")
				b.ReportMetric(ours.cpu.Seconds()*1024/float64(megabytes), "cpu-s/GB")
				b.ReportMetric(ours.peakMB, "peak-MB")
			})
		}
	}
}

// BenchmarkCluster reads kubectl get nodes,pods -A -o json of a cluster in
// which a node waits. Growth is linear if the cost of a pod is the same at both sizes.
func BenchmarkCluster(b *testing.B) {
	const podsPerNode = 30
	for _, nodes := range []int{scaled(1250), scaled(5000)} {
		pods := nodes * podsPerNode
		b.Run(fmt.Sprintf("%d-nodes/%d-pods", nodes, pods), func(b *testing.B) {
			path := generate(b, func(w io.Writer) { writeCluster(w, nodes, pods) })
			var ours cost
			for b.Loop() {
				ours = measureDiagnosis(b, path)
			}
			require.Contains(b, ours.output, fmt.Sprintf("%d nodes, %d pods, gaps: 0;", nodes, pods))
			require.Contains(b, ours.output, "podcidr-unassigned")
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(ours.cpu.Seconds(), "cpu-s")
			b.ReportMetric(float64(ours.cpu.Microseconds())/float64(pods), "cpu-µs/pod")
			b.ReportMetric(ours.peakMB, "peak-MB")
		})
	}
}
