package replicate

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/podcidr"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// nudgeScript updates the waiting nodes. The allocator retries a node when it is updated, but not when a subnet is freed.
const nudgeScript = `waiting=$(kubectl get nodes --output=go-template='{{range .items}}` +
	`{{if not .spec.podCIDR}}{{.metadata.name}} {{end}}{{end}}')
[ -z "$waiting" ] || kubectl annotate nodes $waiting k3repro.io/nudge=1 --overwrite
`

// predict sets a fix's expected verdict. spare is the number of subnets left once every node has one.
func predict(fix scenario.Fix, spare int) scenario.Fix {
	// With makesRoom one more node joins after the fix, so a fix that leaves no subnet free must not set it.
	fix.Verdict, fix.MakesRoom = scenario.Fixed, spare != 0
	if spare < 0 {
		fix.Verdict = scenario.Ineffective
		fix.Summary += fmt.Sprintf(" That is %s too few.", say.Count(-spare, "subnet"))
	} else {
		fix.Summary += fmt.Sprintf(" That leaves %d free.", spare)
	}
	return fix
}

// widenFixes are the next wider range, which operators try first, and the smallest that is enough.
func (b *builder) widenFixes(p *nodePlan) []scenario.Fix {
	need := len(p.waiting)
	if need == 0 {
		need = p.free(p.pools) + 1
	}
	var fixes []scenario.Fix
	for pools, first := p.pools, true; p.free(pools) < need; first = false {
		pools = slices.Clone(pools)
		var named capacity.Pool
		for i := range slices.Backward(pools) {
			if p.freeIn(pools[i]) >= need {
				continue
			}
			pools[i].Range = capacity.Doubled(pools[i].Range)
			if obstacle := b.obstacle(p.unmoved[i], pools[i]); obstacle != "" {
				b.omit("A fix that widens the pod range far enough: a /%d %s.", pools[i].Range.Bits(), obstacle)
				return fixes
			}
			named = pools[i]
		}
		if isFirstTry := first && len(p.waiting) > 0; isFirstTry || p.free(pools) >= need {
			fixes = append(fixes, widenFix(p, pools, named))
		}
	}
	return fixes
}

// obstacle says why a pool cannot replace the source's pod range, or is empty.
func (b *builder) obstacle(source netip.Prefix, wider capacity.Pool) string {
	onSource := netip.PrefixFrom(source.Addr(), wider.Range.Bits())
	takesIn := func(network netip.Prefix) bool { return onSource.Overlaps(network) && !source.Overlaps(network) }
	switch {
	case wider.Validate() != nil:
		return "has more subnets than the controller manager accepts"
	case isPublic(wider.Range):
		return "would take in public addresses"
	case slices.ContainsFunc(podcidr.NetworksInUse(b.ev), takesIn):
		return "would take in a network that the source's nodes use"
	}
	return ""
}

func widenFix(p *nodePlan, pools []capacity.Pool, named capacity.Pool) scenario.Fix {
	summary := fmt.Sprintf("Widen to %s, which holds %s", named.Range, say.Count(named.Capacity(), "subnet"))
	if named.Use(nil).Reserved > 0 {
		summary += " beside the service range"
	}
	return predict(scenario.Fix{
		Name:        scenario.Name(fmt.Sprintf("widen-to-%d", named.Range.Bits())),
		Summary:     summary + ".",
		Unsupported: "k3s does not support changing the pod range of a running cluster.",
		Steps:       []scenario.Step{configureServers(scenario.Network{ClusterCIDR: podCIDRs(pools)}, nil), restart(scenario.AllNodes)},
	}, p.free(pools)-len(p.waiting))
}

func deleteDeadFixes(p *nodePlan) []scenario.Fix {
	if !slices.ContainsFunc(p.holders, plannedNode.dead) {
		return nil
	}
	after := *p
	after.holders = slices.DeleteFunc(slices.Clone(p.holders), plannedNode.dead)
	after.waiting = slices.DeleteFunc(slices.Clone(p.waiting), plannedNode.dead)

	command := []string{"delete", "nodes", "--selector=k3repro.io/stand-in=dead"}
	if slices.ContainsFunc(slices.Concat(p.holders, p.waiting), func(m plannedNode) bool { return m.condition == protected }) {
		// The protected nodes have the label too.
		command = []string{"delete", "nodes"}
		for _, step := range slices.Concat(register(waitingGroups[:1], p.waiting), register(holderGroups[:1], p.holders)) {
			for i := range step.RegisterNodes.Count {
				command = append(command, fmt.Sprintf("%s-%d", step.RegisterNodes.Prefix, i))
			}
		}
	}
	deleted := say.Count(p.total()-after.total(), "dead node")
	fix := scenario.Fix{
		Name:    "delete-dead-nodes",
		Summary: "Delete " + deleted + ".",
		Steps:   []scenario.Step{{Kubectl: command}},
	}
	if len(after.waiting) > 0 {
		fix.Summary = "Delete " + deleted + ", and nudge those that wait."
		fix.Steps = append(fix.Steps, scenario.Step{Exec: &scenario.Exec{Node: scenario.Targets{scenario.Server}, Script: nudgeScript}})
	}
	return []scenario.Fix{predict(fix, after.free(p.pools)-len(after.waiting))}
}

// rebuildFixes rehearses the new IPv4 range that diagnose advises.
func (b *builder) rebuildFixes(p *nodePlan) []scenario.Fix {
	at := slices.IndexFunc(p.pools, func(pool capacity.Pool) bool { return isIPv4(pool.Range) })
	if len(p.waiting) == 0 || at < 0 {
		return nil
	}
	pools := slices.Clone(p.pools)
	fresh, found := podcidr.FreshPool(b.ev, pools[at], max(p.total(), pools[at].Capacity()+len(p.waiting)))
	if !found {
		return nil
	}
	pools[at].Range, pools[at].NodeMask = fresh.Range, fresh.NodeMask
	live := p.real + p.newcomers + countFunc(slices.Concat(p.holders, p.waiting), plannedNode.alive)
	spare := (&nodePlan{}).free(pools) - live
	if spare < 0 {
		return nil
	}
	return []scenario.Fix{predict(scenario.Fix{
		Name:    "rebuild-larger",
		Summary: fmt.Sprintf("Build a new cluster on %s, and move the live nodes to it.", fresh.Range),
		Steps:   []scenario.Step{{Rebuild: new(withMasks(scenario.Network{ClusterCIDR: podCIDRs(pools)}, pools))}},
	}, spare)}
}
