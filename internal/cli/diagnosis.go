package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/k3repro/k3repro/internal/report/findings"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// diagnosisOptions are the flags of every command that ends in a diagnosis.
type diagnosisOptions struct {
	output   format
	failOn   detector.Severity
	required []string
	verbose  bool
}

var diagnosisFormats = map[format]func(*findings.Report, io.Writer) error{
	"text":       (*findings.Report).WriteText,
	"json":       (*findings.Report).WriteJSON,
	"yaml":       (*findings.Report).WriteYAML,
	"prometheus": (*findings.Report).WritePrometheus,
}

func addDiagnosisFlags(cmd *cobra.Command, verboseUsage string) *diagnosisOptions {
	o := &diagnosisOptions{failOn: detector.Warning}
	addOutputFlag(cmd, &o.output, "yaml", "prometheus")
	addChoiceFlag(cmd, &o.failOn, "fail-on", "", "the lowest severity that gives exit status 1: error or warning", "error", "warning")
	cmd.Flags().StringSliceVar(&o.required, "require", nil, "exit with 1 if this detector could not check; may be repeated")
	cmd.Flags().BoolVarP(&o.verbose, "verbose", "v", false, verboseUsage)
	return o
}

func (o *diagnosisOptions) validate() error {
	for _, id := range o.required {
		if _, err := findDetector(id); err != nil {
			return fmt.Errorf("--require: %w", err)
		}
	}
	return nil
}

// print writes the report. Its error carries the exit status.
func (o *diagnosisOptions) print(cmd *cobra.Command, report *findings.Report, ev *evidence.Evidence) error {
	report.Verbose = o.verbose
	if err := diagnosisFormats[o.output](report, cmd.OutOrStdout()); err != nil {
		return machineError(err)
	}
	// The findings are printed first, because they are useful even if some nodes are missing.
	if err := requireNodes(ev); err != nil {
		return err
	}
	var unchecked, crashes []error
	for _, skipped := range report.NotChecked {
		if slices.Contains(o.required, string(skipped.Detector)) {
			unchecked = append(unchecked, fmt.Errorf("%s is required, and could not check: %s", skipped.Detector, skipped.Reason))
		}
		if skipped.Crashed {
			crashes = append(crashes, fmt.Errorf("%s: %s", skipped.Detector, skipped.Reason))
		}
	}
	// A program that has stopped counts as a warning.
	hasWarning := report.HasFinding(detector.Warning) || len(report.Stops) > 0
	switch {
	case len(unchecked) > 0, report.HasFinding(detector.Error), hasWarning && o.failOn == detector.Warning:
		return exitError{exitUnmet, errors.Join(append(unchecked, crashes...)...)}
	case len(crashes) > 0:
		return machineError(errors.Join(crashes...))
	}
	return nil
}
