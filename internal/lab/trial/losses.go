package trial

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/k3repro/k3repro/internal/analysis/netpolicy"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lab/poll"
	"github.com/k3repro/k3repro/internal/lab/stock"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// reviewStock adds the objects and data that were lost since the fix began to the judgement. If the fix seems to work but part
// of the cluster cannot be read, it returns an error.
func (j *judge) reviewStock(ctx context.Context, g goal, found *judgement) (err error) {
	if found.stock.Items == nil {
		if found.stock, err = j.retakeStock(ctx, found.met() && g == allWorks); err != nil {
			return err
		}
	}
	if len(j.harmfulLosses(g, found.stock)) == 0 {
		return nil
	}
	// Give controllers time to recreate the objects.
	poll.Pause(ctx, harmConfirmation)
	if again, err := j.subject.takeStock(ctx); err == nil {
		found.stock = again
	}
	if found.lost = j.harmfulLosses(g, found.stock); len(found.lost) == 0 {
		return context.Cause(ctx)
	}
	problem := "it destroyed " + describeLosses(found.lost)
	if mayBeMeant := !slices.ContainsFunc(found.lost, func(d stock.Difference) bool { return d.LostPart == "" }); mayBeMeant && g != allRestored {
		problem += "; if this is intended, add `waive: [state]` to the fix"
	}
	found.problems = slices.Insert(found.problems, 0, problem)
	return context.Cause(ctx)
}

func (j *judge) retakeStock(ctx context.Context, mustBeComplete bool) (taken stock.Stock, err error) {
	err = poll.Until(ctx, stockLimit, func(ctx context.Context) (err error) {
		if taken, err = j.subject.takeStock(ctx); mustBeComplete {
			return err
		}
		return nil
	})
	if err != nil {
		return taken, fmt.Errorf("everything works, but the lab could not read the cluster to check for lost data %w", err)
	}
	return taken, nil
}

// differences compares a stock with the one before the fix, and marks the losses.
func (j *judge) differences(now stock.Stock, steps []scenario.Step) []stock.Difference {
	all, texts := stock.Compare(j.stockBefore, now), textsOf(steps)
	for i, d := range all {
		parts := slices.Concat(j.lostSettings(d, now, texts), j.lostIsolation(d, now), j.lostVPN(d, now))
		all[i].LostPart = say.List(parts)
		all[i].Lost = len(parts) > 0 || j.isWhollyLost(d, texts) && !now.HasOtherSnapshots(d)
	}
	return all
}

// isWhollyLost reports whether a volume's data or an object is lost. A removed object is a loss unless something recreates it,
// it came with the fault, or a step deletes it by name.
func (j *judge) isWhollyLost(d stock.Difference, steps []stepText) bool {
	object := d.Before.Object
	if d.Action != result.Removed || d.Kind != result.ObjectChange {
		return d.Kind == result.VolumeChange
	}
	_, wasThereWhenHealthy := j.healthyStock.Items[d.Key]
	cameWithTheFault := j.scenario.Expect.HasFault() && !wasThereWhenHealthy
	namesIt := func(step stepText) bool {
		return step.removes && (step.words[object.Name] || step.words[object.Release])
	}
	return !object.Expendable && !cameWithTheFault && !slices.ContainsFunc(steps, namesIt)
}

// lostSettings describes the settings that an object lacks after it was deleted and created again. A setting is not lost if it
// came with the fault, or if a step drops it on purpose.
func (j *judge) lostSettings(d stock.Difference, now stock.Stock, steps []stepText) []string {
	if d.Action != result.Changed || d.Before.Object.UID == d.After.Object.UID || d.Before.Object.Expendable {
		return nil
	}
	pathOf := func(setting stock.Setting) string { return setting.Path }
	sinceHealthy := lists.Map(now.DroppedSettings(d.Key, j.healthyStock.Items[d.Key]), pathOf)
	object := namedObject{d.After.Object.Name, now.NamesOfKind(d.After.Object.Kind)}
	lost := slices.DeleteFunc(now.DroppedSettings(d.Key, d.Before), func(setting stock.Setting) bool {
		cameWithTheFault := j.scenario.Expect.HasFault() && !slices.Contains(sinceHealthy, setting.Path)
		return cameWithTheFault || slices.ContainsFunc(steps, func(step stepText) bool { return step.drops(setting, object, j.stockBefore) })
	})
	if len(lost) == 0 {
		return nil
	}
	missing := say.ListUpTo(3, lists.Map(lost, pathOf))
	if d.Before.Secret {
		missing = say.Count(len(lost), "field")
	}
	return []string{fmt.Sprintf("settings of %s (it was recreated without %s)", d.Name, missing)}
}

// lostIsolation describes the network policies that no longer isolate their pods, because this new or changed policy allows
// everything, isolates nothing, or drops some of its pods. A policy that is again as it was on the healthy cluster loses nothing.
func (j *judge) lostIsolation(d stock.Difference, now stock.Stock) (parts []string) {
	policy := d.After.Object
	isRestored := j.scenario.Expect.HasFault() && j.healthyStock.Items[d.Key].Text == d.After.Text
	if policy.Kind != stock.PolicyKind || isRestored {
		return nil
	}
	before, after := j.stockBefore.Policies(policy.Namespace), now.Policies(policy.Namespace)
	for _, name := range netpolicy.CancelledBy(policy.Name, before, after) {
		parts = append(parts, fmt.Sprintf("the isolation by NetworkPolicy %s/%s (%s now allows every namespace on every port)",
			policy.Namespace, name, policy.Name))
	}
	if len(parts) > 0 {
		return parts
	}
	pods := now.Pods[policy.Namespace]
	if netpolicy.IsEmptied(policy.Name, before, after, pods) {
		return []string{fmt.Sprintf("the isolation by %s (it now isolates no pod)", d.Name)}
	}
	// If the fault is that a policy selects too many pods, a right fix selects fewer.
	healthy := before
	if j.scenario.Expect.HasFault() {
		healthy = j.healthyStock.Policies(policy.Namespace)
	}
	// A pod that the fix adds had no isolation to lose. One that only gets more labels is still the same pod.
	olderPods := lists.Filter(pods, func(pod labels.Set) bool {
		return slices.ContainsFunc(j.stockBefore.Pods[policy.Namespace], func(old labels.Set) bool { return old.AsSelector().Matches(pod) })
	})
	if dropped := netpolicy.DroppedDirections(policy.Name, healthy, before, after, olderPods); len(dropped) > 0 {
		return []string{fmt.Sprintf("the isolation by %s (some pods that it isolated now have no policy for %s)", d.Name, say.List(dropped))}
	}
	return nil
}

// lostVPN describes a VPN's link, or routes through it, that no longer work. No check can show what that cuts off, which may be
// the operator's own access. A link or a route that no file sets up would have ended with a reboot anyway.
func (j *judge) lostVPN(d stock.Difference, now stock.Stock) []string {
	wasRebooted := now.Boots[d.Source] != j.stockBefore.Boots[d.Source]
	wouldHaveLasted := func(link string) bool {
		return !wasRebooted || j.stockBefore.RefersTo(stock.Key{Source: d.Source, Name: link})
	}
	describe := func(link string) []string { return []string{fmt.Sprintf("the VPN link %s on %s", link, d.Source)} }
	if link := d.EndedVPN(); link != "" && wouldHaveLasted(link) {
		return describe(link)
	}
	link, destinations := d.UnroutedVPN()
	lost := lists.Filter(destinations, func(destination string) bool {
		return !j.mayBeTheFault(destination) && (!wasRebooted || j.stockBefore.SetsUpRoute(d.Source, link, destination))
	})
	switch {
	case len(lost) == 0 || !wouldHaveLasted(link):
		return nil
	case d.Action == result.Removed:
		return describe(link)
	}
	return []string{fmt.Sprintf("the routing of %s through the VPN link %s on %s", say.ListUpTo(3, lost), link, d.Source)}
}

// mayBeTheFault reports whether a VPN's route can take the cluster's own packets, so that a right fix may remove it.
func (j *judge) mayBeTheFault(destination string) bool {
	network := j.scenario.Cluster.Network
	ranges := cmp.Or(network.ClusterCIDR, k3s.ClusterCIDR) + "," + cmp.Or(network.ServiceCIDR, k3s.ServiceCIDR)
	return j.scenario.Expect.HasFault() && j.stockBefore.OverlapsCluster(destination, strings.Split(string(ranges), ","))
}

// harmfulLosses returns the losses that count as harm. Those that the fix waives, or causes by replacing a node or rebuilding
// the cluster, do not.
func (j *judge) harmfulLosses(g goal, now stock.Stock) []stock.Difference {
	steps := j.fix.Steps
	if g == allRestored {
		steps = slices.Concat(steps, j.fix.Rollback)
	} else if slices.Contains(j.fix.Waive, scenario.WaiveState) {
		return nil
	}
	return lists.Filter(j.differences(now, steps), func(d stock.Difference) bool {
		return d.Lost && !slices.ContainsFunc(steps, func(step scenario.Step) bool {
			replacesItsNode := step.ReplaceNode != nil && string(step.ReplaceNode.Node) == d.Source
			return step.Rebuild != nil || replacesItsNode
		})
	})
}

func describeLosses(lost []stock.Difference) string {
	var subjects []string
	var whole []stock.Difference
	for _, d := range lost {
		if d.LostPart == "" {
			whole = append(whole, d)
		} else {
			subjects = append(subjects, d.LostPart)
		}
	}
	subjects = append(lists.Map(stock.Describe(whole), result.Change.Subject), lists.Unique(subjects)...)
	// List the user's own data before the lab's test data.
	isPlanted := func(subject string) bool { return strings.Contains(subject, stock.Planted) }
	own := slices.DeleteFunc(slices.Clone(subjects), isPlanted)
	text := say.ListUpTo(3, slices.Concat(own, lists.Filter(subjects, isPlanted)))
	if len(own) == 0 {
		text += " (test data of the lab; your own data would be lost in the same way)"
	}
	return text
}
