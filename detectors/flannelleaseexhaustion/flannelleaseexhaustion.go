// Package flannelleaseexhaustion finds hosts that flannel, in etcd mode, has no subnet for.
package flannelleaseexhaustion

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/clue"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

//go:embed doc.md
var doc string

var (
	// "Failed to acquire subnet" alone also begins etcd outages.
	outOfSubnets = evidence.Sign{ID: "flannel-out-of-subnets", Phrases: []string{": out of subnets"}}
	picking      = evidence.Sign{
		ID:      "flannel-picking-subnet",
		Phrases: []string{"Picking subnet in range"},
		Details: []*regexp.Regexp{regexp.MustCompile(`in range (?P<first>[\d.]+\d) \.\.\. (?P<last>[\d.]+\d)`)},
	}
	leased = evidence.Sign{ID: "flannel-leased", Phrases: []string{"Allocated lease (", "Found lease ("}}
)

// New gives the flannel-lease-exhaustion detector.
func New() detector.Detector {
	return detector.Detector{
		ID:        "flannel-lease-exhaustion",
		Summary:   "flannel in etcd mode has no subnet left to lease to a host.",
		Doc:       doc,
		Scenarios: []string{"flannel-out-of-subnets"},
		Signs:     []evidence.Sign{outOfSubnets, picking, leased, facts.FlannelUp, facts.FlannelAddress},
		Detect:    detect,
	}
}

func detect(ev *evidence.Evidence) ([]detector.Finding, error) {
	clues := clue.Find(ev, outOfSubnets)
	if len(clues) == 0 {
		if !facts.HasNodeLogs(ev) && !slices.ContainsFunc(ev.Inputs, func(in evidence.Input) bool { return strings.Contains(in.Pod.Name, "flannel") }) {
			return nil, errors.New("it needs flannel's log")
		}
		return nil, nil
	}
	store := ev.FlannelStore
	leases, counted := capacity.LeasesOf(store)
	// Pasted etcd output is often only the config, or only some of the leases.
	whole := counted && facts.Live(ev)
	timeline := clue.NewTimeline(ev, clue.Find(ev, leased, facts.FlannelUp))
	holding := leaseHolders(ev)
	refused, past := clue.Split(clues, func(c clue.Clue) bool {
		switch {
		case whole && leases.Free > 0, holding[c.Node], timeline.Recovered(c):
			return false
		case counted && len(store.Leases) > 0 && leases.Free > 0 && store.Source.Name != c.Quote.Source.Name:
			return false
		}
		return whole || !timeline.Quiet(c)
	})
	if len(refused) == 0 {
		return []detector.Finding{{
			Severity: detector.Info,
			Message:  fmt.Sprintf("flannel once had no subnet for %s, but not now.", hosts(past)),
			Objects:  say.NodeRefs(clue.Nodes(past)...),
			Evidence: clue.Quotes(past),
		}}, nil
	}

	f := detector.Finding{
		Severity: detector.Error,
		Message:  fmt.Sprintf("flannel has no subnet left to lease to %s.", hosts(refused)),
		Objects:  say.NodeRefs(clue.Nodes(refused)...),
		Evidence: clue.Quotes(refused),
		Fixes:    fixes(store, leases, counted, clue.Nodes(refused)),
	}
	if ranges := clue.With("first", clue.Find(ev, picking)); len(ranges) > 0 {
		latest := ranges[len(ranges)-1]
		f.Evidence = append(f.Evidence, latest.Quote)
		f.Message = fmt.Sprintf("flannel leases subnets from %s to %s, and none is left for %s.", latest.Fields["first"], latest.Fields["last"], hosts(refused))
		if latest.Fields["first"] == latest.Fields["last"] {
			f.Message = fmt.Sprintf("flannel's range starts and ends at %s, so it holds 1 lease, and none is left for %s.", latest.Fields["first"], hosts(refused))
		}
	}
	if counted {
		f.Evidence = append(f.Evidence, say.Quote(store.Source, "flannel network %s", store.Network))
	}
	if counted && leases.Free == 0 {
		f.Message = fmt.Sprintf("flannel's range, %s to %s in %s, holds %s and %s; none is left for %s.", leases.First, leases.Last, store.Network,
			say.Count(leases.Capacity, "lease"), say.Agree(leases.Capacity, "it is taken", "all are taken"), hosts(refused))
	}
	if store != nil && len(store.Leases) > 0 {
		f.Details = append(f.Details, "Leases: "+say.List(describeLeases(ev))+".")
	}
	return []detector.Finding{f}, nil
}

func hosts(clues []clue.Clue) string {
	return cmp.Or(say.List(clue.Nodes(clues)), "a host")
}

// addressesOf gives the addresses under which each named host could hold a lease.
func addressesOf(ev *evidence.Evidence) map[netip.Addr]string {
	owners := map[netip.Addr]string{}
	for _, c := range clue.Find(ev, facts.FlannelAddress) {
		if address, err := netip.ParseAddr(c.Fields["address"]); err == nil && c.Node != "" {
			owners[address] = c.Node
		}
	}
	for name, host := range facts.Hosts(ev) {
		for _, address := range facts.Addresses(host) {
			owners[address] = name
		}
	}
	return owners
}

func leaseHolders(ev *evidence.Evidence) map[string]bool {
	if ev.FlannelStore == nil {
		return nil
	}
	owners, holding := addressesOf(ev), map[string]bool{}
	for _, lease := range ev.FlannelStore.Leases {
		if owner := owners[lease.PublicIP]; owner != "" {
			holding[owner] = true
		}
	}
	return holding
}

func describeLeases(ev *evidence.Evidence) []string {
	owners := addressesOf(ev)
	var described []string
	for _, lease := range ev.FlannelStore.Leases {
		text := lease.Subnet.String()
		if lease.PublicIP.IsValid() {
			text += " held by " + lease.PublicIP.String()
		}
		if owner := owners[lease.PublicIP]; owner != "" {
			text += " (" + owner + ")"
		}
		described = append(described, text)
	}
	return described
}

func fixes(store *evidence.FlannelStore, leases capacity.Leases, counted bool, refused []string) []detector.Fix {
	const key = "/coreos.com/network/config"
	widen := detector.Fix{
		Summary:  "Widen Network, or SubnetMin and SubnetMax, in flannel's config. Then start flannel again on the hosts that were refused.",
		Commands: []string{"etcdctl get " + key, "etcdctl put " + key + " WIDER_CONFIG"},
		Caution: "Keep the present Backend and SubnetLen, and every present lease inside the range. If Network changes, restart flannel on every host, " +
			"and make sure that no other network uses it.",
		TestedBy: "flannel-out-of-subnets/widen-range",
	}
	if counted {
		pool := capacity.Pool{Range: store.Network, NodeMask: leases.First.Bits()}
		var err error
		if pool.Subnets()-1 <= leases.Capacity {
			pool, err = pool.Widen(nil, max(4, 2*pool.Subnets()), nil)
		}
		if err == nil {
			filter := fmt.Sprintf(`.Network="%s" | .SubnetLen=%d | del(.SubnetMin, .SubnetMax)`, pool.Range, pool.NodeMask)
			widen.Commands[1] = fmt.Sprintf(`etcdctl put %s "$(etcdctl get %s --print-value-only | jq -c %s)"`, key, key, shellescape.Quote(filter))
			widen.Summary = fmt.Sprintf("Let flannel lease from all of %s, which holds %d leases. Then start flannel again on the hosts that were refused.", pool.Range, pool.Subnets()-1)
		}
	}
	widen.Commands = append(widen.Commands, say.On("sudo systemctl restart flanneld", refused...), "etcdctl get --prefix /coreos.com/network/subnets")
	return []detector.Fix{widen, {
		Summary:  "Delete the leases of hosts that are gone. They expire by themselves after 24 hours.",
		Commands: []string{"etcdctl get --prefix /coreos.com/network/subnets", "etcdctl del /coreos.com/network/subnets/SUBNET"},
		Caution:  "A host that still runs loses its pod network with its lease.",
	}}
}
