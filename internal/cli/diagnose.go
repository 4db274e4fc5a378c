package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/k3repro/k3repro/detectors"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

type diagnoseOptions struct {
	sources   *sources
	diagnosis *diagnosisOptions
	watch     time.Duration
}

func newDiagnoseCommand() *cobra.Command {
	var options diagnoseOptions
	cmd := &cobra.Command{
		Use:   "diagnose [FILE | DIR | ARCHIVE | NODE=FILE | -]...",
		Short: "Name the cause of a failure from a live cluster, logs, pasted text or a support archive",
		Long: `Name the cause of a failure from a live cluster, logs, pasted text or a support archive.

With no arguments it reads the cluster that kubectl would, and changes nothing.
Files are known by their content. NODE=FILE says which node a file came from.
Files and a cluster are read together when --kubeconfig or --context is given.

Exit status: 0 no error or warning, 1 an error, a warning or a fatal line, 2 bad input,
3 the cluster, or the whole list of its nodes, cannot be read.`,
		Example: `  k3repro diagnose
  journalctl -u k3s-agent | k3repro diagnose -
  k3repro diagnose nodes.json agent-1=routes.txt support-bundle.tar.gz
  k3repro diagnose --watch 10m
  k3repro diagnose --fail-on error --require cidr-headroom -o json
  k3repro diagnose -o prometheus`,
		RunE: func(cmd *cobra.Command, args []string) error { return options.run(cmd, args, detectors.All()) },
	}
	flags := cmd.Flags()
	options.diagnosis = addDiagnosisFlags(flags)
	flags.BoolVarP(&options.diagnosis.verbose, "verbose", "v", false, "list the detectors that could not check, and what they need")
	flags.DurationVar(&options.watch, "watch", 0, "observe the cluster's workloads for up to this long, to find what redeploys an agent")
	options.sources = addSourceFlags(flags)
	return cmd
}

func (o *diagnoseOptions) run(cmd *cobra.Command, args []string, all []detector.Detector) error {
	if err := o.validate(args, all); err != nil {
		return err
	}
	ev, err := o.gather(cmd, args, all)
	if err != nil {
		return err
	}
	return o.diagnosis.report(cmd, ev, all)
}

func (o *diagnoseOptions) validate(args []string, all []detector.Detector) error {
	switch {
	case o.watch < 0:
		return fmt.Errorf("--watch: %s is negative", o.watch)
	case o.watch > 0 && !o.sources.readsCluster(args):
		return errors.New("--watch needs a live cluster; beside files, name one with --kubeconfig or --context")
	}
	return o.diagnosis.validate(all)
}

func (o *diagnoseOptions) gather(cmd *cobra.Command, args []string, all []detector.Detector) (*evidence.Evidence, error) {
	if o.watch == 0 {
		return o.sources.evidence(cmd, args, all)
	}
	// A bad file should not cost the wait, and the cluster's state should be that at its end.
	reader, err := o.sources.readFiles(cmd, args, all)
	if err != nil {
		return nil, err
	}
	watched, err := o.observe(cmd, all)
	if err != nil {
		return nil, err
	}
	reader.Merge(watched)
	if err := o.sources.readCluster(cmd.Context(), reader); err != nil {
		return nil, err
	}
	return reader.Evidence(), nil
}
