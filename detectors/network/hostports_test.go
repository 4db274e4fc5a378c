package network_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/k3repro/k3repro/detectors"
	"github.com/k3repro/k3repro/pkg/evidence"
)

func TestHostPortsOfRunningPods(t *testing.T) {
	const (
		services = "[9:540] -A PREROUTING -j KUBE-SERVICES\n"
		entry    = "-A PREROUTING -m addrtype --dst-type LOCAL -j CNI-HOSTPORT-DNAT\n"
		jump     = "-A CNI-HOSTPORT-DNAT -p tcp -m multiport --dports 80 -j CNI-DN-1\n"
		dnat     = "-A CNI-DN-1 -p tcp -m tcp --dport 80 -j DNAT --to-destination 10.42.1.5:8000\n"
		inNFT    = "$ nft list ruleset\ntable ip cni_hostport {\n\tchain hostports {\n" +
			"\t\ttcp dport 80 dnat to 10.42.1.5:8000 comment \"1\"\n" +
			"\t}\n\tchain prerouting {\n\t\ttype nat hook prerouting priority dstnat; policy accept;\n\t\tjump hostports\n\t}\n}\n"
	)
	inNAT := func(rules ...string) []string { return []string{services, services + strings.Join(rules, "")} }
	// with runs a pod with a hostPort on w1, and then changes the pod or its host.
	with := func(change func(*evidence.Pod, *evidence.Host)) func(*evidence.Evidence) {
		return func(ev *evidence.Evidence) {
			pod := evidence.Pod{
				Namespace: "edge", Name: "ingress", Node: "w1", Status: "Running", Ready: true, Owner: evidence.Ref{Kind: "DaemonSet"},
				RunningSince: ev.CollectedAt.Add(-time.Hour),
				IPs:          []netip.Addr{netip.MustParseAddr("10.42.1.5")}, HostPorts: []evidence.Port{{Number: 80, Protocol: "tcp"}},
			}
			host := &ev.Hosts[1]
			host.CapturedAt, host.Reservations = ev.CollectedAt, &evidence.Reservations{Addresses: pod.IPs}
			host.Captured = append(host.Captured, evidence.CaptureIPTablesLegacy, evidence.CaptureNFTables)
			host.CNIConfigs = []evidence.CNIConfig{
				{Path: "/var/lib/rancher/k3s/agent/etc/cni/net.d/10-flannel.conflist", Plugins: []string{"flannel", "portmap"}},
			}
			change(&pod, host)
			ev.Pods = append(ev.Pods, pod)
		}
	}
	running := with(func(*evidence.Pod, *evidence.Host) {})
	without := func(capture evidence.Capture) func(*evidence.Evidence) {
		return with(func(_ *evidence.Pod, h *evidence.Host) {
			h.Captured = slices.DeleteFunc(h.Captured, func(c evidence.Capture) bool { return c == capture })
		})
	}
	lost := []string{"error host-port-rules-missing/no-nat-rule"}
	run(t, map[string]planted{
		"the rules are there": {edits: inNAT(entry, jump, dnat), change: running},
		"a flush":             {change: running, want: lost, says: "kubectl -n edge delete pod ingress"},
		"a flush of a chain":  {edits: inNAT(entry, dnat), change: running, want: lost, says: "leads 80/tcp to it"},
		"a saved rule for an earlier pod": {
			edits: inNAT(entry, jump, strings.Replace(dnat, "10.42.1.5", "10.42.1.4", 1)), change: running, want: lost,
		},
		"only a Service leads to the pod": {
			edits: inNAT("-A KUBE-SERVICES -p tcp -m tcp -j DNAT --to-destination 10.42.1.5:8000\n"), change: running, want: lost,
		},
		"no nft, but portmap's chain": {edits: inNAT(entry), change: without(evidence.CaptureNFTables), want: lost},
		"it explains no other failure": {
			change: running, fails: allPeers, want: append(lost, "error pod-traffic-failing/across-nodes"),
		},
		"a pod without a controller": {
			change: with(func(p *evidence.Pod, _ *evidence.Host) { p.Owner = evidence.Ref{} }),
			want:   lost, says: "no command here for edge/ingress",
		},
		"kube-proxy serves it at the node's address": {
			edits:  inNAT("-A KUBE-SERVICES -d 192.168.5.11/32 -p tcp -m tcp --dport 80 -j KUBE-EXT-1\n"),
			change: running, want: []string{"warning host-port-rules-missing/no-nat-rule"},
		},
		"kube-proxy serves that port at a cluster IP": {
			edits: inNAT("-A KUBE-SERVICES -d 10.43.0.9/32 -p tcp -m tcp --dport 80 -j KUBE-SVC-1\n"), change: running, want: lost,
		},
		"CRI-O":                {edits: inNAT("-A KUBE-HOSTPORTS -p tcp -m tcp --dport 80 -j KUBE-HP-1\n"), change: running},
		"a hostIP":             {edits: inNAT(entry, jump, strings.Replace(dnat, "-p", "-d 192.168.5.11/32 -p", 1)), change: running},
		"the legacy backend":   {edits: appended("$ iptables-legacy-save\n*nat\n" + entry + jump + dnat + "COMMIT\n"), change: running},
		"the nftables backend": {edits: appended(inNFT), change: running},
		"rules that only nft lists": {
			edits: appended("$ nft list ruleset\ntable ip nat {\n\tchain CNI-HOSTPORT-DNAT {\n\t}\n}\n"), change: running,
		},
		"a paste":                  {change: without(evidence.CaptureIPTables)},
		"legacy was not read":      {change: without(evidence.CaptureIPTablesLegacy)},
		"nft was not read":         {change: without(evidence.CaptureNFTables)},
		"a pod that started later": {change: with(func(p *evidence.Pod, h *evidence.Host) { p.RunningSince = h.CapturedAt })},
		"a pod that is ending":     {change: with(func(p *evidence.Pod, _ *evidence.Host) { p.Status = "Terminating" })},
		"a pod that has ended":     {change: with(func(_ *evidence.Pod, h *evidence.Host) { h.Reservations.Addresses = nil })},
		"a reboot":                 {edits: []string{"5: veth1@if2", "5: dummy0"}, change: running},
		"only IPv6":                {change: with(func(p *evidence.Pod, _ *evidence.Host) { p.IPs[0] = netip.IPv6Loopback() })},
		"Calico's eBPF": {change: with(func(_ *evidence.Pod, h *evidence.Host) {
			h.CNIConfigs[0].Plugins = []string{"calico"}
		})},
		"Cilium beside portmap": {change: with(func(_ *evidence.Pod, h *evidence.Host) {
			h.Interfaces = append(h.Interfaces, evidence.Interface{Name: "cilium_host"})
		})},
	})

	for doubt, change := range map[string]func(*evidence.Evidence){
		"the running pods, as JSON or YAML":         nil,
		"the nat rules of every backend on node w1": without(evidence.CaptureNFTables),
	} {
		_, err := detectors.Only("host-port-rules-missing")[0].Detect(planted{change: change}.evidence(t))
		assert.EqualError(t, err, "it needs "+doubt)
	}
	_, err := detectors.Only("host-port-rules-missing")[0].Detect(planted{edits: inNAT(entry, jump, dnat), change: running}.evidence(t))
	assert.NoError(t, err)
}
