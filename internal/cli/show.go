package cli

import (
	"github.com/spf13/cobra"

	"github.com/k3repro/k3repro/internal/catalog"
)

func newShowCommand() *cobra.Command {
	return &cobra.Command{
		Use:       "show SCENARIO",
		Short:     "Print a built-in scenario's file, to start your own from",
		Example:   "  k3repro show vxlan-blocked > my-scenario.yaml",
		Args:      cobra.ExactArgs(1),
		ValidArgs: catalog.Names(),
		RunE: func(command *cobra.Command, args []string) error {
			file, err := catalog.BuiltIn(args[0])
			if err != nil {
				return err
			}
			if _, err := command.OutOrStdout().Write(file); err != nil {
				return exitError{exitMachine, err}
			}
			return nil
		},
	}
}
