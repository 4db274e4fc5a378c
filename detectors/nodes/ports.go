package nodes

import (
	"fmt"

	"github.com/k3repro/k3repro/detectors/internal/logs"
	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var portInUse = rule.Detector{
	ID:      "port-in-use",
	Summary: "A port that a node or a pod needs is already in use.",
	Effects: []detector.ID{"missing-subnet-env"},
	From:    need.NodeLog,
	Rules:   []rule.Rule{cannotListen, vxlanPortTaken, hostPortTaken},
}

var cannotListen = rule.Rule{
	Reason: "cannot-listen",
	Signs: []evidence.Sign{{
		ID: "port-taken",
		Phrases: []string{
			"bind: address already in use", "[ERROR Port-", "port is already allocated", "is already in use. Please check the flag",
			"failed (98: Address in use)", "failed (98: Address already in use)",
		},
		Details: rule.Details(
			`:(?P<port>\d+)(?:: bind: |/tcp: | failed)`, `[Pp]ort (?P<port>\d+) is (?:already )?in use`,
			// kube-proxy holds a NodePort only to keep others off it, and kubectl listens on the operator's own machine.
			`(?P<optional>skipping (?:this nodePort|it)|[Cc]an't open port|Unable to listen on port|unable to create listener)`,
		),
	}},
	Unless:   []string{"optional"},
	Passed:   orAfter(startsNow, facts.NodeUp),
	Severity: detector.Error,
	Says:     `{{if .port}}port {{.port}}{{else}}a port{{end}} on {{nodes}} is already in use, so the program that needs it cannot start.`,
	Said:     `{{if .port}}port {{.port}}{{else}}a port{{end}} on {{nodes}} was in use`,
	Fixes: []rule.Fix{{
		Summary: "Find the program that uses the port, and stop it or change its port. Often it is a server and an agent on one machine, " +
			"a second copy started by hand, or another Kubernetes, such as MicroK8s. A server includes an agent.",
		Commands: []rule.Command{rule.OnHosts(`sudo ss -lntup 'sport = :'{{or .port "PORT"}}`)},
	}},
}

var vxlanPortTaken = rule.Rule{
	Reason: "vxlan-port",
	Signs: []evidence.Sign{{ID: "vxlan-port-taken", Phrases: []string{
		"to UP state: address already in use", "cilium_vxlan: address already in use",
	}}},
	Passed:   orAfter(startsNow, facts.FlannelUp),
	Severity: detector.Error,
	Says:     "another device or program on {{nodes}} holds the overlay's UDP port, so its VXLAN device cannot come up.",
	Said:     "the overlay's UDP port on {{nodes}} was in use",
	Fixes: []rule.Fix{{
		Summary: fmt.Sprintf("Run one network plugin only: flannel and Cilium both use UDP %d. ", k3s.VXLANPort) +
			"Delete the device of the one that you removed, or reboot.",
		Commands: []rule.Command{
			rule.OnNodes("ip -d link show type vxlan"), rule.OnHosts(fmt.Sprintf("sudo ss -lnup 'sport = :%d'", k3s.VXLANPort)),
		},
	}},
}

var scheduled = evidence.Sign{ID: "pod-scheduled", Phrases: []string{"Successfully assigned "}}

var hostPortTaken = rule.Rule{
	Reason: "host-port",
	From:   need.NodeLogOrEvents,
	Signs: []evidence.Sign{{ID: "host-port-taken", Phrases: []string{
		"didn't have free ports for the requested pod ports", "Predicate NodePorts failed", "PodFitsHostPorts",
	}}},
	Now:      stillUnscheduled,
	Passed:   []rule.Ending{rule.AnsweredBy(scheduled, schedules), logs.StoppedFor(backOff)},
	Severity: detector.Error,
	Says:     "a pod cannot be scheduled, because another pod has its host port on the nodes that it could run on.",
	Fixes: []rule.Fix{{
		If: rule.IfK3s,
		Summary: "For an svclb pod: ServiceLB gives each LoadBalancer its ports on every node, and Traefik has 80 and 443. " +
			"Use other ports, go through an Ingress, or put traefik under disable: on the servers.",
		Commands: []rule.Command{rule.Run("kubectl get services -A | grep LoadBalancer")},
		Caution:  "Disabling Traefik removes it, and every Ingress that it serves stops working.",
	}, {
		Summary: "Find the pod that has the port. Only one such pod fits on a node, so a rolling update needs maxSurge: 0.",
		Commands: []rule.Command{
			rule.Run("kubectl get pods -A -o custom-columns='POD:.metadata.name,NODE:.spec.nodeName,PORTS:..hostPort' | grep -v '<none>$'"),
		},
	}},
}

func stillUnscheduled(f *rule.Facts, msg message.Message) rule.State {
	if pod := f.Pod(msg.Object); pod != nil {
		return rule.HoldsIf(pod.Status == "Pending" && pod.Node == "")
	}
	return rule.GoneIf(msg.Object.Kind == "Pod" && f.HasAll(evidence.PodList))
}

// schedules needs no order of events, since a pod is scheduled only once.
func schedules(placed, msg message.Message) bool {
	return placed.Object == msg.Object && (msg.Object.Name != "" || placed.LinesBelow(msg) > 0)
}
