package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/k3repro/k3repro/detectors"
	"github.com/k3repro/k3repro/internal/report/findings"
)

func newExplainCommand() *cobra.Command {
	all := detectors.All()
	var ids []string
	for _, d := range all {
		ids = append(ids, string(d.ID))
	}
	return &cobra.Command{
		Use:   "explain [DETECTOR]",
		Short: "Say how a fault comes about, how to fix it and which scenario shows it",
		Long: `Say how a fault comes about, how to fix it and which scenario shows it.

With no detector, list them all.`,
		Example:   "  k3repro explain cidr-exhaustion",
		Args:      cobra.MaximumNArgs(1),
		ValidArgs: ids,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				findings.List(cmd.OutOrStdout(), all)
				return nil
			}
			// A second finding of one detector has an id such as cidr-overlap#2.
			id, _, _ := strings.Cut(args[0], "#")
			for _, d := range all {
				if string(d.ID) == id {
					findings.Explain(cmd.OutOrStdout(), d)
					return nil
				}
			}
			return fmt.Errorf("there is no detector %q; the detectors are %s", args[0], strings.Join(ids, ", "))
		},
	}
}
