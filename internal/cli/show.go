package cli

import (
	"github.com/spf13/cobra"

	"github.com/k3repro/k3repro/internal/catalog"
)

func newShowCommand() *cobra.Command {
	return &cobra.Command{
		Use:       "show SCENARIO",
		Short:     "Print the file of a built-in scenario, as a starting point for your own",
		Example:   "  k3repro show vxlan-blocked > my-scenario.yaml",
		Args:      cobra.ExactArgs(1),
		ValidArgs: catalog.Names(),
		RunE: func(cmd *cobra.Command, args []string) error {
			file, err := catalog.BuiltIn(args[0])
			if err != nil {
				return err
			}
			return printResult(cmd, file)
		},
	}
}
