// Package cli is the k3repro command line, a file to each command.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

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
		Use:           "k3repro",
		Short:         "Reproduce, diagnose and test fixes for k3s and flannel failures",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(newRunCommand(), newListCommand(), newLintCommand(), newDoctorCommand(), newCleanCommand(), newVersionCommand(),
		newDiagnoseCommand(), newExplainCommand(), newReplicateCommand())
	return root
}
