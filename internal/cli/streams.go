package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// stdio is the file name that means standard input or standard output.
const stdio = "-"

func isTerminal(stream any) bool {
	file, isFile := stream.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}

// interruptible runs a read that may block on a terminal or an idle pipe, and returns at once on an interrupt.
// The read then goes on in the background, so the caller must not use what it writes to.
func interruptible(ctx context.Context, read func() error) error {
	done := make(chan error, 1)
	go func() { done <- read() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func printResult(cmd *cobra.Command, content []byte) error {
	if _, err := cmd.OutOrStdout().Write(content); err != nil {
		return machineError(fmt.Errorf("cannot write the output: %w", err))
	}
	return nil
}
