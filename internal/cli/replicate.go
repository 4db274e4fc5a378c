package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/k3repro/k3repro/detectors"
	"github.com/k3repro/k3repro/internal/namemap"
	"github.com/k3repro/k3repro/internal/replicate"
)

func newReplicateCommand() *cobra.Command {
	var options replicate.Options
	cmd := &cobra.Command{
		Use: "replicate [FILE | DIR | ARCHIVE | NODE=FILE | -]...",
		Long: `Write a scenario that copies a cluster, its fault and candidate fixes.

It reads what diagnose reads, and changes nothing. The scenario goes to standard
output. It contains no token, host name or public address. Its comments list what
was assumed and what was not copied.

Exit status:
  0  the scenario was written
  1  it was written, but it may not have the same fault as the cluster
  2  bad input
  3  the cluster, or the complete list of its nodes, cannot be read`,
		Example: `  k3repro replicate --kubeconfig prod.yaml > prod-replica.yaml
  k3repro check --hosts --save prod.json; k3repro replicate prod.json --map prod.map > replica.yaml
  k3repro replicate --nodes 400 > growth.yaml
  k3repro replicate nodes.json agent.log > replica.yaml`,
	}
	cmd.Flags().IntVar(&options.Nodes, "nodes", 0, "rehearse growth to this many nodes")
	mapFile := cmd.Flags().String("map", "", "also write a private file that maps the cluster's names to the replica's, for run --map")
	source := addSourceFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if outOfRange := options.Nodes < 1 || options.Nodes > replicate.MostNodes; outOfRange && cmd.Flags().Changed("nodes") {
			return fmt.Errorf("--nodes: %d is not between 1 and %d", options.Nodes, replicate.MostNodes)
		}
		ev, err := source.evidence(cmd, args)
		if err == nil {
			err = requireNodes(ev)
		}
		if err != nil {
			return err
		}
		replica, err := replicate.Build(ev, detectors.All(), options)
		if err != nil {
			return err
		}
		if *mapFile != "" {
			if err := replica.Names.Write(*mapFile, namemap.Replicate); err != nil {
				return fmt.Errorf("--map: %w", err)
			}
		}
		return writeReplica(cmd, replica)
	}
	return cmd
}

func writeReplica(cmd *cobra.Command, replica *replicate.Replica) error {
	if err := printResult(cmd, replica.YAML); err != nil {
		return err
	}
	if replica.Warning != "" {
		cmd.PrintErrln("WARNING:", replica.Warning,
			"Do not trust a verdict until you have put the real fault in the scenario's break and expect fields.")
	}
	cmd.PrintErrln(replica.Summary)
	for _, note := range replica.Assumed {
		cmd.PrintErrln("  assumed:", note)
	}
	for _, note := range replica.Differences {
		cmd.PrintErrln("  differs:", note)
	}
	for _, rule := range replica.LeftOut {
		cmd.PrintErrln("  left out on", rule)
	}
	if replica.Warning != "" {
		return exitError{status: exitUnmet}
	}
	return nil
}
