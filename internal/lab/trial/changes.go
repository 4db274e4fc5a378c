package trial

import (
	"context"
	"fmt"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/k3repro/k3repro/internal/lab/stock"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// recordChanges records what the fix changed. now is the stock that was taken for the first verdict.
func (j *judge) recordChanges(ctx context.Context, now stock.Stock) {
	retired := j.subject.observe(ctx).retired
	j.changes = j.differences(now, j.fix.Steps)
	for _, node := range retired {
		for _, d := range j.stockBefore.VolumesOn(string(node)) {
			d.Lost = !now.HasOtherSnapshots(d)
			j.changes = append(j.changes, d)
		}
	}
	stock.Sort(j.changes)
	isRetired := func(name string) bool { return slices.Contains(retired, scenario.Target(name)) }
	j.outcome.Changes = &result.Changes{
		Parts:       stock.Describe(j.changes),
		OpenedPorts: j.openedPorts(now),
		NotRead:     slices.DeleteFunc(stock.NotCompared(j.stockBefore, now), isRetired),
	}
	lost := lists.Filter(j.changes, func(d stock.Difference) bool { return d.Lost })
	if len(lost) > 0 && len(j.harmfulLosses(allWorks, now)) == 0 {
		j.warn("On purpose, the fix destroys " + describeLosses(lost) + ".")
	}
	j.warnOfUnjudged()
}

// unjudgedChanges have effects that no check of the lab can see.
var unjudgedChanges = []struct {
	matches func(stock.Difference) bool
	warning string
}{
	{mayWidenAccess, "The fix changes access through %s. Check that it allows no more than you want."},
	{removesLink, "The fix removes %s. The lab does not know what else uses that network."},
}

func (j *judge) warnOfUnjudged() {
	for _, kind := range unjudgedChanges {
		unjudged := lists.Filter(j.changes, func(d stock.Difference) bool { return kind.matches(d) && !d.Lost })
		if changes := stock.Describe(unjudged); len(changes) > 0 {
			j.warn(fmt.Sprintf(kind.warning, say.ListUpTo(3, lists.Map(changes, result.Change.Subject))))
		}
	}
}

// mayWidenAccess reports whether a change to an object can let more traffic through, or give more rights.
// An upgrade changes the built-in roles, which are expendable.
func mayWidenAccess(d stock.Difference) bool {
	isPolicy := d.Before.Object.Kind == stock.PolicyKind || d.After.Object.Kind == stock.PolicyKind
	grantsRights := d.After.Object.Group == rbacv1.GroupName && !d.After.Object.Expendable
	return isPolicy || grantsRights
}

func removesLink(d stock.Difference) bool {
	return d.Link() != "" && d.Action == result.Removed
}

// changedNothing reports whether a change to a healthy cluster had no effect. A restart or a recreated pod counts as an effect,
// unless a step was also meant to write something.
func (j *judge) changedNothing(cost *result.Cost) bool {
	if j.scenario.Expect.HasFault() || len(j.changes) > 0 || len(j.outcome.Changes.NotRead) > 0 {
		return false
	}
	changesSideHost := func(step scenario.Step) bool {
		isSideHost := func(target scenario.Target) bool { return slices.Contains(j.before.sideHosts, target) }
		runsOnSideHost := step.Exec != nil && slices.ContainsFunc(step.Exec.Node, isSideHost)
		return step.AddHost != nil || runsOnSideHost
	}
	if slices.ContainsFunc(j.fix.Steps, changesSideHost) {
		return false
	}
	disrupted := cost.NodesRestarted+cost.PodsLost+cost.PodsRestarted > 0
	return !disrupted || slices.ContainsFunc(textsOf(j.fix.Steps), func(step stepText) bool { return step.writes })
}

// recreateStalePods recreates the pods whose ConfigMap or Secret the fix changed, and judges the fix again. The lab must not
// finish the fix's work. So if the fix does not work yet, only CoreDNS is recreated, which would reread its files within
// minutes anyway.
func (j *judge) recreateStalePods(ctx context.Context, found judgement) (_ judgement, cause string, err error) {
	var next disruption
	var configs []string
	for _, reader := range stock.StaleReaders(j.changes, j.subject.observe(ctx).pods) {
		rereads := reader.Pod.Labels["k8s-app"] == "kube-dns"
		mayYetWork := rereads && !found.didHarm()
		if found.met() || mayYetWork {
			next.recreate, configs = append(next.recreate, reader.Pod), append(configs, reader.Of)
		}
	}
	if len(next.recreate) == 0 {
		return found, "", nil
	}
	j.outcome.Watched += result.SecondsOf(found.watched)
	found, err = j.judgeDisruption(ctx, next)
	return found, "the lab recreated the pods that read " + say.List(say.Names(configs)), err
}
