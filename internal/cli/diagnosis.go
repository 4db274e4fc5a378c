package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// diagnosisOptions are the flags of every command that ends in a diagnosis.
type diagnosisOptions struct {
	output   string
	failOn   string
	required []string
}

func addDiagnosisFlags(flags *pflag.FlagSet) *diagnosisOptions {
	o := &diagnosisOptions{}
	flags.StringVarP(&o.output, "output", "o", "text", "text or json")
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
	case o.output != "text" && o.output != "json":
		return fmt.Errorf("--output: %q is not text or json", o.output)
	case o.failOn != string(detector.Error) && o.failOn != string(detector.Warning):
		return fmt.Errorf("--fail-on: %q is not error or warning", o.failOn)
	}
	return nil
}

// report diagnoses the evidence and prints the result. Its error carries the exit status.
func (o *diagnosisOptions) report(cmd *cobra.Command, ev *evidence.Evidence, all []detector.Detector) error {
	diagnosis, err := detector.Diagnose(ev, all)
	if err != nil {
		return err
	}
	write := writeDiagnosisText
	if o.output == "json" {
		write = writeDiagnosisJSON
	}
	if err := write(cmd.OutOrStdout(), diagnosis, ev); err != nil {
		return exitError{exitMachine, err}
	}
	return o.judge(diagnosis)
}

func (o *diagnosisOptions) judge(diagnosis detector.Diagnosis) error {
	var unchecked []error
	for _, skipped := range diagnosis.NotChecked {
		if slices.Contains(o.required, string(skipped.Detector)) {
			unchecked = append(unchecked, fmt.Errorf("%s is required, and could not check: %s", skipped.Detector, skipped.Reason))
		}
	}
	fails := func(f detector.Finding) bool {
		return f.Severity == detector.Error || f.Severity == detector.Severity(o.failOn)
	}
	if len(unchecked) > 0 || slices.ContainsFunc(diagnosis.Findings, fails) {
		return exitError{exitUnmet, errors.Join(unchecked...)}
	}
	return nil
}
