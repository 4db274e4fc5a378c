package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/k3repro/k3repro/internal/lab/engine"
)

func newShellCommand() *cobra.Command {
	var node string
	command := &cobra.Command{
		Use:   "shell [CLUSTER] [--node NODE] [-- COMMAND...]",
		Short: "Open a shell, or run a command, on a kept cluster",
		Long: `Open a shell, or run a command, on a kept cluster.

With --node it runs in that node. Otherwise it runs on this machine, with the
cluster's API in reach and KUBECONFIG set. CLUSTER is a name from k3repro
clusters, a scenario or SCENARIO/FIX, and may be left out if only one is kept.

The exit status is the command's.`,
		Example: `  k3repro shell -- k3repro diagnose
  k3repro shell cidr-exhaustion --node server-0 -- kubectl get nodes
  k3repro shell --node agent-0`,
		ValidArgsFunction: completeClusters,
		RunE: func(command *cobra.Command, args []string) error {
			name, words, err := splitAtDash(args, command.ArgsLenAtDash())
			if err != nil {
				return err
			}
			kept, err := keptClusters(command)
			if err != nil {
				return err
			}
			cluster, err := findCluster(kept, name)
			if err != nil {
				return err
			}
			if command.Flags().Changed("node") {
				return runOnNode(command, cluster, node, words)
			}
			return runBeside(command, cluster, words)
		},
	}
	command.Flags().StringVar(&node, "node", "", "run in this node or side host")
	return command
}

func splitAtDash(args []string, dash int) (cluster string, command []string, err error) {
	if dash < 0 {
		dash = len(args)
	}
	switch dash {
	case 0:
		return "", args, nil
	case 1:
		return args[0], args[1:], nil
	}
	return "", nil, errors.New("name one cluster, and put -- before the command")
}

func runOnNode(command *cobra.Command, cluster engine.Cluster, node string, words []string) error {
	if len(words) == 0 {
		words = []string{"sh"}
	}
	words, err := cluster.OnNode(node, isTerminal(command.InOrStdin()) && isTerminal(command.OutOrStdout()), words...)
	if err != nil {
		return err
	}
	return runAttached(command, words)
}

// runBeside runs a command on this machine, with a kubeconfig that lasts as long as it does.
func runBeside(command *cobra.Command, cluster engine.Cluster, words []string) error {
	kubeconfig, err := cluster.Kubeconfig(command.Context())
	if err != nil {
		return exitError{exitMachine, err}
	}
	dir, err := os.MkdirTemp("", cluster.Name+"-")
	if err != nil {
		return exitError{exitMachine, err}
	}
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "kubeconfig")
	if err := os.WriteFile(file, kubeconfig, 0o600); err != nil {
		return exitError{exitMachine, err}
	}
	if len(words) == 0 {
		words = []string{cmp.Or(os.Getenv("SHELL"), "sh")}
		fmt.Fprintf(command.ErrOrStderr(), "KUBECONFIG names %s (%s) until you exit this shell.\n", cluster.Name, trialOf(cluster))
	}
	return runAttached(command, cluster.OnThisMachine(words...), "KUBECONFIG="+file)
}

// runAttached runs a program on the command's own streams, and passes its exit status on.
func runAttached(command *cobra.Command, words []string, env ...string) error {
	program := exec.CommandContext(command.Context(), words[0], words[1:]...)
	program.Stdin, program.Stdout, program.Stderr = command.InOrStdin(), command.OutOrStdout(), command.ErrOrStderr()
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

func isTerminal(stream any) bool {
	file, isFile := stream.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}
