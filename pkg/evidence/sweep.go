package evidence

import (
	"cmp"
	"net"
	"net/url"
)

// SweepCheck names one thing that a working cluster can do.
type SweepCheck string

// The checks of the sweep.
const (
	SweepNewWorkload     SweepCheck = "new-workload"
	SweepPodTraffic      SweepCheck = "pod-traffic"
	SweepLargePackets    SweepCheck = "large-packets"
	SweepUDP             SweepCheck = "udp"
	SweepSourceAddress   SweepCheck = "source-address"
	SweepNewService      SweepCheck = "new-service"
	SweepNodePort        SweepCheck = "node-port"
	SweepDNS             SweepCheck = "dns"
	SweepPodToAPI        SweepCheck = "pod-to-api"
	SweepNodeToAPI       SweepCheck = "node-to-api"
	SweepNodeToPod       SweepCheck = "node-to-pod"
	SweepKubelet         SweepCheck = "kubelet"
	SweepEgress          SweepCheck = "egress"
	SweepUniqueAddresses SweepCheck = "unique-addresses"
	// SweepAgentServer connects to the server that a Rancher agent is told to reach, from the node that the agent is on.
	SweepAgentServer SweepCheck = "agent-server"
	// SweepEtcdPeers opens new connections from one etcd member's host to another's, on 2379 and 2380.
	SweepEtcdPeers SweepCheck = "etcd-peers"
	// SweepNodeToService connects from a host to a Service whose pod is on the node To.
	SweepNodeToService SweepCheck = "node-to-service"
	// SweepHairpin connects from a new pod to itself, through its Service. From and To are its node.
	SweepHairpin SweepCheck = "hairpin"
	// SweepHostPort connects from a host to the hostPort of a new pod on the node To. See also SweepRunningPod.
	SweepHostPort SweepCheck = "host-port"
	// SweepClientAddress checks which address a pod on the node To sees for the host From, under externalTrafficPolicy: Local.
	SweepClientAddress SweepCheck = "client-address"
	// SweepPorts tries the ports of the cluster's Services between two pods. A failure lists them as "5432/tcp, 53/udp".
	SweepPorts SweepCheck = "ports"
	// SweepPacketLoss has the parts SweepBurst and SweepTransfer. It is tried only between nodes that carry plain traffic.
	SweepPacketLoss SweepCheck = "packet-loss"
	// SweepNetworkPolicy puts a policy on a new pod of the node To, which must close one port and leave another open.
	SweepNetworkPolicy SweepCheck = "network-policy"
	// SweepAnonymousAccess asks a node's own listeners without credentials. Only the lab tries it.
	SweepAnonymousAccess SweepCheck = "anonymous-access"
)

// SweepChecks returns every check, in the order in which reports show them.
func SweepChecks() []SweepCheck {
	return []SweepCheck{
		SweepNewWorkload, SweepPodTraffic, SweepLargePackets, SweepUDP, SweepSourceAddress, SweepNewService, SweepNodePort,
		SweepDNS, SweepPodToAPI, SweepNodeToAPI, SweepNodeToPod, SweepKubelet, SweepEgress, SweepUniqueAddresses, SweepAgentServer,
		SweepEtcdPeers, SweepNodeToService, SweepHairpin, SweepHostPort, SweepClientAddress, SweepPorts, SweepPacketLoss,
		SweepNetworkPolicy, SweepAnonymousAccess,
	}
}

// SweepStatus says how one attempt ended.
type SweepStatus string

// The ways in which an attempt ends.
const (
	SweepPassed SweepStatus = "passed"
	SweepFailed SweepStatus = "failed"
	// SweepNotChecked could not be tried, as when a node runs no pod to send from.
	SweepNotChecked SweepStatus = "not-checked"
)

// SweepAttempt is one check on one node, or between two. It names the same attempt in every sweep.
type SweepAttempt struct {
	Check SweepCheck `json:"check"`
	// From is the node that it ran on.
	From string `json:"from"`
	// To is the node at the other end, if there is one.
	To string `json:"to,omitempty"`
	// Part distinguishes a check's attempts between the same ends.
	Part SweepPart `json:"part,omitempty"`
	// Server is the HOST:PORT that an agent-server attempt connects to.
	Server string `json:"server,omitempty"`
}

// ServerOf returns the HOST:PORT of a URL, as SweepAttempt.Server holds it. It is empty for a URL without a host.
func ServerOf(address string) string {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Hostname() == "" {
		return ""
	}
	usualPort := "443"
	if parsed.Scheme == "http" {
		usualPort = "80"
	}
	return net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), usualPort))
}

// SweepPart names one of the things that a check tries.
type SweepPart string

// The parts of the checks that have several.
const (
	SweepServiceName  SweepPart = "service-name"
	SweepOutsideName  SweepPart = "outside-name"
	SweepForwarded    SweepPart = "forwarded"
	SweepExec         SweepPart = "exec"
	SweepKubeletPort  SweepPart = "port"
	SweepDistinct     SweepPart = "distinct"
	SweepReservations SweepPart = "reservations"
	SweepFromPod      SweepPart = "from-pod"
	SweepFromHost     SweepPart = "from-host"
	// SweepRunningPod tries the hostPort of a pod that was there before the sweep. Only the lab has one.
	SweepRunningPod SweepPart = "running-pod"
	// SweepBurst sends small packets quickly. A failure reads "12 of 2000 packets are lost".
	SweepBurst SweepPart = "burst"
	// SweepTransfer downloads some megabytes.
	SweepTransfer SweepPart = "transfer"
	// The listeners that must refuse a client without credentials. SweepPlainHTTP means all those that have no TLS.
	SweepAPIServer  SweepPart = "api-server"
	SweepKubeletAPI SweepPart = "kubelet-api"
	SweepEtcd       SweepPart = "etcd"
	SweepPlainHTTP  SweepPart = "plain-http"
	// SweepDefaultAccount asks whether a pod that was given no service account may read all Secrets.
	SweepDefaultAccount SweepPart = "default-account"
)

// SweepResult is the outcome of one attempt.
type SweepResult struct {
	SweepAttempt
	Status SweepStatus `json:"status"`
	// Detail says what was seen, or why nothing could be.
	Detail string `json:"detail,omitempty"`
	// Optional marks an attempt that is not checked because it was not asked for, or does not apply to this cluster.
	Optional bool `json:"optional,omitempty"`
	// Policy is the NetworkPolicy that closes CoreDNS to an attempt that failed.
	Policy Ref `json:"policy,omitzero"`
	// Retries counts the failures that came before an attempt passed.
	Retries int `json:"retries,omitempty"`
}

// FallsShort reports whether the attempt failed, or was asked for and could not be tried.
func (r SweepResult) FallsShort() bool { return r.Status != SweepPassed && !r.Optional }
