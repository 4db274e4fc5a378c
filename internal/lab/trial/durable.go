package trial

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/lab/stock"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// newcomer is the agent that joins during the reboot.
const newcomer scenario.Target = "durable-newcomer"

const joinEvent = "a new agent joined"

// upheaval is something that happens to every cluster sooner or later. Its parts run side by side.
type upheaval struct {
	// events word it, as in "k3s was restarted".
	events             []string
	restartK3s, reboot scenario.Targets
	join               bool
	// restoreDNS writes CoreDNS's manifest anew, as k3s does at each start.
	restoreDNS bool
	// remake are deleted, for their controllers to make again.
	remake []*corev1.Pod
	// provisioning is a tar archive that is unpacked on the newcomer first.
	provisioning []byte
}

// upheavals restart k3s before they reboot, since a reboot can hide what a restart shows.
func (j *judge) upheavals(seen observation) (all []upheaval) {
	if node := j.firstToRestart(seen); node != "" {
		all = append(all, upheaval{events: []string{string(node) + " alone was rebooted"}, reboot: scenario.Targets{node}})
	}
	everywhere := scenario.Targets{scenario.AllNodes}
	reboot := upheaval{events: []string{"each node was rebooted"}, reboot: everywhere}
	if reboot.join = j.fix.MakesRoom || hasRoom(j.outcome.Addresses); reboot.join {
		reboot.events = append(reboot.events, joinEvent)
	}
	restart := upheaval{events: []string{"k3s was restarted"}, restartK3s: everywhere}
	restart.restoreDNS = slices.ContainsFunc(j.changes, func(d stock.Difference) bool {
		return d.Name == cluster.DNSManifestPath && d.Action == result.Changed
	})
	return append(all, restart, reboot)
}

// firstToRestart picks a node to reboot alone, if the fix has changed k3s's settings. A setting that
// some nodes have yet to pick up splits the cluster then, and that heals once all have restarted.
func (j *judge) firstToRestart(seen observation) scenario.Target {
	settingsChanged := false
	for _, d := range j.changes {
		node := scenario.Target(d.Source)
		if !d.IsK3sSetting() {
			continue
		}
		if settingsChanged = true; len(seen.nodes) > 1 && slices.Contains(seen.nodes, node) && seen.starts[node] == j.before.starts[node] {
			return node
		}
	}
	if settingsChanged && len(seen.agents) > 1 {
		return seen.agents[0]
	}
	return ""
}

// hasRoom reports whether each pod range has a free subnet. A cluster whose ranges are not known is taken to have one.
func hasRoom(ranges []result.AddressMap) bool {
	isFree := func(run result.SubnetRun) bool { return run.State == result.SubnetFree }
	return !slices.ContainsFunc(ranges, func(m result.AddressMap) bool { return !slices.ContainsFunc(m.Runs, isFree) })
}

// judgeDurability judges a fix that works again after each upheaval.
func (j *judge) judgeDurability(ctx context.Context) (_ string, err error) {
	var found judgement
	var events []string
	for _, u := range j.upheavals(j.subject.look(ctx)) {
		j.outcome.Verdict = "" // An error from here on leaves none.
		if found, err = j.judgeUpheaval(ctx, u); err != nil {
			return "", err
		}
		switch {
		case !u.join || !j.onlyNewcomerFails(found):
		case slices.ContainsFunc(j.changes, j.stockBefore.AdmitsOneNode):
			u.events = slices.DeleteFunc(u.events, func(event string) bool { return event == joinEvent })
			found, err = j.judgeWithoutNewcomer(ctx)
		default:
			found, err = j.provisionNewcomer(ctx, found)
		}
		if err != nil {
			return "", err
		}
		undone := j.undoneParts()
		if undone != "" && !j.scenario.Expect.HasFault() {
			found.problems = append(found.problems, "a change that a restart undoes is not safe")
		}
		// The fault may well do more after a reboot than it did before.
		if undone != "" && j.onlyTheFaultIsFound() {
			found.harm = nil
		}
		j.recordVerdict(ctx, found)
		if events = append(events, u.events...); !found.met() {
			reason := "it held only until " + say.List(u.events)
			if undone != "" {
				reason += "; a restart undid " + undone
			}
			j.outcome.Reasons = slices.Insert(j.outcome.Reasons, 0, reason)
			break
		}
	}
	if j.outcome.Durable = new(found.met()); found.met() {
		j.noteLasting(events)
	}
	return j.meetExpectation(ctx, found)
}

func (j *judge) noteLasting(events []string) {
	reason := "it still held after " + say.List(events)
	if undone := j.undoneParts(); undone != "" {
		reason = "the fault did not come back after " + say.List(events)
		j.warn("A restart undid " + undone + ".")
	}
	if !j.joined {
		reason += "; the pod range has no room for a new agent"
	}
	j.outcome.Reasons = append(j.outcome.Reasons, reason)
}

func (j *judge) judgeUpheaval(ctx context.Context, u upheaval) (judgement, error) {
	j.joined = j.joined || u.join
	if err := j.subject.upheave(ctx, u); err != nil {
		return judgement{}, err
	}
	found, err := j.judgePhase(ctx, phase{goal: allWorks, evidence: afterEvidence})
	if err == nil && len(u.remake) == 0 {
		for i, d := range j.changes {
			j.changes[i].Undone = d.Undone || d.IsUndoneIn(found.stock)
		}
		j.outcome.Changes.Parts = stock.Describe(j.changes)
	}
	return found, err
}

// undoneParts names what a restart has put back, or is empty.
func (j *judge) undoneParts() string {
	var parts []string
	for _, change := range j.outcome.Changes.Parts {
		if change.Undone {
			parts = append(parts, change.Subject()+j.ruleOf(change))
		}
	}
	if len(parts) == 0 {
		return ""
	}
	return "its change to " + say.ListUpTo(3, parts)
}

func (j *judge) onlyNewcomerFails(found judgement) bool {
	namesIt := func(problem string) bool { return strings.Contains(problem, string(newcomer)) }
	return !found.didHarm() && slices.ContainsFunc(found.problems, namesIt)
}

// judgeWithoutNewcomer is for a fix that admits each node by its address. It could not know the new agent's.
func (j *judge) judgeWithoutNewcomer(ctx context.Context) (judgement, error) {
	if err := j.subject.dismissNewcomer(ctx); err != nil {
		return judgement{}, err
	}
	j.warn("Its firewall rules name the addresses of the present nodes, and a new agent did not work. Add each new node to the rules.")
	return j.judgeUpheaval(ctx, upheaval{})
}

// provisionNewcomer gives the new agent the files of an older node and judges again, since it has had neither the setup nor the fix.
func (j *judge) provisionNewcomer(ctx context.Context, found judgement) (judgement, error) {
	seen := j.subject.look(ctx)
	agents := slices.DeleteFunc(seen.agents, func(node scenario.Target) bool { return node == newcomer })
	models := slices.Concat(agents, seen.nodes)
	wasChanged := func(node scenario.Target) bool {
		return slices.ContainsFunc(j.changes, func(d stock.Difference) bool { return d.Kind == result.FileChange && d.Source == string(node) })
	}
	model := models[max(0, slices.IndexFunc(models, wasChanged))]
	files, err := found.stock.Provisioning(string(model), slices.Contains(agents, model), string(newcomer))
	if err != nil || len(files) == 0 || !found.stock.Read[string(newcomer)] || j.undoneParts() != "" {
		return found, err
	}
	if found, err = j.judgeUpheaval(ctx, upheaval{provisioning: files, reboot: scenario.Targets{newcomer}}); found.met() && err == nil {
		j.warn("A new agent worked only after it was given the files of " + string(model) + ". Set up new nodes in the same way.")
	}
	return found, err
}
