package addresses

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/sandbox"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

// These words are host-local's. Calico's and the clouds' shortages use others.
var rangeFull = evidence.Sign{
	ID:      "host-local-full",
	Phrases: []string{"no IP addresses available in range", "no IP addresses available in network", "failed to allocate for range 0: no IP"},
	Details: []*regexp.Regexp{
		regexp.MustCompile(`in range set: (?P<range>[\w.:]+-[\w.:]*\w)`),
		// Podman uses host-local too, for containers that are no pod's.
		regexp.MustCompile(`(?P<podman>configuring network namespace for container)`),
		sandbox.PodDetail,
	},
}

var podIPExhaustion = rule.Detector{
	ID:        "pod-ip-exhaustion",
	Summary:   "Every pod address of a node's subnet is reserved, usually by pods that are gone.",
	Scenarios: []string{"pod-ip-exhaustion"},
	Rules:     []rule.Rule{subnetFull},
	Checks:    []rule.Check{{Reasons: []detector.Reason{"subnet-nearly-full"}, Find: nearlyFull}},
}

var subnetFull = rule.Rule{
	Reason: "subnet-full",
	From: need.Any(need.NodeLogOrEvents,
		need.OnHosts("a listing of /var/lib/cni/networks", func(h *evidence.Host) bool { return h.Reservations != nil })),
	Signs:  []evidence.Sign{rangeFull},
	Unless: []string{"podman"},
	Observed: func(f *rule.Facts) []detector.Message {
		var messages []detector.Message
		for _, u := range usageWhere(f, subnetUsage.full) {
			messages = append(messages, rule.Observation(u.node, u.quote()))
		}
		return messages
	},
	Now: func(f *rule.Facts, msg detector.Message) rule.State {
		if u, counted := usageByNode(f)[msg.Node]; counted && msg.Node != "" {
			return rule.HoldsIf(u.full())
		}
		return rule.Unknown
	},
	Passed:   []rule.Ending{rule.PodStarted},
	Severity: detector.Error,
	Says:     `{{have}} no pod address left in {{or .range "the node's subnet"}}, so {{blocked}}.`,
	Said:     "{{nodes}} once had no pod address left, but not now.",
	Details:  []string{"This is not cidr-exhaustion: the node has its subnet, and a wider pod range would not help."},
	Fixes:    []rule.Fix{removeLeaked},
	Amend:    addCounts,
}

var removeLeaked = rule.Fix{
	Summary: "Remove the reservations whose sandboxes no longer exist. Waiting pods then start by themselves.",
	Commands: []rule.Command{
		// With no list of sandboxes, every reservation would look leaked.
		rule.OnNodes(`sudo sh -c 'ids=$({{distro.Crictl}} pods -q) && [ -n "$ids" ] && for f in /var/lib/cni/networks/*/[0-9]*; do ` +
			`echo "$ids" | grep -qxF "$(head -n 1 "$f" | tr -d "\r")" || rm -v "$f"; done'`),
		rule.Run("kubectl get pods -A -o wide | grep ContainerCreating"),
	},
	Caution:     "crictl must reach the runtime that runs the node's pods. If a running pod's file is removed, its address can be given out twice.",
	RehearsedBy: "pod-ip-exhaustion/remove-leaked",
}

var (
	usageOf     = rule.Once(readUsage)
	usageByNode = rule.Once(func(f *rule.Facts) map[string]subnetUsage {
		byNode := map[string]subnetUsage{}
		for _, u := range usageOf(f) {
			byNode[u.node] = u
		}
		return byNode
	})
)

func usageWhere(f *rule.Facts, test func(subnetUsage) bool) []subnetUsage {
	return slices.DeleteFunc(slices.Clone(usageOf(f)), func(u subnetUsage) bool { return !test(u) })
}

func addCounts(m rule.Match, found *detector.Finding) {
	full := usageWhere(m.Facts, subnetUsage.full)
	if len(full) == 0 {
		if len(m.Nodes) == 1 && facts.Complete(m.Facts.Evidence, evidence.PodList) {
			pods := podsWithAddresses(m.Facts.Evidence)[m.Nodes[0]]
			found.Details = slices.Insert(found.Details, 0, fmt.Sprintf("The node runs %s with an address.", say.Count(pods, "pod")))
		}
		found.PossibleCauses = m.Rank(
			rule.Cause{
				Summary: "Reservations have leaked. Then they far outnumber the node's pods.",
				Command: rule.OnNodes("sudo find /var/lib/cni/networks -type f -name '[0-9]*' | wc -l"),
			},
			rule.Cause{
				Summary: "The node runs as many pods as its subnet holds.",
				Command: rule.Run("kubectl get pods -A -o wide --field-selector spec.nodeName={{node}}"),
			},
		)
		return
	}
	counts, messages := message.Split(m.Messages, rule.IsObservation)
	found.Message = fmt.Sprintf("%s; %s.", full[0], m.Say("{{blocked}}"))
	found.Details = append(likewise(full), found.Details...)
	found.Evidence = message.Quotes(slices.Concat(messages[:min(len(messages), 2)], counts))
	if full[0].pods >= full[0].reserved {
		found.Fixes = []detector.Fix{{Summary: fmt.Sprintf(
			"Nothing has leaked. Set the kubelet's max-pods to %d or fewer, so that further pods are scheduled elsewhere.", full[0].size)}}
	}
}

const subnetWarnsAtPercent = 90

func nearlyFull(f *rule.Facts) []detector.Finding {
	tight := usageWhere(f, func(u subnetUsage) bool { return 100*u.reserved >= subnetWarnsAtPercent*u.size })
	if len(tight) == 0 || f.Alarmed() {
		return nil
	}
	var quotes []evidence.Quote
	for _, u := range tight {
		quotes = append(quotes, u.quote())
	}
	return []detector.Finding{{
		Severity: detector.Warning, Message: tight[0].String() + ".", Details: likewise(tight),
		Objects: say.NodeRefs(nodesOf(tight)...), Evidence: message.Few(quotes), Fixes: f.On(nodesOf(tight)...).Advise(removeLeaked),
	}}
}

// likewise names all but the first, which the message describes.
func likewise(all []subnetUsage) []string {
	if len(all) < 2 {
		return nil
	}
	return []string{"So it is on " + say.Nodes(nodesOf(all[1:])...) + "."}
}

func nodesOf(all []subnetUsage) []string {
	var nodes []string
	for _, u := range all {
		nodes = append(nodes, u.node)
	}
	return nodes
}
