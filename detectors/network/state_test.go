package network_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/detectors"
	"github.com/k3repro/k3repro/internal/gather/files"
	"github.com/k3repro/k3repro/internal/report/findings"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// nodes are a server and two agents. Node i has the address 192.168.5.1i and the subnet 10.42.i.0/24.
var nodes = []string{"s0", "w1", "w2"}

const healthyHost = `$ ip -d addr
1: lo: <LOOPBACK,UP,LOWER_UP> mtu 65536 qdisc noqueue state UNKNOWN
    inet 127.0.0.1/8 scope host lo
2: eth0: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 1500 qdisc fq_codel state UP
    inet 192.168.5.1@/24 scope global eth0
3: flannel.1: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 1450 qdisc noqueue state UNKNOWN
    link/ether 02:00:00:00:00:0@ brd ff:ff:ff:ff:ff:ff
    vxlan id 1 local 192.168.5.1@ dev eth0 srcport 0 0 dstport 8472 nolearning
    inet 10.42.@.0/32 scope global flannel.1
4: cni0: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 1450 qdisc noqueue state UP
    inet 10.42.@.1/24 scope global cni0
5: veth1@if2: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 1450 qdisc noqueue master cni0 state UP
$ ip route show table all
default via 192.168.5.1 dev eth0
10.42.@.0/24 dev cni0 proto kernel scope link src 10.42.@.1
192.168.5.0/24 dev eth0 proto kernel scope link src 192.168.5.1@
ROUTES$ ip rule
0:	from all lookup local
32766:	from all lookup main
$ ip neigh
NEIGHBOURS$ bridge fdb
FDB$ sysctl -a
net.ipv4.ip_forward = 1
net.ipv4.conf.cni0.forwarding = 1
net.ipv4.conf.flannel/1.forwarding = 1
net.bridge.bridge-nf-call-iptables = 1
$ iptables-save -c
*nat
:PREROUTING ACCEPT [0:0]
:KUBE-SERVICES - [0:0]
:FLANNEL-POSTRTG - [0:0]
[9:540] -A PREROUTING -j KUBE-SERVICES
[9:540] -A POSTROUTING -j FLANNEL-POSTRTG
[9:540] -A FLANNEL-POSTRTG -s 10.42.0.0/16 ! -d 224.0.0.0/4 -j MASQUERADE
COMMIT
*filter
:INPUT ACCEPT [0:0]
:FORWARD ACCEPT [0:0]
:OUTPUT ACCEPT [0:0]
:FLANNEL-FWD - [0:0]
[9:540] -A FORWARD -j FLANNEL-FWD
[9:540] -A FLANNEL-FWD -s 10.42.0.0/16 -j ACCEPT
[9:540] -A FLANNEL-FWD -d 10.42.0.0/16 -j ACCEPT
COMMIT
`

func hostText(own int) string {
	var routes, neighbours, fdb string
	for peer := range nodes {
		if peer != own {
			routes += fmt.Sprintf("10.42.%[1]d.0/24 via 10.42.%[1]d.0 dev flannel.1 onlink\n", peer)
			neighbours += fmt.Sprintf("10.42.%[1]d.0 dev flannel.1 lladdr 02:00:00:00:00:0%[1]d PERMANENT\n", peer)
			fdb += fmt.Sprintf("02:00:00:00:00:0%[1]d dev flannel.1 dst 192.168.5.1%[1]d self permanent\n", peer)
		}
	}
	return strings.NewReplacer("@if", "@if", "@", fmt.Sprint(own), "ROUTES", routes, "NEIGHBOURS", neighbours, "FDB", fdb).Replace(healthyHost)
}

// planted is a fault on one node, with the attempts that it fails.
type planted struct {
	// edits are pairs of old and new text in the captures of w1, or of the node in on.
	edits  []string
	on     string
	change func(*evidence.Evidence)
	fails  func(evidence.SweepAttempt) bool
	detail string
	// want gives each error and warning as "SEVERITY DETECTOR/REASON", with "<" before one that has a cause.
	want        []string
	says, never string
}

func (p planted) evidence(t *testing.T) *evidence.Evidence {
	reader := files.New(detector.Signs(detectors.All()))
	for i, name := range nodes {
		text := hostText(i)
		if name == p.on || p.on == "" && name == "w1" {
			for pair := range slices.Chunk(p.edits, 2) {
				require.Contains(t, text, pair[0])
				text = strings.Replace(text, pair[0], pair[1], 1)
			}
		}
		require.NoError(t, reader.ReadGiven(t.Context(), files.Origin{Name: name, Node: name}, strings.NewReader(text)))
	}
	ev := reader.Evidence()
	ev.CollectedAt, ev.Complete = time.Date(2025, 6, 1, 12, 0, 0, 0, time.UTC), []evidence.List{evidence.NodeList, evidence.PodList}
	ev.Settings = []evidence.Setting{{Origin: evidence.FromK3sServer, ClusterCIDRs: []netip.Prefix{netip.MustParsePrefix("10.42.0.0/16")}}}
	ev.Pods = []evidence.Pod{{Namespace: "kube-system", Name: "coredns-1", Node: "s0", Status: "Running", Ready: true}}
	for i, name := range nodes {
		address := netip.MustParseAddr(fmt.Sprint("192.168.5.1", i))
		ev.Nodes = append(ev.Nodes, evidence.Node{
			Name: name, Server: i == 0, Readiness: evidence.Ready, KubeletVersion: "v1.32.3+k3s1", InternalIPs: []netip.Addr{address},
			PodCIDRsSeen: true, PodCIDRs: []netip.Prefix{netip.MustParsePrefix(fmt.Sprintf("10.42.%d.0/24", i))},
			Flannel: &evidence.FlannelNode{Backend: "vxlan", PublicIP: address, VtepMAC: fmt.Sprint("02:00:00:00:00:0", i)},
		})
		ev.Hosts[i].Captured = []evidence.Capture{
			evidence.CaptureAddresses, evidence.CaptureRoutes, evidence.CaptureNeighbours, evidence.CaptureFDB, evidence.CaptureIPTables,
			evidence.CaptureSysctls,
		}
		ev.Sweep = append(ev.Sweep, p.attemptsFrom(name)...)
	}
	if p.change != nil {
		p.change(ev)
	}
	return ev
}

func (p planted) attemptsFrom(node string) []evidence.SweepResult {
	attempts := []evidence.SweepAttempt{
		{Check: evidence.SweepNewWorkload},
		{Check: evidence.SweepEgress},
		{Check: evidence.SweepPodToAPI},
		{Check: evidence.SweepDNS, Part: evidence.SweepServiceName},
		{Check: evidence.SweepDNS, Part: evidence.SweepOutsideName},
	}
	for _, peer := range nodes {
		for _, check := range []evidence.SweepCheck{evidence.SweepPodTraffic, evidence.SweepNewService, evidence.SweepNodeToPod} {
			attempts = append(attempts, evidence.SweepAttempt{Check: check, To: peer})
		}
		if peer != node {
			attempts = append(attempts,
				evidence.SweepAttempt{Check: evidence.SweepLargePackets, To: peer}, evidence.SweepAttempt{Check: evidence.SweepUDP, To: peer})
		}
	}
	var results []evidence.SweepResult
	for _, attempt := range attempts {
		attempt.From = node
		result := evidence.SweepResult{SweepAttempt: attempt, Status: evidence.SweepPassed}
		if p.fails != nil && p.fails(attempt) {
			result.Status, result.Detail = evidence.SweepFailed, p.detail
		}
		results = append(results, result)
	}
	return results
}

// between fails a check both ways between w1 and some peers.
func between(check evidence.SweepCheck, peers ...string) func(evidence.SweepAttempt) bool {
	return func(a evidence.SweepAttempt) bool {
		return a.Check == check && (a.From == "w1" && slices.Contains(peers, a.To) || a.To == "w1" && slices.Contains(peers, a.From))
	}
}

func from(check evidence.SweepCheck, senders ...string) func(evidence.SweepAttempt) bool {
	return func(a evidence.SweepAttempt) bool { return a.Check == check && slices.Contains(senders, a.From) }
}

func outsideNames(a evidence.SweepAttempt) bool { return a.Part == evidence.SweepOutsideName }

func firstInForward(rule string) []string {
	const flannel = "[9:540] -A FORWARD -j FLANNEL-FWD"
	return []string{flannel, rule + "\n" + flannel}
}

func appended(text string) []string {
	const last = "-d 10.42.0.0/16 -j ACCEPT\nCOMMIT\n"
	return []string{last, last + text}
}

func run(t *testing.T, faults map[string]planted) {
	for name, p := range faults {
		t.Run(name, func(t *testing.T) {
			diagnosis, err := detector.Diagnose(p.evidence(t), detectors.All())
			require.NoError(t, err)
			var printed strings.Builder
			findings.Write(&printed, diagnosis)
			var got []string
			for _, f := range diagnosis.Findings {
				if f.CausedBy != "" {
					got = append(got, fmt.Sprintf("< %s/%s", f.Detector, f.Reason))
				} else if f.Severity != detector.Info {
					got = append(got, fmt.Sprintf("%s %s/%s", f.Severity, f.Detector, f.Reason))
				}
			}
			for _, short := range diagnosis.NotChecked {
				assert.False(t, short.Crashed, short.Reason)
			}
			assert.ElementsMatch(t, p.want, got, printed.String())
			assert.Contains(t, strings.Join(strings.Fields(printed.String()), " "), p.says)
			if p.never != "" {
				assert.NotContains(t, printed.String(), p.never)
			}
		})
	}
}

const (
	cutOff    = "< pod-traffic-failing/across-nodes"
	lostLarge = "< pod-traffic-failing/large-packets"
)

var (
	allPeers = between(evidence.SweepPodTraffic, "s0", "w2")
	onePeer  = between(evidence.SweepPodTraffic, "w2")
	large    = between(evidence.SweepLargePackets, "s0", "w2")
)

func TestForwarding(t *testing.T) {
	byRule := []string{"error forward-dropped/firewall-rule", cutOff}
	run(t, map[string]planted{
		"a healthy cluster": {},
		"a reject": {
			edits: firstInForward("[3:180] -A FORWARD -j REJECT"), fails: allPeers, want: byRule,
			says: "iptables -t filter -I FORWARD -s 10.42.0.0/16 -j ACCEPT",
		},
		"a drop of one peer's subnet": {edits: firstInForward("[3:180] -A FORWARD -s 10.42.2.0/24 -j DROP"), fails: onePeer, want: byRule},
		"a drop of replies": {
			edits: firstInForward("[3:180] -A FORWARD -m conntrack --ctstate ESTABLISHED -j DROP"), fails: allPeers, want: byRule, says: "replies",
		},
		"a drop of the port that was tried": {
			edits: firstInForward("[3:180] -A FORWARD -p tcp -m tcp --dport 8080 -j DROP"), fails: allPeers, want: byRule,
		},
		"a drop of another port": {
			edits: firstInForward("[3:180] -A FORWARD -p tcp -m tcp --dport 25 -j DROP"), fails: allPeers,
			want: []string{"error pod-traffic-failing/across-nodes"},
		},
		"the raw table": {
			edits: appended("*raw\n:PREROUTING ACCEPT [0:0]\n[3:180] -A PREROUTING -i flannel.1 -j DROP\nCOMMIT\n"),
			fails: allPeers, want: byRule, says: "chain PREROUTING of the raw table",
		},
		"nft": {
			edits: appended("$ nft list ruleset\ntable inet site {\n\tchain pass {\n\t\ttype filter hook forward priority 10; policy drop;\n\t}\n}\n"),
			fails: allPeers, want: byRule, says: "nft insert rule inet site pass ip saddr 10.42.0.0/16 accept",
		},
		"UDP alone": {
			edits: firstInForward("[3:180] -A FORWARD -p udp -j DROP"), fails: between(evidence.SweepUDP, "s0", "w2"),
			want: []string{"error forward-dropped/firewall-rule", "< pod-traffic-failing/udp"},
		},
		"the way out": {
			edits: firstInForward("[3:180] -A FORWARD -o eth0 ! -d 192.168.5.0/24 -j DROP"), fails: from(evidence.SweepEgress, "w1"),
			want: []string{"error forward-dropped/firewall-rule", "< pod-traffic-failing/egress"},
		},
		"a server's own port": {
			on: "s0", edits: firstInForward("[3:180] -A INPUT -i cni0 -j DROP"), fails: from(evidence.SweepPodToAPI, "s0"),
			want: []string{"error forward-dropped/firewall-rule", "< service-unreachable/api"},
		},
		"a rule that traffic gets past": {edits: firstInForward("[0:0] -A FORWARD -j DROP")},
		"a rule, and no traffic sent": {
			edits: firstInForward("[0:0] -A FORWARD -j DROP"), change: func(ev *evidence.Evidence) { ev.Sweep = nil },
			want: []string{"warning forward-dropped/firewall-rule"},
		},
		"ip_forward": {
			edits: []string{"ip_forward = 1", "ip_forward = 0", "cni0.forwarding = 1", "cni0.forwarding = 0"}, fails: allPeers,
			want: []string{"error forward-dropped/forwarding-off", cutOff}, says: "net.ipv4.ip_forward is 0 on node w1",
		},
		"one device's forwarding": {
			edits: []string{"flannel/1.forwarding = 1", "flannel/1.forwarding = 0"}, fails: allPeers,
			want: []string{"error forward-dropped/forwarding-off", cutOff}, says: "sysctl -w net.ipv4.conf.flannel/1.forwarding=1",
		},
	})
}

func TestMTU(t *testing.T) {
	lower := func(device string, was, now int) []string {
		const flags = ": <BROADCAST,MULTICAST,UP,LOWER_UP> mtu "
		return []string{fmt.Sprint(device, flags, was), fmt.Sprint(device, flags, now)}
	}
	narrow := func(reason string) []string { return []string{"error mtu-mismatch/" + reason, lostLarge} }
	run(t, map[string]planted{
		"the uplink": {edits: lower("eth0", 1500, 1300), fails: large, want: narrow("uplink"), says: "ip link set dev eth0 mtu 1500"},
		"the tunnel": {
			edits: lower("flannel.1", 1450, 1200),
			fails: large, want: narrow("pod-device"), says: "flannel.1 on node w1 has MTU 1200",
		},
		"the bridge": {edits: lower("cni0", 1450, 1200), fails: large, want: narrow("pod-device")},
		"a route":    {edits: []string{"dev flannel.1 onlink", "dev flannel.1 onlink mtu lock 1200"}, fails: large, want: narrow("route")},
		"a whole node": {
			edits: slices.Concat(lower("eth0", 1500, 1300), lower("flannel.1", 1450, 1250), lower("cni0", 1450, 1250), lower("if2", 1450, 1250)),
			fails: large, want: narrow("nodes-differ"), says: "eth0 on node w1 has MTU 1300",
		},
		"a rule on length": {
			edits: firstInForward("[3:4500] -A FORWARD -m length --length 1300:65535 -j DROP"), fails: large, want: narrow("firewall-rule"),
		},
		"the network between":           {fails: large, want: narrow("path"), says: "look at the network between them"},
		"an uplink that splits packets": {edits: lower("eth0", 1500, 1300), want: []string{"warning mtu-mismatch/uplink"}},
		"a tunnel that host-gw has left": {change: func(ev *evidence.Evidence) {
			for i := range ev.Nodes {
				ev.Nodes[i].Flannel.Backend = "host-gw"
			}
			for i := range ev.Hosts {
				ev.Hosts[i].Routes = nil
				ev.Hosts[i].Captured = []evidence.Capture{evidence.CaptureAddresses}
				for j := range ev.Hosts[i].Interfaces {
					if device := &ev.Hosts[i].Interfaces[j]; device.Name != "flannel.1" {
						device.MTU = 1500
					}
				}
			}
		}, never: "mtu-mismatch"},
	})
}

func TestOverlay(t *testing.T) {
	const (
		route     = "10.42.2.0/24 via 10.42.2.0 dev flannel.1 onlink\n"
		neighbour = "10.42.2.0 dev flannel.1 lladdr 02:00:00:00:00:02 PERMANENT\n"
	)
	lost := func(reason string) []string { return []string{"error overlay-state-lost/" + reason, cutOff} }
	run(t, map[string]planted{
		"no route": {edits: []string{route, ""}, fails: onePeer, want: lost("route"), says: "node w1 has no route to 10.42.2.0/24"},
		"a blackhole": {
			edits: []string{route, route + "blackhole 10.42.2.0/25\n"},
			fails: onePeer, want: lost("route"), says: "route del blackhole",
		},
		"another gateway": {edits: []string{route, "10.42.2.0/24 via 192.168.5.1 dev eth0\n"}, fails: onePeer, want: lost("route")},
		"a routing rule": {
			edits: []string{"32766:", "100:\tfrom all to 10.42.2.0/24 prohibit\n32766:"},
			fails: onePeer, want: lost("route"),
		},
		"a direct route": {edits: []string{route, "10.42.2.0/24 via 192.168.5.12 dev eth0\n", neighbour, ""}},
		"no bridge route": {
			edits: []string{"10.42.1.0/24 dev cni0 proto kernel scope link src 10.42.1.1\n", ""},
			fails: allPeers, want: lost("route"),
		},
		"no neighbour": {edits: []string{neighbour, ""}, fails: onePeer, want: lost("neighbour")},
		"a wrong neighbour": {
			edits: []string{"lladdr 02:00:00:00:00:02", "lladdr 02:00:00:00:00:99"},
			fails: onePeer, want: lost("neighbour"),
		},
		"no fdb entry": {
			edits: []string{"02:00:00:00:00:02 dev flannel.1 dst 192.168.5.12 self permanent\n", ""},
			fails: onePeer, want: lost("fdb"),
		},
		"a wrong fdb entry": {
			edits: []string{"dst 192.168.5.12", "dst 192.168.5.99"},
			fails: onePeer, want: lost("fdb"), says: "192.168.5.99",
		},
		"the tunnel is down": {
			edits: []string{"flannel.1: <BROADCAST,MULTICAST,UP,LOWER_UP>", "flannel.1: <BROADCAST>"},
			fails: allPeers, want: lost("device"),
		},
		"another port":                          {edits: []string{"dstport 8472", "dstport 4789"}, fails: allPeers, want: lost("device")},
		"read a moment before flannel wrote it": {edits: []string{route, ""}},
		"another backend": {
			change: func(ev *evidence.Evidence) { ev.Nodes[1].Flannel.Backend = "host-gw" }, fails: allPeers,
			want: lost("backends-differ"), says: "host-gw on node w1 and vxlan on node s0",
		},
	})
}

func TestHostsThatExplainServicesAndNames(t *testing.T) {
	const unserved = "< service-unreachable/new-service"
	ownService := between(evidence.SweepNewService, "w1")
	run(t, map[string]planted{
		"flushed rules": {
			edits: []string{"[9:540] -A PREROUTING -j KUBE-SERVICES\n", ""}, fails: from(evidence.SweepNewService, "w1"),
			want: []string{"error iptables-broken/service-rules-missing", unserved},
		},
		"both backends": {
			edits: appended("$ iptables-legacy-save\n*nat\n:PREROUTING ACCEPT [0:0]\n-A PREROUTING -j KUBE-SERVICES\nCOMMIT\n"), fails: ownService,
			want: []string{"error iptables-broken/both-backends", unserved},
		},
		"the bridge bypasses iptables": {
			edits: []string{"call-iptables = 1", "call-iptables = 0"}, fails: ownService,
			want: []string{"error iptables-broken/bridge-bypassed", unserved},
		},
		"no default route": {
			edits: []string{"default via 192.168.5.1 dev eth0\n", ""}, fails: from(evidence.SweepEgress, "w1"),
			want: []string{"error no-default-route/route-lost", "< pod-traffic-failing/egress"},
		},
		"nm-cloud-setup": {
			edits: []string{"32766:", "30400:\tfrom 192.168.5.11 lookup 30400\n32766:"}, fails: between(evidence.SweepNodeToPod, "w1"),
			want: []string{"error host-network-manager/cloud-routing", "< pod-traffic-failing/node-to-pod"},
		},
		"a rival configuration": {
			change: func(ev *evidence.Evidence) {
				const folder = "/var/lib/rancher/k3s/agent/etc/cni/net.d/"
				ev.Hosts[1].CNIConfigs = []evidence.CNIConfig{
					{Path: folder + "10-flannel.conflist", Plugins: []string{"flannel"}}, {Path: folder + "05-lab.conflist", Plugins: []string{"bridge"}},
				}
			},
			fails: allPeers, want: []string{"error cni-config-broken/rival-config", cutOff}, says: "05-lab.conflist on node w1",
		},
		"checksum errors": {
			change: func(ev *evidence.Evidence) {
				ev.Hosts[1].Counters = []evidence.HostValue{{Name: "UdpInCsumErrors", Value: "412"}}
			},
			fails: allPeers, want: []string{"warning checksum-offload/errors-counted", cutOff},
		},
		"a silent upstream": {
			fails: outsideNames, detail: "SERVFAIL", want: []string{"error dns-upstream-unreachable/outside-names-fail", "< dns-failing/outside-name"},
		},
		"a rule that drops CoreDNS's queries": {
			on: "s0", edits: firstInForward("[3:180] -A FORWARD -o eth0 -p udp -m udp --dport 53 -j DROP"), fails: outsideNames,
			want: []string{"error dns-upstream-unreachable/outside-names-fail", "< dns-failing/outside-name"}, says: "--dport 53 -j DROP",
		},
		"a name that does not exist": {fails: outsideNames, detail: "NXDOMAIN", want: []string{"error dns-failing/outside-name"}},
		"a search domain": {
			fails: outsideNames, detail: "the search domain lab.example captures it",
			want: []string{"error dns-search-domain/captures-names", "< dns-failing/outside-name"}, says: "lab.example",
		},
	})
}

func TestTrafficThatNoHostExplains(t *testing.T) {
	const unexplained = "error pod-traffic-failing/across-nodes"
	run(t, map[string]planted{
		"with captures": {fails: allPeers, want: []string{unexplained}, says: "No host explains it"},
		"without": {
			fails: allPeers, change: func(ev *evidence.Evidence) { ev.Hosts = nil }, want: []string{unexplained}, says: "k3repro check --hosts",
		},
		"beside a fault that one does": {
			edits: firstInForward("[3:180] -A FORWARD -j REJECT"),
			fails: func(a evidence.SweepAttempt) bool {
				return allPeers(a) || a.Check == evidence.SweepPodTraffic && a.From == "s0" && a.To == "w2"
			},
			want: []string{"error forward-dropped/firewall-rule", cutOff, unexplained},
		},
	})
}
