package addresses

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/sandbox"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

// These words are host-local's. Calico's and the clouds' shortages use others.
var rangeFull = evidence.Sign{
	ID: "host-local-full",
	Phrases: []string{
		"no IP addresses available in range", "no IP addresses available in network", "failed to allocate for range 0: no IP",
	},
	Details: rule.Details(
		`in range set: (?P<range>[\w.:]+-[\w.:]*\w)`,
		// Podman uses host-local too, for containers that are no pod's.
		`(?P<podman>configuring network namespace for container)`,
		sandbox.PodDetail,
	),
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
		need.OnHosts("a listing of "+k3s.ReservationsDir, func(h *evidence.Host) bool { return h.Reservations != nil })),
	Signs:  []evidence.Sign{rangeFull},
	Unless: []string{"podman"},
	Observed: func(f *rule.Facts) message.List {
		return lists.Map(lists.Filter(usageOf(f), subnetUsage.full), func(u subnetUsage) message.Message {
			return message.Observation(u.node, u.quote())
		})
	},
	Now: func(f *rule.Facts, msg message.Message) rule.State {
		if u, counted := usageByNode(f)[msg.Node]; counted && msg.Node != "" {
			return rule.HoldsIf(u.full())
		}
		return rule.Unknown
	},
	Passed:   []rule.Ending{rule.PodStarted},
	Severity: detector.Error,
	Says:     `{{have}} no pod address left in {{or .range "the node's subnet"}}, so {{blocked}}.`,
	Said:     "{{nodes}} had no pod address left",
	Details:  []string{"This is not cidr-exhaustion: the node has its subnet, and a wider pod range would not help."},
	Fixes:    []rule.Fix{removeLeaked},
	Amend:    addCounts,
}

var removeLeaked = rule.Fix{
	Summary: "Remove the reservations whose sandboxes no longer exist. Waiting pods then start by themselves.",
	Commands: []rule.Command{
		// With no list of sandboxes, every reservation would look leaked.
		rule.OnNodes(`sudo sh -c 'ids=$({{distro.Crictl}} pods -q) && [ -n "$ids" ] && for f in ` + k3s.ReservationsDir + `/*/[0-9]*; do ` +
			`echo "$ids" | grep -qxF "$(head -n 1 "$f" | tr -d "\r")" || rm -v "$f"; done'`),
		rule.Run("kubectl get pods -A -o wide | grep ContainerCreating"),
	},
	Caution: "crictl must reach the runtime that runs the node's pods. " +
		"If a running pod's file is removed, its address can be assigned twice.",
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

func addCounts(m rule.Match, found *detector.Finding) {
	full := lists.Filter(usageOf(m.Facts), subnetUsage.full)
	if len(full) == 0 {
		if len(m.Nodes) == 1 && m.Facts.HasAll(evidence.PodList) {
			pods := podsWithAddresses(m.Facts.Evidence)[m.Nodes[0]]
			found.Details = slices.Insert(found.Details, 0, fmt.Sprintf("The node runs %s with an address.", say.Count(pods, "pod")))
		}
		found.PossibleCauses = m.Rank(
			rule.Cause{
				Summary: "Reservations have leaked. Then they far outnumber the node's pods.",
				Command: rule.OnNodes("sudo find " + k3s.ReservationsDir + " -type f -name '[0-9]*' | wc -l"),
			},
			rule.Cause{
				Summary: "The node runs as many pods as its subnet holds.",
				Command: rule.Run("kubectl get pods -A -o wide --field-selector spec.nodeName={{node}}"),
			},
		)
		return
	}
	counts, messages := m.Messages.Split(message.Message.IsObservation)
	found.Message = fmt.Sprintf("%s; %s.", full[0], m.Say("{{blocked}}"))
	found.Details = append(describeOthers(full), found.Details...)
	found.Evidence = slices.Concat(messages[:min(len(messages), 2)], counts).Quotes()
	if full[0].pods >= full[0].reserved {
		found.Fixes = []detector.Fix{{Summary: fmt.Sprintf(
			"Nothing has leaked. Set the kubelet's max-pods to %d or fewer, so that further pods are scheduled elsewhere.", full[0].size)}}
	}
}

const subnetWarnsAtPercent = 90

func nearlyFull(f *rule.Facts) []detector.Finding {
	tight := lists.Filter(usageOf(f), func(u subnetUsage) bool { return 100*u.reserved >= subnetWarnsAtPercent*u.size })
	if len(tight) == 0 || f.Alarmed() {
		return nil
	}
	found := detector.Finding{Severity: detector.Warning, Message: tight[0].String() + ".", Details: describeOthers(tight)}
	return f.Report(rule.Affected{Nodes: nodesOf(tight), Quotes: lists.Map(tight, subnetUsage.quote)}, found, removeLeaked)
}

func nodesOf(all []subnetUsage) []string {
	return lists.Map(all, func(u subnetUsage) string { return u.node })
}

// describeOthers names all but the first, which the message describes.
func describeOthers(all []subnetUsage) []string {
	if len(all) < 2 {
		return nil
	}
	return []string{"The same is true of " + say.Nodes(nodesOf(all[1:])...) + "."}
}

// subnetUsage is one node's reservations against its subnet and its pods.
type subnetUsage struct {
	node           string
	source         evidence.Source
	subnet         netip.Prefix
	size, reserved int
	// pods is how many pods use an address, or -1 if that is unknown.
	pods int
}

func (u subnetUsage) full() bool { return u.reserved >= u.size }

func (u subnetUsage) String() string {
	text := fmt.Sprintf("%d of the %d pod addresses of %s (%s) are reserved", u.reserved, u.size, say.Nodes(u.node), u.subnet)
	if u.pods < 0 {
		return text
	}
	text += fmt.Sprintf(", and %s there %s one", say.Count(u.pods, "pod"), say.Agree(u.pods, "uses", "use"))
	if leaked := u.reserved - u.pods; leaked > 0 {
		text += fmt.Sprintf(", so %d %s leaked", leaked, say.Agree(leaked, "has", "have"))
	}
	return text
}

func (u subnetUsage) quote() evidence.Quote {
	return say.Quote(u.source, "%s in %s", say.Count(u.reserved, "reservation"), u.subnet)
}

func podsWithAddresses(ev *evidence.Evidence) map[string]int {
	counts := map[string]int{}
	for _, pod := range ev.Pods {
		// Pods that have ended still show the address that they gave back.
		ended := slices.Contains([]string{"Completed", "Succeeded", "Failed", "Evicted"}, pod.Status)
		if len(pod.IPs) > 0 && !pod.HostNetwork && !ended {
			counts[pod.Node]++
		}
	}
	return counts
}

func readUsage(f *rule.Facts) []subnetUsage {
	inUse := podsWithAddresses(f.Evidence)
	var all []subnetUsage
	for _, host := range f.Hosts {
		if host.Reservations == nil {
			continue
		}
		var subnets []netip.Prefix
		if host.SubnetEnv != nil {
			subnets = host.SubnetEnv.Subnets
		}
		if node := f.Node(host.Node); len(subnets) == 0 && node != nil {
			subnets = node.PodCIDRs
		}
		if addresses := host.Reservations.Addresses; len(subnets) == 0 && len(addresses) > 0 && addresses[0].Is4() {
			// The subnet is only assumed to be a /24, so the count must not overrule a message about the node.
			subnets, host.Node = []netip.Prefix{netip.PrefixFrom(addresses[0], capacity.DefaultMaskIPv4)}, ""
		}
		var tightest subnetUsage
		for i, subnet := range subnets {
			u := subnetUsage{
				node: host.Node, source: host.Reservations.Source, subnet: subnet.Masked(), size: capacity.PodAddresses(subnet), pods: -1,
			}
			u.reserved = len(lists.Filter(host.Reservations.Addresses, subnet.Contains))
			if host.Node != "" && f.HasAll(evidence.PodList) {
				u.pods = inUse[host.Node]
			}
			if i == 0 || u.size-u.reserved < tightest.size-tightest.reserved {
				tightest = u
			}
		}
		if tightest.size > 0 {
			all = append(all, tightest)
		}
	}
	return all
}
