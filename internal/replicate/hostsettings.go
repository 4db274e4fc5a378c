package replicate

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const (
	labMTU       = 1500
	narrowestMTU = 1000
	vxlanBytes   = 50
)

// sizeInLab translates an MTU. The result is as far below the lab's MTU as the original is below the source's largest.
func (b *builder) sizeInLab(mtu int) int {
	widest := 0
	for _, host := range b.ev.Hosts {
		if tunnel := deviceNamed(&host, k3s.VXLANDevice); tunnel != nil {
			widest = max(widest, tunnel.MTU)
		}
		if host.SubnetEnv != nil {
			widest = max(widest, host.SubnetEnv.MTU)
		}
	}
	if widest > 0 && cmp.Or(b.scenario.Cluster.FlannelBackend, "vxlan") == "vxlan" {
		widest += vxlanBytes
	}
	if widest == 0 || widest == labMTU {
		return mtu
	}
	size := max(mtu+labMTU-widest, narrowestMTU)
	b.differ("The source's nodes expect an MTU of %d, and the lab's %d. Its %d is %d here. "+
		"Change the source's MTU by the same amount as a fix does, not to the same number.", widest, labMTU, mtu, size)
	return size
}

func (b *builder) copyMTU(x hostFault) bool {
	name := b.lab.forHost(x.host).labDevice(x.Device.Name)
	if name == "" || name == "lo" {
		return false
	}
	set := func(size int) string { return fmt.Sprintf("ip link set dev %s mtu %d", name, size) }
	lower := set(b.sizeInLab(x.Device.MTU))
	if name != labUplink {
		b.differ("A reboot creates %s again, with the right MTU. Whatever lowered it on the source may do so again.", name)
		restore := fmt.Sprintf(`. %s; ip link set dev %s mtu "$FLANNEL_MTU"`, k3s.SubnetEnvFile, name)
		b.change(script(x.machine, "", lower), script(x.machine, "", restore))
		return true
	}
	// MTU probing lets the nodes' open connections adapt to the lower MTU, as the source's did long ago. Otherwise they stall
	// until they time out. It does not affect pods.
	probe := script(scenario.AllNodes, "", "echo 512 >/proc/sys/net/ipv4/tcp_base_mss", "echo 1 >/proc/sys/net/ipv4/tcp_mtu_probing")
	if !slices.ContainsFunc(b.scenario.Setup, func(step scenario.Step) bool { return step.Exec != nil }) {
		b.scenario.Setup = append(b.scenario.Setup, probe)
	}
	b.differ("/etc/boot.d/mtu sets the MTU at each boot. " + unknownAtBoot)
	b.change(script(x.machine, "mtu", lower), script(x.machine, "", set(labMTU), "rm /etc/boot.d/mtu"))
	if x.finding.Reason == "nodes-differ" {
		// On the source, the node's pods took their MTU from this device.
		b.change(reboot(x.machine), reboot(x.machine))
	}
	return true
}

// copyRouteMTU copies only routes to other nodes. Routes to pods depend on which subnets the lab's nodes get.
func (b *builder) copyRouteMTU(x hostFault) bool {
	var apply, undo []string
	for _, name := range slices.Sorted(maps.Keys(b.lab.machines)) {
		peer := lists.Find(b.ev.Nodes, func(n evidence.Node) bool { return n.Name == name && name != x.host.Node })
		if peer != nil && slices.ContainsFunc(peer.InternalIPs, x.Route.Destination.Contains) {
			route := fmt.Sprintf("%s dev %s", addressOf(b.lab.machines[name]), labUplink)
			apply = append(apply, fmt.Sprintf("ip route replace %s mtu lock %d", route, b.sizeInLab(x.Route.MTU)))
			undo = append(undo, "ip route del "+route)
		}
	}
	if len(apply) == 0 {
		return false
	}
	// A node may have several such routes, and each needs a file of its own.
	file := fmt.Sprintf("route-mtu-%d", len(b.scenario.Break))
	b.differ("/etc/boot.d/%s adds the route at each boot. "+unknownAtBoot, file)
	undo = append(undo, "rm /etc/boot.d/"+file)
	b.change(script(x.machine, scenario.Name(file), apply...), script(x.machine, "", undo...))
	return true
}

// copiedSysctl matches the sysctls that are 1 on a working node.
var copiedSysctl = regexp.MustCompile(`^net\.(?:ipv4\.ip_forward|bridge\.bridge-nf-call-iptables|ipv4\.conf\.([^.]+)\.forwarding)$`)

func (b *builder) copySysctl(x hostFault) bool {
	match := copiedSysctl.FindStringSubmatch(x.Sysctl.Name)
	if match == nil || x.Sysctl.Value != "0" {
		return false
	}
	path := strings.ReplaceAll(x.Sysctl.Name, ".", "/")
	if match[1] != "" {
		device := b.lab.forHost(x.host).labDevice(strings.ReplaceAll(match[1], "/", "."))
		if device == "" {
			return false
		}
		path = "net/ipv4/conf/" + device + "/forwarding"
	}
	b.differ("The sysctl is set once, and a reboot or a restart of k3s may set it back. Whatever set it on the source may do so again.")
	b.change(script(x.machine, "", "echo 0 >/proc/sys/"+path), script(x.machine, "", "echo 1 >/proc/sys/"+path))
	return true
}
