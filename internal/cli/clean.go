package cli

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/k3repro/k3repro/internal/lab/engine"
)

func newCleanCommand() *cobra.Command {
	var kept bool
	cmd := &cobra.Command{
		Use: "clean [--kept [CLUSTER...]]",
		Long: `Remove what earlier runs left behind.

It removes only what k3repro made, and never a run that is still going.`,
		Example:           "  k3repro clean\n  k3repro clean --kept\n  k3repro clean --kept k3repro-4fz7qk2m",
		ValidArgsFunction: completeClusters,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && !kept {
				return errors.New("only kept clusters are removed by name: give --kept too")
			}
			// Every name is looked up first, so that nothing is removed if one is wrong.
			var named []string
			for _, name := range args {
				if name == "" {
					return errors.New("a cluster's name is empty")
				}
				cluster, err := findCluster(cmd, name)
				if err != nil {
					return err
				}
				named = append(named, cluster.Name)
			}
			cleaned, err := engine.Clean(cmd.Context(), func(cluster string) bool {
				isSelected := len(named) == 0 || slices.Contains(named, cluster)
				return kept && isSelected
			})
			for _, name := range cleaned.Removed {
				cmd.Println("removed", name)
			}
			for _, name := range cleaned.Kept {
				cmd.Printf("left %s: it was kept; --kept removes it\n", name)
			}
			for _, name := range cleaned.Running {
				cmd.Printf("left %s: its run is still going\n", name)
			}
			if err == nil && len(cleaned.Removed) == 0 {
				cmd.Println("nothing to remove")
			}
			return machineError(err)
		},
	}
	cmd.Flags().BoolVar(&kept, "kept", false, "also remove the clusters that --keep left up: all, or those named")
	return cmd
}
