package sweep

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/k3repro/k3repro/pkg/evidence"
)

// place is where an attempt is sent from.
type place int

const (
	// inAPI attempts need no pod.
	inAPI place = iota
	inPod
	inStandingPod
	// onHost needs a privileged host pod. inHostNetwork works with any host pod.
	onHost
	inHostNetwork
	// inAnyPod uses the new pod, or the host pod if only that one runs.
	inAnyPod
)

// check defines one network test, or one part of it.
type check struct {
	id   evidence.SweepCheck
	part evidence.SweepPart
	from place
	// on selects the sending nodes. If it is nil, all nodes send.
	on func(*node) bool
	// to returns the receiving nodes. It is nil if the check has no receiver.
	to func(*Sweep, *node) []*node
	// toPod means that a pod receives. That is the new pod, unless toStanding is set or the new pod is the sender.
	toPod, toStanding bool
	// needs lists simpler checks. If one of them fails between two nodes, a failure of this check there is "not checked".
	needs []evidence.SweepCheck
	// late marks a check that would disturb the others, and so runs after them.
	late bool
	plan func(ends) plan
}

// Values for check.needs.
var (
	traffic    = []evidence.SweepCheck{evidence.SweepPodTraffic}
	services   = []evidence.SweepCheck{evidence.SweepPodTraffic, evidence.SweepNewService}
	nodePorts  = []evidence.SweepCheck{evidence.SweepPodTraffic, evidence.SweepNodePort}
	hostToPods = []evidence.SweepCheck{
		evidence.SweepPodTraffic, evidence.SweepNodeToPod, evidence.SweepNewService, evidence.SweepNodePort,
	}
	datagrams    = []evidence.SweepCheck{evidence.SweepPodTraffic, evidence.SweepUDP}
	sources      = []evidence.SweepCheck{evidence.SweepPodTraffic, evidence.SweepSourceAddress}
	largeTraffic = []evidence.SweepCheck{evidence.SweepPodTraffic, evidence.SweepLargePackets}
)

var checks = []check{
	{id: evidence.SweepNewWorkload, from: inAPI, plan: newWorkload},
	{id: evidence.SweepPodTraffic, from: inPod, to: (*Sweep).trafficEnds, toPod: true, plan: toPeer("reach")},
	{id: evidence.SweepLargePackets, from: inPod, to: (*Sweep).peers, toPod: true, needs: traffic, plan: toPeer("large_packets")},
	{id: evidence.SweepUDP, from: inPod, to: (*Sweep).peers, toPod: true, needs: traffic, plan: toPeer("udp")},
	{id: evidence.SweepSourceAddress, from: inPod, to: (*Sweep).itselfAndPeers, toPod: true, needs: traffic, plan: sourceAddress},
	{id: evidence.SweepNewService, from: inPod, to: (*Sweep).itselfAndPeers, toPod: true, needs: traffic, plan: newService},
	{id: evidence.SweepNodePort, from: inPod, to: (*Sweep).peers, toPod: true, plan: nodePort},
	{
		id: evidence.SweepNodePort, part: evidence.SweepForwarded,
		from: inPod, to: (*Sweep).forwardingPeers, toPod: true, plan: forwardedPort,
	},
	{id: evidence.SweepDNS, part: evidence.SweepServiceName, from: inPod, plan: serviceName},
	{id: evidence.SweepDNS, part: evidence.SweepOutsideName, from: inPod, plan: outsideName},
	{id: evidence.SweepPodToAPI, from: inPod, plan: always("api")},
	{id: evidence.SweepNodeToAPI, from: onHost, to: (*Sweep).apiServers, plan: nodeToAPI},
	{id: evidence.SweepNodeToPod, from: onHost, to: (*Sweep).itselfAndPeers, toPod: true, plan: toPeer("reach")},
	// On k3s an exec goes through the agent's tunnel, so the kubelet's port needs its own test.
	{id: evidence.SweepKubelet, part: evidence.SweepExec, from: inAnyPod, plan: always("true")},
	{id: evidence.SweepKubelet, part: evidence.SweepKubeletPort, from: inPod, to: (*Sweep).itselfAndPeers, plan: kubeletPort},
	{id: evidence.SweepEgress, from: inPod, plan: egress},
	{id: evidence.SweepUniqueAddresses, part: evidence.SweepDistinct, from: inAPI, plan: distinctAddresses},
	{id: evidence.SweepUniqueAddresses, part: evidence.SweepReservations, from: onHost, plan: reservations},
	{id: evidence.SweepAgentServer, part: evidence.SweepFromPod, from: inPod, plan: toAgentServer},
	{id: evidence.SweepAgentServer, part: evidence.SweepFromHost, from: onHost, plan: toAgentServer},
	{id: evidence.SweepEtcdPeers, from: inHostNetwork, to: (*Sweep).otherEtcdMembers, plan: etcdPeers},
	{id: evidence.SweepNodeToService, from: inHostNetwork, to: (*Sweep).next, toPod: true, needs: hostToPods, plan: newPodsService},
	{id: evidence.SweepHairpin, from: inPod, to: (*Sweep).itself, needs: services, plan: hairpin},
	{id: evidence.SweepHostPort, from: inHostNetwork, to: (*Sweep).hostPortEnds, toPod: true, needs: hostToPods, plan: hostPort},
	{
		id: evidence.SweepHostPort, part: evidence.SweepRunningPod,
		from: inHostNetwork, to: (*Sweep).itselfIfStanding, toPod: true, toStanding: true, needs: hostToPods, plan: runningPodsHostPort,
	},
	{id: evidence.SweepClientAddress, from: inHostNetwork, to: (*Sweep).nextOther, toPod: true, needs: nodePorts, plan: clientAddress},
	{id: evidence.SweepPorts, from: inPod, to: (*Sweep).nextOther, toPod: true, needs: datagrams, plan: servicePorts},
	{
		id: evidence.SweepPacketLoss, part: evidence.SweepBurst, late: true,
		from: inStandingPod, to: (*Sweep).nextOther, toPod: true, toStanding: true, needs: traffic, plan: toPeer("burst"),
	},
	{
		id: evidence.SweepPacketLoss, part: evidence.SweepTransfer, late: true,
		from: inStandingPod, to: (*Sweep).nextOther, toPod: true, toStanding: true, needs: largeTraffic, plan: transfer,
	},
	{
		id: evidence.SweepNetworkPolicy, late: true,
		from: inStandingPod, to: (*Sweep).policyEnds, toPod: true, needs: sources, plan: networkPolicy,
	},
	{id: evidence.SweepAnonymousAccess, part: evidence.SweepAPIServer, from: inHostNetwork, on: (*node).runsAPI, plan: anonymousAPI},
	{id: evidence.SweepAnonymousAccess, part: evidence.SweepDefaultAccount, from: inAPI, on: (*node).runsAPI, plan: defaultAccount},
	{id: evidence.SweepAnonymousAccess, part: evidence.SweepKubeletAPI, from: inHostNetwork, plan: anonymousKubelet},
	{id: evidence.SweepAnonymousAccess, part: evidence.SweepEtcd, from: inHostNetwork, on: (*node).runsEtcd, plan: anonymousEtcd},
	{id: evidence.SweepAnonymousAccess, part: evidence.SweepPlainHTTP, from: inHostNetwork, plan: anonymousHTTP},
}

// wants reports whether any of the checks is selected.
func (s *Sweep) wants(ids ...evidence.SweepCheck) bool {
	return slices.ContainsFunc(ids, func(id evidence.SweepCheck) bool {
		if len(s.options.Checks) == 0 {
			return id != evidence.SweepAnonymousAccess
		}
		return slices.Contains(s.options.Checks, id)
	})
}

// ends holds the two ends of an attempt, from which its plan is made.
type ends struct {
	*round
	from, to         *node
	server           agentServer
	sender, receiver *corev1.Pod
}

// plan says how to run an attempt. Exactly one field is set.
type plan struct {
	// command is a function of attempts.sh, with its arguments.
	command []string
	// outcome is set if there is nothing to run.
	outcome outcome
	// call is for work that a shell cannot do.
	call func(context.Context) outcome
}

func run(command ...string) plan { return plan{command: command} }

func decide(o outcome) plan { return plan{outcome: o} }

func always(function string) func(ends) plan {
	return func(ends) plan { return run(function) }
}

func toPeer(function string) func(ends) plan {
	return func(e ends) plan {
		return run(function, urlOf(e.receiver.Status.PodIP, PodPort), e.receiver.Name, e.receiver.Status.PodIP)
	}
}

func urlOf(host string, port int32) string {
	return "http://" + net.JoinHostPort(host, strconv.Itoa(int(port)))
}

func newWorkload(e ends) plan {
	return decide(cmp.Or(e.from.newPod.obstacle(), e.noPriorityClass, passed))
}

func sourceAddress(e ends) plan {
	return run("source_address", urlOf(e.receiver.Status.PodIP, PodPort), e.sender.Status.PodIP)
}

func newService(e ends) plan {
	if e.from == e.to {
		return e.throughService(standingPort, e.receiver)
	}
	return newPodsService(e)
}

func newPodsService(e ends) plan { return e.throughService(PodPort, e.receiver) }

func hairpin(e ends) plan { return e.throughService(PodPort, e.sender) }

func (e ends) throughService(port int32, server *corev1.Pod) plan {
	if e.to.service.missing.isSet() {
		return decide(e.to.service.missing)
	}
	return run("service", urlOf(e.to.service.object.Spec.ClusterIP, port), server.Name)
}

func nodePort(e ends) plan { return e.throughNodePort(e.nodePort, e.to) }

func forwardedPort(e ends) plan { return e.throughNodePort(e.forwardedPort, e.backend) }

// throughNodePort connects to the receiving node, and expects the answer of the backend's new pod.
func (e ends) throughNodePort(target service, backend *node) plan {
	server, missing := e.podOf(backend.newPod)
	if missing = cmp.Or(missing, target.missing); missing.isSet() {
		return decide(missing)
	}
	return e.atNodeAddress(func(address string) plan { return run("service", urlOf(address, target.port()), server.Name) })
}

func kubeletPort(e ends) plan {
	if !IsReady(e.to.object) {
		return decide(notChecked("%s", e.to.newPod.blocked.detail))
	}
	return e.atNodeAddress(func(address string) plan {
		return run("connect", address, strconv.Itoa(int(e.to.kubeletPort())))
	})
}

func (e ends) atNodeAddress(try func(address string) plan) plan {
	sender, _ := netip.ParseAddr(e.sender.Status.PodIP) // The API validates it.
	address, found := e.to.address(sender)
	if !found {
		return decide(notChecked("%s has no address in the pods' IP family", e.to.name))
	}
	return try(address.String())
}

func serviceName(e ends) plan {
	own := e.from.service
	if own.missing.isSet() {
		return decide(notChecked("%s", own.missing.detail))
	}
	return run("service_name", own.object.Name+"."+e.namespace, own.object.Spec.ClusterIP)
}

func outsideName(e ends) plan {
	if e.options.OutsideName == "" {
		return decide(optional("no outside name was given"))
	}
	return run("outside_name", e.options.OutsideName, "k3repro-"+rand.String(10))
}

func nodeToAPI(e ends) plan {
	if !e.to.api.IsValid() {
		return decide(notChecked("the servers' addresses cannot be read from the EndpointSlice default/kubernetes"))
	}
	return run("connect", e.to.api.Addr().String(), strconv.Itoa(int(e.to.api.Port())))
}

func egress(e ends) plan {
	host, port, err := net.SplitHostPort(e.options.Egress)
	if err != nil {
		return decide(optional("no outside host was given"))
	}
	return run("egress", host, port)
}
