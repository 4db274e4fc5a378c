package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/k3repro/k3repro/internal/compare"
	"github.com/k3repro/k3repro/internal/connection"
	"github.com/k3repro/k3repro/internal/gather/files"
	"github.com/k3repro/k3repro/internal/gather/saved"
	"github.com/k3repro/k3repro/internal/report/findings"
	"github.com/k3repro/k3repro/internal/sweep"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// A shorter time has too few connections to show loss. A longer one would fill more than some megabytes in each pod.
const shortestFor, longestFor = 10 * time.Second, 24 * time.Hour

// questions are what an operator can ask of check, beyond one sweep.
type questions struct {
	duration          time.Duration
	against, from, to string

	// before is what --against holds.
	before   *evidence.Evidence
	question connection.Question
	// path is set once the API has been asked about the question.
	path *connection.Path
}

func (q *questions) addFlags(flags *pflag.FlagSet) {
	flags.DurationVar(&q.duration, "for", 0, "keep trying for this long, such as 10m, and show each pair's loss and outages")
	flags.StringVar(&q.against, "against", "", "compare with the evidence that an earlier check saved, and exit 1 only on a regression")
	flags.StringVar(&q.from, "from", "", "follow one connection, from this NAMESPACE/POD")
	flags.StringVar(&q.to, "to", "", "the HOST:PORT that --from connects to")
}

// validate goes by the flags that were given, so that a script's empty variable is an error and not a plain check.
func (q *questions) validate(flags *pflag.FlagSet, save string) error {
	var failures []error
	for _, name := range []string{"save", "egress", "outside-name", "image", "selector"} {
		if flag := flags.Lookup(name); flag.Changed && flag.Value.String() == "" {
			failures = append(failures, fmt.Errorf("--%s: the value is empty; give one, or leave the flag out", name))
		}
	}
	if flags.Changed("for") && (q.duration < shortestFor || q.duration > longestFor) {
		failures = append(failures, fmt.Errorf("--for: %s is not between %s and %.0fh", q.duration, shortestFor, longestFor.Hours()))
	}
	if flags.Changed("against") {
		if err := q.loadBefore(save); err != nil {
			failures = append(failures, fmt.Errorf("--against: %w", err))
		}
	}
	switch {
	case flags.Changed("from") != flags.Changed("to"):
		failures = append(failures, errors.New("--from NAMESPACE/POD and --to HOST:PORT need each other"))
	case flags.Changed("from"):
		var err error
		q.question, err = connection.Parse(q.from, q.to)
		failures = append(failures, err)
		for _, other := range []string{"for", "against", "selector", "egress", "outside-name"} {
			if flags.Changed(other) {
				failures = append(failures, fmt.Errorf("--%s is for a check of the whole cluster, and --from follows one connection", other))
			}
		}
	}
	return errors.Join(failures...)
}

func (q *questions) loadBefore(save string) error {
	info, err := os.Stat(q.against)
	if err != nil {
		return fmt.Errorf("cannot read %q: %w", q.against, errors.Unwrap(err))
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a file that check --save wrote", q.against)
	}
	if target, err := os.Stat(save); err == nil && os.SameFile(info, target) {
		return fmt.Errorf("--save would replace %s; give it another file", q.against)
	}
	file, err := os.Open(q.against)
	if err != nil {
		return err
	}
	defer file.Close()
	if q.before, err = saved.Load(file); err != nil {
		return fmt.Errorf("%s is not a file that check --save wrote: %w", q.against, err)
	}
	return nil
}

// findPath narrows the sweep to the connection's nodes. Its pods then show whether the tunnel between them works.
func (q *questions) findPath(ctx context.Context, config *rest.Config, options *sweep.Options) error {
	client, err := kubernetes.NewForConfig(config)
	if err == nil {
		q.path, err = connection.Find(ctx, client, q.question)
	}
	if errors.Is(err, connection.ErrNoPod) {
		return fmt.Errorf("--from: %w", err)
	} else if err != nil {
		return unreadableCluster(err)
	}
	options.Nodes = q.path.Nodes()
	options.Checks = []evidence.SweepCheck{evidence.SweepPodTraffic, evidence.SweepPodToAPI}
	return nil
}

// askAPI answers --from without --hosts. It creates nothing, and so asks nothing.
func (o *checkOptions) askAPI(cmd *cobra.Command, reader *files.Reader, all []detector.Detector) error {
	if o.dryRun {
		fmt.Fprintln(cmd.ErrOrStderr(), "Without --hosts, check --from only reads the API, and creates nothing.")
		return printObjects(cmd.OutOrStdout(), nil, o.diagnosis.output)
	}
	if err := o.sources.readCluster(cmd.Context(), reader); err != nil {
		return err
	}
	return o.report(cmd, reader.Evidence(), all)
}

func (q *questions) compare(report *findings.Report, ev *evidence.Evidence, all []detector.Detector, failOn string) error {
	diagnosis, err := detector.Diagnose(q.before, all)
	if err == nil {
		before, now := compare.Check{Evidence: q.before, Diagnosis: diagnosis}, compare.Check{Evidence: ev, Diagnosis: report.Diagnosis}
		for _, stop := range report.Stops {
			now.Stops = append(now.Stops, compare.Stop(stop))
		}
		report.Comparison = compare.Checks(before, now, detector.Severity(failOn))
	}
	return err
}

// comparisonStatus lets a fault pass that the earlier check had too. What could not be checked still does not pass.
func comparisonStatus(comparison *compare.Result, results []evidence.SweepResult, found error) error {
	exit, _ := errors.AsType[exitError](found)
	if len(comparison.Worse) > 0 {
		return exitError{exitUnmet, exit.cause}
	}
	// A status without a cause stands for findings and stops, and none of them is new.
	if exit.status == exitUnmet && exit.cause == nil {
		found = nil
	}
	results = slices.Clone(results)
	for i := range results {
		if results[i].Status == evidence.SweepFailed {
			results[i].Status = evidence.SweepPassed
		}
	}
	if err := checkStatus(results, found); err != nil || len(comparison.NotCompared) == 0 {
		return err
	}
	return exitError{exitMachine, errors.New("this is no all-clear: the earlier check looked at more than this one")}
}

// connectionStatus is success only if the connection itself was made.
func connectionStatus(c *evidence.Connection, results []evidence.SweepResult, found error) error {
	exit, _ := errors.AsType[exitError](found)
	switch status := c.Status(); {
	case status == evidence.SweepFailed || slices.ContainsFunc(results, func(r evidence.SweepResult) bool { return r.Status == evidence.SweepFailed }):
		return exitError{exitUnmet, exit.cause}
	case found == nil && status == evidence.SweepNotChecked:
		return exitError{exitMachine, errors.New("this is no all-clear: the connection was not made, since " + c.Hops[len(c.Hops)-1].Detail)}
	}
	return found
}
