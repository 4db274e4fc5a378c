package network

import (
	"slices"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var needServices = need.Swept(evidence.SweepNewService, evidence.SweepNodePort, evidence.SweepPodToAPI)

var services = rule.Detector{
	ID:      serviceUnreachable,
	Summary: "A Service's address or NodePort does not answer. A symptom.",
	Symptom: true,
	Causes: slices.Concat([]detector.ID{apiAddressWrong, iptablesBroken}, causesOfTraffic,
		[]detector.ID{mtuMismatch, podTrafficFailing, packetLoss}),
	Explains: explainsSmallPackets,
	Rules: []rule.Rule{
		toService("rejected", "are rejected with \"no route to host\"", causesOfRejection),
		toService("stalled", "open, and then stall in the TLS handshake", causesOfStall),
		toService("refused", "are refused", causesOfRefusal),
		toService("unrouted", "find no route", causesOfNoRoute),
		toService("timed-out", "get no answer", causesOfSilentService),
		callUnanswered(needServices, isServiceAddress, "a request to the Service {{.address}} gets no answer.", causesOfSilentService),
	},
	Checks: []rule.Check{sweepCheck(
		needServices,
		symptom{
			reason: "new-service", says: "a new Service does not answer %s", though: "its pods do",
			pick: attemptsAt(evidence.SweepNewService),
			causes: []rule.Cause{
				onHosts(iptablesBroken, "kube-proxy does not run, cannot load its rules, or does not see the bridge's packets."),
				badChecksums,
			},
		},
		symptom{
			reason: "node-port", says: "a NodePort does not answer %s", causes: causesOfNodePort,
			pick: unlessPodsAreCut(evidence.SweepNodePort),
		},
		symptom{
			reason: "from-node", says: "a node cannot connect to a Service %s", causes: causesFromNode,
			pick: unlessPodsAreCut(evidence.SweepNodeToService),
		},
		symptom{
			reason: "hairpin", says: "pods %s cannot reach themselves through their own Service",
			pick: unlessPodsAreCut(evidence.SweepHairpin),
			causes: []rule.Cause{
				{
					Summary: "The bridge's ports have hairpin mode off, as the CNI configuration says.",
					Command: rule.OnNodes("bridge -d link | grep hairpin"),
				},
				onHosts(iptablesBroken, "iptables does not see the bridge's packets, or does not masquerade them."),
			},
		},
		symptom{
			reason: "host-port", says: "a pod's host port does not answer %s",
			pick: attemptsAt(evidence.SweepHostPort),
			causes: []rule.Cause{
				onHosts(forwardDropped, "A firewall on the node, or between the nodes, closes the port."),
				{Detector: cniConfigBroken, Summary: "The CNI configuration lacks the portmap plugin.", Command: listConfigs},
			},
		},
		symptom{
			reason: "client-address", says: "a Service with externalTrafficPolicy: Local fails, or hides its client's address, %s",
			causes: []rule.Cause{masqueradesAll, causesOfNodePort[0]},
			pick:   attemptsAt(evidence.SweepClientAddress),
		},
		symptom{
			reason: "api", says: "pods %s cannot connect to the API's Service", causes: causesOfSilentService,
			pick: attemptsAt(evidence.SweepPodToAPI),
		},
	)},
}

func explainsSmallPackets(cause, symptom detector.Finding) bool {
	onlyLarge := cause.Detector == mtuMismatch || cause.Reason == largePackets
	return isOnPath(cause, symptom) && (!onlyLarge || symptom.Severity == detector.Warning)
}

var (
	noServiceRules = rule.Cause{
		Detector: iptablesBroken, Summary: "kube-proxy has not loaded its rules on the client's node.",
		Command: rule.OnNodes("sudo iptables -t nat -S KUBE-SERVICES"),
	}
	noEndpoints = rule.Cause{
		Summary: "The Service has no ready pod, or lists a wrong address.",
		Command: rule.Run("kubectl get endpointslices -A"),
	}

	causesOfRejection = []rule.Cause{
		onHosts(forwardDropped, "A node's firewall rejects pod traffic, as firewalld and cloud images do by default."),
		noEndpoints, noServiceRules,
	}
	causesOfStall = []rule.Cause{
		onHosts(mtuMismatch, "The path's MTU is smaller than the pods' MTU, so the certificate's large packets are lost."),
		{Summary: "The server is overloaded.", Command: rule.Run("kubectl top nodes")},
	}
	causesOfRefusal = []rule.Cause{noEndpoints, networkPolicy, noServiceRules}
	causesOfNoRoute = []rule.Cause{
		{Detector: noDefaultRoute, Summary: "The node has no route that covers the service range.", Command: rule.OnNodes("ip route")},
	}
	causesOfSilentService = []rule.Cause{
		onHosts(forwardDropped, "A node's firewall drops pod traffic."),
		{Detector: vxlanBlocked, Summary: "The Service's pods are on another node, and traffic between nodes is lost."},
		{
			Detector: staleNodeAddress, Summary: "The Service lists an address that cannot be reached.",
			Command: rule.Run("kubectl get endpointslices -A"),
		},
		noServiceRules, networkPolicy,
	}
	causesOfNodePort = []rule.Cause{
		onHosts("", "A firewall on the node, or between the nodes, closes ports 30000 to 32767."),
		{Summary: "kube-proxy's nodeport-addresses does not include the node's address.", Command: rule.Log("nodeport-addresses")},
	}
)

// toService makes the rule for one way in which connections fail.
// Each reason is a field of connectionFailed, except timed-out, which takes the rest.
func toService(reason detector.Reason, fail string, causes []rule.Cause) rule.Rule {
	r := rule.Rule{
		Reason:  reason,
		From:    needServices,
		Signs:   []evidence.Sign{connectionFailed},
		Unless:  []string{"other", "probe"},
		Context: []evidence.Sign{facts.NodeUp},
		When: func(f *rule.Facts, msg message.Message) bool {
			address, port := msg.Fields["address"], msg.Fields["port"]
			isNamed := msg.Has("api") || address == "" && msg.Has("service")
			isService := isNamed || isServiceAddress(f, address) && !isHostDaemonPort(port)
			// A silent resolver may only be waiting for its upstream.
			isOnlyDNS := (port == "53" || msg.Has("lookup")) && !msg.Has("rejected")
			return isService && !isOnlyDNS && !wasTried(f, msg, evidence.SweepNewService) && persists(f, msg)
		},
		Passed:   []rule.Ending{stopped},
		Severity: detector.Warning,
		Says:     "connections to the Service {{or .address .service}} " + fail + ".",
		Causes:   causes,
	}
	if reason != "timed-out" {
		r.Require = []string{string(reason)}
	}
	return r
}
