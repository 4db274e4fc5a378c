package probe

import (
	"maps"
	"slices"
	"time"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/sweep"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// Name says what a probe checks, such as "pod on agent-0 to pod on server-0".
type Name string

// API is the probe of the API server.
const API Name = "API"

// Result is a probe's present state.
type Result struct {
	Passing bool
	// Confirmed is when it was last seen to pass.
	Confirmed time.Time
	// AfterBreak marks a check that need not pass on the healthy cluster.
	AfterBreak bool
	// Unstable marks a probe that depends on a k3s that died in the last minute. It may be passing only between two crashes.
	Unstable bool
}

// Results are all the probes that should pass, by name.
type Results map[Name]Result

// Names returns the sorted names.
func (r Results) Names() []Name { return slices.Sorted(maps.Keys(r)) }

// Results returns the present state of every probe.
func (m *Monitor) Results() Results {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	ofHistory := func(h *history) Result { return Result{Passing: h.passing(now), Confirmed: h.lastPass} }
	ofView := func(holds bool) Result { return Result{Passing: holds, Confirmed: m.view.taken} }

	results, api := Results{}, ofHistory(&m.api)
	api.Unstable = true // It stays set only if every server died recently.
	for _, node := range m.cluster.LiveNodes() {
		// An agent's k3s has no probe of its own. On a broken node it may die later because of the fault,
		// and the fix would be blamed for that.
		if node.Role == cluster.Server {
			results[Name("k3s on "+node.Name)] = Result{Passing: node.K3sStaysUp(), Confirmed: now, Unstable: node.DiedRecently()}
			api.Unstable = api.Unstable && node.DiedRecently()
		}
		if !node.RunsKubelet() {
			continue
		}
		own := end{kind: standingPod, machine: node.Name}
		pod := m.view.podOn(node.Name)
		nodeReady := sweep.IsReady(m.view.Nodes[string(node.Name)])
		result := ofView(node.K3sStaysUp() && nodeReady && pod != nil && PodReady(pod))
		result.Unstable = node.DiedRecently()
		results[Name(own.String())] = result
	}
	results[API] = api
	for _, name := range m.cluster.LiveStandIns() {
		node := m.view.Nodes[name]
		results[Name("subnet of "+name)] = ofView(node != nil && node.Spec.PodCIDR != "")
	}
	for _, p := range paths(m.cluster.Machines()) {
		results[p.name()] = ofHistory(m.historyOf(p.id()))
	}
	for _, check := range m.checks {
		// A custom check may run for longer than passValidFor, so its last result stays valid.
		h := &check.history
		lastRunPassed := !h.lastPass.IsZero() && h.failures == 0
		results[check.probe] = Result{
			Passing:    h.passing(now) || lastRunPassed,
			Confirmed:  h.lastPass,
			AfterBreak: check.AfterBreak,
		}
	}
	return results
}

// Fails reports whether requests from a node's running pod to another's, or to a side host, go unanswered.
func (m *Monitor) Fails(from, to scenario.Target) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.ContainsFunc([]endKind{standingPod, sideHost}, func(kind endKind) bool {
		id := path{end{kind: standingPod, machine: from}, end{kind: kind, machine: to}}.id()
		return m.urls[id] != "" && m.historyOf(id).failing(time.Now())
	})
}

// CheckFails reports whether a check of that name has failed more than once since it last passed.
func (m *Monitor) CheckFails(name string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.ContainsFunc(m.checks, func(check *check) bool { return check.Name == name && check.failing(time.Now()) })
}

// Gaps returns the periods after since in which the API or a traffic probe got no answer. It covers only probes that passed in before.
func (m *Monitor) Gaps(before Results, since time.Time) []result.Gap {
	m.mu.Lock()
	defer m.mu.Unlock()
	histories := map[Name]*history{API: &m.api}
	for _, p := range paths(m.cluster.Machines()) {
		histories[p.name()] = m.historyOf(p.id())
	}
	var gaps []result.Gap
	for _, name := range slices.Sorted(maps.Keys(histories)) {
		if !before[name].Passing {
			continue
		}
		for _, gap := range histories[name].gapsSince(since, time.Now()) {
			gaps = append(gaps, result.Gap{Probe: string(name), Started: gap.from, Duration: result.SecondsOf(gap.to.Sub(gap.from))})
		}
	}
	return gaps
}
