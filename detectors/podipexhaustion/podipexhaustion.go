// Package podipexhaustion finds nodes whose own subnet has no pod address left.
package podipexhaustion

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/clue"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/sandbox"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

//go:embed doc.md
var doc string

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

// New gives the pod-ip-exhaustion detector.
func New() detector.Detector {
	return detector.Detector{
		ID:        "pod-ip-exhaustion",
		Summary:   "Every pod address of a node's subnet is reserved, usually by pods that are gone.",
		Doc:       doc,
		Scenarios: []string{"pod-ip-exhaustion"},
		Signs:     []evidence.Sign{rangeFull},
		Detect:    detect,
	}
}

const warnAtPercent = 90

// ledger is one node's reservations against its subnet and its pods.
type ledger struct {
	node           string
	source         evidence.Source
	subnet         netip.Prefix
	size, reserved int
	// pods is how many pods use an address, or -1 if that is unknown.
	pods int
}

func (l ledger) full() bool { return l.reserved >= l.size }

func detect(ev *evidence.Evidence) ([]detector.Finding, error) {
	clues, inUse := clue.Without("podman", clue.Find(ev, rangeFull)), podsWithAddresses(ev)
	ledgers := readLedgers(ev, inUse)
	if len(clues) == 0 && len(ledgers) == 0 && !facts.HasMessages(ev) {
		return nil, errors.New("it needs pod events, a node's log or a listing of /var/lib/cni/networks")
	}
	counted := map[string]ledger{}
	var full, nearlyFull []ledger
	for _, l := range ledgers {
		if l.node != "" {
			counted[l.node] = l
		}
		if l.full() {
			full = append(full, l)
		} else if 100*l.reserved >= warnAtPercent*l.size {
			nearlyFull = append(nearlyFull, l)
		}
	}
	pods, timeline := sandbox.Read(ev, clues), clue.NewTimeline(ev, nil)
	failures, past := clue.Split(clues, func(c clue.Clue) bool {
		if l, ok := counted[c.Node]; ok {
			return l.full()
		}
		return pods.Stands(c) && !timeline.Quiet(c)
	})

	switch {
	case len(failures)+len(full) > 0:
		return []detector.Finding{exhausted(ev, full, failures, pods, inUse)}, nil
	case len(nearlyFull) > 0:
		f := detector.Finding{Severity: detector.Warning, Message: nearlyFull[0].String() + "."}
		nodes := addLedgers(&f, nearlyFull)
		f.Objects, f.Fixes = say.NodeRefs(nodes...), fixes(nodes)
		return []detector.Finding{f}, nil
	case len(past) > 0:
		return []detector.Finding{{
			Severity: detector.Info,
			Message:  fmt.Sprintf("%s once had no pod address left, but not now.", say.Nodes(clue.Nodes(past)...)),
			Objects:  say.NodeRefs(clue.Nodes(past)...),
			Evidence: clue.Quotes(past),
		}}, nil
	}
	return nil, nil
}

func (l ledger) String() string {
	text := fmt.Sprintf("%d of the %d pod addresses of %s (%s) are reserved", l.reserved, l.size, say.Nodes(l.node), l.subnet)
	if l.pods < 0 {
		return text
	}
	text += fmt.Sprintf(", and %s there %s one", say.Count(l.pods, "pod"), say.Agree(l.pods, "uses", "use"))
	if leaked := l.reserved - l.pods; leaked > 0 {
		text += fmt.Sprintf(", so %d %s leaked", leaked, say.Agree(leaked, "has", "have"))
	}
	return text
}

// addLedgers quotes the ledgers, describes all but the first, and gives their nodes.
func addLedgers(f *detector.Finding, ledgers []ledger) (nodes []string) {
	var others []string
	for i, l := range ledgers {
		nodes = append(nodes, l.node)
		f.Evidence = append(f.Evidence, say.Quote(l.source, "%s in %s", say.Count(l.reserved, "reservation"), l.subnet))
		if i > 0 {
			others = append(others, l.node)
		}
	}
	if len(others) > 0 {
		f.Details = append(f.Details, "So it is on "+say.Nodes(others...)+".")
	}
	f.Evidence = clue.Few(f.Evidence)
	return nodes
}

func exhausted(ev *evidence.Evidence, full []ledger, failures []clue.Clue, pods *sandbox.Pods, inUse map[string]int) detector.Finding {
	f := detector.Finding{Severity: detector.Error, Evidence: clue.Quotes(failures[:min(len(failures), 2)])}
	nodes := say.Names(append(addLedgers(&f, full), clue.Nodes(failures)...))
	blocked := sandbox.CannotStart(pods.Blocked(nodes, failures))
	if len(full) > 0 {
		f.Message = fmt.Sprintf("%s; %s.", full[0], blocked)
	} else {
		f.Message = fmt.Sprintf("%s no pod address left in %s, so %s.", say.Have(nodes...), cmp.Or(say.List(clue.Values("range", failures)), "the node's subnet"), blocked)
		if len(nodes) == 1 && facts.Complete(ev, evidence.PodList) {
			f.Details = append(f.Details, fmt.Sprintf("The node runs %s with an address.", say.Count(inUse[nodes[0]], "pod")))
		}
		count := say.On("sudo find /var/lib/cni/networks -type f -name '[0-9]*' | wc -l", nodes...)
		f.PossibleCauses = []detector.PossibleCause{
			{Summary: "Reservations have leaked. Then they far outnumber the node's pods.", Command: count},
			{Summary: "The node runs as many pods as its subnet holds.", Command: "kubectl get pods -A -o wide --field-selector spec.nodeName=" + say.Operands("NODE", nodes[:min(1, len(nodes))]...)},
		}
	}
	f.Details = append(f.Details, "This is not cidr-exhaustion: the node has its subnet, and a wider pod range would not help.")
	f.Objects, f.Fixes = say.NodeRefs(nodes...), fixes(nodes)
	if len(full) > 0 && full[0].pods >= full[0].reserved {
		f.Fixes = []detector.Fix{{Summary: fmt.Sprintf("Nothing has leaked. Set the kubelet's max-pods to %d or fewer, so that further pods are scheduled elsewhere.", full[0].size)}}
	}
	return f
}

func fixes(nodes []string) []detector.Fix {
	// With no list of sandboxes, every reservation would look leaked.
	const remove = `ids=$(crictl pods -q) && [ -n "$ids" ] && for f in /var/lib/cni/networks/*/[0-9]*; do ` +
		`echo "$ids" | grep -qxF "$(head -n 1 "$f" | tr -d "\r")" || rm -v "$f"; done`
	return []detector.Fix{{
		Summary:  "Remove the reservations whose sandboxes no longer exist. Waiting pods then start by themselves.",
		Commands: []string{say.On("sudo sh -c "+shellescape.Quote(remove), nodes...), "kubectl get pods -A -o wide | grep ContainerCreating"},
		Caution:  "crictl must reach the runtime that runs the node's pods. If a running pod's file is removed, its address can be given out twice.",
		TestedBy: "pod-ip-exhaustion/remove-leaked",
	}}
}

func podsWithAddresses(ev *evidence.Evidence) map[string]int {
	counts := map[string]int{}
	for i := range ev.Pods {
		// Pods that have ended still show the address that they gave back.
		if pod := &ev.Pods[i]; len(pod.IPs) > 0 && !pod.HostNetwork && !slices.Contains([]string{"Completed", "Succeeded", "Failed", "Evicted"}, pod.Status) {
			counts[pod.Node]++
		}
	}
	return counts
}

func readLedgers(ev *evidence.Evidence, inUse map[string]int) []ledger {
	nodes := facts.Nodes(ev)
	var ledgers []ledger
	for _, host := range ev.Hosts {
		if host.Reservations == nil {
			continue
		}
		var subnets []netip.Prefix
		if host.SubnetEnv != nil {
			subnets = host.SubnetEnv.Subnets
		}
		if node := nodes[host.Node]; len(subnets) == 0 && node != nil {
			subnets = node.PodCIDRs
		}
		if addresses := host.Reservations.Addresses; len(subnets) == 0 && len(addresses) > 0 && addresses[0].Is4() {
			// A smaller subnet that is full then looks half empty, so this tells of no node.
			subnets, host.Node = []netip.Prefix{netip.PrefixFrom(addresses[0], capacity.DefaultMaskIPv4)}, ""
		}
		var tightest ledger
		for i, subnet := range subnets {
			l := ledger{node: host.Node, source: host.Reservations.Source, subnet: subnet.Masked(), size: capacity.PodAddresses(subnet), pods: -1}
			for _, address := range host.Reservations.Addresses {
				if subnet.Contains(address) {
					l.reserved++
				}
			}
			if host.Node != "" && facts.Complete(ev, evidence.PodList) {
				l.pods = inUse[host.Node]
			}
			if i == 0 || l.size-l.reserved < tightest.size-tightest.reserved {
				tightest = l
			}
		}
		if tightest.size > 0 {
			ledgers = append(ledgers, tightest)
		}
	}
	return ledgers
}
