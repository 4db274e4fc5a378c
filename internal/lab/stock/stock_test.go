package stock

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/k3repro/k3repro/internal/k3s"
)

func TestWhatAHealthyClusterChangesByItselfIsLeftOut(t *testing.T) {
	objects := func(n int) Stock {
		var all []string
		for _, object := range []string{
			`Node {metadata: {name: a, resourceVersion: "%[1]d", annotations: {k3s.io/node-args: "%[1]d", flannel.alpha.coreos.com/backend-data: "%[1]d"}},
			   spec: {taints: [{key: node.kubernetes.io/not-ready%[1]d}]}, status: {phase: "%[1]d"}}`,
			`Pod {metadata: {name: bare-%d, namespace: default, labels: {app: web, pod-template-hash: a}}}`,
			`Pod {metadata: {name: done-%d, namespace: default}, status: {phase: Succeeded}}`,
			`Pod {metadata: {name: on-host-%d, namespace: default}, spec: {hostNetwork: true}}`,
			`Event {metadata: {name: e%d, namespace: default}}`,
			`Secret {metadata: {name: agent-%d.node-password.k3s, namespace: kube-system}}`,
			`Secret {metadata: {name: k3s-serving, namespace: kube-system}, data: {tls.crt: "%d"}}`,
			`Secret {metadata: {name: owned-%d, namespace: default, ownerReferences: [{controller: true}]}}`,
			`ConfigMap {metadata: {name: coredns, namespace: kube-system}, data: {NodeHosts: "%d"}}`,
			`ConfigMap {metadata: {name: kube-root-ca.crt, namespace: new-%d}}`,
			`Service {metadata: {name: sweep-%d, namespace: k3repro, labels: {k3repro.io/sweep: a}}, spec: {ports: [{nodePort: 30001}]}}`,
		} {
			all = append(all, fmt.Sprintf(object, n))
		}
		return ofObjects(t, all...)
	}
	assert.Empty(t, told(objects(1), objects(2)))
	assert.Empty(t, objects(1).Ports)
	assert.Equal(t, map[string][]labels.Set{"default": {{"app": "web"}}}, objects(1).Pods)

	node := func(n int) Stock {
		node := fakeNode{
			"iptables": `*filter
				:INPUT ACCEPT [%[1]d:0]
				:KUBE-POD-FW-%[1]d - [0:0]
				-A FORWARD -m comment --comment "kube-router netpol - %[1]d" -j KUBE-ROUTER-FORWARD
				-A FORWARD -m comment --comment "rule %[1]d to explicitly ACCEPT traffic" -m mark --mark 0x20000/0x20000 -j ACCEPT
				-A FORWARD -m comment --comment "flanneld forward %[1]d" -j FLANNEL-FWD
				-A KUBE-POD-FW-%[1]d -j REJECT
				-A CNI-DN-%[1]d -j DNAT
				-A DOCKER_OUTPUT -j DNAT --to-destination 127.0.0.11:%[1]d
				COMMIT`,
			"nft":                       "table ip filter {\nchain INPUT {\nxt match %[1]d\n}\n}\ntable ip kube-proxy {\nchain service-%[1]d {\ndrop\n}\n}",
			"links":                     "%[1]d: eth0@if%[1]d: <UP> mtu 1500 qdisc noqueue\n4: veth%[1]d@if2: <UP> mtu 1450\n5: flannel.%[1]d: <UP> mtu 1450",
			"routes":                    "10.42.%[1]d.0/24 dev cni0 proto kernel scope link\n10.42.1%[1]d.0/24 via 10.42.1%[1]d.0 dev flannel.1 onlink",
			"/etc/boot.d/firewall":      "export LC_K3REPRO_JOB=A%d\ntrue",
			"sysctls":                   "net/netfilter/nf_conntrack_count:%d",
			"units":                     "user@%d.service loaded active running",
			"/etc/rancher/k3s/k3s.yaml": "%d",
		}
		for name, text := range node {
			node[name] = fmt.Sprintf(text, n)
		}
		return ofNode(t, node)
	}
	assert.Empty(t, told(node(1), node(2)))
}

func TestChangesToObjects(t *testing.T) {
	before := ofObjects(t,
		`Node {metadata: {name: a}, spec: {}}`,
		`Secret {metadata: {name: login, namespace: shop}, data: {note: Zmlyc3Q=}}`,
		`ConfigMap {metadata: {name: going, namespace: shop}}`,
		`ConfigMap {metadata: {name: web, namespace: shop}, data: {conf: "a\nb\n"}}`)
	after := ofObjects(t,
		`Node {metadata: {name: a}, spec: {unschedulable: true}}`,
		`Secret {metadata: {name: login, namespace: shop}, data: {note: c2Vjb25k}}`,
		`ConfigMap {metadata: {name: going, namespace: shop, deletionTimestamp: "2026-01-01T00:00:00Z"}}`,
		`ConfigMap {metadata: {name: web, namespace: shop}, data: {conf: "a\nc\n"}}`,
		`Service {metadata: {name: web, namespace: shop}, spec: {ports: [{nodePort: 30080, protocol: TCP}]}}`,
		`PersistentVolume {metadata: {name: db}, spec: {hostPath: {path: /data/db/}}}`,
		`PersistentVolume {metadata: {name: logs}, spec: {hostPath: {path: /var/log}}}`)
	assert.Equal(t, `removed ConfigMap shop/going
changed ConfigMap shop/web
-    b
+    c
changed Node a
-spec: {}
+spec:
+  unschedulable: true
added PersistentVolume db
added PersistentVolume logs
changed Secret shop/login
added Service shop/web
`, told(before, after))
	assert.Equal(t, []string{"/data/db"}, after.Volumes())
	assert.Equal(t, map[Port]bool{{API, "tcp", 30080}: true}, after.Ports)
}

func TestChangesToNodes(t *testing.T) {
	before := fakeNode{
		"volumes":                      "planted /data\ndata /data\nplanted /idle",
		"units":                        "firewalld.service loaded active running",
		"sysctls":                      "net/ipv4/ip_forward:1",
		"links":                        "2: eth0@if9: <BROADCAST,UP> mtu 1500 qdisc noqueue",
		"/etc/rancher/k3s/config.yaml": "debug: false\n",
		"/etc/k3s.env":                 "A=first-value\n",
	}
	after := fakeNode{
		"volumes":                      "data /data\nplanted /idle\ndata /idle",
		"sysctls":                      "net/ipv4/ip_forward:0",
		"links":                        "2: eth0@if9: <BROADCAST,UP> mtu 1400 qdisc noqueue",
		"iptables":                     "*filter\n:INPUT DROP [0:0]\n-A INPUT -p tcp --dport 22 -j ACCEPT\nCOMMIT",
		"nft":                          "table inet own {\nchain input {\ntype filter hook input priority filter; policy accept;\nudp dport 8472 drop\n}\n}",
		"tcp":                          "0: 0100007F:2808 0:0 0A\n1: 00000000:0016 0:0 0A\n2: 0200A8C0:0017 0:0 01",
		"/etc/rancher/k3s/config.yaml": "debug: true\ntoken: K10abcdef0123456789\n",
		"/etc/k3s.env":                 "A=second-value\n",
		"/etc/systemd/system/multi-user.target.wants/ufw.service": "",
	}
	now := ofNodes(t, map[string]fakeNode{"a": after, "b": after, "new": after})
	assert.Equal(t, `removed the data in /data on a and b
changed file /etc/k3s.env on a and b
changed file /etc/rancher/k3s/config.yaml on a and b
-debug: false
+debug: true
+token: ********
changed unit ufw.service on a and b
+enabled
changed the rules of iptables filter on a and b
+-P INPUT DROP
+-A INPUT -p tcp --dport 22 -j ACCEPT
changed the rules of nft inet own on a and b
+input: udp dport 8472 drop
changed unit firewalld.service on a and b
-active
changed link eth0 on a and b
-mtu 1500
+mtu 1400
changed sysctl net.ipv4.ip_forward on a and b
-1
+0
`, told(ofNodes(t, map[string]fakeNode{"a": before, "b": before, "gone": before}), now))
	assert.Equal(t, map[Port]bool{{"a", "tcp", 22}: true}, ofNode(t, after).Ports)
}

func TestAVPNsAddressesAndRoutes(t *testing.T) {
	const link, rule = "5: wg0: <POINTOPOINT,UP> mtu 1420 qdisc noqueue", "5270:\tfrom all lookup 52"
	differences := Compare(ofNode(t, fakeNode{
		"links": link, "addresses": "5: wg0    inet 10.8.0.2/24 scope global wg0", "routing": rule,
		"routes": `10.0.0.0/8 dev wg0 table 52 scope link
			10.8.0.0/24 dev wg0 proto kernel scope link src 10.8.0.2
			local 10.8.0.2 dev wg0 table local proto kernel scope host src 10.8.0.2
			broadcast 10.8.0.255 dev wg0 table local scope link src 10.8.0.2`,
	}), ofNode(t, fakeNode{"links": link, "routing": rule}))
	require.Len(t, differences, 2)
	assert.Equal(t, "wg0", differences[0].EndedVPN())
	name, destinations := differences[1].UnroutedVPN()
	assert.Equal(t, "wg0", name)
	assert.Equal(t, []string{"10.0.0.0/8", "10.8.0.0/24"}, destinations)
}

func TestAVPNsRouteNeedsARuleForItsTable(t *testing.T) {
	const usual, mainTable = "5270:\tfrom all lookup 52", "\n32766:\tfrom all lookup main"
	withRules := func(rules string) Stock {
		return ofNode(t, fakeNode{"routing": rules, "routes": `192.168.50.0/24 dev wg0 table 52 scope link
			default via 172.28.0.1 dev eth0
			192.168.60.0/24 \	nexthop dev wg0 weight 1 \	nexthop dev wg1 weight 1`})
	}
	for rules, isLost := range map[string]bool{
		"5270:\tfrom all lookup 520":                                    true,
		"5000:\tfrom all lookup main\n" + usual:                         true,
		"5000:\tfrom all to 192.168.0.0/16 lookup main\n" + usual:       true,
		"5270:\tfrom 10.8.0.2 lookup 52":                                true,
		"5270:\tfrom all to 192.168.50.0/25 lookup 52":                  true,
		"5270:\tfrom all to 192.168.0.0/16 lookup 52":                   false,
		"5000:\tfrom all to 10.42.0.0/16 lookup main\n" + usual:         false,
		"5210:\tfrom all fwmark 0x80000/0xff0000 lookup main\n" + usual: false,
		"5000:\tfrom all lookup main suppress_prefixlength 0\n" + usual: false,
		"32000:\tnot from all fwmark 0xca6c lookup 52":                  false,
	} {
		lost := unrouted(withRules(usual+mainTable), withRules(rules+mainTable))
		if isLost {
			assert.Equal(t, []string{"192.168.50.0/24"}, lost, rules)
		} else {
			assert.Empty(t, lost, rules)
		}
	}
}

func TestARouteForSomePacketsReplacesNoRouteForAll(t *testing.T) {
	const forSome, forAll = "default dev wg0 table 100", "192.168.50.0/24 dev wg0"
	with := func(routes string) Stock {
		return ofNode(t, fakeNode{"routes": routes, "routing": "100:\tfrom 10.8.0.2 lookup 100"})
	}
	assert.Equal(t, []string{"192.168.50.0/24"}, unrouted(with(forSome+"\n"+forAll), with(forSome)))
	assert.Equal(t, []string{"default"}, unrouted(with(forSome+"\n"+forAll), with(forAll)))
	assert.Empty(t, unrouted(with(forSome), with(forSome+"\n"+forAll)))
}

func unrouted(before, after Stock) (all []string) {
	for _, d := range Compare(before, after) {
		_, destinations := d.UnroutedVPN()
		all = append(all, destinations...)
	}
	return all
}

func TestEachVariableOfTheNodeScriptIsSet(t *testing.T) {
	for _, used := range regexp.MustCompile(`\$\{?([a-z]\w*)`).FindAllStringSubmatch(nodeScript, -1) {
		assert.Regexp(t, `\b`+used[1]+`=|for `+used[1]+` in`, nodeVariables+nodeScript)
	}
}

func TestALongDiffBeginsWithWhatTheUserAskedFor(t *testing.T) {
	const own = "-A ufw-user-input -p udp --dport 8472 -j DROP"
	enabled := ofNode(t, fakeNode{"iptables": "*filter\n" + strings.Repeat("-A ufw-before-input -j DROP\n", 100) + own})
	differences := Compare(ofNode(t, fakeNode{}), enabled)
	require.Len(t, differences, 1)
	assert.Equal(t, own, differences[0].Rule())
	lines := strings.Split(Describe(differences)[0].Diff, "\n")
	assert.Equal(t, []string{"+" + own, "and 41 more lines"}, []string{lines[0], lines[len(lines)-1]})
}

func TestWhatARestartUndid(t *testing.T) {
	const reject, flannel, accept = "-A FORWARD -j REJECT\n", "-A FORWARD -j FLANNEL-FWD\n", "-A INPUT -j ACCEPT\n"
	rules := func(lines string) Stock { return ofNode(t, fakeNode{"iptables": "*filter\n" + lines + "COMMIT"}) }
	for name, test := range map[string]struct {
		before, after, later string
		undone               bool
	}{
		"it holds":                      {reject, accept, accept, false},
		"a rule is back":                {reject, accept, accept + reject, true},
		"one of two rules is gone":      {"", accept + reject, accept, true},
		"the order is as before":        {reject + flannel, flannel + reject, reject + flannel, true},
		"the same rules in a new order": {flannel, flannel + reject, reject + flannel, false},
		"a third value":                 {"-A INPUT -j LOG\n", accept, reject, false},
	} {
		differences := Compare(rules(test.before), rules(test.after))
		require.Len(t, differences, 1, name)
		assert.Equal(t, test.undone, differences[0].IsUndoneIn(rules(test.later)), name)
		assert.False(t, differences[0].IsUndoneIn(New()), "a node that was not read says nothing")
		assert.Contains(t, differences[0].Rule(), "-A ")
		assert.Contains(t, Describe(differences)[0].Diff, "+-A ")
	}
}

func TestASourceThatCannotBeReadIsNotTakenForEmpty(t *testing.T) {
	cutShort := func(context.Context, io.Reader, io.Writer, io.Writer, ...string) error { return nil }
	before := ofNode(t, fakeNode{"volumes": "planted /data"})
	after, err := Take(t.Context(), Cluster{Nodes: map[string]Shell{"a": cutShort}})
	require.ErrorContains(t, err, "a: its files could not be listed")
	require.ErrorContains(t, err, "the API: it does not answer")
	assert.Empty(t, Compare(before, after))
	assert.Equal(t, []string{"a", API}, NotCompared(before, after))
}

func TestOnlyPodsFromBeforeAChangeAreStale(t *testing.T) {
	changed := Compare(ofObjects(t), ofObjects(t, `ConfigMap {metadata: {name: web, namespace: shop, creationTimestamp: "2026-01-01T00:00:10Z"}}`))
	pod := func(name string, second int) corev1.Pod {
		source := corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: "web"}}}
		return corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{
				Name: name, Namespace: "shop", CreationTimestamp: metav1.Date(2026, 1, 1, 0, 0, second, 0, time.UTC),
				OwnerReferences: []metav1.OwnerReference{{Controller: new(name != "bare")}},
			},
			Spec: corev1.PodSpec{Volumes: []corev1.Volume{{VolumeSource: source}}}, Status: corev1.PodStatus{Phase: corev1.PodRunning},
		}
	}
	readers := StaleReaders(changed, []corev1.Pod{pod("bare", 1), pod("old", 10), pod("new", 11)})
	require.Len(t, readers, 1)
	assert.Equal(t, "old", readers[0].Pod.Name)
}

func TestProvisioningCopiesTheSetupAndNotTheIdentity(t *testing.T) {
	taken := ofNodes(t, map[string]fakeNode{
		"old": {"/etc/boot.d/mtu": "1400", "/etc/group": "root", "/etc/rancher/node/password": "a", k3s.ConfigFile: "node-name: old\ndebug: true"},
		"new": {"/etc/group": "root", "/etc/rancher/node/password": "b"},
	})
	copied := func(isAgent bool) map[string]string {
		archive, err := taken.Provisioning("old", isAgent, "new")
		require.NoError(t, err)
		files := map[string]string{}
		for reader := tar.NewReader(bytes.NewReader(archive)); ; {
			header, err := reader.Next()
			if errors.Is(err, io.EOF) {
				return files
			}
			require.NoError(t, err)
			data, _ := io.ReadAll(reader)
			files[header.Name] = string(data)
		}
	}
	assert.Equal(t, map[string]string{"etc/boot.d/mtu": "1400", "etc/rancher/k3s/config.yaml": "node-name: new\ndebug: true"}, copied(true))
	assert.Equal(t, map[string]string{"etc/boot.d/mtu": "1400"}, copied(false))
}
