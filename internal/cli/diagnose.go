package cli

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/k3repro/k3repro/detectors"
	"github.com/k3repro/k3repro/internal/gather/files"
	"github.com/k3repro/k3repro/internal/gather/live"
	"github.com/k3repro/k3repro/internal/report/findings"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

func newDiagnoseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "diagnose [FILE | DIR | ARCHIVE | NODE=FILE | -]...",
		Long: `Name the cause of a failure from a live cluster, logs, pasted text or a support archive.

With no arguments, it reads the cluster that kubectl uses, and changes nothing.
It recognises files by their content. NODE=FILE says which node a file came from.
To read files and a cluster together, also give --kubeconfig or --context.

Exit status:
  0  no error or warning was found
  1  an error, a warning or a fatal log line was found
  2  bad input
  3  the cluster, or the complete list of its nodes, cannot be read`,
		Example: `  k3repro diagnose
  journalctl -u k3s-agent | k3repro diagnose -
  k3repro diagnose nodes.json agent-1=routes.txt support-bundle.tar.gz
  k3repro diagnose --watch 10m
  k3repro diagnose --fail-on error --require cidr-headroom -o json
  k3repro diagnose -o prometheus`,
	}
	diagnosis := addDiagnosisFlags(cmd, "list the detectors that could not check, and what they need")
	source := addSourceFlags(cmd.Flags())
	cmd.Flags().DurationVar(&source.watch, "watch", 0, "watch the cluster's workloads for up to this long, to find what redeploys an agent")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case source.watch < 0:
			return fmt.Errorf("--watch: %s is negative", source.watch)
		case source.watch > 0 && !source.readsCluster(args):
			return errors.New("--watch needs a live cluster; to read one together with files, give --kubeconfig or --context")
		}
		if err := diagnosis.validate(); err != nil {
			return err
		}
		ev, err := source.evidence(cmd, args)
		if err != nil {
			return err
		}
		report, err := findings.NewReport(ev, detectors.All())
		if err != nil {
			return err
		}
		return diagnosis.print(cmd, report, ev)
	}
	return cmd
}

const watchPoll = 500 * time.Millisecond

// observe watches the cluster until the time is up or the churn is explained.
// The detector says when a watch was too short.
func (s *sources) observe(cmd *cobra.Command, reader *files.Reader) error {
	config, err := s.restConfig()
	if err != nil {
		return err
	}
	watch, err := live.StartWatch(cmd.Context(), config)
	if err != nil {
		return unreadableCluster(err)
	}
	defer watch.Stop()
	cmd.PrintErrf("Watching for up to %s, or until it is clear who keeps changing which field.\n", s.watch)

	deadline, poll := time.After(s.watch), time.Tick(watchPoll)
	for timeUp := false; ; {
		select {
		case <-cmd.Context().Done():
			return cmd.Context().Err()
		case <-deadline:
			timeUp = true
		case <-poll:
		}
		watched := &evidence.Evidence{Watch: watch.Snapshot(), Gaps: watch.Gaps()}
		if timeUp || explainsChurn(watched.Watch) {
			reader.Merge(watched)
			return nil
		}
	}
}

// explainsChurn reports whether the watch alone shows a redeploy loop, its writers and the field that they change.
func explainsChurn(watch *evidence.Watch) bool {
	findings, err := detectors.Only("agent-churn")[0].Detect(&evidence.Evidence{Watch: watch})
	return err == nil && slices.ContainsFunc(findings, func(f detector.Finding) bool {
		return f.Severity != detector.Info && slices.ContainsFunc(watch.Changes, func(c evidence.Change) bool {
			return len(c.Managers) > 0 && len(c.Fields) > 0 && slices.Contains(f.Objects, c.Object)
		})
	})
}
