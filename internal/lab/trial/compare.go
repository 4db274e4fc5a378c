package trial

import (
	"fmt"
	"slices"

	"github.com/k3repro/k3repro/internal/lab/symptom"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// sweepResults are those of one sweep, or some of them.
type sweepResults []evidence.SweepResult

func (s sweepResults) where(holds func(evidence.SweepResult) bool) sweepResults {
	return slices.DeleteFunc(slices.Clone(s), func(r evidence.SweepResult) bool { return !holds(r) })
}

func (s sweepResults) with(status evidence.SweepStatus) sweepResults {
	return s.where(func(r evidence.SweepResult) bool { return r.Status == status })
}

// statusOf is empty for an attempt that the sweep did not have.
func (s sweepResults) statusOf(attempt evidence.SweepAttempt) evidence.SweepStatus {
	if i := slices.IndexFunc(s, func(r evidence.SweepResult) bool { return r.SweepAttempt == attempt }); i >= 0 {
		return s[i].Status
	}
	return ""
}

// like gives the same check's attempts, between any nodes.
func (s sweepResults) like(attempt evidence.SweepAttempt) sweepResults {
	return s.where(func(r evidence.SweepResult) bool { return r.Check == attempt.Check && r.Part == attempt.Part })
}

func (s sweepResults) touching(node string) sweepResults {
	return s.where(func(r evidence.SweepResult) bool { return node != "" && (r.From == node || r.To == node) })
}

func (s sweepResults) allPassed() bool {
	return len(s) > 0 && len(s.with(evidence.SweepPassed)) == len(s)
}

// couldDo reports whether an attempt passed. Nodes get other peers when one comes or goes,
// and then the attempts that both ends had with their peers stand for it.
func (s sweepResults) couldDo(attempt evidence.SweepAttempt) bool {
	if status := s.statusOf(attempt); status != "" {
		return status == evidence.SweepPassed
	}
	return s.like(attempt).touching(attempt.From).allPassed() && s.like(attempt).touching(attempt.To).allPassed()
}

// isOwed reports whether a cluster that works must pass an attempt which it did not.
func isOwed(r evidence.SweepResult, healthy, before sweepResults) bool {
	whenHealthy, beforeFix := healthy.statusOf(r.SweepAttempt), before.statusOf(r.SweepAttempt)
	switch {
	case whenHealthy == evidence.SweepPassed || beforeFix == evidence.SweepPassed:
		return true
	case whenHealthy != "":
		return whenHealthy == evidence.SweepNotChecked && r.Status == evidence.SweepFailed
	}
	// It is of a node that came later, or the cluster was never healthy.
	elsewhere := healthy.like(r.SweepAttempt)
	if len(elsewhere.with(evidence.SweepFailed)) > 0 {
		return false
	}
	return r.Status == evidence.SweepFailed || beforeFix == evidence.SweepFailed || len(elsewhere.with(evidence.SweepPassed)) > 0
}

// isWaived holds for a waived check, and for what could not be tried on a node where a waived check fails.
func (s sweepResults) isWaived(r evidence.SweepResult, waived []evidence.SweepCheck) bool {
	if slices.Contains(waived, r.Check) {
		return true
	}
	broken := s.with(evidence.SweepFailed).where(func(r evidence.SweepResult) bool { return slices.Contains(waived, r.Check) })
	return r.Status == evidence.SweepNotChecked && len(broken.touching(r.From))+len(broken.touching(r.To)) > 0
}

// blaming keeps from the detectors each failure that is not among the given ones, since the fault did not cause it.
func (s sweepResults) blaming(failures sweepResults) sweepResults {
	shown := slices.Clone(s)
	for i, r := range shown {
		if r.Status == evidence.SweepFailed && failures.statusOf(r.SweepAttempt) == "" {
			shown[i].Status, shown[i].Detail = evidence.SweepNotChecked, "it is waived, or failed on the healthy cluster too"
		}
	}
	return shown
}

// describe gives a sentence for each check, with its nodes. What could not be tried is left out where a failure explains it.
func (s sweepResults) describe() (sentences []string) {
	shown, verb := s.with(evidence.SweepFailed), "fails"
	if len(shown) == 0 {
		shown, verb = s, "could not be checked"
	}
	for _, check := range evidence.SweepChecks() {
		attempts := shown.where(func(r evidence.SweepResult) bool { return r.Check == check })
		if len(attempts) == 0 {
			continue
		}
		var ends []string
		for _, r := range attempts {
			ends = append(ends, symptom.Ends(r.SweepAttempt))
		}
		sentence := fmt.Sprintf("%s %s %s", check, verb, say.List(say.Names(ends)))
		if detail := attempts[0].Detail; detail != "" {
			sentence += " (" + detail + ")"
		}
		sentences = append(sentences, sentence)
	}
	return sentences
}

// checks names those that have an attempt here.
func (s sweepResults) checks() []evidence.SweepCheck {
	return slices.DeleteFunc(evidence.SweepChecks(), func(check evidence.SweepCheck) bool {
		return !slices.ContainsFunc(s, func(r evidence.SweepResult) bool { return r.Check == check })
	})
}

func (s sweepResults) shortOfPassing() sweepResults {
	return s.where(func(r evidence.SweepResult) bool { return r.Status != evidence.SweepPassed })
}

// countPassing counts the checks whose every attempt passed.
func (s sweepResults) countPassing() int { return len(s.checks()) - len(s.shortOfPassing().checks()) }
