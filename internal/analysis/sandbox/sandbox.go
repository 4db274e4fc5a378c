// Package sandbox decides whether failures to set up pods' networks still happen.
// Their Events and log lines stay after they end, and healthy nodes log some at boot.
package sandbox

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

// PodDetail takes the pod from a kubelet's structured log line.
const PodDetail = `pod="(?P<pod>[^"\s]+/[^"\s]+)"`

const (
	// A kubelet retries about every 12 seconds, and logs each try four times.
	briefSpan     = time.Minute
	briefLogLines = 8
	briefEvents   = 3
	// linesPerEvent allows for a terminal's wrapping.
	linesPerEvent = 4
)

// Pods is what the evidence shows of pods starting.
type Pods struct {
	complete bool
	// byRef also holds each pod under its name alone, as tables may leave the namespace out.
	byRef map[evidence.Ref]*evidence.Pod
	// These are keyed by node, with "" for pods whose node is unknown.
	stuck        map[string][]*evidence.Pod
	newestServed map[string]time.Time
	served       bool
	flannelDown  bool
	// outcomes are each pod's Events that show how a start ended.
	outcomes map[eventSubject][]*evidence.Event
}

// eventSubject is a pod, or the input when a paste has lost the pod's name.
type eventSubject struct {
	pod   evidence.Ref
	input string
}

func subjectOf(e *evidence.Event) eventSubject {
	if e.Object.Name == "" {
		return eventSubject{input: e.Source.Name}
	}
	return eventSubject{pod: e.Object}
}

// Read indexes the pods and their events, as far as the messages need them.
func Read(ev *evidence.Evidence, messages message.List) *Pods {
	named := map[string]bool{}
	for _, msg := range messages {
		named[podNamedBy(msg).Name] = true
	}
	p := &Pods{
		complete: facts.Complete(ev, evidence.PodList), byRef: map[evidence.Ref]*evidence.Pod{},
		stuck: map[string][]*evidence.Pod{}, newestServed: map[string]time.Time{}, outcomes: map[eventSubject][]*evidence.Event{},
	}
	for i := range ev.Pods {
		pod := &ev.Pods[i]
		if named[pod.Name] {
			p.byRef[evidence.Ref{Namespace: pod.Namespace, Name: pod.Name}], p.byRef[evidence.Ref{Name: pod.Name}] = pod, pod
		}
		switch {
		case facts.IsFlannelPod(*pod):
			p.flannelDown = p.flannelDown || pod.Status != "Running"
		case pod.HostNetwork, facts.HasPrefix(pod.Name, hostNetworkPods...):
		case waitsForNetwork(pod):
			p.stuck[pod.Node] = append(p.stuck[pod.Node], pod)
		case pod.Status == "Running":
			p.served = true
			if pod.Node != "" && pod.Created.After(p.newestServed[pod.Node]) {
				p.newestServed[pod.Node] = pod.Created
			}
		}
	}
	for i := range ev.Events {
		if e := &ev.Events[i]; named[e.Object.Name] && slices.Contains(outcomeReasons, e.Reason) {
			p.outcomes[subjectOf(e)] = append(p.outcomes[subjectOf(e)], e)
		}
	}
	for _, events := range p.outcomes {
		slices.SortStableFunc(events, compareLast)
	}
	return p
}

const failedReason = "FailedCreatePodSandBox"

var outcomeReasons = []string{failedReason, "Pulling", "Pulled", "Created", "Started"}

// Tables do not show hostNetwork, but these pods are known to use it.
var hostNetworkPods = []string{
	"kube-proxy", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd-", "calico-node", "kube-vip",
}

func waitsForNetwork(pod *evidence.Pod) bool {
	hasAddress := len(pod.IPs) > 0 && pod.Status != "Unknown"
	if pod.Ready || hasAddress {
		return false
	}
	// A pod that lost its sandbox in a reboot shows as Unknown until it gets a new one.
	return slices.Contains([]string{"ContainerCreating", "Pending", "Unknown", "PodInitializing", ""}, pod.Status) ||
		strings.HasPrefix(pod.Status, "Init:0/")
}

// compareLast orders events by when each last happened. It returns 0 when that is unknown.
func compareLast(a, b *evidence.Event) int {
	switch {
	case !a.Last.IsZero() && !b.Last.IsZero():
		return a.Last.Compare(b.Last)
	case a.LastAge != nil && b.LastAge != nil:
		return int((*b.LastAge - *a.LastAge) / time.Second)
	}
	return 0
}

// StillFails reports whether a failure may still happen, as far as the pods show.
func (p *Pods) StillFails(msg message.Message) bool {
	laterPodStarted := !msg.Last.IsZero() && p.newestServed[msg.Node].After(msg.Last)
	if p.supersededByEvent(msg) || laterPodStarted {
		return false
	}
	if pod := p.podOf(msg); pod != nil {
		sameUID := msg.Event == nil || msg.Event.UID == "" || pod.UID == "" || msg.Event.UID == pod.UID
		notSeenRunning := !p.complete && !pod.Ready && pod.Status != "Running"
		return sameUID && (waitsForNetwork(pod) || notSeenRunning)
	}
	mayBeAStuckPod := podNamedBy(msg).Name == "" && p.anyStuck(msg.Node)
	return !p.complete || mayBeAStuckPod
}

// OnlyAtBoot reports whether a failure that healthy nodes have at boot looks
// like no more than that: it was brief, and the pods that were seen all run.
func (p *Pods) OnlyAtBoot(msg message.Message) bool {
	return p.podOf(msg) == nil && brief(msg) && p.served && !p.flannelDown && !p.anyStuck(msg.Node)
}

func (p *Pods) anyStuck(node string) bool {
	if node == "" {
		return len(p.stuck) > 0
	}
	// In a whole list, a pod with no node has not been scheduled.
	mayBeOnNode := !p.complete && len(p.stuck[""]) > 0
	return len(p.stuck[node]) > 0 || mayBeOnNode
}

// supersededByEvent reports whether the pod has started since, or now fails in another way. The second needs the whole list of pods.
func (p *Pods) supersededByEvent(msg message.Message) bool {
	if msg.Event == nil || len(p.outcomes[subjectOf(msg.Event)]) == 0 {
		return false
	}
	events := p.outcomes[subjectOf(msg.Event)]
	last := events[len(events)-1]
	order := compareLast(last, msg.Event)
	if last.Reason != failedReason {
		linesLater := last.Source.Line - msg.Event.Source.Line
		// Without a name, only an event that follows closely can be taken for the same pod's.
		if msg.Event.Object.Name == "" {
			return order >= 0 && linesLater >= 0 && linesLater <= linesPerEvent*len(events)
		}
		return cmp.Or(order, linesLater) > 0
	}
	return p.complete && order > 0 && cause(last.Message) != cause(msg.Event.Message)
}

// cause drops the wrappers of an error, which name the sandbox.
func cause(message string) string {
	return message[strings.LastIndex(message, ": ")+1:]
}

func podNamedBy(msg message.Message) evidence.Ref {
	if msg.Object.Kind == "Pod" {
		return evidence.Ref{Namespace: msg.Object.Namespace, Name: msg.Object.Name}
	}
	namespace, name, _ := strings.Cut(msg.Fields["pod"], "/")
	return evidence.Ref{Namespace: namespace, Name: name}
}

func (p *Pods) podOf(msg message.Message) *evidence.Pod {
	ref := podNamedBy(msg)
	if ref.Name == "" {
		return nil
	}
	if unplaced := p.byRef[evidence.Ref{Name: ref.Name}]; unplaced != nil && unplaced.Namespace == "" {
		return cmp.Or(p.byRef[ref], unplaced)
	}
	return p.byRef[ref]
}

// brief reports whether a failure was repeated only a few times and for a moment, as at a boot.
func brief(msg message.Message) bool {
	most := briefLogLines
	if msg.Event != nil {
		most = briefEvents
	}
	return msg.Count <= most && msg.Span() <= briefSpan
}

// Blocked counts the pods that cannot start: those seen to wait on the nodes,
// or else those that the messages name.
func (p *Pods) Blocked(nodes []string, messages message.List) int {
	waiting := 0
	for _, node := range nodes {
		waiting += len(p.stuck[node])
	}
	if p.complete && len(nodes) > 0 {
		return waiting
	}
	named := map[string]bool{}
	for _, msg := range messages {
		if name := podNamedBy(msg).Name; name != "" {
			named[name] = true
		}
	}
	return max(waiting, len(named))
}

// CannotStart ends a sentence about blocked pods.
func CannotStart(blocked int) string {
	if blocked == 0 {
		return "new pods cannot start"
	}
	return say.Count(blocked, "pod") + " cannot start"
}
