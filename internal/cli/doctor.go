package cli

import (
	"github.com/spf13/cobra"

	"github.com/k3repro/k3repro/internal/lab/doctor"
)

func newDoctorCommand() *cobra.Command {
	var options doctor.Options
	cmd := &cobra.Command{
		Use:     "doctor",
		Short:   "Check that this machine can run clusters",
		Example: "  k3repro doctor\n  k3repro doctor --image k3s --no-boot",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var failed error
			doctor.Examine(cmd.Context(), options, func(check doctor.Check) {
				cmd.Printf("%-4s  %-7s  %s\n", check.Status, check.Name, check.Detail)
				if check.Status == doctor.Failed {
					failed = exitError{status: exitMachine}
				}
			})
			return failed
		},
	}
	cmd.Flags().StringVar(&options.Image, "image", "", imageHelp)
	cmd.Flags().BoolVar(&options.NoBoot, "no-boot", false, "do not start a test server")
	return cmd
}
