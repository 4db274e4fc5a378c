package addresses

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/distro"
	"github.com/k3repro/k3repro/internal/analysis/podcidr"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// describeWaste adds details about the subnets that serve no working node, and returns their holders, longest dead first.
func (s shortage) describeWaste(found *detector.Finding) []evidence.Node {
	if s.usage.Reserved > 0 {
		found.Details = append(found.Details, fmt.Sprintf("The service range takes up %s more.", say.Count(s.usage.Reserved, "subnet")))
	}
	dead := lists.Filter(s.ev.Nodes, func(node evidence.Node) bool { return capacity.Dead(&node) && len(node.PodCIDRs) > 0 })
	slices.SortStableFunc(dead, func(a, b evidence.Node) int {
		if a.ReadinessSince.IsZero() != b.ReadinessSince.IsZero() {
			return b.ReadinessSince.Compare(a.ReadinessSince)
		}
		return cmp.Or(a.ReadinessSince.Compare(b.ReadinessSince), cmp.Compare(a.Name, b.Name))
	})
	now := podcidr.ObservedAt(s.ev)
	described := lists.Map(dead, func(node evidence.Node) string {
		if node.ReadinessSince.IsZero() || now.Before(node.ReadinessSince) {
			return fmt.Sprintf("%s (%s)", node.Name, node.PodCIDRs[0])
		}
		return fmt.Sprintf("%s (%s, for %s)", node.Name, node.PodCIDRs[0], say.Duration(now.Sub(node.ReadinessSince)))
	})
	if len(dead) > 0 {
		found.Details = append(found.Details, fmt.Sprintf("%s that %s NotReady: %s.",
			say.Count(len(dead), "node"), say.Agree(len(dead), "holds a subnet is", "hold a subnet are"), say.List(described)))
	}
	return dead
}

// deleteDead plans to free as many subnets as the cluster is short of. Its commands name only disposable nodes.
func (s shortage) deleteDead(dead []evidence.Node, short int) detector.Fix {
	var disposable, servers, withVolumes, reporting, recent []string
	now := podcidr.ObservedAt(s.ev)
	for _, node := range dead {
		switch {
		case podcidr.Disposable(&node):
			if len(disposable) < short && !node.ReadinessSince.IsZero() && now.Sub(node.ReadinessSince) < time.Hour {
				recent = append(recent, node.Name)
			}
			disposable = append(disposable, node.Name)
		case node.Server:
			servers = append(servers, node.Name)
		case len(node.LocalVolumes) > 0:
			withVolumes = append(withVolumes, fmt.Sprintf("%s (%s)", node.Name, say.List(node.LocalVolumes)))
		default:
			reporting = append(reporting, node.Name)
		}
	}
	fix := detector.Fix{
		Summary: fmt.Sprintf("Delete at least %s that %s permanently gone and still %s a subnet.",
			say.Count(short, "Node"), say.Agree(short, "is", "are"), say.Agree(short, "holds", "hold")),
		Caution: "A NotReady node may still be needed. Check that each machine is gone, is not a server and has no local volume." +
			naming("These have been down for less than an hour, and may only be rebooting", recent) +
			naming("Servers are left out, because deleting one also removes an etcd member", servers) +
			naming("Left out because they have local volumes", withVolumes) +
			naming("Left out because their kubelets still report", reporting),
	}
	if len(disposable) == 0 {
		fix.Commands = []string{"kubectl get nodes | grep NotReady"}
	} else if len(disposable) < short {
		fix.Summary += fmt.Sprintf(" Only %d %s safe to delete, so %d more must be found.",
			len(disposable), say.Agree(len(disposable), "looks", "look"), short-len(disposable))
	}
	fix.Commands = append(fix.Commands, "kubectl delete node "+say.Operands("DEAD_NODE", disposable[:min(short, len(disposable))]...))
	return fix
}

// naming returns a further sentence that ends with the nodes, if there are any.
func naming(sentence string, nodes []string) string {
	if len(nodes) == 0 {
		return ""
	}
	return " " + sentence + ": " + say.List(nodes) + "."
}

// nudge returns the commands that make the allocator retry some nodes, and that show the result.
// A freed subnet triggers no retry, but any update of a Node does.
func nudge(names []string) []string {
	nodes := say.Operands("NODE", names...)
	return []string{
		"kubectl annotate node " + nodes + ` --overwrite k3repro/retry="$(date +%s)"`,
		"kubectl get node " + nodes + " -o custom-columns=NAME:.metadata.name,PODCIDR:.spec.podCIDR",
	}
}

// usualLANs holds the two networks that most routers use by default.
var usualLANs = netip.MustParsePrefix("192.168.0.0/23")

// adviseWidening adds a fix for the smallest wider range with so many free subnets, or else a detail that says why there is none.
func (s shortage) adviseWidening(found *detector.Finding, free int) (possible bool) {
	pool, inUse, d := s.pool, podcidr.NetworksInUse(s.ev), distro.Of(s.ev)
	wider, err := pool.Widen(s.held, free, inUse)
	if err != nil {
		found.Details = append(found.Details, fmt.Sprintf("The range cannot be widened in place: %v.", err))
		return false
	}
	if len(inUse) == 0 && wider.Range.Overlaps(usualLANs) && !capacity.Contains(pool.Range, usualLANs) {
		found.Details = append(found.Details, fmt.Sprintf("The range is not safe to widen: %s would include %s, "+
			"which many local networks use, and the evidence shows no address of a host.", wider.Range, usualLANs))
		return false
	}
	cidrs := lists.Map(s.ranges.Pods(), func(r netip.Prefix) string {
		if r == pool.Range {
			r = wider.Range
		}
		return r.String()
	})
	fix := detector.Fix{
		Summary: fmt.Sprintf("Widen the range to %s, the smallest that adds enough room: it holds %s.",
			wider.Range, say.Count(wider.Capacity(), "node subnet")),
		Commands: append(d.SetPodRange(strings.Join(cidrs, ",")), podcidr.ListCommand),
	}
	doubled := pool
	doubled.Range = capacity.Doubled(pool.Range)
	if doubled.Capacity() == pool.Capacity() {
		fix.Summary += fmt.Sprintf(" %s adds none, because its other half is the service range.", doubled.Range)
	}
	if d.IsRancher() {
		fix.RehearsedBy = "cidr-exhaustion-270/widen-to-14"
		fix.Caution = d.Program + " does not support changing the range, so take a snapshot and rehearse first. " +
			"Edit every server before you restart any: only a joining server's range is checked, " +
			"so the others can differ without any error. "
	}
	fix.Caution += "Only the addresses and routes in the evidence were checked: " +
		fmt.Sprintf("make sure that no VPN, VPC, peered or office network uses %s.", wider.Range)
	if len(pool.Services) == 0 {
		fix.Caution += " The service range was not seen, and any part of it inside that range holds no nodes."
	}
	found.Fixes = append(found.Fixes, fix)
	return true
}

func (s shortage) rebuild(nodes int) detector.Fix {
	fix := detector.Fix{
		Summary:     "Build a new cluster with a larger range and move the workloads. This is the supported way to change the range.",
		Caution:     "Every workload and volume has to be moved.",
		RehearsedBy: "cidr-exhaustion-270/rebuild-larger",
	}
	if fresh, found := podcidr.FreshPool(s.ev, s.pool, nodes); found {
		command := distro.Of(s.ev).NewCluster(fresh.Range)
		fix.Commands = []string{fmt.Sprintf("%s  # for the new first server: room for %d nodes", command, fresh.Capacity())}
		fix.Caution += " Make sure that no other network uses the new range."
	}
	return fix
}
