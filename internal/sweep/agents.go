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
	// nearby is the Service that a short name means in the agent's own namespace, if there is such a Service.
	nearby string
	// fromPod and fromHost are the paths that the agents' own traffic takes.
	fromPod, fromHost bool
}

func (a agentServer) takes(path evidence.SweepPart) bool {
	return a.fromPod && path == evidence.SweepFromPod || a.fromHost && path == evidence.SweepFromHost
}

func (a agentServer) String() string {
	if a.host == "" {
		return ""
	}
	return net.JoinHostPort(a.host, a.port)
}

// agentServerOf finds none for an agent that may be sent through a proxy, since a direct connection says nothing about it.
func agentServerOf(pod *corev1.Pod) (server agentServer, found bool) {
	for _, container := range pod.Spec.Containers {
		if len(container.EnvFrom) > 0 {
			return server, false
		}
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
	server.address, server.fromPod, server.fromHost = server.host, !pod.Spec.HostNetwork, pod.Spec.HostNetwork
	if !strings.ContainsAny(server.host, ".:") {
		server.nearby = server.host + "." + pod.Namespace
	}
	for _, alias := range pod.Spec.HostAliases {
		if slices.Contains(alias.Hostnames, server.host) {
			server.address, server.nearby = alias.IP, ""
		}
	}
	return server, server.host != "" && !strings.HasPrefix(server.host, "-")
}

// noteAgent keeps one entry for each server on a node.
func (b *addressBook) noteAgent(pod *corev1.Pod) {
	server, found := agentServerOf(pod)
	known := b.agentServers[pod.Spec.NodeName]
	switch i := slices.IndexFunc(known, func(other agentServer) bool { return other.String() == server.String() }); {
	case !found:
	case i < 0:
		b.agentServers[pod.Spec.NodeName] = append(known, server)
	default:
		known[i].fromPod, known[i].fromHost = known[i].fromPod || server.fromPod, known[i].fromHost || server.fromHost
	}
}

func toAgentServer(e ends) plan {
	return run("agent_server", e.server.address, e.server.port, e.server.nearby)
}

// excuseOtherPaths takes back a failure on the path that the agent does not take, unless the agent's own path fails too.
// The other path is tried only to tell a fault of the node's from a fault of the server's.
func excuseOtherPaths(attempts []*attempt) {
	ofAgents := slices.DeleteFunc(slices.Clone(attempts), func(a *attempt) bool { return a.check.id != evidence.SweepAgentServer })
	for _, a := range ofAgents {
		ownFails := slices.ContainsFunc(ofAgents, func(own *attempt) bool {
			return own.from == a.from && own.server == a.server && a.server.takes(own.check.part) && own.outcome.failed()
		})
		if a.outcome.failed() && !ownFails {
			a.outcome = optional("it failed, but the agent does not take this path")
		}
	}
}
