package files

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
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

func TestAConfigInBracesIsReadHoweverItsLinesBreak(t *testing.T) {
	for _, text := range []string{
		`{"cluster-cidr":"10.52.0.0/16","service-cidr":"10.53.0.0/16","node-label":["a=b"]}`,
		"$ cat 50-rancher.yaml\n" + `{"token":"a",` + "\n" + `"cluster-cidr":["10.52.0.0/16"],"service-cidr":"10.53.0.0/16"}`,
		`{ "debug": true, "cluster-cidr": "10.52.0.0/16", "service-cidr": "10.53.0.0/16" }`,
		"{cluster-cidr: 10.52.0.0/16, service-cidr: 10.53.0.0/16}\n",
	} {
		got := only(t, read(t, text).Settings)
		assert.Equal(t, prefixes("10.52.0.0/16"), got.ClusterCIDRs, text)
		assert.Equal(t, prefixes("10.53.0.0/16"), got.ServiceCIDRs, text)
	}
}

func TestOnlyTheConfigsThatK3sReadsCountInAFolder(t *testing.T) {
	for name, counts := range map[string]bool{
		"config.yaml": true, "config.yaml.d/a.yaml": true, "config.yaml.d/b.yml": true, "config.yaml.txt": true, "server-1.yaml": true,
		"config.yaml.bak": false, "config.yaml~": false, "config.yaml.2026-03-01": false, "config.old.yaml": false,
		"config.yaml.d/a.yaml.off": false, "config.yaml.d/old/a.yaml": false, "config.yaml.d.bak/a.yaml": false,
		"etc/rancher/k3s/config.yml": false, "k3s.service.orig": false,
	} {
		folder := t.TempDir()
		file := filepath.Join(folder, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(file), 0o700))
		require.NoError(t, os.WriteFile(file, []byte("cluster-cidr: 10.52.0.0/16\n"), 0o600))
		inFolder, named := New(nil), New(nil)
		require.NoError(t, inFolder.ReadPath(t.Context(), folder, ""))
		require.NoError(t, named.ReadPath(t.Context(), file, ""))
		assert.Equal(t, counts, len(inFolder.Evidence().Settings) == 1, name)
		assert.Equal(t, counts, len(inFolder.Evidence().Gaps) == 0, name)
		assert.Len(t, named.Evidence().Settings, 1, name)
	}
}
