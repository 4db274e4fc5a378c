package stock

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// BenchmarkStockGrowsLinearly takes stock twice and words the differences, after a fix that labels every Node.
// Linear growth gives a ratio of about 10.
func BenchmarkStockGrowsLinearly(b *testing.B) {
	const rounds = 5
	cluster := func(count int, label string) Cluster {
		nodes := make([]string, count)
		for i := range nodes {
			nodes[i] = fmt.Sprintf(`Node {metadata: {name: n%d, labels: {pool: %s}}, spec: {podCIDR: 10.%d.%d.0/24}}`, i, label, i/256, i%256)
		}
		return Cluster{Config: fakeAPI(b, nodes...)}
	}
	seconds := func(count int) float64 {
		first, second := cluster(count, "old"), cluster(count, "new")
		began := time.Now()
		for range rounds {
			before, err := Take(b.Context(), first)
			require.NoError(b, err)
			after, err := Take(b.Context(), second)
			require.NoError(b, err)
			require.Len(b, Describe(Compare(before, after)), count)
		}
		return time.Since(began).Seconds() / rounds
	}
	seconds(1) // The masking compiles its patterns at its first use.
	small, large := seconds(500), seconds(5000)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(small, "s-500")
	b.ReportMetric(large, "s-5000")
	b.ReportMetric(large/small, "5000/500")
}
