package addresses

import (
	"fmt"
	"maps"
	"slices"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

const serverRangesDiffer detector.Reason = "server-ranges-differ"

// compareServers goes by what each running server was last started with.
func compareServers(f *rule.Facts) []detector.Finding {
	latest := map[string]evidence.Setting{}
	for _, s := range f.Settings {
		if node := f.Node(s.Node); s.Origin == evidence.FromK3sServer && len(s.ClusterCIDRs) > 0 && node != nil && !capacity.Dead(node) {
			latest[s.Node] = s
		}
	}
	servers := slices.Sorted(maps.Keys(latest))
	if !slices.ContainsFunc(servers, func(name string) bool {
		return !slices.Equal(latest[name].ClusterCIDRs, latest[servers[0]].ClusterCIDRs)
	}) {
		return nil
	}
	var quotes []evidence.Quote
	for _, name := range servers {
		quotes = append(quotes, say.Quote(latest[name].Source, "%s runs with the pod range %s", name, latest[name].ClusterCIDRs[0]))
	}
	return []detector.Finding{{
		Reason:   serverRangesDiffer,
		Severity: detector.Warning,
		Message:  fmt.Sprintf("the servers %s run with different pod ranges, and only the one that holds the lease hands out subnets.", say.List(servers)),
		Details:  []string{"Once a node has a subnet outside a server's range, that server exits whenever it takes the lease."},
		Objects:  say.NodeRefs(servers...),
		Evidence: message.Few(quotes),
		Fixes: f.On(servers...).Advise(rule.Fix{
			Summary:  "Give every server the widest of these ranges, and restart them one at a time, and then the agents.",
			Commands: []rule.Command{rule.EditOnServers("{{distro.Config}}"), rule.RestartServers},
			Caution:  "The range must hold every node's podCIDR.",
		}),
	}}
}
