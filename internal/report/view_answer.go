package report

import (
	"fmt"
	"slices"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// Answer says in a sentence or two what the fixes did. "Passed" does not say that, because a file may expect harm.
// If the scenario did not pass, it begins with what went wrong.
func (s scenarioView) Answer() string {
	judged := len(s.fixesThat(fixView.Judged))
	switch {
	case s.MachineFailure && judged == 0:
		return "The machine or Docker failed, so nothing was proven."
	case s.Outcome == result.NotReproduced:
		return "The fault was not reproduced."
	case s.Outcome == result.Misdiagnosed:
		return "The diagnosis was not the expected one."
	case judged == 0 && !s.Passed:
		return "The run did not finish, so nothing was proven."
	case len(s.Fixes) == 0 && len(s.Causes()) > 0:
		return "The fault was reproduced and diagnosed. No fix was tried."
	case len(s.Fixes) == 0 && len(s.Symptoms) > 0:
		return "The fault was reproduced, and no detector named a cause. No fix was tried."
	case len(s.Fixes) == 0:
		return "No error was found."
	case s.Passed && len(s.Fixes) == 1:
		return s.Fixes[0].answer()
	case s.Passed:
		return s.tallyFixes()
	case len(s.Fixes) == 1:
		return s.whyNotPassed()
	}
	return s.whyNotPassed() + " " + s.tallyFixes()
}

// whyNotPassed says why a scenario with judged fixes did not pass.
func (s scenarioView) whyNotPassed() string {
	unjudged := s.fixesThat(func(f fixView) bool { return !f.Judged() })
	unmet := s.fixesThat(func(f fixView) bool { return f.Judged() && !f.Passed })
	switch {
	case len(unmet) == 1 && len(s.Fixes) == 1:
		return s.Fixes[0].whyNotPassed()
	case len(unmet) > 0:
		return s.someFixes(unmet, "did not go as expected")
	case len(unjudged) > 0:
		return s.someFixes(unjudged, "could not be judged")
	}
	return "The run did not end as expected."
}

func (s scenarioView) tallyFixes() string {
	none, worked := "No fix worked", "worked"
	if s.NoFault {
		none, worked = "No change was safe", "did no harm"
	}
	answer := none + "."
	if working := s.fixesThat(fixView.Works); len(working) > 0 {
		answer = s.someFixes(working, worked)
	} else if slices.ContainsFunc(s.Fixes, func(f fixView) bool { return f.Judged() && f.Verdict == scenario.Fixed }) {
		answer = none + " within its budget."
	}
	if harmful := s.fixesThat(func(f fixView) bool { return f.Verdict == scenario.Harmful }); len(harmful) > 0 {
		answer += fmt.Sprintf(" %d did harm.", len(harmful))
	}
	return answer
}

// Noun is "Change" on a healthy cluster, where there is nothing to fix.
func (s scenarioView) Noun() string {
	if s.NoFault {
		return "Change"
	}
	return "Fix"
}

func (s scenarioView) someFixes(names []string, did string) string {
	nouns := "fixes"
	if s.NoFault {
		nouns = "changes"
	}
	return fmt.Sprintf("%d of %d %s %s: %s.", len(names), len(s.Fixes), nouns, did, say.ListUpTo(4, names))
}

func (s scenarioView) fixesThat(match func(fixView) bool) []string {
	return lists.Map(lists.Filter(s.Fixes, match), func(f fixView) string { return f.Name })
}

// answer says what a fix that was judged did.
func (f fixView) answer() string {
	switch {
	case f.Verdict == scenario.Harmful:
		return f.Name + " did harm."
	case f.Works() && f.noFault:
		return f.Name + " is safe."
	case f.Works():
		return f.Name + " worked."
	case f.didNotLast():
		return f.Name + " did not last."
	case f.Verdict == scenario.Fixed:
		return f.Name + " exceeded its budget."
	case f.noFault:
		return f.Name + " is not safe."
	}
	return f.Name + " did not work."
}

// whyNotPassed says why a fix that was judged did not pass.
func (f fixView) whyNotPassed() string {
	onlyRollbackFailed := f.rollbackFailed() && !f.Unexpected() && len(f.OverBudget) == 0
	switch {
	case f.Unexpected() && f.Verdict == scenario.Fixed:
		return fmt.Sprintf("%s was expected to be %s, but it was not.", f.Name, f.ExpectedStatus)
	case !onlyRollbackFailed && f.Works():
		return "The run did not end as expected."
	case !onlyRollbackFailed:
		return f.answer()
	case f.Rollback.Verdict == "":
		return "The rollback of " + f.Name + " was not judged."
	case f.Rollback.Verdict == scenario.NotRestored:
		return "The rollback of " + f.Name + " did not restore the cluster."
	}
	return "The rollback of " + f.Name + " was expected to fail, but it worked."
}
