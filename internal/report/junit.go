package report

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/jstemmer/go-junit-report/v2/junit"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/result"
)

// writeJUnit never skips a case, because CI systems show a skipped test as green.
func writeJUnit(w io.Writer, run *runView) error {
	all := junit.Testsuites{Name: "k3repro", Time: junitTime(run.Duration)}
	add := func(suite junit.Testsuite, facts []fact, cases ...junit.Testcase) {
		suite.ID = len(all.Suites)
		for _, f := range nonEmpty(slices.Concat(facts, run.Facts(), []fact{{"Repeat with", run.Command}})) {
			suite.AddProperty(f.Label, f.Text)
		}
		for _, c := range cases {
			suite.AddTestcase(c)
		}
		all.AddSuite(suite)
	}
	for _, s := range run.Scenarios {
		cases := []junit.Testcase{scenarioCase(s)}
		for _, f := range s.Fixes {
			cases = append(cases, fixCase(s, f))
		}
		var output strings.Builder
		writeScenario(&output, s)
		suite := junit.Testsuite{Name: s.Name, Time: junitTime(s.Duration), SystemOut: &junit.Output{Data: xmlSafe(output.String())}}
		add(suite, slices.Concat(s.Facts(), caveatFacts(s.Caveats)), cases...)
	}
	if run.Interrupted || len(run.Scenarios) == 0 {
		add(junit.Testsuite{Name: "k3repro", Time: junitTime(0)}, nil, junit.Testcase{
			Name: "the run is whole", Classname: "k3repro", Time: junitTime(0),
			Error: &junit.Result{Type: strings.ToLower(run.Status), Message: run.Tally},
		})
	}
	if _, err := io.WriteString(w, xml.Header); err != nil {
		return err
	}
	return all.WriteXML(w)
}

// xmlSafe replaces the two characters that XML forbids and safetext allows. The library does not check CDATA.
var xmlSafe = strings.NewReplacer("\ufffe", "\ufffd", "\uffff", "\ufffd").Replace

// scenarioCase covers the stages before the fixes. Each fix has its own test case.
func scenarioCase(s scenarioView) junit.Testcase {
	c := junit.Testcase{Name: "scenario", Classname: s.Name, Time: junitTime(timeIn(s.Stages, false))}
	aFixFailed := slices.ContainsFunc(s.Fixes, func(f fixView) bool { return !f.Passed })
	first, _ := firstLine(s.Reason)
	problem := &junit.Result{Type: s.Status, Message: cmp.Or(first, s.Answer()), Data: xmlSafe(s.Reason)}
	switch {
	case s.Passed:
	case s.MachineFailure, !isUnmetExpectation(s.Outcome):
		c.Error = problem
	case s.Outcome != result.UnexpectedVerdict || !aFixFailed:
		c.Failure = problem
	}
	return c
}

func fixCase(s scenarioView, f fixView) junit.Testcase {
	facts := []fact{{"Verdict", f.Status}, {"Expected", f.ExpectedStatus}, {"Marks", strings.Join(f.Marks(), ", ")}}
	var text strings.Builder
	writeFacts(&text, "", nonEmpty(slices.Concat(facts, s.costFacts(f.Costs()), f.Explanation(), caveatFacts(f.Caveats))))
	details := xmlSafe(text.String())

	c := junit.Testcase{Name: "fix " + f.Name, Classname: s.Name, Time: junitTime(timeIn(f.Stages, true))}
	c.SystemOut = &junit.Output{Data: details}
	message := fmt.Sprintf("%s; expected %s", f.Status, f.ExpectedStatus)
	if len(f.OverBudget) > 0 {
		message += "; over budget: " + strings.Join(f.OverBudget, "; ")
	}
	if row := f.RollbackRow(); row != nil {
		message += fmt.Sprintf("; rollback %s; expected %s", row.Status, row.Expected)
	}
	switch {
	case f.Passed:
	case isUnmetExpectation(f.Outcome):
		c.Failure = &junit.Result{Type: string(f.Outcome), Message: message, Data: details}
	default:
		c.Error = &junit.Result{Type: string(result.Error), Message: message, Data: details}
	}
	return c
}

// isUnmetExpectation is true for a JUnit failure. Any other bad outcome is a JUnit error: the test could not run.
func isUnmetExpectation(outcome result.Outcome) bool {
	return outcome == result.NotReproduced || outcome == result.Misdiagnosed || outcome == result.UnexpectedVerdict
}

func caveatFacts(caveats []caveat) []fact {
	return lists.Map(caveats, func(c caveat) fact { return fact{fmt.Sprintf("Caveat %d", c.Number), c.Text} })
}

// timeIn sums either the stages that belong to a fix, or those before it.
func timeIn(stages []result.Stage, ofFix bool) (total result.Seconds) {
	for _, stage := range stages {
		if stage.Name.OfFix() == ofFix {
			total += stage.Duration
		}
	}
	return total
}

func junitTime(s result.Seconds) string { return fmt.Sprintf("%.3f", s) }
