package cli

import (
	"cmp"
	"errors"

	"github.com/k3repro/k3repro/internal/compare"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// In the functions below, found is the error that carries the exit status of the diagnosis.

// checkStatus succeeds only if every requested attempt was made and passed.
func checkStatus(results evidence.Attempts, found error) error {
	if results.AnyFailed() {
		return unmetError(found)
	}
	return cmp.Or(found, requireAllChecked(results))
}

// comparisonStatus accepts a fault that the earlier check had too. It still fails if something could not be checked.
func comparisonStatus(comparison *compare.Result, results evidence.Attempts, found error) error {
	if len(comparison.Worse) > 0 {
		return unmetError(found)
	}
	// exitUnmet with no cause comes from findings and stops. None of them is new.
	if exit, _ := errors.AsType[exitError](found); exit.status == exitUnmet && exit.cause == nil {
		found = nil
	}
	if err := cmp.Or(found, requireAllChecked(results)); err != nil || len(comparison.NotCompared) == 0 {
		return err
	}
	return incomplete("the earlier check looked at more than this one")
}

// connectionStatus succeeds only if the connection itself was made.
func connectionStatus(c *evidence.Connection, results evidence.Attempts, found error) error {
	switch {
	case c.Status() == evidence.SweepFailed || results.AnyFailed():
		return unmetError(found)
	case found == nil && c.Status() == evidence.SweepNotChecked:
		return incomplete("the connection was not made, because " + c.Hops[len(c.Hops)-1].Detail)
	}
	return found
}

func requireAllChecked(results evidence.Attempts) error {
	if !triedAnything(results) {
		return machineError(errors.New("the network was not checked, because none of the pods could run a test"))
	}
	if untried := results.With(evidence.SweepNotChecked).Where(evidence.SweepResult.FallsShort); len(untried) > 0 {
		checks := lists.Map(untried, func(r evidence.SweepResult) evidence.SweepCheck { return r.Check })
		return incomplete(say.List(lists.Unique(checks)) + " could not be checked everywhere")
	}
	return nil
}

func incomplete(why string) error {
	return machineError(errors.New("the result is incomplete: " + why))
}

// triedAnything looks at pod-to-api, because every pod that runs and accepts an exec makes that attempt.
func triedAnything(results evidence.Attempts) bool {
	return len(results.Of(evidence.SweepPodToAPI).With(evidence.SweepPassed, evidence.SweepFailed)) > 0
}
