package cli

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"github.com/k3repro/k3repro/internal/gather/capture"
)

func newCollectCommand() *cobra.Command {
	var printScript bool
	cmd := &cobra.Command{
		Use:   "collect",
		Short: "Write this node's network state and recent journal as a tar.gz",
		Long: `Write this node's network state and recent journal as a tar.gz, for diagnose.

It needs root, works without the API server, and changes nothing. The archive goes
to standard output. It contains no keys, tokens or kubeconfigs. If a command
fails on the node, diagnose lists it under "Could not read".

Exit status:
  0  the archive was written
  2  bad input
  3  the archive could not be written`,
		Example: `  sudo k3repro collect > node.tar.gz
  k3repro collect --script | ssh node sudo sh > node.tar.gz`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if printScript {
				return printResult(cmd, []byte(capture.ArchiveScript()))
			}
			return collect(cmd)
		},
	}
	cmd.Flags().BoolVar(&printScript, "script", false, "print a sh script that does the same, for a node that does not have k3repro")
	return cmd
}

func collect(cmd *cobra.Command) error {
	if runtime.GOOS != "linux" {
		return errors.New("collect runs only on Linux; use: k3repro collect --script | ssh NODE sudo sh > NODE.tar.gz")
	}
	if isTerminal(cmd.OutOrStdout()) {
		return errors.New("collect writes a tar.gz to standard output; send it to a file: k3repro collect > node.tar.gz")
	}
	shell := exec.CommandContext(cmd.Context(), "sh")
	shell.Stdin, shell.Stdout, shell.Stderr = strings.NewReader(capture.ArchiveScript()), cmd.OutOrStdout(), cmd.ErrOrStderr()
	// The script removes its temporary folder when it is interrupted, but not when it is killed.
	shell.Cancel = func() error { return shell.Process.Signal(os.Interrupt) }
	if err := shell.Run(); err != nil {
		return machineError(fmt.Errorf("the archive could not be written: %w", err))
	}
	return nil
}
