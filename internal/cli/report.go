package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/report"
	"github.com/k3repro/k3repro/internal/report/outdir"
	"github.com/k3repro/k3repro/internal/report/trials"
	"github.com/k3repro/k3repro/pkg/result"
)

// reportFlags are the flags of every command that ends in the report of a run.
type reportFlags struct {
	out     string
	output  format
	verbose bool
}

func (f *reportFlags) addTo(cmd *cobra.Command, outUsage string) {
	cmd.Flags().StringVar(&f.out, "out", "", outUsage+" (default: a new one under out/)")
	cmd.Flags().BoolVarP(&f.verbose, "verbose", "v", false, "also print the evidence, and each fix's steps, checks and costs")
	addOutputFlag(cmd, &f.output)
}

func (f *reportFlags) folder() string {
	return cmp.Or(f.out, filepath.Join("out", fmt.Sprintf("%s-%d", time.Now().Format("20060102-150405"), os.Getpid())))
}

// print keeps standard output for the JSON, if that is asked for.
func (f *reportFlags) print(cmd *cobra.Command, summary *result.Report, dir string) error {
	const where = "Reports, runbooks, logs and evidence:"
	if f.output == formatJSON {
		cmd.PrintErrln(where, dir)
		return report.WriteJSON(cmd.OutOrStdout(), summary)
	}
	if f.verbose {
		report.WriteTerminal(cmd.OutOrStdout(), summary)
	} else {
		report.WriteVerdicts(cmd.OutOrStdout(), summary)
	}
	cmd.Println(where, dir)
	return nil
}

func newReportCommand() *cobra.Command {
	var flags reportFlags
	cmd := &cobra.Command{
		Use: "report DIR...",
		Long: `Merge the output folders of a run's shards into one set of reports.

It also merges complete runs of different scenarios. The exit status is the same
as for one run of all the scenarios. It is 1 if a shard is missing.`,
		Example:           "  k3repro report shards/* --out merged",
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
		RunE:              flags.merge,
	}
	flags.addTo(cmd, "the folder for the merged reports")
	return cmd
}

// runOutput is the folder of a run or a shard.
type runOutput struct {
	files  fs.FS
	report *result.Report
}

func (f *reportFlags) merge(cmd *cobra.Command, dirs []string) error {
	out := f.folder()
	var parts []runOutput
	var unread error
	for _, dir := range dirs {
		if isSameFile(dir, out) || isSameFile(dir, filepath.Join(out, outdir.Previous)) {
			return fmt.Errorf("%s is one of the folders to merge, so it cannot be --out too", dir)
		}
		r, err := report.Read(dir)
		if unread = errors.Join(unread, err); err == nil {
			parts = append(parts, runOutput{os.DirFS(dir), r})
		}
	}
	if len(parts) == 0 {
		return unread
	}
	joined, missing, err := trials.Join(lists.Map(parts, func(part runOutput) *result.Report { return part.report }))
	// A shard that was killed leaves no report, and is shown as missing.
	if isUnexplained := unread != nil && len(missing) == 0; err != nil || isUnexplained {
		return errors.Join(unread, err)
	}
	plan := outdir.Plan{Files: report.Files(joined.Scenarios)}
	for _, part := range parts {
		plan.Files = append(plan.Files, part.trialFiles()...)
	}
	folder, err := outdir.Open(out, plan)
	if err != nil {
		return err
	}

	if err := errors.Join(writeMerged(folder, joined, parts), f.print(cmd, joined, out)); err != nil {
		return machineError(err)
	}
	switch {
	case len(missing) > 0:
		var absent []error
		for _, index := range missing {
			absent = append(absent, fmt.Errorf("shard %d/%d is missing", index, parts[0].report.Shard.Count))
		}
		return exitError{exitUnmet, errors.Join(append(absent, unread)...)}
	case slices.ContainsFunc(joined.Scenarios, func(s result.Scenario) bool { return s.MachineFailure }):
		return exitError{status: exitMachine}
	case !joined.Passed():
		return exitError{status: exitUnmet}
	}
	return nil
}

func isSameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

// trialFiles lists the files in the scenarios' folders. It leaves out the runbooks, which are written again.
func (o runOutput) trialFiles() (files []string) {
	for _, s := range o.report.Scenarios {
		files = append(files, outdir.Shareable(o.files, s.Name)...)
	}
	runbooks := report.Files(o.report.Scenarios)
	return slices.DeleteFunc(files, func(file string) bool { return slices.Contains(runbooks, file) })
}

// writeMerged also copies the logs, evidence and inputs, because the reports refer to them.
func writeMerged(out *outdir.Dir, joined *result.Report, parts []runOutput) (err error) {
	defer func() { err = errors.Join(err, out.Close(err == nil && joined.Passed())) }()
	if err := out.Take(); err != nil {
		return err
	}
	seenFiles, seenInputs := map[string]bool{}, map[string]bool{}
	for _, part := range parts {
		for _, file := range part.trialFiles() {
			content, copyErr := fs.ReadFile(part.files, file)
			if copyErr == nil && !seenFiles[file] {
				copyErr = out.Add(file, content)
			}
			seenFiles[file] = true
			err = errors.Join(err, copyErr)
		}
		for _, input := range part.report.Inputs {
			// Every shard has the same inputs, and a CI job may have kept only the reports.
			content, readErr := fs.ReadFile(part.files, input)
			if readErr != nil || seenInputs[string(content)] {
				continue
			}
			seenInputs[string(content)] = true
			name, copyErr := out.AddInput(path.Base(input), content)
			joined.Inputs, err = append(joined.Inputs, name), errors.Join(err, copyErr)
		}
	}
	return errors.Join(err, report.WriteFiles(out, joined))
}
