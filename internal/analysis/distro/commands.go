package distro

import (
	"fmt"
	"strings"

	"al.essio.dev/pkg/shellescape"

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

// RestartFlannel makes flannel start afresh on nodes.
func (d Distribution) RestartFlannel(nodes ...string) []string {
	if !d.FlannelInPods() {
		return d.Service("restart", nodes...)
	}
	const deletePod = "kubectl delete pod -A -l 'k8s-app in (flannel,canal)' --field-selector spec.nodeName="
	var commands []string
	for _, name := range say.Names(nodes) {
		commands = append(commands, deletePod+say.Operands("NODE", name))
	}
	if len(commands) == 0 {
		return []string{deletePod + "NODE"}
	}
	return commands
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
		nodes = say.Names(nodes)
		return "docker logs " + say.Operands("NODE", nodes[:min(1, len(nodes))]...) + " 2>&1" + grep
	}
	units := "-u " + d.ServerUnit
	if d.AgentUnit != d.ServerUnit {
		units += " -u " + d.AgentUnit
	}
	return say.On("sudo journalctl -b "+units+grep, nodes...)
}

// Edit opens a file on nodes.
func (d Distribution) Edit(path string, nodes ...string) string {
	if d.Name == K3d {
		nodes = say.Names(nodes)
		return "docker exec -it " + say.Operands("NODE", nodes[:min(1, len(nodes))]...) + " vi " + path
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

// Drain evicts the pods of nodes. Without the last flag it stops at the first
// pod with an emptyDir, such as metrics-server, and leaves the node cordoned.
func Drain(nodes ...string) string {
	return "kubectl drain --ignore-daemonsets --delete-emptydir-data " + say.Operands("NODE", say.Names(nodes)...)
}
