package probe

import (
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/k3repro/k3repro/internal/lab/cluster"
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
	// Shaky marks what rests on a k3s that died in the last minute. It may pass only between two deaths.
	Shaky bool
}

// Results are all the probes that should pass, by name.
type Results map[Name]Result

// Names are in order.
func (r Results) Names() []Name { return slices.Sorted(maps.Keys(r)) }

// Results gives the present state of every probe.
func (m *Monitor) Results() Results {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	ofTrack := func(t *track) Result { return Result{Passing: t.passing(now), Confirmed: t.lastPass} }
	ofView := func(holds bool) Result { return Result{Passing: holds, Confirmed: m.view.taken} }

	results, api := Results{}, ofTrack(&m.api)
	api.Shaky = true // Until a server is found that is not.
	for _, node := range m.cluster.LiveNodes() {
		// An agent's k3s has no probe of its own: on a node that is already broken
		// it may die later of the fault, which would be blamed on the fix.
		if node.Role == cluster.Server {
			results[Name("k3s on "+node.Name)] = Result{Passing: node.K3sStaysUp(), Confirmed: now, Shaky: node.DiedLately()}
			api.Shaky = api.Shaky && node.DiedLately()
		}
		if !node.RunsKubelet() {
			continue
		}
		own := end{kind: probePod, machine: node.Name}
		pod := m.view.podOn(node.Name)
		nodeReady := ReadyCondition(m.view.Nodes[string(node.Name)]).Status == corev1.ConditionTrue
		result := ofView(node.K3sStaysUp() && nodeReady && pod != nil && PodReady(pod))
		result.Shaky = node.DiedLately()
		results[Name(own.String())] = result
	}
	results[API] = api
	for _, name := range m.cluster.LiveStandIns() {
		node := m.view.Nodes[name]
		results[Name("subnet of "+name)] = ofView(node != nil && node.Spec.PodCIDR != "")
	}
	for _, p := range paths(m.cluster.Machines()) {
		results[p.name()] = ofTrack(m.trackOf(p.id()))
	}
	for _, check := range m.checks {
		// A check may take longer than an answer stays fresh, so its last result stands.
		t := &check.track
		results[Name(fmt.Sprintf("check %q", check.Name))] = Result{
			Passing:    t.passing(now) || !t.lastPass.IsZero() && t.failures == 0,
			Confirmed:  t.lastPass,
			AfterBreak: check.AfterBreak,
		}
	}
	return results
}

// Fails reports whether requests from a node's running pod to another's, or to a side host, go unanswered.
func (m *Monitor) Fails(from, to scenario.Target) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.ContainsFunc([]endKind{probePod, sideHost}, func(kind endKind) bool {
		id := path{end{kind: probePod, machine: from}, end{kind: kind, machine: to}}.id()
		return m.urls[id] != "" && m.trackOf(id).failing(time.Now())
	})
}

// CheckFails reports whether the scenario's check of that name has failed more than once since it last passed.
func (m *Monitor) CheckFails(name string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	i := slices.IndexFunc(m.checks, func(check *check) bool { return check.Name == name })
	return i >= 0 && m.checks[i].failing(time.Now())
}

// Gaps are the times since a moment in which the API, or traffic that passed before, got no answer.
func (m *Monitor) Gaps(before Results, since time.Time) []result.Gap {
	m.mu.Lock()
	defer m.mu.Unlock()
	tracks := map[Name]*track{API: &m.api}
	for _, p := range paths(m.cluster.Machines()) {
		tracks[p.name()] = m.trackOf(p.id())
	}
	var gaps []result.Gap
	for _, name := range slices.Sorted(maps.Keys(tracks)) {
		if !before[name].Passing {
			continue
		}
		for _, gap := range tracks[name].gapsSince(since, time.Now()) {
			gaps = append(gaps, result.Gap{Probe: string(name), Started: gap.from, Duration: result.SecondsOf(gap.to.Sub(gap.from))})
		}
	}
	return gaps
}
