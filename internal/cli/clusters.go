package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/k3repro/k3repro/internal/lab/engine"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
)

func newClustersCommand() *cobra.Command {
	var output format
	cmd := &cobra.Command{
		Use:     "clusters",
		Short:   "List the clusters that --keep left up",
		Example: "  k3repro clusters\n  k3repro clusters -o json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			kept, err := engine.KeptClusters(cmd.Context())
			switch {
			case err != nil:
				return machineError(err)
			case output == formatJSON:
				encoder := json.NewEncoder(cmd.OutOrStdout())
				encoder.SetIndent("", "  ")
				return encoder.Encode(kept)
			case len(kept) == 0:
				cmd.PrintErrln(errNoneKept)
				return nil
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), clusterTable(kept))
			return err
		},
	}
	addOutputFlag(cmd, &output)
	return cmd
}

var errNoneKept = errors.New("no cluster is kept; `k3repro run SCENARIO --keep` leaves one up")

func clusterTable(clusters []engine.Cluster) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tSCENARIO/FIX\tAGE\tNODES")
	for _, c := range clusters {
		age := say.Duration(time.Since(c.Created))
		if c.Running {
			age += ", its run is still going"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", c.Name, trialOf(c), age, strings.Join(c.NodeNames(), ","))
	}
	_ = table.Flush() // A Builder does not fail.
	return strings.TrimSuffix(text.String(), "\n")
}

func trialOf(c engine.Cluster) string { return path.Join(c.Scenario, c.Fix) }

// findCluster takes a cluster's name, its scenario or SCENARIO/FIX. An empty name means the only one.
func findCluster(cmd *cobra.Command, name string) (engine.Cluster, error) {
	kept, err := engine.KeptClusters(cmd.Context())
	matches := lists.Filter(kept, func(c engine.Cluster) bool {
		return slices.Contains([]string{"", c.Name, c.Scenario, trialOf(c)}, name)
	})
	switch {
	case err != nil:
		return engine.Cluster{}, machineError(err)
	case len(kept) == 0:
		return engine.Cluster{}, errNoneKept
	case len(matches) == 0:
		return engine.Cluster{}, fmt.Errorf("no kept cluster is named %q; these are kept:\n%s", name, clusterTable(kept))
	case len(matches) > 1:
		return engine.Cluster{}, fmt.Errorf("name one of these clusters:\n%s", clusterTable(matches))
	}
	return matches[0], nil
}

func completeClusters(cmd *cobra.Command, _ []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
	kept, _ := engine.KeptClusters(cmd.Context()) // With no engine there is nothing to offer.
	var names []cobra.Completion
	for _, c := range kept {
		names = append(names, cobra.CompletionWithDesc(c.Name, trialOf(c)))
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
