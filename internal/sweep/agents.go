package sweep

import (
	"net"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/k3repro/k3repro/pkg/evidence"
)

// agentServer is the server that a Rancher agent's pod is told to reach.
type agentServer struct {
	host, port string
	// address is the host, or what the pod's hostAliases make of it.
	address string
	// path is the one that the agent's own traffic takes.
	path evidence.SweepPart
}

func (a agentServer) String() string {
	if a.host == "" {
		return ""
	}
	return net.JoinHostPort(a.host, a.port)
}

// agentServerOf finds none for an agent that is sent through a proxy, since a direct connection says nothing about it.
func agentServerOf(pod *corev1.Pod) (server agentServer, found bool) {
	for _, container := range pod.Spec.Containers {
		for _, variable := range container.Env {
			switch strings.ToUpper(variable.Name) {
			case "HTTP_PROXY", "HTTPS_PROXY":
				if variable.Value != "" || variable.ValueFrom != nil {
					return server, false
				}
			case "CATTLE_SERVER":
				server.host, server.port, _ = net.SplitHostPort(evidence.ServerOf(variable.Value)) // Both are empty if it is no URL.
			}
		}
	}
	server.address, server.path = server.host, evidence.SweepFromPod
	for _, alias := range pod.Spec.HostAliases {
		if slices.Contains(alias.Hostnames, server.host) {
			server.address = alias.IP
		}
	}
	if pod.Spec.HostNetwork {
		server.path = evidence.SweepFromHost
	}
	return server, server.host != "" && !strings.HasPrefix(server.host, "-")
}

// noteAgent keeps one entry for each server on a node.
func (b *addressBook) noteAgent(pod *corev1.Pod) {
	server, found := agentServerOf(pod)
	known := b.agentServers[pod.Spec.NodeName]
	if found && !slices.ContainsFunc(known, func(other agentServer) bool { return other.String() == server.String() }) {
		b.agentServers[pod.Spec.NodeName] = append(known, server)
	}
}

func toAgentServer(e ends) plan { return run("agent_server", e.server.address, e.server.port) }

// excuseOtherPaths takes back a failure on the path that the agent does not take, unless the agent's own path fails too.
// The other path is tried only to tell a fault of the node's from a fault of the server's.
func excuseOtherPaths(attempts []*attempt) {
	ofAgents := slices.DeleteFunc(slices.Clone(attempts), func(a *attempt) bool { return a.check.id != evidence.SweepAgentServer })
	for _, a := range ofAgents {
		ownFails := slices.ContainsFunc(ofAgents, func(own *attempt) bool {
			return own.from == a.from && own.server == a.server && own.check.part == a.server.path && own.outcome.failed()
		})
		if a.outcome.failed() && !ownFails {
			a.outcome = optional("it failed, but the agent does not take this path")
		}
	}
}
