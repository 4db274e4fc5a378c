package firewall

import (
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// mostStates bounds the work on rules that may each set another bit of the mark.
const mostStates = 256

// walk follows one packet. Where it cannot tell whether a rule matches, it follows both ways.
type walk struct {
	*Rules
	packet Packet
	known  map[entry][]ending
	gaveUp bool
}

// state is what rules have done to the packet so far.
type state struct {
	mark      uint32
	untracked bool
	// unlisted means that the packet got here because an allow rule did not match it.
	unlisted bool
	// limiter is the last allow rule that the packet may have missed only by its rate or by chance.
	limiter *evidence.Rule
}

type entry struct {
	chain *evidence.Chain
	state state
}

type fate int

const (
	goesOn fate = iota
	returns
	accepted
	dropped
)

// ending is one way in which a packet can leave a rule or a chain. Only a drop has a chain and a rule.
type ending struct {
	fate  fate
	state state
	chain *evidence.Chain
	rule  *evidence.Rule
}

func (e ending) verdict(outcome Outcome, base *evidence.Chain, direction Direction) Verdict {
	verdict := Verdict{Outcome: outcome, Direction: direction, Base: base, Chain: e.chain, Rule: e.rule}
	if outcome == Unknown {
		verdict.AllowList, verdict.Limiter = e.state.unlisted, e.state.limiter
	}
	return verdict
}

// throughBase returns the states in which the packet can pass a base chain, and what can drop it.
func (w *walk) throughBase(base *evidence.Chain, states []state) (passed []state, drops []ending) {
	for _, s := range states {
		for _, e := range w.through(base, s) {
			if e.fate == returns && base.Policy == "DROP" {
				// A pasted policy with no rules may be all that grep left of its chain.
				if len(base.Rules) == 0 && !w.whole && base.Backend != evidence.NFTables {
					passed = lists.AppendNew(passed, e.state)
				}
				e = ending{fate: dropped, state: e.state, chain: base}
			}
			if e.fate == dropped {
				drops = append(drops, e)
			} else {
				passed = lists.AppendNew(passed, state{mark: e.state.mark, untracked: e.state.untracked})
			}
		}
	}
	return passed, drops
}

// through returns the ways in which the packet can leave a chain.
func (w *walk) through(chain *evidence.Chain, start state) []ending {
	if endings, seen := w.known[entry{chain, start}]; seen {
		return endings
	}
	// The kernel refuses loops, but a paste may hold one.
	w.known[entry{chain, start}] = []ending{{fate: returns, state: start}}

	var endings []ending
	states := []state{start}
	for i := 0; i < len(chain.Rules) && len(states) > 0 && !w.gaveUp; i++ {
		var next []state
		for _, s := range states {
			for _, e := range w.meet(chain, &chain.Rules[i], s) {
				if e.fate == goesOn {
					next = lists.AppendNew(next, e.state)
				} else {
					endings = lists.AppendNew(endings, e)
				}
			}
		}
		states = next
		w.gaveUp = w.gaveUp || len(states) > mostStates || len(w.known) > mostStates*len(w.chains)
	}
	for _, s := range states {
		endings = lists.AppendNew(endings, ending{fate: returns, state: s})
	}
	w.known[entry{chain, start}] = endings
	return endings
}

// meet returns the ways in which the packet can leave one rule.
func (w *walk) meet(chain *evidence.Chain, rule *evidence.Rule, s state) []ending {
	match, byNegation := w.matches(chain, rule, s)
	switch match {
	case never:
		return []ending{{state: s}}
	case always:
		return w.apply(chain, rule, s)
	default:
		matched, missed := s, s
		matched.unlisted = s.unlisted || byNegation
		endings := w.apply(chain, rule, matched)
		isException := slices.ContainsFunc(endings, func(e ending) bool { return e.fate == accepted || e.fate == returns })
		missed.unlisted = s.unlisted || isException
		if isException && MatchesOnlySome(rule) {
			missed.limiter = rule
		}
		return append(endings, ending{state: missed})
	}
}

var (
	// accepting targets end a base chain as ACCEPT does.
	accepting = []string{"ACCEPT", "SNAT", "DNAT", "MASQUERADE", "REDIRECT"}
	// passive targets let a packet go on to the next rule.
	passive = []string{
		"", "LOG", "NFLOG", "MARK", "CONNMARK", "CT", "NOTRACK", "TRACE", "TCPMSS", "CHECKSUM", "DSCP", "TOS", "TTL", "SET",
		"CLASSIFY", "AUDIT",
	}
)

func (w *walk) apply(chain *evidence.Chain, rule *evidence.Rule, s state) []ending {
	if change := rule.Mark; change != nil {
		s.mark = s.mark&^change.Clear ^ change.Flip
	}
	s.untracked = s.untracked || rule.Target == "NOTRACK"
	podChainAccepts, called := w.throughPodChain(rule, &s), w.Called(chain, rule)
	switch {
	case podChainAccepts, slices.Contains(accepting, rule.Target):
		return []ending{{fate: accepted, state: s}}
	case rule.Target == "DROP", rule.Target == "REJECT":
		return []ending{{fate: dropped, state: s, chain: chain, rule: rule}}
	case rule.Target == "RETURN":
		return []ending{{fate: returns, state: s}}
	case called != nil:
		endings := slices.Clone(w.through(called, s))
		for i := range endings {
			if endings[i].fate == returns && !rule.Goto {
				endings[i].fate = goesOn
			}
		}
		return endings
	case slices.Contains(passive, rule.Target) || strings.HasPrefix(rule.Target, "KUBE-"):
		return []ending{{state: s}}
	}
	// A queue, or a chain that an excerpt leaves out, might accept the packet. Kubernetes' own chains do not.
	unlisted := s
	unlisted.unlisted = true
	return []ending{{fate: accepted, state: s}, {state: unlisted}}
}
