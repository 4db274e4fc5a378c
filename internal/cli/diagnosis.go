package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/k3repro/k3repro/internal/report/findings"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// diagnosisOptions are the flags of every command that ends in a diagnosis.
type diagnosisOptions struct {
	output   string
	failOn   string
	required []string
	// brief is for check, which says little when all is well.
	brief, verbose bool
}

var diagnosisFormats = map[string]func(*findings.Report, io.Writer) error{
	"text": (*findings.Report).WriteText, "json": (*findings.Report).WriteJSON, "yaml": (*findings.Report).WriteYAML,
	"prometheus": (*findings.Report).WritePrometheus,
}

const diagnosisFormatNames = "text, json, yaml or prometheus"

func addDiagnosisFlags(flags *pflag.FlagSet) *diagnosisOptions {
	o := &diagnosisOptions{}
	flags.StringVarP(&o.output, "output", "o", "text", diagnosisFormatNames)
	flags.StringVar(&o.failOn, "fail-on", string(detector.Warning), "the least severity that exits 1: error or warning")
	flags.StringSliceVar(&o.required, "require", nil, "exit 1 if this detector could not check (repeatable)")
	return o
}

func (o *diagnosisOptions) validate(all []detector.Detector) error {
	var ids []string
	for _, d := range all {
		ids = append(ids, string(d.ID))
	}
	for _, id := range o.required {
		if !slices.Contains(ids, id) {
			return fmt.Errorf("--require: there is no detector %q; there are %s", id, strings.Join(ids, ", "))
		}
	}
	switch {
	case diagnosisFormats[o.output] == nil:
		return fmt.Errorf("--output: %q is not %s", o.output, diagnosisFormatNames)
	case o.failOn != string(detector.Error) && o.failOn != string(detector.Warning):
		return fmt.Errorf("--fail-on: %q is not error or warning", o.failOn)
	}
	return nil
}

// report diagnoses the evidence and prints the result. Its error carries the exit status.
func (o *diagnosisOptions) report(cmd *cobra.Command, ev *evidence.Evidence, all []detector.Detector) error {
	report, err := findings.NewReport(ev, all)
	if err != nil {
		return err
	}
	return o.print(cmd, report, ev)
}

func (o *diagnosisOptions) print(cmd *cobra.Command, report *findings.Report, ev *evidence.Evidence) error {
	report.Brief, report.Verbose = o.brief, o.verbose
	if err := diagnosisFormats[o.output](report, cmd.OutOrStdout()); err != nil {
		return exitError{exitMachine, err}
	}
	// The findings are still worth reading, but without every node they can be neither an all-clear nor the whole story.
	if err := requireNodes(ev); err != nil {
		return err
	}
	return o.status(report)
}

func (o *diagnosisOptions) status(report *findings.Report) error {
	var unchecked, crashes []error
	for _, skipped := range report.NotChecked {
		reason := safetext.Clean(skipped.Reason)
		if slices.Contains(o.required, string(skipped.Detector)) {
			unchecked = append(unchecked, fmt.Errorf("%s is required, and could not check: %s", skipped.Detector, reason))
		}
		if skipped.Crashed {
			crashes = append(crashes, fmt.Errorf("%s: %s", skipped.Detector, reason))
		}
	}
	// A program that has stopped counts as a warning.
	hasWarning := report.HasFinding(detector.Warning) || len(report.Stops) > 0
	switch {
	case len(unchecked) > 0, report.HasFinding(detector.Error), hasWarning && o.failOn == string(detector.Warning):
		return exitError{exitUnmet, errors.Join(append(unchecked, crashes...)...)}
	case len(crashes) > 0:
		return exitError{exitMachine, errors.Join(crashes...)}
	}
	return nil
}
