package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/k3repro/k3repro/internal/gather/capture"
)

func newCollectCommand() *cobra.Command {
	var printScript bool
	cmd := &cobra.Command{
		Use:   "collect",
		Short: "Write this node's network state and recent journal as a tar.gz",
		Long: `Write this node's network state and recent journal as a tar.gz, for diagnose.

It needs root and no API server, and changes nothing. The archive goes to standard
output. It holds no keys, tokens or kubeconfigs. A command that fails is recorded,
and diagnose reports it as a gap.

Exit status: 0 written, 2 bad input, 3 it could not be written.`,
		Example: `  sudo k3repro collect > node.tar.gz
  k3repro collect --script | ssh node sudo sh > node.tar.gz`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().BoolVar(&printScript, "script", false, "print a sh script that does the same, for a node with nothing installed")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if !printScript {
			return collect(cmd)
		}
		if _, err := io.WriteString(cmd.OutOrStdout(), capture.ArchiveScript()); err != nil {
			return exitError{exitMachine, fmt.Errorf("writing the script: %w", err)}
		}
		return nil
	}
	return cmd
}

func collect(cmd *cobra.Command) error {
	if runtime.GOOS != "linux" {
		return errors.New("collect reads a Linux node; from here, run: k3repro collect --script | ssh NODE sudo sh > NODE.tar.gz")
	}
	if file, isFile := cmd.OutOrStdout().(*os.File); isFile && term.IsTerminal(int(file.Fd())) {
		return errors.New("collect writes a tar.gz to standard output; send it to a file: k3repro collect > node.tar.gz")
	}
	shell := exec.CommandContext(cmd.Context(), "sh")
	shell.Stdin, shell.Stdout, shell.Stderr = strings.NewReader(capture.ArchiveScript()), cmd.OutOrStdout(), cmd.ErrOrStderr()
	// The script removes its temporary folder when it is interrupted, but not when it is killed.
	shell.Cancel = func() error { return shell.Process.Signal(os.Interrupt) }
	if err := shell.Run(); err != nil {
		return exitError{exitMachine, fmt.Errorf("the archive could not be written: %w", err)}
	}
	return nil
}
