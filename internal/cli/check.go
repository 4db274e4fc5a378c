package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/k3repro/k3repro/detectors"
	"github.com/k3repro/k3repro/internal/compare"
	"github.com/k3repro/k3repro/internal/gather/capture"
	"github.com/k3repro/k3repro/internal/gather/files"
	"github.com/k3repro/k3repro/internal/report/findings"
	"github.com/k3repro/k3repro/internal/sweep"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

type checkOptions struct {
	sources              *sources
	diagnosis            *diagnosisOptions
	sweep                sweep.Options
	yes, dryRun, verbose bool
	save                 string
	questions
}

func newCheckCommand() *cobra.Command {
	var o checkOptions
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Try a live cluster's network with pods of its own, and name the cause of what fails",
		Long: `Try a live cluster's network with pods of its own, and name the cause of what fails.

It runs two small pods on each node, shows which nodes fail which checks, adds
what diagnose reads, and runs the detectors. With --hosts, a privileged pod also
reads each node's firewall, routes and settings, where most causes are found.

--from and --to follow one pod's connection, hop by hop, and name what stops it.
--for keeps trying, for a fault that comes and goes. --against says what got
better and worse since a check that was saved.

This is the only command that writes to your cluster. It says what it will create,
and asks. Its pods never preempt yours, and all is removed at the end.

Exit status: 0 all was tried and nothing failed, 1 a check failed or there is an
error or a warning, 2 bad input, 3 the cluster cannot be read, or something could
not be tried on it.`,
		Example: `  k3repro check --hosts
  k3repro check --dry-run
  k3repro check --hosts --from default/web-0 --to db.prod:5432
  k3repro check --for 10m
  k3repro check --hosts --against before.json
  k3repro check --hosts --yes -l topology.kubernetes.io/zone=a --egress example.com:443
  k3repro check --hosts --save production.json; k3repro replicate production.json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd, detectors.All()) },
	}
	flags := cmd.Flags()
	flags.BoolVar(&o.sweep.Hosts, "hosts", false, "also look at each node itself, through a privileged pod")
	flags.BoolVarP(&o.yes, "yes", "y", false, "do not ask first")
	flags.BoolVarP(&o.verbose, "verbose", "v", false, "always print the grid, what was read, and which detectors could not check")
	flags.BoolVar(&o.dryRun, "dry-run", false, "print the objects, and create nothing")
	flags.StringVar(&o.sweep.Image, "image", "", "a busybox image (default: k3s's as the nodes hold it, or "+sweep.DefaultImage+")")
	flags.StringVarP(&o.sweep.Selector, "selector", "l", "", "try only the nodes with these labels")
	flags.StringVar(&o.sweep.Egress, "egress", "", "a HOST:PORT outside the cluster that pods should reach")
	flags.StringVar(&o.sweep.OutsideName, "outside-name", "", "a name outside the cluster that pods should resolve (default: that of --egress)")
	flags.StringVar(&o.save, "save", "", "write the evidence to this file (- for standard output), for diagnose and replicate")
	o.addFlags(flags)
	o.diagnosis = addDiagnosisFlags(flags)
	o.sources = addSourceFlags(flags)
	return cmd
}

func (o *checkOptions) run(cmd *cobra.Command, all []detector.Detector) error {
	if err := errors.Join(o.diagnosis.validate(all), o.validate(), o.questions.validate(cmd.Flags(), o.save)); err != nil {
		return err
	}
	reader, err := o.sources.readFiles(cmd, nil, all)
	if err != nil {
		return err
	}
	config, err := o.sources.restConfig()
	if err != nil {
		return err
	}
	if o.from != "" {
		if err := o.findPath(cmd.Context(), config, &o.sweep); err != nil {
			return err
		}
		if !o.sweep.Hosts {
			return o.askAPI(cmd, reader, all)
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
	o.announce(cmd.ErrOrStderr(), s, config.Host)
	if o.dryRun {
		return printObjects(cmd.OutOrStdout(), s.Objects(), o.diagnosis.output)
	}
	if err := o.confirm(cmd); err != nil {
		return err
	}

	err = o.gather(cmd.Context(), s, reader, cmd.ErrOrStderr())
	// Removal takes seconds, and waits for no reader of the output.
	removed := make(chan error, 1)
	go func() { removed <- s.Close(cmd.Context()) }()
	if err == nil {
		err = o.report(cmd, reader.Evidence(), all)
	}
	if left := <-removed; left != nil {
		fmt.Fprintf(cmd.ErrOrStderr(), "k3repro: %s\nIts pods end by themselves, and the next check removes the rest.\n", safetext.Clean(left.Error()))
		return cmp.Or(err, error(exitError{status: exitMachine}))
	}
	return err
}

// validate finds what would otherwise fail only after the cluster has been written to.
func (o *checkOptions) validate() error {
	var failures []error
	if _, err := labels.Parse(o.sweep.Selector); err != nil {
		failures = append(failures, fmt.Errorf("--selector: %w", err))
	}
	if _, err := name.ParseReference(cmp.Or(o.sweep.Image, sweep.DefaultImage)); err != nil {
		failures = append(failures, fmt.Errorf("--image: %q is not an image's name", o.sweep.Image))
	}
	if o.sweep.OutsideName != "" && !isDomainName(o.sweep.OutsideName) {
		failures = append(failures, fmt.Errorf("--outside-name: %q is not a name such as example.com", o.sweep.OutsideName))
	}
	if o.sweep.Egress != "" {
		host, port, _ := net.SplitHostPort(o.sweep.Egress)
		_, notAddress := netip.ParseAddr(host)
		if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 || notAddress != nil && !isDomainName(host) {
			failures = append(failures, fmt.Errorf("--egress: %q is not a HOST:PORT such as example.com:443", o.sweep.Egress))
		} else if notAddress != nil {
			o.sweep.OutsideName = cmp.Or(o.sweep.OutsideName, host)
		}
	}
	if o.save != "" {
		if err := checkSaveTarget(o.save); err != nil {
			failures = append(failures, fmt.Errorf("--save: %w", err))
		}
	}
	return errors.Join(failures...)
}

func isDomainName(text string) bool {
	_, notAddress := netip.ParseAddr(text)
	return notAddress != nil && len(validation.IsDNS1123Subdomain(strings.ToLower(strings.TrimSuffix(text, ".")))) == 0
}

// gather reads while the sweep's pods exist: one that is stuck is evidence, and the others hold addresses that the hosts show.
// The hosts come after the attempts, which have then moved the firewalls' counters.
func (o *checkOptions) gather(ctx context.Context, s *sweep.Sweep, reader *files.Reader, progress io.Writer) error {
	results, err := s.Try(ctx)
	if err != nil {
		return exitError{exitMachine, err}
	}
	reader.Merge(&evidence.Evidence{Sweep: results, Gaps: s.Gaps()})
	for _, node := range s.NotForwarding() {
		read := strings.NewReader("net.ipv4.ip_forward = 0\n")
		if err := reader.Read(ctx, files.Origin{Name: node + " ip_forward", Node: node}, read); err != nil {
			return err
		}
	}
	if o.duration > 0 {
		fmt.Fprintf(progress, "Trying for %s. Ctrl-C ends it sooner, with the result so far.\n", o.duration)
		traffic, overTime := s.KeepTrying(ctx, o.duration, results)
		reader.Merge(&evidence.Evidence{Traffic: traffic, Sweep: overTime})
	}
	err = o.look(ctx, s, reader)
	if err != nil && o.duration > 0 {
		// What took so long to see is shown, whatever ends the reading.
		if ctx.Err() != nil {
			err = errors.New("the check was interrupted")
		}
		reader.Merge(&evidence.Evidence{Gaps: []evidence.Gap{{What: string(evidence.NodeList), Reason: err.Error()}}})
		return nil
	}
	return err
}

// look makes the connection of --from, and reads the hosts and the API.
func (o *checkOptions) look(ctx context.Context, s *sweep.Sweep, reader *files.Reader) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if o.path != nil {
		if err := o.path.Try(ctx, s.InNetworkOf); err != nil {
			return unreadableCluster(err)
		}
	}
	if o.sweep.Hosts {
		err := s.OnHosts(ctx, capture.Script(), func(node string, output []byte, err error) {
			origin := files.Origin{Name: node + " captures", Node: node}
			if len(output) > 0 {
				err = errors.Join(err, reader.Read(ctx, origin, bytes.NewReader(output)))
			}
			if err != nil {
				reader.Merge(&evidence.Evidence{Gaps: []evidence.Gap{{What: origin.Name, Reason: err.Error()}}})
			}
		})
		if err != nil {
			return err
		}
	}
	return o.sources.readCluster(ctx, reader)
}

func (o *checkOptions) report(cmd *cobra.Command, ev *evidence.Evidence, all []detector.Detector) error {
	if o.path != nil {
		ev.Connection = o.path.Explain(ev)
	}
	var unsaved error
	if o.save != "" {
		unsaved = saveEvidence(o.save, ev, cmd.OutOrStdout())
	}
	if o.save == toStdout {
		cmd.SetOut(cmd.ErrOrStderr())
	}
	o.diagnosis.brief, o.diagnosis.verbose = !o.verbose, o.verbose
	report, err := findings.NewReport(ev, all)
	if err == nil && o.before != nil {
		err = o.compare(report, ev, all, o.diagnosis.failOn)
	}
	if err != nil {
		return err
	}
	found := o.diagnosis.print(cmd, report, ev)
	switch {
	case unsaved != nil:
		return exitError{exitMachine, unsaved}
	case report.Comparison != nil:
		return comparisonStatus(report.Comparison, ev.Sweep, found)
	case ev.Connection != nil:
		return connectionStatus(ev.Connection, ev.Sweep, found)
	}
	return checkStatus(ev.Sweep, found)
}

// checkStatus is success only if every attempt that was asked for has been made, and has passed.
// found is the status of the diagnosis.
func checkStatus(results []evidence.SweepResult, found error) error {
	var untried []string
	for _, r := range results {
		if r.Status == evidence.SweepNotChecked && !r.Optional {
			untried = append(untried, string(r.Check))
		}
	}
	switch {
	case slices.ContainsFunc(results, func(r evidence.SweepResult) bool { return r.Status == evidence.SweepFailed }):
		exit, _ := errors.AsType[exitError](found)
		return exitError{exitUnmet, exit.cause}
	case found != nil:
		return found
	case !triedAnything(results):
		return exitError{exitMachine, errors.New("no pod could try anything, so the network was not checked")}
	case len(untried) > 0:
		return exitError{exitMachine, fmt.Errorf("this is no all-clear: %s could not be checked everywhere", say.List(slices.Compact(untried)))}
	}
	return nil
}

func triedAnything(results []evidence.SweepResult) bool {
	// Any pod that runs and takes an exec makes this attempt.
	return slices.ContainsFunc(results, func(r evidence.SweepResult) bool {
		return r.Check == evidence.SweepPodToAPI && r.Status != evidence.SweepNotChecked
	})
}
