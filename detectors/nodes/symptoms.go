package nodes

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/errorlog"
	"github.com/k3repro/k3repro/internal/analysis/podcidr"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/logline"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var k3sExiting = rule.Detector{
	ID:      "k3s-exiting",
	Summary: "k3s, RKE2 or the kubelet has stopped with an error. A symptom.",
	Symptom: true,
	Causes:  []detector.ID{detector.AnyCause},
	Explains: func(cause, symptom detector.Finding) bool {
		return slices.ContainsFunc(cause.Evidence, func(quote evidence.Quote) bool { return errorlog.Explains(quote, symptom.Evidence[0]) })
	},
	Checks: []rule.Check{{Reasons: []detector.Reason{"stopped"}, From: need.NodeLog, Context: errorlog.Starts, Find: lastStops}},
}

// nodeProgram matches the header of a journal's line by a node's own program, or by systemd about it.
var nodeProgram = regexp.MustCompile(`(?:^| )(?P<name>k3s|rke2|kubelet)(?:\[\d+\]: |: |[\w-]*\.service: )`)

// lastStops returns a finding for each node's last fatal or exit line.
func lastStops(f *rule.Facts) []detector.Finding {
	var findings []detector.Finding
	for _, line := range stopsOfWriters(f) {
		program := writerOfStop(f, line)
		if line.Over || program == "" {
			continue
		}
		found := detector.Finding{
			Severity: detector.Error, Objects: say.NodeRefs(line.Node), Evidence: []evidence.Quote{line.Quote},
			Message: fmt.Sprintf("%s on %s stopped with an error, %s.", program, say.Nodes(line.Node), say.Count(line.Count, "time")),
			Next:    f.Distro().LastLog(line.Node),
		}
		// On a running cluster, one stop may be part of a restart that is under way.
		if f.Live() && !line.Repeats() {
			found.Severity = detector.Warning
		}
		findings = append(findings, found)
	}
	return findings
}

// writerOfStop returns "" unless the line is known to be from a node's own program.
func writerOfStop(f *rule.Facts, line errorlog.Line) string {
	if line.Pod.Name != "" {
		return ""
	}
	var entry logline.Entry
	entry.Parse([]byte(line.Quote.Text))
	header := line.Quote.Text[:len(line.Quote.Text)-len(entry.Body)]
	if line.Level == logline.Exit {
		header = line.Quote.Text
	}
	if match := nodeProgram.FindStringSubmatch(header); match != nil {
		return match[1]
	}
	startsInSameLog := f.Find(errorlog.Starts...).Any(func(start message.Message) bool {
		return start.Quote.Source.Name == line.Quote.Source.Name && start.Quote.Source.Line < line.Quote.Source.Line
	})
	switch {
	case entry.Host != nil || !startsInSameLog:
		return ""
	case f.Distro().IsRancher():
		return f.Distro().Program
	}
	return "kubelet"
}

// nodeStoppers keep a node's kubelet from running, or from becoming Ready.
var nodeStoppers = []detector.ID{
	"config-invalid", "datastore-unreachable", "node-state-stale", "kernel-feature-missing", "disk-pressure", "runtime-failing",
	"port-in-use", "token-mismatch", "node-password-rejected", "certificate-invalid", "server-config-mismatch", "version-skew",
	"etcd-quorum-lost", "etcd-space-exceeded", "api-address-wrong", "server-unreachable", "no-default-route", "stale-node-address",
	"cidr-mismatch", "podcidr-unassigned", "cni-config-broken", "access-denied-by-host",
}

var nodeNotReady = rule.Detector{
	ID:        "node-not-ready",
	Summary:   "A node is NotReady, or has stopped reporting. A symptom.",
	Scenarios: []string{"server-flag-on-agent"},
	Symptom:   true,
	Causes:    append(slices.Clone(nodeStoppers), "k3s-exiting"),
	Explains: func(cause, symptom detector.Finding) bool {
		// These kinds of fault harm only pods.
		leavesNodeReady := slices.Contains([]detector.Reason{"host-port", "snat-rule", "vtep-mac", "corefile", "other-service", "expiring"},
			cause.Reason)
		return !leavesNodeReady && coversNodes(cause, symptom)
	},
	Checks: []rule.Check{{Reasons: []detector.Reason{"not-ready", "not-reporting", "starting"}, From: need.Nodes, Find: unreadyNodes}},
}

// coversNodes reports whether a cause is about all of a symptom's nodes. One that names no node may be about any.
func coversNodes(cause, symptom detector.Finding) bool {
	nodes := cause.Nodes()
	return len(nodes) == 0 || !slices.ContainsFunc(symptom.Nodes(), func(node string) bool { return !slices.Contains(nodes, node) })
}

// startUp is how long a healthy node or pod may take to become ready.
const startUp = 3 * time.Minute

// whileStarting matches the kubelet's NotReady messages during a normal start.
var whileStarting = regexp.MustCompile(`cni plugin not initialized|may not have completed yet|yet to be successful|not yet initialized`)

// unreadiness returns "" for a Node that is Ready, and for one that no kubelet has ever reported on.
func unreadiness(f *rule.Facts, node *evidence.Node) detector.Reason {
	hasNoMachine := f.Live() && len(node.InternalIPs)+len(node.ExternalIPs) == 0 && node.ReadinessMessage == ""
	isRecent := f.Live() && f.CollectedAt.Sub(node.ReadinessSince) < startUp
	switch {
	case node.Readiness == evidence.Unreachable && !hasNoMachine:
		return "not-reporting"
	case node.Readiness != evidence.NotReady:
		return ""
	case isRecent && whileStarting.MatchString(node.ReadinessMessage):
		return "starting"
	}
	return "not-ready"
}

// reportsOwnFailure reports whether a kubelet that should take pods says why it cannot. A table of nodes shows no such message,
// and lists a machine that is gone for good as NotReady too.
func reportsOwnFailure(f *rule.Facts, node *evidence.Node) bool {
	isCordoned := slices.Contains(node.Taints, "node.kubernetes.io/unschedulable:NoSchedule")
	isShuttingDown := strings.Contains(node.ReadinessMessage, "node is shutting down")
	return node.ReadinessMessage != "" && !isCordoned && !isShuttingDown && !mayHaveBeenStarting(f, node)
}

var observedAt = rule.Once(func(f *rule.Facts) time.Time { return podcidr.ObservedAt(f.Evidence) })

// mayHaveBeenStarting reports whether a file may have been saved while the node started. Its last heartbeat can be minutes older
// than the file, so this is not certain.
func mayHaveBeenStarting(f *rule.Facts, node *evidence.Node) bool {
	isRecent := func(at time.Time) bool {
		return !f.Live() && !observedAt(f).IsZero() && observedAt(f).Sub(at) < startUp
	}
	hasRestarted := isRecent(node.ReadinessSince) && whileStarting.MatchString(node.ReadinessMessage)
	return hasRestarted || isRecent(node.Created)
}

func unreadyNodes(f *rule.Facts) []detector.Finding {
	var findings []detector.Finding
	for _, kind := range []struct {
		reason   detector.Reason
		severity detector.Severity
		has      string
	}{
		{"not-ready", detector.Warning, "the status NotReady."},
		{"not-reporting", detector.Warning, "stopped reporting to the API."},
		{"starting", detector.Info, "just started, and must still become Ready."},
	} {
		var unready rule.Affected
		for i := range f.Nodes {
			if node := &f.Nodes[i]; unreadiness(f, node) == kind.reason {
				unready.Add(node.Name, say.Quote(node.Source, "Node %s: %s", node.Name, cmp.Or(node.ReadinessMessage, "NotReady")))
				if kind.reason == "not-ready" && reportsOwnFailure(f, node) {
					kind.severity = detector.Error
				}
			}
		}
		found := detector.Finding{Reason: kind.reason, Severity: kind.severity, Message: say.Have(unready.Nodes...) + " " + kind.has}
		if kind.severity != detector.Info && len(unready.Nodes) > 0 {
			found.Next = f.Distro().LastLog(unready.Nodes[0])
		}
		findings = append(findings, f.Report(unready, found)...)
	}
	return findings
}

var systemPodFailing = rule.Detector{
	ID:       "system-pod-failing",
	Summary:  "A pod that the cluster itself needs keeps crashing, or cannot start. A symptom.",
	Symptom:  true,
	Causes:   []detector.ID{detector.AnyCause, "k3s-exiting", "node-not-ready", "service-unreachable"},
	Explains: explainsPod,
	Checks: []rule.Check{{
		Reasons: []detector.Reason{"crashing", "stuck"}, Find: failingSystemPods,
		From: need.Any(need.Pods, need.ExtraLog("the logs of system pods that crash", func(pod evidence.Pod) bool {
			return isSystemPod(pod) && isCrashing(pod)
		})),
	}},
}

var (
	systemNamespace = regexp.MustCompile(`^(?:kube-system|kube-flannel|calico-system|tigera-operator|cilium|` +
		`cattle-(?:fleet-(?:local-)?)?system)$`)
	// A paste may not show the namespace.
	hasSystemName = need.Named("coredns-", "rke2-", "kube-", "canal-", "calico-", "cilium-", "metrics-server-", "cattle-", "fleet-agent")
)

func isSystemPod(pod evidence.Pod) bool {
	if pod.Namespace == "" {
		return hasSystemName(pod)
	}
	return systemNamespace.MatchString(pod.Namespace)
}

func isCrashing(pod evidence.Pod) bool {
	status := strings.TrimPrefix(pod.Status, "Init:")
	hasJustDied := pod.Restarts > 0 && slices.Contains([]string{"Error", "OOMKilled", "RunContainerError"}, status)
	return status == "CrashLoopBackOff" || hasJustDied
}

var waitingStatus = regexp.MustCompile(`^(?:Init:)?(?:Pending|ContainerCreating|\d+/\d+|ImagePullBackOff|ErrImage\w+|` +
	`CreateContainer\w*Error)$`)

// podFailure returns "" for a healthy pod, and for a state that is normal at the pod's age.
func podFailure(f *rule.Facts, pod evidence.Pod) detector.Reason {
	// Traefik's installer fails once or twice at each new start, until its CRDs are there.
	const triesAtStart = 3
	age := pod.Age
	if f.Live() && !pod.Created.IsZero() {
		age = f.CollectedAt.Sub(pod.Created)
	}
	isNewInstaller := strings.HasPrefix(pod.Name, "helm-install-") && pod.Restarts <= triesAtStart
	switch {
	case !isSystemPod(pod):
		return ""
	case isCrashing(pod) && !isNewInstaller:
		return "crashing"
	case waitingStatus.MatchString(pod.Status) && age > 2*startUp:
		return "stuck"
	}
	return ""
}

// generatedSuffix is what a Deployment or a DaemonSet adds to its pods' names.
var generatedSuffix = regexp.MustCompile(`(?:-[bcdfghj-np-tv-xz2-9]{8,10})?-[bcdfghj-np-tv-xz2-9]{5}$`)

// failingSystemPods returns one finding for the pods of each workload, since each may have a cause of its own.
func failingSystemPods(f *rule.Facts) []detector.Finding {
	failing := lists.Filter(f.Pods, func(pod evidence.Pod) bool { return podFailure(f, pod) != "" })
	groups := lists.GroupBy(failing, func(pod evidence.Pod) string {
		// Pods that wait nearly always wait for the same thing.
		if podFailure(f, pod) == "stuck" {
			return "stuck"
		}
		return "crashing " + generatedSuffix.ReplaceAllString(pod.Name, "")
	})
	return lists.Map(groups, func(pods []evidence.Pod) detector.Finding { return podFinding(f, pods) })
}

func podFinding(f *rule.Facts, pods []evidence.Pod) detector.Finding {
	first, reason := pods[0], podFailure(f, pods[0])
	kubectl, name := "kubectl -n "+say.Operands("kube-system", first.Namespace), say.Operands("POD", first.Name)
	found := detector.Finding{
		Reason: reason, Severity: detector.Warning,
		Message: fmt.Sprintf("%s does not start, and is still %s.", first.Ref(), first.Status), Next: kubectl + " describe pod " + name,
	}
	if reason == "crashing" {
		found.Message = fmt.Sprintf("%s is in a crash loop, with %s.", first.Ref(), say.Count(first.Restarts, "restart"))
		found.Next, found.Evidence = kubectl+" logs --previous "+name, lastLogLine(f, first)
	}
	if len(pods) > 1 {
		found.Details = []string{fmt.Sprintf("The same is true of %s.", say.Count(len(pods)-1, "more pod"))}
	}
	var nodes []string
	for _, pod := range pods {
		nodes, found.Objects = append(nodes, pod.Node), append(found.Objects, pod.Ref())
		found.Evidence = append(found.Evidence, say.Quote(pod.Source, "%s is %s", pod.Name, strings.TrimSpace(pod.Status+" "+pod.Message)))
	}
	found.Objects = append(found.Objects, say.NodeRefs(nodes...)...)
	return found
}

var stopsOfWriters = rule.Once(func(f *rule.Facts) []errorlog.Line { return errorlog.LastStops(errorlog.Read(f.Evidence)) })

// lastLogLine returns a pod's last fatal line, or else the end of its log, if that was read.
func lastLogLine(f *rule.Facts, pod evidence.Pod) []evidence.Quote {
	for _, stop := range stopsOfWriters(f) {
		if need.NamesPod(stop.Pod, pod) {
			return []evidence.Quote{stop.Quote}
		}
	}
	for _, last := range f.LastLines {
		if need.NamesPod(last.Pod, pod) {
			return []evidence.Quote{last.Quote}
		}
	}
	return nil
}

// podStoppers can keep any pod of a node from running.
var podStoppers = append([]detector.ID{
	"k3s-exiting", "node-not-ready", "service-unreachable", "missing-subnet-env", "pod-ip-exhaustion", "stale-cni-bridge",
	"sandbox-image-pull", "cidr-overlap", "forward-dropped", "iptables-broken", "host-network-manager", "vpn-conflict",
}, nodeStoppers...)

// stoppersByName stop only the pods whose names hold the key.
var stoppersByName = map[string][]detector.ID{
	"coredns":  {"dns-loop", "dns-upstream-unreachable"},
	"-agent":   {"agent-unreachable", "agent-rejected", "agent-crashing", "agent-churn"},
	"flannel":  {"flannel-lease-exhaustion", "cidr-exhaustion"},
	"metrics-": {"kubelet-unreachable"},
	"etcd-":    {"etcd-peer-unreachable", "datastore-slow"},
}

func explainsPod(cause, symptom detector.Finding) bool {
	pod := symptom.Objects[0]
	if slices.Contains(cause.Objects, pod) || slices.Contains(podStoppers, cause.Detector) {
		return true
	}
	for part, causes := range stoppersByName {
		if strings.Contains(pod.Name, part) && slices.Contains(causes, cause.Detector) {
			return true
		}
	}
	return false
}
