package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/k3repro/k3repro/detectors"
	"github.com/k3repro/k3repro/internal/catalog"
	"github.com/k3repro/k3repro/internal/lab/workload"
	"github.com/k3repro/k3repro/internal/report/outdir"
	"github.com/k3repro/k3repro/internal/report/progress"
	"github.com/k3repro/k3repro/pkg/runner"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const imageHelp = `a node image, or the image set "k3s" or "offline" (default: k3s if its image is available, else offline)`

type runFlags struct {
	runner.Options
	reportFlags
	all       bool
	noFix     bool
	durable   bool
	fixes     []string
	script    scriptFlags
	mapFile   string
	warnings  []string
	workloads []string
	timeout   time.Duration
	shard     string
}

func newRunCommand() *cobra.Command {
	var flags runFlags
	cmd := &cobra.Command{
		Use: "run (SCENARIO-or-FILE... | --all)",
		Long: `Reproduce a failure on real clusters, diagnose it, and judge its fixes.

Each fix gets its own cluster in Docker, and a verdict: fixed, ineffective or
harmful. A fix that works is tested again after restarts, unless you give
--durable=false. Reports, runbooks, logs and evidence go to the folder of --out.

Exit status:
  0  every scenario and fix went as expected
  1  something did not go as expected, or the time-out was reached
  2  bad input
  3  the machine or Docker failed`,
		Example: `  k3repro run cidr-exhaustion
  k3repro run cidr-exhaustion --fix my-fix.yaml
  k3repro run ufw-enabled --fix fix.sh --on agents --rollback undo.sh
  k3repro run ufw-enabled --fix playbook.yml --extra-vars port=8472
  k3repro run --all --shard 2/4 --out shards/2`,
		ValidArgsFunction: cobra.FixedCompletions(catalog.Names(), cobra.ShellCompDirectiveDefault),
		RunE:              flags.run,
	}
	set := cmd.Flags()
	set.BoolVar(&flags.all, "all", false, "run every built-in scenario")
	set.StringArrayVar(&flags.fixes, "fix", nil, "test only this fix: a name, a fix file, a shell script or a playbook; may be repeated")
	set.StringSliceVar(&flags.script.on, "on", nil,
		"run a script on these, one by one: node names, servers or agents (default: all, servers first)")
	set.StringVar(&flags.script.rollback, "rollback", "", "a script or playbook that undoes the --fix script or playbook; it is judged too")
	set.StringArrayVar(&flags.script.extraVars, "extra-vars", nil, "KEY=VALUE for a playbook; may be repeated")
	set.StringVar(&flags.mapFile, "map", "", "a file from replicate --map, so that fixes can use production's names and addresses")
	set.StringVar((*string)(&flags.NodeKind), "node-kind", "",
		"plain, or host for Debian with systemd (default: host for a script or a playbook)")
	set.StringArrayVar(&flags.workloads, "workload", nil, "deploy the manifests in this file, which a fix must not break; may be repeated")
	set.StringVar(&flags.Image, "image", "", imageHelp)
	set.BoolVar(&flags.Keep, "keep", false, "leave the clusters up, and print commands that reach them")
	set.BoolVar(&flags.durable, "durable", true, "test each fix again after a restart of k3s, a reboot and a new agent")
	set.DurationVar(&flags.Soak, "soak", 0, "watch each fix for at least this long, such as 5m")
	set.IntVar(&flags.Repeat, "repeat", 1, "run each fix this many times")
	set.IntVar(&flags.Parallel, "parallel", 0, "run at most this many clusters at once (default: as cores and memory allow)")
	set.DurationVar(&flags.timeout, "timeout", 0, "stop the run and clean up after this long")
	set.BoolVar(&flags.noFix, "no-fix", false, "stop after the diagnosis; with --keep, this leaves the cluster broken")
	set.StringVar(&flags.shard, "shard", "", "run only part I/N of the trials; k3repro report merges the parts")
	flags.addTo(cmd, "the folder for reports, logs and evidence")
	cmd.MarkFlagsMutuallyExclusive("fix", "no-fix")
	completeFlag(cmd, "fix", flags.completeFixes)
	completeWords(cmd, "node-kind", "plain", "host")
	completeWords(cmd, "image", "k3s", "offline")
	return cmd
}

// completeFixes offers the fixes of the scenarios that are named so far. The shell offers files when none matches.
func (f *runFlags) completeFixes(_ *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if f.all {
		args = catalog.Names()
	}
	var offers []cobra.Completion
	for _, arg := range args {
		s, err := catalog.Scenario(arg, detectors.All())
		if err != nil {
			continue
		}
		for _, fix := range s.Fixes {
			if strings.HasPrefix(string(fix.Name), typed) {
				offers = append(offers, cobra.CompletionWithDesc(string(fix.Name), fix.Summary))
			}
		}
	}
	return offers, cobra.ShellCompDirectiveDefault
}

func (f *runFlags) run(cmd *cobra.Command, args []string) error {
	scenarios, err := f.load(args)
	if err != nil {
		return err
	}
	for _, warning := range f.warnings {
		cmd.PrintErrln("WARNING:", warning)
	}
	ctx := cmd.Context()
	if f.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, f.timeout, fmt.Errorf("the time-out of %s was reached", f.timeout))
		defer cancel()
	}
	f.OutDir, f.SkipRestarts = f.folder(), !f.durable
	f.Progress, f.Command = cmd.OutOrStdout(), commandLine(cmd, args)
	if f.output == formatJSON {
		f.Progress = cmd.ErrOrStderr()
	}
	if f.verbose {
		f.Progress = progress.Plain(f.Progress)
	}

	summary, err := runner.Run(ctx, scenarios, f.Options)
	if summary == nil {
		return err
	}
	fmt.Fprintln(f.Progress)
	if errors.Is(err, outdir.ErrUntouched) {
		f.OutDir = "none were written, and " + f.OutDir + " is as it was"
	}
	if printErr := f.print(cmd, summary, f.OutDir); printErr != nil {
		return machineError(errors.Join(err, printErr))
	}
	switch {
	case errors.Is(err, runner.ErrMachine):
		return machineError(err)
	case err != nil || !summary.Passed():
		return exitError{exitUnmet, err}
	}
	return nil
}

func (f *runFlags) parseShard() error {
	if f.shard == "" {
		return nil
	}
	_, err := fmt.Sscanf(f.shard+"\n", "%d/%d\n", &f.Shard, &f.Shards)
	if err != nil || f.Shards < 1 {
		return fmt.Errorf("--shard must be I/N, such as 2/4, not %q", f.shard)
	}
	return nil
}

// load reads every file that the run needs, and reports all their mistakes together.
func (f *runFlags) load(args []string) ([]*scenario.Scenario, error) {
	switch {
	case f.all == (len(args) > 0):
		return nil, errors.New("name scenarios or files, or give --all; `k3repro list` shows the scenarios")
	case f.Repeat < 1 || f.Parallel < 0 || f.timeout < 0 || f.Soak < 0:
		return nil, errors.New("--repeat must be at least 1, and --parallel, --soak and --timeout cannot be negative")
	case f.all:
		args = catalog.Names()
	}
	errs, files := []error{f.parseShard()}, catalog.NewFiles()
	var manifests []string
	for _, file := range f.workloads {
		manifest, err := files.Read(file)
		if err != nil {
			errs = append(errs, err)
		} else if _, err := workload.Images(string(manifest)); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", file, err))
		} else {
			manifests = append(manifests, string(manifest))
		}
	}
	var scenarios []*scenario.Scenario
	for _, arg := range args {
		s, err := files.Scenario(arg, detectors.All())
		if errs = append(errs, err); err == nil {
			s.Workloads = append(s.Workloads, manifests...)
			scenarios = append(scenarios, s)
		}
	}
	carriers, err := f.carriers(scenarios)
	choosesFixes := len(f.fixes) > 0 || f.noFix
	if errs = append(errs, err); err == nil && choosesFixes {
		errs = append(errs, f.chooseFixes(files, scenarios, carriers))
	}
	if errors.Join(errs...) == nil {
		errs = append(errs, f.script.checkUsed())
	}
	f.Inputs = files.Texts()
	return scenarios, errors.Join(errs...)
}

// commandLine returns the command that repeats the run. It omits --out, so that a repeat replaces no report.
// The runner adds --shard.
func commandLine(cmd *cobra.Command, args []string) string {
	words := append([]string{"k3repro", cmd.Name()}, args...)
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		list, isList := flag.Value.(pflag.SliceValue)
		switch {
		case flag.Name == "out" || flag.Name == "shard":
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
