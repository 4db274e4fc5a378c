package report

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// formatOne must keep opening, so it is never regenerated. Its figures are made
// up, and it uses every field that format 1 began with.
const formatOne = "testdata/format-1.report.json"

// sample is a run that passed, of one scenario with five fixes at 270 nodes.
func sample(t *testing.T) *result.Report {
	t.Helper()
	r := openFormatOne(t)
	r.Interrupted, r.Scenarios = false, r.Scenarios[:1]
	return r
}

func openFormatOne(t *testing.T) *result.Report {
	t.Helper()
	data, err := os.ReadFile(formatOne)
	require.NoError(t, err)
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	var r result.Report
	require.NoError(t, decoder.Decode(&r))
	return &r
}

// rehearsed is a run of one fix that worked, with steps, sweeps and a rollback.
func rehearsed(t *testing.T) *result.Report {
	t.Helper()
	r := sample(t)
	s := &r.Scenarios[0]
	s.Servers, s.Fixes = 3, s.Fixes[1:2]
	sweep := func(moment result.Moment, odd evidence.SweepCheck, status evidence.SweepStatus) result.Sweep {
		sweep := result.Sweep{Moment: moment}
		for _, check := range evidence.SweepChecks() {
			for _, node := range []string{"agent-0", "late"} {
				attempt := evidence.SweepResult{SweepAttempt: evidence.SweepAttempt{Check: check, From: node}, Status: evidence.SweepPassed}
				if check == odd && node == "late" {
					attempt.Status, attempt.Detail = status, "no answer"
				}
				if check != evidence.SweepEgress {
					sweep.Results = append(sweep.Results, attempt)
				}
			}
		}
		return sweep
	}
	f := &s.Fixes[0]
	f.Watched, f.Waived = 25, []evidence.SweepCheck{evidence.SweepNodePort}
	f.Sweeps = []result.Sweep{
		sweep(result.WhenHealthy, "", ""),
		sweep(result.BeforeFix, evidence.SweepUDP, evidence.SweepNotChecked),
		sweep(result.AtVerdict, evidence.SweepDNS, evidence.SweepFailed),
		sweep(result.AtVerdict, evidence.SweepNodePort, evidence.SweepFailed),
	}
	f.Steps = []result.Step{
		{Summary: "Register 2 Nodes.", LabOnly: true},
		{Summary: "Run on each server:", Input: "echo one\necho two", Notes: []string{"Made-up names: late."}, Actions: []result.Action{
			{On: scenario.Servers, Machines: []scenario.Target{"server-0", "server-1"}, Script: "echo one\necho two"},
		}},
	}
	f.RollbackSteps = []result.Step{{Summary: "Run kubectl uncordon late", Actions: []result.Action{{Script: "kubectl uncordon late"}}}}
	f.Rollback = &result.Rollback{
		Verdict: scenario.Restored, Expected: scenario.Restored, Reasons: []string{"all works again"}, Cost: &result.Cost{APIDowntime: 4.2},
	}
	return r
}

// output is one run in every format, with the runbook of its first fix.
type output struct {
	terminal, json, junit, markdown, html, runbook string
}

func render(t *testing.T, r *result.Report) output {
	t.Helper()
	run := viewOf(r)
	text := func(write func(io.Writer, *runView) error) string {
		var written strings.Builder
		require.NoError(t, write(&written, run))
		return written.String()
	}
	out := output{json: text(writeJSON), junit: text(writeJUnit), markdown: text(writeMarkdown), html: text(writeHTML)}
	var terminal strings.Builder
	WriteTerminal(&terminal, r)
	out.terminal = terminal.String()
	if len(run.Scenarios) > 0 && len(run.Scenarios[0].Fixes) > 0 {
		s := run.Scenarios[0]
		out.runbook = text(runbook{Scenario: s, Fix: s.Fixes[0]}.write)
	}
	return out
}
