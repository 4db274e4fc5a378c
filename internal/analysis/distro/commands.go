package distro

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
)

// On marks a command as one to run inside nodes.
func (d Distribution) On(command string, nodes ...string) string {
	if d.Name != K3d {
		return say.On(command, nodes...)
	}
	script := "sh -c " + shellescape.Quote(strings.ReplaceAll(command, "sudo ", ""))
	if nodes = say.Names(nodes); len(nodes) > 1 {
		return fmt.Sprintf(`for node in %s; do docker exec "$node" %s; done`, say.Operands("NODE", nodes...), script)
	}
	return "docker exec " + say.Operands("NODE", nodes...) + " " + script
}

// OnHost is On for a command that concerns the kernel or the machine's own services.
func (d Distribution) OnHost(command string, nodes ...string) string {
	if d.Name == K3d {
		return command + "  # on the machine that runs Docker"
	}
	return say.On(command, nodes...)
}

// OnServers marks a command as one to run on every server.
func (d Distribution) OnServers(command string) string {
	if d.Name == K3d {
		return d.On(command, d.servers()...)
	}
	return command + "  # on every server"
}

func (d Distribution) servers() []string {
	var names []string
	for name, node := range d.nodes {
		if node.Server {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return []string{"SERVER"}
	}
	return say.Names(names)
}

// Service applies start, stop or restart to what runs the kubelet on nodes.
func (d Distribution) Service(verb string, nodes ...string) []string {
	nodes = say.Names(nodes)
	systemctl := "sudo systemctl " + verb + " "
	switch {
	case d.Name == K3d:
		return []string{"docker " + verb + " " + say.Operands("NODE", nodes...)}
	case d.ServerUnit == d.AgentUnit:
		return []string{say.On(systemctl+d.AgentUnit, nodes...)}
	}
	var servers, agents, unknown, commands []string
	for _, name := range nodes {
		switch node := d.nodes[name]; {
		case node == nil:
			unknown = append(unknown, name)
		case node.Server:
			servers = append(servers, name)
		default:
			agents = append(agents, name)
		}
	}
	if len(servers) > 0 {
		commands = append(commands, say.On(systemctl+d.ServerUnit, servers...))
	}
	if len(agents) > 0 {
		commands = append(commands, say.On(systemctl+d.AgentUnit, agents...))
	}
	if len(unknown) > 0 || len(nodes) == 0 {
		commands = append(commands, say.On(systemctl+d.AgentUnit, unknown...)+"; on a server the unit is "+d.ServerUnit)
	}
	return commands
}

// ServerService is Service for nodes that are known to be servers.
func (d Distribution) ServerService(verb string, nodes ...string) string {
	if d.Name == K3d {
		return "docker " + verb + " " + say.Operands("SERVER", say.Names(nodes)...)
	}
	return say.On("sudo systemctl "+verb+" "+d.ServerUnit, nodes...)
}

// RestartServers restarts every server.
func (d Distribution) RestartServers() string {
	if d.Name == K3d {
		return d.ServerService("restart", d.servers()...)
	}
	return d.OnServers("sudo systemctl restart "+d.ServerUnit) + ", one at a time"
}

// Reboot reboots nodes.
func (d Distribution) Reboot(nodes ...string) string {
	if d.Name == K3d {
		return d.Service("restart", nodes...)[0]
	}
	return say.On("sudo reboot", nodes...)
}

// FlannelInPods is false where flannel runs inside k3s's own process.
func (d Distribution) FlannelInPods() bool { return d.flannelPods || !d.IsK3s() }

// RestartFlannel makes flannel start again on nodes.
func (d Distribution) RestartFlannel(nodes ...string) []string {
	if !d.FlannelInPods() {
		return d.Service("restart", nodes...)
	}
	const deletePod = "kubectl delete pod -A -l 'k8s-app in (flannel,canal)' --field-selector spec.nodeName="
	if nodes = say.Names(nodes); len(nodes) == 0 {
		return []string{deletePod + "NODE"}
	}
	return lists.Map(nodes, func(name string) string { return deletePod + say.Operands("NODE", name) })
}

// FlannelLog shows what flannel logged.
func (d Distribution) FlannelLog(nodes ...string) string {
	switch {
	case !d.FlannelInPods():
		return d.Log("flannel", nodes...)
	case d.Name == RKE2:
		return "kubectl -n kube-system logs -l k8s-app=canal -c kube-flannel --prefix --tail=20"
	}
	return "kubectl -n kube-flannel logs -l app=flannel --prefix --tail=20"
}

// Log shows the lines of a node's log that match an extended regular expression.
func (d Distribution) Log(pattern string, nodes ...string) string {
	grep := " | grep -iE " + shellescape.Quote(pattern)
	if d.Name == K3d {
		return "docker logs " + firstOf(nodes) + " 2>&1" + grep
	}
	return say.On("sudo journalctl -b "+d.unitFlags()+grep, nodes...)
}

// LastLog shows the end of a node's log.
func (d Distribution) LastLog(node string) string {
	if d.Name == K3d {
		return "docker logs --tail 100 " + say.Operands("NODE", node)
	}
	return say.On("sudo journalctl --no-pager -n 100 "+d.unitFlags(), node)
}

func firstOf(nodes []string) string { return say.Operands("NODE", cmp.Or(say.Names(nodes)...)) }

func (d Distribution) unitFlags() string {
	if d.AgentUnit == d.ServerUnit {
		return "-u " + d.ServerUnit
	}
	return "-u " + d.ServerUnit + " -u " + d.AgentUnit
}

// Edit opens a file on nodes.
func (d Distribution) Edit(path string, nodes ...string) string {
	if d.Name == K3d {
		return "docker exec -it " + firstOf(nodes) + " vi " + path
	}
	return say.On("sudoedit "+path, nodes...)
}

// EditOnServers opens a file on every server.
func (d Distribution) EditOnServers(path string) string {
	if d.Name == K3d {
		return d.Edit(path, d.servers()...) + "  # and on every other server"
	}
	return d.OnServers("sudoedit " + path)
}

// DualStackNodeIP goes with any advice to set node-ip. A dual-stack node does not start with one address.
const DualStackNodeIP = "On a dual-stack cluster, give node-ip both addresses, with a comma between them, in the order of the pod ranges."

// DrainCaution goes with Drain.
const DrainCaution = "The drain deletes what pods keep in emptyDir volumes."

// Drain evicts the pods of nodes. Without the last flag it stops at the first
// pod with an emptyDir, such as metrics-server, and leaves the node cordoned.
func Drain(nodes ...string) string {
	return "kubectl drain --ignore-daemonsets --delete-emptydir-data " + say.Operands("NODE", say.Names(nodes)...)
}

// SetPodRange returns the commands that change the pod range of a running cluster, in order.
func (d Distribution) SetPodRange(value string) []string {
	if !d.IsRancher() {
		return []string{
			d.EditOnServers(d.ControllerManagerConfig) + ": set --cluster-cidr to " + value,
			"kubectl -n kube-system edit configmap kubeadm-config kube-proxy  # the same range, then restart kube-proxy",
			d.EditFlannelConfig() + "  # the same range, then restart flannel",
		}
	}
	agents := "sudo systemctl restart " + d.AgentUnit + "  # then on every agent"
	if d.Name == K3d {
		agents = "docker restart AGENT  # then for every agent"
	}
	return []string{
		d.EditOnServers(d.Config) + ": set cluster-cidr to " + value + ", and drop any --cluster-cidr flag", d.RestartServers(), agents,
	}
}

// EditFlannelConfig opens net-conf.json, where flannel runs in pods.
func (d Distribution) EditFlannelConfig() string {
	if d.Name == RKE2 {
		return "kubectl -n kube-system edit configmap rke2-canal-config"
	}
	return "kubectl -n kube-flannel edit configmap kube-flannel-cfg"
}

// NewCluster starts a cluster with a pod range.
func (d Distribution) NewCluster(podRange netip.Prefix) string {
	switch d.Name {
	case K3d:
		return fmt.Sprintf("k3d cluster create NAME --k3s-arg '--cluster-cidr=%s@server:*'", podRange)
	case Kubeadm:
		return fmt.Sprintf("kubeadm init --pod-network-cidr %s", podRange)
	default:
		return fmt.Sprintf("%s server --cluster-cidr %s", d.Program, podRange)
	}
}

// ReinstallAgent puts another version on drained agents. It returns nothing where that is not the installer's job.
func (d Distribution) ReinstallAgent(version string, nodes ...string) []string {
	version = shellescape.Quote(version)
	// An older containerd cannot take over a newer one's containers.
	stop := say.On("sudo "+d.KillAll, nodes...)
	switch d.Name {
	case K3s:
		install := "curl -sfL https://get.k3s.io | INSTALL_K3S_VERSION=" + version + " K3S_URL=SERVER_URL K3S_TOKEN_FILE=FILE sh -"
		return []string{stop, say.On(install, nodes...)}
	case RKE2:
		install := "curl -sfL https://get.rke2.io | sudo INSTALL_RKE2_VERSION=" + version + " INSTALL_RKE2_TYPE=agent sh -"
		return []string{stop, say.On(install, nodes...), say.On("sudo systemctl start "+d.AgentUnit, nodes...)}
	default:
		return nil
	}
}
