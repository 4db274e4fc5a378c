package replicate

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const (
	labMTU = 1500
	// narrowestMTU is what a gap too large for the lab's network becomes.
	narrowestMTU = 1000
	vxlanBytes   = 50
)

// sizeInLab keeps how far an MTU falls short of the source's widest, since the lab's network has a size of its own.
func (h *hostCopier) sizeInLab(mtu int) int {
	widest := 0
	for i := range h.ev.Hosts {
		host := &h.ev.Hosts[i]
		pods := 0
		if tunnel := find(host.Interfaces, func(d evidence.Interface) bool { return d.Name == "flannel.1" }); tunnel != nil {
			pods = tunnel.MTU
		}
		if host.SubnetEnv != nil {
			pods = max(pods, host.SubnetEnv.MTU)
		}
		widest = max(widest, pods)
	}
	if backend := h.scenario.Cluster.FlannelBackend; widest > 0 && (backend == "" || backend == "vxlan") {
		widest += vxlanBytes
	}
	if widest == 0 || widest == labMTU {
		return mtu
	}
	size := max(mtu+labMTU-widest, narrowestMTU)
	h.differ("The source's nodes expect an MTU of %d, and the lab's %d. Its %d is %d here: carry over a fix's difference, not its number.",
		widest, labMTU, mtu, size)
	return size
}

func (h *hostCopier) copyMTU(x hostFault, node scenario.Target) change {
	name := h.lab.wordsOf(x.host).realDevice(x.Device.Name)
	if name == "" || name == "lo" {
		return change{}
	}
	set := func(size int) string { return fmt.Sprintf("ip link set dev %s mtu %d", name, size) }
	lower := set(h.sizeInLab(x.Device.MTU))
	if name != labUplink {
		h.differ("A reboot makes %s anew, with the right MTU. Whatever lowered it on the source may do so again.", name)
		restore := fmt.Sprintf(`. /run/flannel/subnet.env; ip link set dev %s mtu "$FLANNEL_MTU"`, name)
		return change{[]scenario.Step{script(node, "", lower)}, []scenario.Step{script(node, "", restore)}}
	}
	h.spareOldConnections()
	h.differ("The MTU is set again at each boot, by /etc/boot.d/mtu. Whether the source's is, was not seen.")
	made := change{[]scenario.Step{script(node, "mtu", lower)}, []scenario.Step{script(node, "", set(labMTU), "rm /etc/boot.d/mtu")}}
	if x.finding.Reason == "nodes-differ" {
		// The node's pods have taken their size from the narrow device.
		reboot := scenario.Step{Reboot: scenario.Targets{node}}
		made.apply, made.undo = append(made.apply, reboot), append(made.undo, reboot)
	}
	return made
}

// spareOldConnections lets the nodes' own connections find the new size, as the source's long since have.
// They would otherwise stall until they time out. Pods have settings of their own.
func (h *hostCopier) spareOldConnections() {
	probe := script(scenario.AllNodes, "", "echo 512 >/proc/sys/net/ipv4/tcp_base_mss", "echo 1 >/proc/sys/net/ipv4/tcp_mtu_probing")
	if !slices.ContainsFunc(h.scenario.Setup, func(step scenario.Step) bool { return step.Exec != nil }) {
		h.scenario.Setup = append(h.scenario.Setup, probe)
	}
}

// copyRouteMTU copies a route to other nodes. Those to pods depend on which subnets the lab's nodes get.
func (h *hostCopier) copyRouteMTU(x hostFault, node scenario.Target) change {
	var apply, undo []string
	covered := netipx.RangeOfPrefix(x.Route.Destination)
	for _, name := range slices.Sorted(maps.Keys(h.lab.seats)) {
		peer := find(h.ev.Nodes, func(n evidence.Node) bool { return n.Name == name && name != x.host.Node })
		if peer != nil && slices.ContainsFunc(peer.InternalIPs, covered.Contains) {
			route := fmt.Sprintf("%s dev %s", addressOf(h.lab.seats[name]), labUplink)
			apply, undo = append(apply, fmt.Sprintf("ip route replace %s mtu lock %d", route, h.sizeInLab(x.Route.MTU))), append(undo, "ip route del "+route)
		}
	}
	if len(apply) == 0 {
		return change{}
	}
	// A node may have several such routes, and each needs a file of its own.
	file := fmt.Sprintf("route-mtu-%d", len(h.apply))
	h.differ("The route is added again at each boot, by /etc/boot.d/%s. Whether the source's is, was not seen.", file)
	undo = append(undo, "rm /etc/boot.d/"+file)
	return change{[]scenario.Step{script(node, scenario.Name(file), apply...)}, []scenario.Step{script(node, "", undo...)}}
}

// copiedSysctl matches the switches that a working node has on.
var copiedSysctl = regexp.MustCompile(`^net\.(?:ipv4\.ip_forward|bridge\.bridge-nf-call-iptables|ipv4\.conf\.([^.]+)\.forwarding)$`)

func (h *hostCopier) copySysctl(x hostFault, node scenario.Target) change {
	match := copiedSysctl.FindStringSubmatch(x.Sysctl.Name)
	if match == nil || x.Sysctl.Value != "0" {
		return change{}
	}
	path := strings.ReplaceAll(x.Sysctl.Name, ".", "/")
	if match[1] != "" {
		device := h.lab.wordsOf(x.host).realDevice(strings.ReplaceAll(match[1], "/", "."))
		if device == "" {
			return change{}
		}
		path = "net/ipv4/conf/" + device + "/forwarding"
	}
	h.differ("The sysctl is set once, and a reboot or a restart of k3s may set it back. Whatever set it on the source may do so again.")
	set := func(value string) []scenario.Step {
		return []scenario.Step{script(node, "", "echo "+value+" >/proc/sys/"+path)}
	}
	return change{set("0"), set("1")}
}
