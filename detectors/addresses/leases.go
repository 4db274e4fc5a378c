package addresses

import (
	"cmp"
	"fmt"
	"net/netip"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/detectors/need"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

var (
	// "Failed to acquire subnet" alone is also logged when etcd is down.
	outOfSubnets = evidence.Sign{ID: "flannel-out-of-subnets", Phrases: []string{": out of subnets"}}
	picking      = evidence.Sign{
		ID:      "flannel-picking-subnet",
		Phrases: []string{"Picking subnet in range"},
		Details: rule.Details(`in range (?P<first>[\d.]+\d) \.\.\. (?P<last>[\d.]+\d)`),
	}
	leased = evidence.Sign{ID: "flannel-leased", Phrases: []string{"Allocated lease (", "Found lease ("}}
)

var leaseExhaustion = rule.Detector{
	ID:        "flannel-lease-exhaustion",
	Summary:   "flannel in etcd mode has no subnet left to lease to a host.",
	Scenarios: []string{"flannel-out-of-subnets"},
	Rules:     []rule.Rule{noLeaseLeft},
}

var noLeaseLeft = rule.Rule{
	Reason:   "out-of-subnets",
	From:     need.FlannelLog,
	Signs:    []evidence.Sign{outOfSubnets},
	Context:  []evidence.Sign{picking, facts.FlannelAddress},
	Now:      storeIsFull,
	Passed:   []rule.Ending{rule.After(leased, facts.FlannelUp)},
	Severity: detector.Error,
	Said:     "flannel had no subnet for {{nodes}}",
	Amend:    describeLeaseRange,
}

func storeIsFull(f *rule.Facts, msg message.Message) rule.State {
	store := f.FlannelStore
	leases, counted := capacity.LeasesOf(store)
	switch {
	case msg.Node != "" && leaseHolders(f)[msg.Node]:
		return rule.Gone
	case !counted:
		return rule.Unknown
	case f.Live():
		return rule.HoldsIf(leases.Free == 0 && !f.Timeline(leased, facts.FlannelUp).Recovered(msg))
	// Pasted etcd output is often only the config, or only some of the leases.
	case len(store.Leases) > 0 && leases.Free > 0 && store.Source.Name != msg.Quote.Source.Name:
		return rule.Gone
	}
	return rule.Unknown
}

// describeLeaseRange writes the message, with as much of the range as the evidence shows.
func describeLeaseRange(m rule.Match, found *detector.Finding) {
	store, hosts := m.Facts.FlannelStore, cmp.Or(say.List(m.Nodes), "a host")
	leases, counted := capacity.LeasesOf(store)
	found.Message, found.Fixes = "flannel has no subnet left to lease to "+hosts+".", leaseFixes(store, m.Nodes)
	if ranges := m.Facts.Find(picking).With("first"); len(ranges) > 0 {
		latest := ranges[len(ranges)-1]
		first, last := latest.Fields["first"], latest.Fields["last"]
		found.Evidence = append(found.Evidence, latest.Quote)
		found.Message = fmt.Sprintf("flannel leases subnets from %s to %s, and none is left for %s.", first, last, hosts)
		if first == last {
			found.Message = fmt.Sprintf("flannel's range starts and ends at %s, so it holds 1 lease, and none is left for %s.",
				first, hosts)
		}
	}
	if counted {
		found.Evidence = append(found.Evidence, quoteNetwork(store))
	}
	if counted && leases.Free == 0 {
		found.Message = fmt.Sprintf("flannel's range, %s to %s in %s, holds %s and %s; none is left for %s.", leases.First, leases.Last,
			store.Network, say.Count(leases.Capacity, "lease"), say.Agree(leases.Capacity, "it is taken", "all are taken"), hosts)
	}
	if store != nil && len(store.Leases) > 0 {
		found.Details = append(found.Details, "Leases: "+say.List(describeLeases(m.Facts))+".")
	}
}

// hostsByAddress names the host of each address under which a lease could be held.
func hostsByAddress(f *rule.Facts) map[netip.Addr]string {
	owners := map[netip.Addr]string{}
	for _, msg := range f.Find(facts.FlannelAddress) {
		if address := addressIn(msg); address.IsValid() && msg.Node != "" {
			owners[address] = msg.Node
		}
	}
	for name, host := range facts.Hosts(f.Evidence) {
		for _, address := range facts.Addresses(host) {
			owners[address] = name
		}
	}
	return owners
}

var leaseHolders = rule.Once(func(f *rule.Facts) map[string]bool {
	owners, holding := hostsByAddress(f), map[string]bool{}
	for _, lease := range cmp.Or(f.FlannelStore, &evidence.FlannelStore{}).Leases {
		holding[owners[lease.PublicIP]] = true
	}
	return holding
})

func describeLeases(f *rule.Facts) []string {
	owners := hostsByAddress(f)
	return lists.Map(f.FlannelStore.Leases, func(lease evidence.FlannelLease) string {
		text := lease.Subnet.String()
		if lease.PublicIP.IsValid() {
			text += " held by " + lease.PublicIP.String()
		}
		if owner := owners[lease.PublicIP]; owner != "" {
			text += " (" + owner + ")"
		}
		return text
	})
}

func quoteNetwork(store *evidence.FlannelStore) evidence.Quote {
	return say.Quote(store.Source, "flannel network %s", store.Network)
}

const configKey = "/coreos.com/network/config"

func leaseFixes(store *evidence.FlannelStore, refused []string) []detector.Fix {
	const listLeases = "etcdctl get --prefix /coreos.com/network/subnets"
	widen := detector.Fix{
		Summary:  "Widen Network, or SubnetMin and SubnetMax, in flannel's config.",
		Commands: []string{"etcdctl get " + configKey, "etcdctl put " + configKey + " WIDER_CONFIG"},
		Caution: "Keep the current Backend and SubnetLen, and every existing lease inside the range. " +
			"If Network changes, restart flannel on every host, and make sure that no other network uses it.",
		RehearsedBy: "flannel-out-of-subnets/widen-range",
	}
	if leases, counted := capacity.LeasesOf(store); counted {
		pool := capacity.Pool{Range: store.Network, NodeMask: leases.First.Bits()}
		var err error
		if pool.Subnets()-1 <= leases.Capacity {
			pool, err = pool.Widen(nil, max(4, 2*pool.Subnets()), nil)
		}
		if err == nil {
			filter := fmt.Sprintf(`.Network="%s" | .SubnetLen=%d | del(.SubnetMin, .SubnetMax)`, pool.Range, pool.NodeMask)
			widen.Commands[1] = fmt.Sprintf(`etcdctl put %s "$(etcdctl get %s --print-value-only | jq -c %s)"`,
				configKey, configKey, shellescape.Quote(filter))
			widen.Summary = fmt.Sprintf("Let flannel lease from all of %s, which holds %d leases.", pool.Range, pool.Subnets()-1)
		}
	}
	widen.Summary += " Then start flannel again on the hosts that were refused."
	widen.Commands = append(widen.Commands, say.On("sudo systemctl restart flanneld", refused...), listLeases)
	return []detector.Fix{widen, {
		Summary:  "Delete the leases of hosts that are gone. They expire by themselves after 24 hours.",
		Commands: []string{listLeases, "etcdctl del /coreos.com/network/subnets/SUBNET"},
		Caution:  "A host that still runs loses its pod network with its lease.",
	}}
}
