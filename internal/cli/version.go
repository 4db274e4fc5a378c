package cli

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/k3repro/k3repro/internal/buildinfo"
)

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  k3repro version",
		Args:    cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			cmd.Println("k3repro", fullVersion())
		},
	}
}

func fullVersion() string {
	return fmt.Sprintf("%s (%s, %s/%s)", buildinfo.Version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
