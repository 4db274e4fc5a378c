package cli

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/k3repro/k3repro/internal/lab/engine"
)

func newShellCommand() *cobra.Command {
	var node string
	cmd := &cobra.Command{
		Use: "shell [CLUSTER] [--node NODE] [-- COMMAND...]",
		Long: `Open a shell, or run a command, on a kept cluster.

With --node, the command runs in that node. Otherwise it runs on this machine,
with KUBECONFIG set to the cluster.

CLUSTER is a name from "k3repro clusters", a scenario, or SCENARIO/FIX. You can
leave it out if only one cluster is kept.

The exit status is that of the command.`,
		Example: `  k3repro shell -- k3repro diagnose
  k3repro shell cidr-exhaustion --node server-0 -- kubectl get nodes
  k3repro shell --node agent-0`,
		ValidArgsFunction: completeClusters,
		RunE: func(cmd *cobra.Command, args []string) error {
			var words []string
			if dash := cmd.ArgsLenAtDash(); dash >= 0 {
				args, words = args[:dash], args[dash:]
			}
			if len(args) > 1 {
				return errors.New("name one cluster, and put -- before the command")
			}
			cluster, err := findCluster(cmd, cmp.Or(args...))
			if err != nil {
				return err
			}
			if cmd.Flags().Changed("node") {
				return runOnNode(cmd, cluster, node, words)
			}
			return runLocally(cmd, cluster, words)
		},
	}
	cmd.Flags().StringVar(&node, "node", "", "run in this node or side host")
	return cmd
}

func runOnNode(cmd *cobra.Command, cluster engine.Cluster, node string, words []string) error {
	if len(words) == 0 {
		words = []string{"sh"}
	}
	words, err := cluster.OnNode(node, isTerminal(cmd.InOrStdin()) && isTerminal(cmd.OutOrStdout()), words...)
	if err != nil {
		return err
	}
	return runAttached(cmd, words)
}

// runLocally runs a command on this machine, with a temporary kubeconfig.
func runLocally(cmd *cobra.Command, cluster engine.Cluster, words []string) error {
	kubeconfig, err := cluster.Kubeconfig(cmd.Context())
	if err != nil {
		return machineError(err)
	}
	dir, err := os.MkdirTemp("", cluster.Name+"-")
	if err != nil {
		return machineError(err)
	}
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "kubeconfig")
	if err := os.WriteFile(file, kubeconfig, 0o600); err != nil {
		return machineError(err)
	}
	if len(words) == 0 {
		words = []string{cmp.Or(os.Getenv("SHELL"), "sh")}
		cmd.PrintErrf("KUBECONFIG points to %s (%s) until you exit this shell.\n", cluster.Name, trialOf(cluster))
	}
	return runAttached(cmd, cluster.OnThisMachine(words...), "KUBECONFIG="+file)
}

// runAttached runs a program on the command's own streams, and passes its exit status on.
func runAttached(cmd *cobra.Command, words []string, env ...string) error {
	program := exec.CommandContext(cmd.Context(), words[0], words[1:]...)
	program.Stdin, program.Stdout, program.Stderr = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()
	program.Env = append(os.Environ(), env...)
	// An interactive shell ignores SIGTERM.
	program.Cancel = func() error { return program.Process.Signal(syscall.SIGHUP) }
	err := program.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		return exitError{status: exitStatus(exit.ExitCode())}
	} else if ok {
		return exitError{exitUnmet, err}
	}
	return err
}
