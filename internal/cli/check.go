package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/k3repro/k3repro/detectors"
	"github.com/k3repro/k3repro/internal/compare"
	"github.com/k3repro/k3repro/internal/connection"
	"github.com/k3repro/k3repro/internal/gather/capture"
	"github.com/k3repro/k3repro/internal/gather/files"
	"github.com/k3repro/k3repro/internal/report/findings"
	"github.com/k3repro/k3repro/internal/sweep"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

type checkOptions struct {
	sources     *sources
	diagnosis   *diagnosisOptions
	sweep       sweep.Options
	yes, dryRun bool
	save        string
	// duration is the value of --for.
	duration          time.Duration
	against, from, to string

	// before is the evidence in the file of --against.
	before   *evidence.Evidence
	question connection.Question
	// path is set by findPath.
	path *connection.Path
}

func newCheckCommand() *cobra.Command {
	var o checkOptions
	cmd := &cobra.Command{
		Use: "check",
		Long: `Test a live cluster's network with temporary pods, and name the cause of what fails.

It runs two small pods on each node, and shows which checks fail on which nodes.
Then it reads the cluster as diagnose does, and runs the detectors. With --hosts,
a privileged pod also reads each node's firewall, routes and settings. Most causes
are found there.

  --from, --to  follow one pod's connection hop by hop, and name what blocks it
  --for         keep testing, to catch a fault that comes and goes
  --against     show what got better or worse since a saved check

This is the only command that writes to your cluster. It lists what it will create,
and asks first. Its pods never preempt yours. It removes its objects at the end.

Exit status:
  0  every check ran and passed, and no error or warning was found
  1  a check failed, or an error or a warning was found
  2  bad input
  3  the cluster cannot be read, or a check could not run`,
		Example: `  k3repro check --hosts
  k3repro check --dry-run
  k3repro check --hosts --from default/web-0 --to db.prod:5432
  k3repro check --for 10m
  k3repro check --hosts --against before.json
  k3repro check --hosts --yes -l topology.kubernetes.io/zone=a --egress example.com:443
  k3repro check --hosts --save production.json; k3repro replicate production.json`,
		Args: cobra.NoArgs,
		RunE: o.run,
	}
	flags := cmd.Flags()
	flags.BoolVar(&o.sweep.Hosts, "hosts", false, "also read each node's firewall, routes and settings, through a privileged pod")
	flags.BoolVarP(&o.yes, "yes", "y", false, "do not ask first")
	flags.BoolVar(&o.dryRun, "dry-run", false, "print the objects, and create nothing")
	flags.StringVar(&o.sweep.Image, "image", "", "a busybox image (default: k3s's busybox if the nodes have it, or "+sweep.DefaultImage+")")
	flags.StringVarP(&o.sweep.Selector, "selector", "l", "", "test only the nodes with these labels")
	flags.StringVar(&o.sweep.Egress, "egress", "", "a HOST:PORT outside the cluster that pods should reach")
	flags.StringVar(&o.sweep.OutsideName, "outside-name", "", "an outside name that pods should resolve (default: the host of --egress)")
	flags.StringVar(&o.save, "save", "", "write the evidence to this file (- for standard output), for diagnose and replicate")
	flags.DurationVar(&o.duration, "for", 0, "keep testing for this long, such as 10m, and show loss and outages between nodes")
	flags.StringVar(&o.against, "against", "", "compare with a file from check --save, and exit with 1 only for a regression")
	flags.StringVar(&o.from, "from", "", "follow one connection, from this NAMESPACE/POD")
	flags.StringVar(&o.to, "to", "", "the HOST:PORT that --from connects to")
	o.diagnosis = addDiagnosisFlags(cmd, "always print the grid, what was read, and which detectors could not check")
	o.sources = addSourceFlags(flags)
	return cmd
}

func (o *checkOptions) run(cmd *cobra.Command, _ []string) error {
	if err := errors.Join(o.diagnosis.validate(), o.validate(cmd.Flags())); err != nil {
		return err
	}
	reader, err := o.sources.readFiles(cmd, nil)
	if err != nil {
		return err
	}
	config, err := o.sources.restConfig()
	if err != nil {
		return err
	}
	if o.from != "" {
		if err := o.findPath(cmd.Context(), config); err != nil {
			return err
		}
		if !o.sweep.Hosts {
			return o.askAPI(cmd, reader)
		}
	}
	s, err := sweep.New(cmd.Context(), config, o.sweep)
	if errors.Is(err, sweep.ErrNoNodes) {
		return fmt.Errorf("--selector: no node matches %q", o.sweep.Selector)
	} else if err != nil {
		return unreadableCluster(err)
	}
	if o.before != nil {
		if err := compare.Usable(o.before, s.Nodes(), o.sweep.Hosts); err != nil {
			return fmt.Errorf("--against %s: %w", o.against, err)
		}
	}
	o.announce(cmd, s, config.Host)
	if o.dryRun {
		return printObjects(cmd.OutOrStdout(), s.Objects(), o.diagnosis.output)
	}
	if err := o.confirm(cmd); err != nil {
		return err
	}

	err = o.gather(cmd, s, reader)
	// Remove the objects while the report prints, so that a blocked pipe cannot delay their removal.
	removed := make(chan error, 1)
	go func() { removed <- s.Close(cmd.Context()) }()
	if err == nil {
		err = o.report(cmd, reader.Evidence())
	}
	if left := <-removed; left != nil {
		cmd.PrintErrln("k3repro:", safetext.Clean(left.Error()))
		cmd.PrintErrln("Its pods end by themselves, and the next check removes the rest.")
		return cmp.Or(err, error(exitError{status: exitMachine}))
	}
	return err
}

// findPath narrows the sweep to the connection's nodes. Its pods then show whether the tunnel between them works.
func (o *checkOptions) findPath(ctx context.Context, config *rest.Config) error {
	client, err := kubernetes.NewForConfig(config)
	if err == nil {
		o.path, err = connection.Find(ctx, client, o.question)
	}
	if errors.Is(err, connection.ErrNoPod) {
		return fmt.Errorf("--from: %w", err)
	} else if err != nil {
		return unreadableCluster(err)
	}
	o.sweep.Nodes = o.path.Nodes()
	o.sweep.Checks = []evidence.SweepCheck{evidence.SweepPodTraffic, evidence.SweepPodToAPI}
	return nil
}

// askAPI answers --from without --hosts. It creates nothing, so it needs no consent.
func (o *checkOptions) askAPI(cmd *cobra.Command, reader *files.Reader) error {
	if o.dryRun {
		cmd.PrintErrln("Without --hosts, check --from only reads the API, and creates nothing.")
		return printObjects(cmd.OutOrStdout(), nil, o.diagnosis.output)
	}
	if err := o.sources.readCluster(cmd.Context(), reader); err != nil {
		return err
	}
	return o.report(cmd, reader.Evidence())
}

// gather reads the cluster while the sweep's pods still exist. A stuck pod is evidence, and the hosts show the pods' addresses.
// It reads the hosts after the attempts, so that the firewalls' counters include them.
func (o *checkOptions) gather(cmd *cobra.Command, s *sweep.Sweep, reader *files.Reader) error {
	ctx := cmd.Context()
	results, err := s.Try(ctx)
	if err != nil {
		return machineError(err)
	}
	reader.Merge(&evidence.Evidence{Sweep: results, Gaps: s.Gaps()})
	for _, node := range s.NotForwarding() {
		read := strings.NewReader("net.ipv4.ip_forward = 0\n")
		if err := reader.Read(ctx, files.Origin{Name: node + " ip_forward", Node: node}, read); err != nil {
			return err
		}
	}
	if o.duration > 0 {
		cmd.PrintErrf("Trying for %s. Press Ctrl-C to stop early and see the result so far.\n", o.duration)
		traffic, overTime := s.KeepTrying(ctx, o.duration, results)
		reader.Merge(&evidence.Evidence{Traffic: traffic, Sweep: overTime})
	}
	err = o.inspect(ctx, s, reader)
	if err != nil && o.duration > 0 {
		// The traffic took long to measure, so it is shown even if the cluster could not be read afterwards.
		if ctx.Err() != nil {
			err = errors.New("the check was interrupted")
		}
		reader.Merge(&evidence.Evidence{Gaps: []evidence.Gap{{What: string(evidence.NodeList), Reason: err.Error()}}})
		return nil
	}
	return err
}

// inspect makes the connection of --from, and reads the hosts and the API.
func (o *checkOptions) inspect(ctx context.Context, s *sweep.Sweep, reader *files.Reader) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if o.path != nil {
		if err := o.path.Try(ctx, s.InNetworkOf); err != nil {
			return unreadableCluster(err)
		}
	}
	// The hosts are read at the same time as the API. Their output waits, because the reader serves one goroutine at a time.
	readAPI := sync.OnceValue(func() error { return o.sources.readCluster(ctx, reader) })
	var hosts errgroup.Group
	if o.sweep.Hosts {
		hosts.Go(func() error {
			return s.OnHosts(ctx, capture.Script(), func(node string, output []byte, err error) {
				_ = readAPI() // inspect returns its error.
				origin := files.Origin{Name: node + " captures", Node: node}
				if len(output) > 0 {
					err = errors.Join(err, reader.Read(ctx, origin, bytes.NewReader(output)))
				}
				if err != nil {
					reader.Merge(&evidence.Evidence{Gaps: []evidence.Gap{{What: origin.Name, Reason: err.Error()}}})
				}
			})
		})
	}
	apiErr := readAPI()
	return cmp.Or(hosts.Wait(), apiErr)
}

func (o *checkOptions) report(cmd *cobra.Command, ev *evidence.Evidence) error {
	if o.path != nil {
		ev.Connection = o.path.Explain(ev)
	}
	var unsaved error
	if o.save != "" {
		unsaved = saveEvidence(o.save, ev, cmd.OutOrStdout())
	}
	if o.save == stdio {
		cmd.SetOut(cmd.ErrOrStderr())
	}
	report, err := findings.NewReport(ev, detectors.All())
	if err != nil {
		return err
	}
	if o.before != nil {
		before := compare.Check{Evidence: o.before}
		if before.Diagnosis, err = detector.Diagnose(o.before, detectors.All()); err != nil {
			return err
		}
		now := compare.Check{Evidence: ev, Diagnosis: report.Diagnosis, Stops: report.Stops}
		report.Comparison = compare.Checks(before, now, o.diagnosis.failOn)
	}
	report.Brief = !o.diagnosis.verbose
	found := o.diagnosis.print(cmd, report, ev)
	switch {
	case unsaved != nil:
		return machineError(unsaved)
	case report.Comparison != nil:
		return comparisonStatus(report.Comparison, ev.Sweep, found)
	case ev.Connection != nil:
		return connectionStatus(ev.Connection, ev.Sweep, found)
	}
	return checkStatus(ev.Sweep, found)
}
