package merge

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// CombineHost adds more to host. It returns false if they contradict each other, which means two machines or two points in
// time. It does not modify the slices that they hold.
func CombineHost(host *evidence.Host, more evidence.Host) bool {
	interfaces, interfacesAgree := combineInterfaces(host.Interfaces, more.Interfaces)
	routes, routesAgree := combineRoutes(host.Routes, more.Routes)
	firewall, firewallsAgree := combineFirewalls(host.Firewall, more.Firewall)
	if !interfacesAgree || !routesAgree || !firewallsAgree || !sameSubnets(host.SubnetEnv, more.SubnetEnv) {
		return false
	}
	host.Interfaces, host.Routes, host.Firewall = interfaces, routes, firewall
	host.AllInterfaces = host.AllInterfaces || more.AllInterfaces
	host.Neighbours = slices.Concat(host.Neighbours, more.Neighbours)
	host.RejectRoutes = slices.Concat(host.RejectRoutes, more.RejectRoutes)
	host.PolicyRoutes = slices.Concat(host.PolicyRoutes, more.PolicyRoutes)
	host.RoutingRules, host.FDB = slices.Concat(host.RoutingRules, more.RoutingRules), slices.Concat(host.FDB, more.FDB)
	host.Sysctls = combineValues(host.Sysctls, more.Sysctls)
	host.Captured = slices.Compact(slices.Sorted(slices.Values(slices.Concat(host.Captured, more.Captured))))
	host.SubnetEnv = cmp.Or(host.SubnetEnv, more.SubnetEnv)
	host.Reservations = cmp.Or(more.Reservations, host.Reservations)
	return true
}

// combineValues keeps the later value of a name.
func combineValues(known, more []evidence.HostValue) []evidence.HostValue {
	later := map[string]bool{}
	for _, value := range more {
		later[value.Name] = true
	}
	return append(lists.Filter(known, func(value evidence.HostValue) bool { return !later[value.Name] }), more...)
}

func sameSubnets(a, b *evidence.SubnetEnv) bool {
	if a == nil || b == nil {
		return true
	}
	return a.Missing == b.Missing && slices.Equal(a.Subnets, b.Subnets) && slices.Equal(a.Networks, b.Networks)
}

func combineInterfaces(known, more []evidence.Interface) ([]evidence.Interface, bool) {
	all := slices.Clone(known)
	byName := map[string]int{}
	for i, device := range known {
		byName[device.Name] = i
	}
	for _, device := range more {
		i, seen := byName[device.Name]
		if !seen {
			all = append(all, device)
			continue
		}
		old := &all[i]
		shared := slices.ContainsFunc(device.Addresses, func(a netip.Prefix) bool { return slices.Contains(old.Addresses, a) })
		macsDiffer := old.MAC != "" && device.MAC != "" && old.MAC != device.MAC
		addressesDiffer := len(old.Addresses) > 0 && len(device.Addresses) > 0 && !shared
		if macsDiffer || addressesDiffer {
			return nil, false
		}
		if len(device.Addresses) > len(old.Addresses) {
			old.Addresses, old.Source = device.Addresses, device.Source
		}
		fillFrom(old, &device)
		if device.Offloads != nil {
			old.Offloads = device.Offloads
		}
	}
	return all, true
}

func combineRoutes(known, more []evidence.Route) ([]evidence.Route, bool) {
	all := slices.Clone(known)
	byDestination := map[netip.Prefix][]evidence.Route{}
	for _, route := range known {
		byDestination[route.Destination] = append(byDestination[route.Destination], route)
	}
	for _, route := range more {
		rivals := byDestination[route.Destination]
		if len(rivals) == 0 {
			all = append(all, route)
		} else if !slices.ContainsFunc(rivals, func(r evidence.Route) bool { return r.Via == route.Via && r.Device == route.Device }) {
			return nil, false
		}
	}
	return all, true
}

func combineFirewalls(known, more *evidence.Firewall) (*evidence.Firewall, bool) {
	if known == nil || more == nil {
		return cmp.Or(known, more), true
	}
	type table struct {
		backend evidence.FirewallBackend
		name    string
	}
	tables := map[table]bool{}
	for _, chain := range known.Chains {
		tables[table{chain.Backend, chain.Table}] = true
	}
	if slices.ContainsFunc(more.Chains, func(chain evidence.Chain) bool { return tables[table{chain.Backend, chain.Table}] }) {
		return nil, false
	}
	return &evidence.Firewall{Chains: slices.Concat(known.Chains, more.Chains), Sets: slices.Concat(known.Sets, more.Sets)}, true
}
