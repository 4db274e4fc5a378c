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

// newAgent is the agent that joins during the reboot.
const newAgent scenario.Target = "durable-newcomer"

const joinEvent = "a new agent joined"

// disruption is a routine event that a fix must survive, such as a reboot. Its restarts and its join run in parallel.
type disruption struct {
	// events describe it, as in "k3s was restarted".
	events             []string
	restartK3s, reboot scenario.Targets
	join               bool
	// restoreDNS rewrites CoreDNS's manifest, as k3s does at each start.
	restoreDNS bool
	// recreate lists pods to delete, so that their controllers recreate them.
	recreate []*corev1.Pod
	// provisioning is a tar archive that is unpacked on the new agent first.
	provisioning []byte
}

// disruptions lists the disruptions in order. The restart of k3s comes before the reboot, because a reboot can hide a problem
// that a restart shows.
func (j *judge) disruptions(seen observation) (all []disruption) {
	if node := j.firstToRestart(seen); node != "" {
		all = append(all, disruption{events: []string{string(node) + " alone was rebooted"}, reboot: scenario.Targets{node}})
	}
	everywhere := scenario.Targets{scenario.AllNodes}
	reboot := disruption{events: []string{"each node was rebooted"}, reboot: everywhere}
	if reboot.join = j.fix.MakesRoom || hasRoom(j.outcome.Addresses); reboot.join {
		reboot.events = append(reboot.events, joinEvent)
	}
	restart := disruption{events: []string{"k3s was restarted"}, restartK3s: everywhere}
	restart.restoreDNS = slices.ContainsFunc(j.changes, func(d stock.Difference) bool {
		return d.Name == cluster.DNSManifestPath && d.Action == result.Changed
	})
	return append(all, restart, reboot)
}

// firstToRestart picks a node to reboot alone, if the fix changed k3s's settings. A setting that only some nodes have loaded
// can split the cluster, and restarting all nodes would hide that.
func (j *judge) firstToRestart(seen observation) scenario.Target {
	settingsChanged := false
	for _, d := range j.changes {
		node := scenario.Target(d.Source)
		if !d.IsK3sSetting() {
			continue
		}
		settingsChanged = true
		notRestarted := slices.Contains(seen.nodes, node) && seen.starts[node] == j.before.starts[node]
		if len(seen.nodes) > 1 && notRestarted {
			return node
		}
	}
	if settingsChanged && len(seen.agents) > 1 {
		return seen.agents[0]
	}
	return ""
}

// hasRoom reports whether each pod range has a free subnet. It returns true if the ranges are unknown.
func hasRoom(ranges []result.AddressMap) bool {
	isFree := func(run result.SubnetRun) bool { return run.State == result.SubnetFree }
	return !slices.ContainsFunc(ranges, func(m result.AddressMap) bool { return !slices.ContainsFunc(m.Runs, isFree) })
}

// judgeDurability judges a working fix again after each disruption.
func (j *judge) judgeDurability(ctx context.Context) (_ string, err error) {
	var found judgement
	var events []string
	for _, next := range j.disruptions(j.subject.observe(ctx)) {
		j.outcome.Verdict = "" // An error from here on leaves no verdict.
		if found, err = j.judgeDisruption(ctx, next); err != nil {
			return "", err
		}
		switch {
		case !next.join || !j.newAgentFailsWithoutHarm(found):
		case slices.ContainsFunc(j.changes, j.stockBefore.AllowsNodeAddress):
			next.events = slices.DeleteFunc(next.events, func(event string) bool { return event == joinEvent })
			found, err = j.judgeWithoutNewAgent(ctx)
		default:
			found, err = j.provisionNewAgent(ctx, found)
		}
		if err != nil {
			return "", err
		}
		undone := j.undoneParts()
		if undone != "" && !j.scenario.Expect.HasFault() {
			found.problems = append(found.problems, "the change is not safe, because a restart undoes it")
		}
		// If only the original fault is back, further failures are its effects and not harm by the fix.
		if undone != "" && j.onlyTheFaultIsFound() {
			found.harm = harm{}
		}
		j.recordVerdict(ctx, found)
		if events = append(events, next.events...); !found.met() {
			reason := "it worked at first, but failed after " + say.List(next.events)
			if undone != "" {
				reason += "; a restart undid " + undone
			}
			j.outcome.Reasons = slices.Insert(j.outcome.Reasons, 0, reason)
			break
		}
	}
	if j.outcome.Durable = new(found.met()); found.met() {
		j.noteDurable(events)
	}
	return j.checkExpectation(ctx, found)
}

func (j *judge) noteDurable(events []string) {
	reason := "it still worked after " + say.List(events)
	if undone := j.undoneParts(); undone != "" {
		reason = "the fault did not come back after " + say.List(events)
		j.warn("A restart undid " + undone + ".")
	}
	if !j.joined {
		reason += "; no new agent was tried, because the pod range is full"
	}
	j.outcome.Reasons = append(j.outcome.Reasons, reason)
}

func (j *judge) judgeDisruption(ctx context.Context, next disruption) (judgement, error) {
	j.joined = j.joined || next.join
	if err := j.subject.disrupt(ctx, next); err != nil {
		return judgement{}, err
	}
	found, err := j.judgePhase(ctx, phase{goal: allWorks, evidence: afterEvidence})
	if err == nil && len(next.recreate) == 0 {
		for i, d := range j.changes {
			j.changes[i].Undone = d.Undone || d.IsUndoneIn(found.stock)
		}
		j.outcome.Changes.Parts = stock.Describe(j.changes)
	}
	return found, err
}

// undoneParts names the changes that a restart undid, or returns "".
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

func (j *judge) newAgentFailsWithoutHarm(found judgement) bool {
	namesIt := func(problem string) bool { return strings.Contains(problem, string(newAgent)) }
	return !found.didHarm() && slices.ContainsFunc(found.problems, namesIt)
}

// judgeWithoutNewAgent removes the new agent and judges again. It is for a fix whose firewall rules list each node's address,
// since the fix could not know the new one.
func (j *judge) judgeWithoutNewAgent(ctx context.Context) (judgement, error) {
	if err := j.subject.removeNewAgent(ctx); err != nil {
		return judgement{}, err
	}
	j.warn("A new agent did not work, because the fix's firewall rules list the addresses of the current nodes. " +
		"Add each new node to the rules.")
	return j.judgeDisruption(ctx, disruption{})
}

// provisionNewAgent copies an older node's files to the new agent and judges again, because the new agent got neither the setup
// nor the fix.
func (j *judge) provisionNewAgent(ctx context.Context, found judgement) (judgement, error) {
	seen := j.subject.observe(ctx)
	agents := slices.DeleteFunc(seen.agents, func(node scenario.Target) bool { return node == newAgent })
	templates := slices.Concat(agents, seen.nodes)
	wasChanged := func(node scenario.Target) bool {
		return slices.ContainsFunc(j.changes, func(d stock.Difference) bool {
			return d.Kind == result.FileChange && d.Source == string(node)
		})
	}
	template := templates[max(0, slices.IndexFunc(templates, wasChanged))]
	files, err := found.stock.Provisioning(string(template), slices.Contains(agents, template), string(newAgent))
	if err != nil || len(files) == 0 || !found.stock.Read[string(newAgent)] || j.undoneParts() != "" {
		return found, err
	}
	found, err = j.judgeDisruption(ctx, disruption{provisioning: files, reboot: scenario.Targets{newAgent}})
	if found.met() && err == nil {
		j.warn("A new agent worked only after it was given the files of " + string(template) + ". Set up new nodes in the same way.")
	}
	return found, err
}
