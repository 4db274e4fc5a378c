// Package cli is the k3repro command line, with a file for each command.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/k3repro/k3repro/internal/report"
	"github.com/k3repro/k3repro/internal/text/safetext"
)

// Main runs one command and returns its exit status.
func Main(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)

	err := root.ExecuteContext(ctx)
	if ctx.Err() != nil {
		fmt.Fprintln(stderr, "k3repro: interrupted")
		if unwritten, ok := errors.AsType[report.WriteError](err); ok {
			fmt.Fprintln(stderr, "k3repro:", safetext.Clean(unwritten.Error()))
		}
		return int(exitInterrupted)
	}
	if err == nil {
		return int(exitOK)
	}
	exit := exitError{status: exitBadInput, cause: err}
	errors.As(err, &exit)
	if exit.cause != nil {
		fmt.Fprintln(stderr, "k3repro:", safetext.Clean(exit.cause.Error()))
	}
	return int(exit.status)
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "k3repro",
		Short: "Reproduce, diagnose and test fixes for k3s and flannel failures",
		Example: `  k3repro diagnose                              # what is wrong with the cluster that kubectl uses?
  k3repro replicate > replica.yaml              # copy it, and its fault, into a scenario
  k3repro run replica.yaml --fix my-fix.yaml    # does the fix work, and what downtime does it cause?`,
		Version:       fullVersion(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	if filepath.Base(os.Args[0]) == "kubectl-k3repro" {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl k3repro"}
	}
	root.SetVersionTemplate("k3repro {{.Version}}\n")
	addGroup(root, "Find out what is wrong with a cluster",
		newDiagnoseCommand(),
		newCheckCommand(),
		newCollectCommand(),
		newRedactCommand(),
		newExplainCommand(),
	)
	addGroup(root, "Rehearse a fix",
		newReplicateCommand(),
		newRunCommand(),
		newReportCommand(),
	)
	addGroup(root, "Write a scenario",
		newListCommand(),
		newShowCommand(),
		newLintCommand(),
	)
	addGroup(root, "Manage the lab",
		newDoctorCommand(),
		newClustersCommand(),
		newShellCommand(),
		newCleanCommand(),
	)
	root.AddCommand(newVersionCommand())
	return root
}

// addGroup lists commands under a title in the help. A command's summary is by default the first sentence of its own help.
func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
	for _, command := range commands {
		command.GroupID = title
		if command.Short == "" {
			command.Short, _, _ = strings.Cut(command.Long, ".\n")
		}
	}
	root.AddCommand(commands...)
}
