package files

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var otherSettings = []string{
	"secrets-encryption: true", "etcd-expose-metrics: true", "flannel-iface: eth1", "node-name: server-a", "debug: false",
	`write-kubeconfig-mode: "0644"`, "server: https://192.0.2.10:6443", "cluster-dns: 10.53.0.10", "disable: traefik,servicelb",
	"tls-san:\n  - api.example.com\n  - 192.0.2.10", "kubelet-arg:\n- max-pods=250", `etcd-snapshot-schedule-cron: "0 */5 * * *"`,
	"data-dir: /var/lib/rancher/k3s", "node-label: [zone=a, tier=b]", "", "# cluster-cidr: 10.1.0.0/16", "# The ranges are ours.",
	"# k3s server --cluster-cidr 10.2.0.0/16 --node-ip 192.0.2.99",
}

// rangeForms are ways to write a key with an IPv4 and an IPv6 range.
var rangeForms = []string{
	"%s: %s,%s", `%s: "%s,%s"`, "%s: '%s,%s'", "%s: %s,%s  # was 10.3.0.0/16", "%s:   %s,%s\t", `"%s": "%s,%s"`, "%s : %s,%s",
	"%s:\n  - %s\n  - %s", "%s:\n- %s\n# IPv6\n- %s", `%s: ["%s", "%s"]`, "%s: [\n  \"%s\",\n  \"%s\"\n]",
	"%s:\n  %s,%s", "%s: >-\n  %s,%s", "%s: |\n  %s,\n  %s",
}

func TestAPlainConfigIsNeverMisread(t *testing.T) {
	random := rand.New(rand.NewPCG(18, 5))
	r := New(nil)
	var texts []string
	var want [][2][]string
	for i := range 600 {
		var entries []string
		var ranges [2][]string
		for k, key := range []string{"cluster-cidr", "service-cidr"} {
			ranges[k] = []string{fmt.Sprintf("10.%d.0.0/%d", 4*random.IntN(64), 14+random.IntN(10)), fmt.Sprintf("fd00:%x::/56", 1+random.IntN(999))}
			if random.IntN(2) == 0 {
				ranges[k] = ranges[k][:1]
				entries = append(entries, key+": "+ranges[k][0])
			} else {
				entries = append(entries, fmt.Sprintf(rangeForms[random.IntN(len(rangeForms))], key, ranges[k][0], ranges[k][1]))
			}
		}
		for _, other := range random.Perm(len(otherSettings))[:random.IntN(2+i%12)] {
			entries = append(entries, otherSettings[other])
		}
		random.Shuffle(len(entries), func(a, b int) { entries[a], entries[b] = entries[b], entries[a] })
		frames := []string{"%s", "%s\n", "---\n%s\n", "$ cat config.yaml\n%s\n$ ip route\n", "Here it is:\n```yaml\n%s\n```\nAny ideas?"}
		text := fmt.Sprintf(frames[random.IntN(len(frames))], strings.Join(entries, "\n"))
		require.NoError(t, r.Read(t.Context(), Origin{Name: fmt.Sprint(i)}, strings.NewReader(text)))
		texts, want = append(texts, text), append(want, ranges)
	}
	settings := r.Evidence().Settings
	require.Len(t, settings, len(texts))
	for i, got := range settings {
		assert.Equal(t, prefixes(want[i][0]...), got.ClusterCIDRs, texts[i])
		assert.Equal(t, prefixes(want[i][1]...), got.ServiceCIDRs, texts[i])
		assert.Empty(t, got.NodeIPs, texts[i])
	}
}

func TestAConfigThatDoesNotParseKeepsItsRanges(t *testing.T) {
	for _, text := range []string{
		"cluster-cidr: 10.52.0.0/16,fd00:52::/56\nservice-cidr: 10.53.0.0/16,fd00:53::/112\nthanks",
		"cluster-cidr: 10.52.0.0/16,fd00:52::/56\nservice-cidr: 10.53.0.0/16,fd00:53::/112\ntoken: ***",
		wrapHard("cluster-cidr: 10.52.0.0/16,fd00:52::/56\nservice-cidr: 10.53.0.0/16,fd00:53::/112", 38),
	} {
		got := only(t, read(t, text).Settings)
		assert.Equal(t, prefixes("10.52.0.0/16", "fd00:52::/56"), got.ClusterCIDRs, text)
		assert.Equal(t, prefixes("10.53.0.0/16", "fd00:53::/112"), got.ServiceCIDRs, text)
	}
}
