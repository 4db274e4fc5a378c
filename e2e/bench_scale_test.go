package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3repro/k3repro/pkg/runner"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// BenchmarkLargeReplica copies a cluster that has outgrown its range, and judges the widening that is enough.
func BenchmarkLargeReplica(b *testing.B) {
	for _, size := range []struct {
		nodes    int
		podRange string
	}{{500, "10.64.0.0/16"}, {5000, "10.64.0.0/12"}} {
		b.Run(fmt.Sprint(size.nodes), func(b *testing.B) {
			u := newUser(b)
			u.write("nodes.json", nodeList(b, size.nodes, netip.MustParsePrefix(size.podRange)))
			u.write("replica.yaml", u.succeed("replicate", "nodes.json", "--cluster-cidr", size.podRange))
			replica, err := runner.Load(filepath.Join(u.dir, "replica.yaml"), nil)
			require.NoError(b, err)
			widen := slices.IndexFunc(replica.Fixes, func(fix scenario.Fix) bool {
				return strings.HasPrefix(string(fix.Name), "widen") && fix.Expected() == scenario.Fixed
			})
			require.GreaterOrEqual(b, widen, 0)

			began, peak := time.Now(), uint64(0)
			p := u.start(u.command("run", "replica.yaml", "--fix", string(replica.Fixes[widen].Name), "--durable=false", "--out", "out"))
			for ticks := time.Tick(2 * time.Second); !p.hasEnded(); {
				peak = max(peak, u.memoryOfNodes(b.Context()))
				select {
				case <-ticks:
				case <-p.done:
				}
			}
			require.Zero(b, p.status, p.all())
			require.EqualValues(b, "cidr-exhaustion", u.report("out").Scenarios[0].Diagnosis.Findings[0].Detector)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(time.Since(began).Seconds(), "s")
			b.ReportMetric(float64(peak)/(1<<20), "MiB-nodes")
			b.ReportMetric(float64(p.peakMemory)/(1<<20), "MiB-k3repro")
		})
	}
}

// nodeList is what kubectl prints of so many Ready nodes. The first ones hold all of the range's /24s.
func nodeList(b *testing.B, count int, podRange netip.Prefix) string {
	list := corev1.NodeList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "List"}}
	longAgo := metav1.NewTime(time.Now().Add(-time.Hour))
	for i := range count {
		node := corev1.Node{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Node"}}
		node.Name, node.CreationTimestamp = fmt.Sprintf("node-%d", i), longAgo
		node.Status.NodeInfo.KubeletVersion = "v1.32.8+k3s1"
		node.Status.Conditions = []corev1.NodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.Now(), LastTransitionTime: longAgo},
		}
		if i == 0 {
			node.Labels = map[string]string{"node-role.kubernetes.io/control-plane": "true"}
		}
		if i < 1<<(24-podRange.Bits()) {
			node.Spec.PodCIDR = fmt.Sprintf("10.%d.%d.0/24", int(podRange.Addr().As4()[1])+i/256, i%256)
			node.Spec.PodCIDRs = []string{node.Spec.PodCIDR}
		}
		list.Items = append(list.Items, node)
	}
	data, err := json.Marshal(list)
	require.NoError(b, err)
	return string(data)
}

// memoryOfNodes sums what the user's containers hold, less the file cache that the kernel can drop, as `docker stats` does.
func (u *user) memoryOfNodes(ctx context.Context) (total uint64) {
	names, _ := u.onEngine()
	for _, name := range names {
		response, err := lab.Docker.ContainerStatsOneShot(ctx, strings.TrimPrefix(name, "/"))
		if err != nil {
			continue // It is a network, or has just been removed.
		}
		var stats container.StatsResponse
		if json.NewDecoder(response.Body).Decode(&stats) == nil {
			memory := stats.MemoryStats
			total += memory.Usage - min(memory.Usage, max(memory.Stats["total_inactive_file"], memory.Stats["inactive_file"]))
		}
		_ = response.Body.Close()
	}
	return total
}
