package rancher

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const (
	// Writes this close together are one turn, such as a deletion, a creation and a first update.
	oneTurn = time.Second
	// A pause of this many periods separates one loop from the next.
	breakPeriods = 5
	// reaction is how long a controller may take to act on a Cluster's change.
	reaction = 30 * time.Second
)

// loop is a run of changes that each replace a workload's pods.
type loop struct {
	turns  []evidence.Change
	period time.Duration
}

func findInWatch(watch *evidence.Watch) (findings []detector.Finding) {
	if watch == nil {
		return nil
	}
	byObject := lists.GroupBy(watch.Changes, func(change evidence.Change) evidence.Ref { return change.Object })
	for _, changes := range byObject {
		if !slices.Contains([]string{"Deployment", "DaemonSet", "StatefulSet"}, changes[0].Object.Kind) {
			continue
		}
		if l, found := latestLoop(turnsOf(changes)); found {
			findings = append(findings, l.finding(watch, l.driver(byObject)))
		}
	}
	return findings
}

// turnsOf keeps the changes that replace pods. Scaling does not.
func turnsOf(changes []evidence.Change) []evidence.Change {
	var turns []evidence.Change
	deleted := false
	for _, change := range changes {
		change.Fields = lists.Filter(change.Fields, func(f evidence.FieldChange) bool { return strings.HasPrefix(f.Path, "spec.template") })
		recreates, rewrites := change.Type == evidence.Created && deleted, change.Type == evidence.Updated && len(change.Fields) > 0
		deleted = change.Type == evidence.Deleted
		isNewTurn := len(turns) == 0 || change.Time.Sub(turns[len(turns)-1].Time) >= oneTurn || undoes(change, turns[len(turns)-1])
		if (recreates || rewrites) && isNewTurn {
			turns = append(turns, change)
		}
	}
	return turns
}

func undoes(change, previous evidence.Change) bool {
	return slices.ContainsFunc(change.Fields, func(f evidence.FieldChange) bool {
		return slices.ContainsFunc(previous.Fields, func(p evidence.FieldChange) bool { return p.Path == f.Path && p.Before == f.After })
	})
}

func latestLoop(turns []evidence.Change) (loop, bool) {
	// Two competing writers alternate at uneven intervals. The median is then the longer one.
	limit := breakPeriods * loopOf(turns).period
	for end := len(turns); end > 0; {
		start := end - 1
		for start > 0 && turns[start].Time.Sub(turns[start-1].Time) <= limit {
			start--
		}
		if l := loopOf(turns[start:end]); l.qualifies() {
			return l, true
		}
		end = start
	}
	return loop{}, false
}

func loopOf(turns []evidence.Change) loop {
	return loop{turns, max(period(lists.Map(turns, func(turn evidence.Change) time.Time { return turn.Time })), oneTurn)}
}

func (l loop) recreations() int {
	return len(lists.Filter(l.turns, func(turn evidence.Change) bool { return turn.Type == evidence.Created }))
}

func (l loop) qualifies() bool {
	f := commonestField(l.turns)
	flips := f.returns > 0 && f.changes >= fewestFlips
	repeats := l.recreations() >= fewestRecreations || f.reorderings >= fewestRecreations || flips || f.changes >= fewestRewrites
	return l.period <= longestPeriod && repeats
}

// field is one field's history over some changes.
type field struct {
	// latest is its last change, or its last reordering if most changes are.
	latest                        evidence.FieldChange
	changes, returns, reorderings int
}

func (f field) onlyOrder() bool { return 2*f.reorderings > f.changes }

func commonestField(changes []evidence.Change) field {
	var commonest field
	fields, values := map[string]field{}, map[[2]string]bool{}
	for _, change := range changes {
		for _, fc := range change.Fields {
			f := fields[fc.Path]
			f.changes++
			if values[[2]string{fc.Path, fc.After}] {
				f.returns++
			}
			values[[2]string{fc.Path, fc.Before}] = true
			if fc.OrderOnly {
				f.reorderings++
			}
			if fc.OrderOnly || !f.onlyOrder() {
				f.latest = fc
			}
			fields[fc.Path] = f
			if f.changes > commonest.changes || fc.Path == commonest.latest.Path {
				commonest = f
			}
		}
	}
	return commonest
}

// driver returns the changes of the Fleet Cluster that come just before most of the loop's turns.
func (l loop) driver(byObject [][]evidence.Change) []evidence.Change {
	var best []evidence.Change
	var bestDelay time.Duration
	for _, writes := range byObject {
		if writes[0].Object.Kind != "Cluster" {
			continue
		}
		var triggers []evidence.Change
		var delay time.Duration
		for _, turn := range l.turns {
			// Separate watches can report a cause a moment after its effect.
			latest := turn.Time.Add(min(oneTurn, l.period/4))
			at, _ := slices.BinarySearchFunc(writes, latest, func(c evidence.Change, t time.Time) int { return c.Time.Compare(t) })
			if at == 0 {
				continue
			}
			write := writes[at-1]
			fresh := len(triggers) == 0 || !write.Time.Equal(triggers[len(triggers)-1].Time)
			if wait := turn.Time.Sub(write.Time); len(write.Fields) > 0 && fresh && wait <= min(reaction, l.period) {
				triggers, delay = append(triggers, write), delay+wait.Abs()
			}
		}
		winsTie := len(triggers) == len(best) && delay < bestDelay
		if len(triggers) > len(best) || winsTie {
			best, bestDelay = triggers, delay
		}
	}
	if 2*len(best) < len(l.turns) || len(best) < 2 {
		return nil
	}
	return best
}

func managersOf(changes ...evidence.Change) string {
	var managers []string
	for _, change := range changes {
		managers = append(managers, change.Managers...)
	}
	return cmp.Or(say.List(say.Names(managers)), "an unknown writer")
}

func (l loop) finding(watch *evidence.Watch, driver []evidence.Change) detector.Finding {
	workload, verb := l.turns[0].Object, "rewritten"
	if 2*l.recreations() > len(l.turns) {
		verb = "deleted and recreated"
	}
	found := detector.Finding{
		Severity: detector.Error,
		Message:  fmt.Sprintf("%s was %s %d times by %s%s", workload, verb, len(l.turns), managersOf(l.turns...), every(l.period)),
		Objects:  []evidence.Ref{workload},
	}
	source, changed := l.turns, commonestField(l.turns)
	if driver != nil {
		source, changed = driver, commonestField(driver)
		found.Objects = append(found.Objects, driver[0].Object)
		found.Message += fmt.Sprintf(", after %s changed %s of %s", managersOf(driver...), changed.latest.Path, driver[0].Object)
	} else if changed.changes > 1 {
		found.Message += ", with changes to " + changed.latest.Path
	}
	if changed.onlyOrder() {
		found.Message += "; only the order differs"
	}
	if changed.changes > 1 {
		found.Details = []string{"Before: " + cmp.Or(changed.latest.Before, "unset"), "After:  " + cmp.Or(changed.latest.After, "unset")}
	}
	for _, change := range slices.Backward(slices.Concat(l.turns[len(l.turns)-2:], driver[max(0, len(driver)-1):])) {
		found.Evidence = append(found.Evidence, say.Quote(evidence.Source{Name: "watch"}, "%s %s %s by %s",
			change.Time.UTC().Format(time.RFC3339), change.Object, change.Type, managersOf(change)))
	}

	if quiet := watch.End.Sub(l.turns[len(l.turns)-1].Time); quiet >= quietPeriods*l.period {
		found.Severity = detector.Info
		found.Message += fmt.Sprintf("; it has not changed for %s.", say.Duration(quiet))
		return found
	}
	found.Message += "."
	found.Fixes = churnFixes(source[0].Object, managersOf(source...), changed)
	return found
}

func churnFixes(object evidence.Ref, managers string, changed field) []detector.Fix {
	resource := strings.ToLower(object.Kind)
	if object.Kind == "Cluster" {
		resource = "clusters.fleet.cattle.io"
	}
	show := fmt.Sprintf("kubectl get %s %s --namespace=%s -o yaml --show-managed-fields",
		resource, say.Operands("NAME", object.Name), shellescape.Quote(object.Namespace))
	summary := fmt.Sprintf("Stop, correct or upgrade what writes as %s, so that it leaves one value in place.", managers)
	if changed.onlyOrder() {
		summary = fmt.Sprintf("Make %s write %s in a fixed order, which usually means upgrading it.", managers, changed.latest.Path)
	}
	all := []detector.Fix{{Summary: summary + " Reinstalling the workload does nothing.", Commands: []string{show, watchCommand}}}
	if changed.onlyOrder() && changed.latest.Path == "spec.agentTolerations" {
		all = append(all, detector.Fix{
			Summary: "Until then, leave one taint on the control-plane nodes: the tolerations are copied from them, " +
				"and a single taint cannot change its order.",
			Commands: []string{
				"kubectl get nodes -o custom-columns='NAME:.metadata.name,TAINTS:.spec.taints[*].key'",
				"kubectl taint nodes -l node-role.kubernetes.io/control-plane " + spareTaint(changed.latest.After),
				watchCommand,
			},
			Caution:     "Pods that only the removed taint kept away may then run on those nodes.",
			RehearsedBy: "agent-churn/leave-one-taint",
		})
	}
	return all
}

// spareTaint returns kubectl's operands that remove all but one of the tolerated taints.
func spareTaint(tolerations string) string {
	var tolerated []struct{ Key string }
	var keys []string
	if json.Unmarshal([]byte(tolerations), &tolerated) == nil {
		for _, toleration := range tolerated {
			keys = append(keys, toleration.Key)
		}
	}
	if keys = say.Names(keys); len(keys) > 0 {
		keep := max(0, slices.Index(keys, "node-role.kubernetes.io/control-plane"))
		keys = slices.Delete(keys, keep, keep+1)
	}
	return say.Operands("KEY-", lists.Map(keys, func(key string) string { return key + "-" })...)
}
