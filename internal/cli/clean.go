package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/k3repro/k3repro/internal/lab/engine"
)

func newCleanCommand() *cobra.Command {
	var kept bool
	command := &cobra.Command{
		Use:   "clean",
		Short: "Remove what ended runs left behind",
		Long:  "Remove what ended runs left behind. It touches only what k3repro made, and never a run that is still going.",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			cleaned, err := engine.Clean(command.Context(), kept)
			out := command.OutOrStdout()
			for _, name := range cleaned.Removed {
				fmt.Fprintln(out, "removed", name)
			}
			for _, name := range cleaned.Kept {
				fmt.Fprintf(out, "left %s: it was kept; --kept removes it\n", name)
			}
			for _, name := range cleaned.Running {
				fmt.Fprintf(out, "left %s: its run is still going\n", name)
			}
			if err != nil {
				return exitError{exitMachine, err}
			}
			if len(cleaned.Removed) == 0 {
				fmt.Fprintln(out, "nothing to remove")
			}
			return nil
		},
	}
	command.Flags().BoolVar(&kept, "kept", false, "also remove the clusters that --keep left up")
	return command
}
