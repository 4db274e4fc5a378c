package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/k3repro/k3repro/detectors"
	"github.com/k3repro/k3repro/internal/catalog"
	"github.com/k3repro/k3repro/internal/lab/workload"
	"github.com/k3repro/k3repro/internal/report"
	"github.com/k3repro/k3repro/pkg/runner"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const imageHelp = `the node image, never replaced by another; "k3s" or "offline" names a whole set (default: k3s where it can be had)`

type runFlags struct {
	runner.Options
	all       bool
	noFix     bool
	fixes     []string
	workloads []string
	timeout   time.Duration
}

func newRunCommand() *cobra.Command {
	var flags runFlags
	command := &cobra.Command{
		Use:   "run (SCENARIO-or-FILE... | --all)",
		Short: "Reproduce a failure on real clusters, diagnose it, and judge its fixes",
		Example: `  k3repro run cidr-exhaustion
  k3repro run cidr-exhaustion --fix my-fix.yaml --durable
  k3repro run --all --out out/nightly`,
		ValidArgsFunction: cobra.FixedCompletions(catalog.Names(), cobra.ShellCompDirectiveDefault),
		RunE:              flags.run,
	}
	set := command.Flags()
	set.BoolVar(&flags.all, "all", false, "run every built-in scenario")
	set.StringArrayVar(&flags.fixes, "fix", nil, "try only this fix, by name or from a file; may be repeated")
	set.StringArrayVar(&flags.workloads, "workload", nil, "add the manifests in this file as bystanders; may be repeated")
	set.StringVar(&flags.Image, "image", "", imageHelp)
	set.StringVar(&flags.OutDir, "out", "", "the folder for reports, logs and evidence (default: a new one under out/)")
	set.BoolVar(&flags.Keep, "keep", false, "leave the clusters up, and print commands that reach them")
	set.BoolVar(&flags.Durable, "durable", false, "a fix must also outlast a restart of k3s, a reboot of each agent and, if it claims room, a new agent")
	set.IntVar(&flags.Repeat, "repeat", 1, "run each fix this many times")
	set.IntVar(&flags.Parallel, "parallel", 0, "the most clusters at once (default: as cores and memory allow)")
	set.DurationVar(&flags.timeout, "timeout", 0, "end the run, cleanly, after this long")
	set.BoolVar(&flags.noFix, "no-fix", false, "stop after the diagnosis; with --keep, this leaves the cluster broken")
	command.MarkFlagsMutuallyExclusive("fix", "no-fix")
	return command
}

func (f *runFlags) run(command *cobra.Command, args []string) error {
	scenarios, err := f.load(args)
	if err != nil {
		return err
	}
	ctx := command.Context()
	if f.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, f.timeout, fmt.Errorf("the time-out of %s was reached", f.timeout))
		defer cancel()
	}
	if f.OutDir == "" {
		f.OutDir = filepath.Join("out", fmt.Sprintf("%s-%d", time.Now().Format("20060102-150405"), os.Getpid()))
	}
	f.Progress, f.Command = command.OutOrStdout(), commandLine(command, args)

	summary, err := runner.Run(ctx, scenarios, f.Options)
	if summary == nil {
		return err
	}
	fmt.Fprintln(f.Progress)
	report.WriteTerminal(f.Progress, summary)
	fmt.Fprintln(f.Progress, "Reports, logs and evidence:", f.OutDir)
	switch {
	case errors.Is(err, runner.ErrMachine):
		return exitError{exitMachine, err}
	case err != nil || !summary.Passed():
		return exitError{exitUnmet, err}
	}
	return nil
}

// load reads every file that the run needs, and reports all their mistakes together.
func (f *runFlags) load(args []string) ([]*scenario.Scenario, error) {
	switch {
	case f.all == (len(args) > 0):
		return nil, errors.New("name scenarios or files, or give --all; `k3repro list` shows the scenarios")
	case f.Repeat < 1 || f.Parallel < 0 || f.timeout < 0:
		return nil, errors.New("--repeat must be at least 1, and --parallel and --timeout cannot be negative")
	case f.all:
		args = catalog.Names()
	}
	var errs []error
	var manifests []string
	for _, file := range f.workloads {
		manifest, err := readManifest(file)
		manifests, errs = append(manifests, manifest), append(errs, err)
	}
	var scenarios []*scenario.Scenario
	for _, arg := range args {
		s, err := catalog.Scenario(arg, detectors.All())
		if errs = append(errs, err); err == nil {
			s.Workloads = append(s.Workloads, manifests...)
			scenarios = append(scenarios, s)
		}
	}
	if len(f.fixes) > 0 || f.noFix {
		errs = append(errs, chooseFixes(scenarios, f.fixes))
	}
	return scenarios, errors.Join(errs...)
}

// chooseFixes replaces each scenario's fixes with those asked for. A name need be in only one scenario.
func chooseFixes(scenarios []*scenario.Scenario, asked []string) error {
	var errs []error
	chosen := make([][]scenario.Fix, len(scenarios))
	for _, nameOrFile := range asked {
		var misses []error
		for i, s := range scenarios {
			switch fix, err := catalog.Fix(nameOrFile, s); {
			case errors.Is(err, catalog.ErrNoSuchFix):
				misses = append(misses, err)
			case err != nil:
				errs = append(errs, err)
			default:
				chosen[i] = append(chosen[i], *fix)
			}
		}
		if len(misses) == len(scenarios) {
			errs = append(errs, misses...)
		}
	}
	for i, s := range scenarios {
		s.Fixes = chosen[i]
	}
	return errors.Join(errs...)
}

// commandLine repeats the run. It leaves --out away, so that repeating loses no report.
func commandLine(command *cobra.Command, args []string) string {
	words := append([]string{"k3repro", command.Name()}, args...)
	command.Flags().Visit(func(flag *pflag.Flag) {
		list, isList := flag.Value.(pflag.SliceValue)
		switch {
		case flag.Name == "out":
		case isList:
			for _, value := range list.GetSlice() {
				words = append(words, "--"+flag.Name, value)
			}
		case flag.Value.String() == flag.NoOptDefVal:
			words = append(words, "--"+flag.Name)
		default:
			words = append(words, "--"+flag.Name+"="+flag.Value.String())
		}
	})
	return shellescape.QuoteCommand(words)
}

// readManifest reads a file of Kubernetes objects.
func readManifest(file string) (string, error) {
	data, err := catalog.ReadFile(file)
	if err != nil {
		return "", err
	}
	if _, err := workload.Images(string(data)); err != nil {
		return "", fmt.Errorf("%s: %w", file, err)
	}
	return string(data), nil
}
