package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/k3repro/k3repro/detectors"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/report/findings"
	"github.com/k3repro/k3repro/pkg/detector"
)

func newExplainCommand() *cobra.Command {
	return &cobra.Command{
		Use: "explain [DETECTOR]",
		Long: `Explain how a fault happens, how to fix it and which scenario shows it.

With no argument, list all detectors.`,
		Example:   "  k3repro explain cidr-exhaustion",
		Args:      cobra.MaximumNArgs(1),
		ValidArgs: detectorIDs(),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				findings.List(cmd.OutOrStdout(), detectors.All())
				return nil
			}
			// A second finding of one detector has an id such as cidr-overlap#2.
			id, _, _ := strings.Cut(args[0], "#")
			d, err := findDetector(id)
			if err == nil {
				findings.Explain(cmd.OutOrStdout(), d)
			}
			return err
		},
	}
}

func detectorIDs() []string {
	return lists.Map(detectors.All(), func(d detector.Detector) string { return string(d.ID) })
}

func findDetector(id string) (detector.Detector, error) {
	if found := detectors.Only(detector.ID(id)); len(found) > 0 {
		return found[0], nil
	}
	return detector.Detector{}, fmt.Errorf("there is no detector %q; the detectors are %s", id, strings.Join(detectorIDs(), ", "))
}
