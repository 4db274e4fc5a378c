package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/k3repro/k3repro/detectors"
	"github.com/k3repro/k3repro/internal/catalog"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/internal/text/yamlslip"
	"github.com/k3repro/k3repro/pkg/scenario"
)

func newLintCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "lint [SCENARIO-or-FILE]...",
		Short: "Check scenario files and fix files, without Docker",
		Long: `Check scenario files and fix files, without Docker. With no argument, check the built-in scenarios.

A fix file's node names are checked against the scenario named before it, if there is one.`,
		Example: "  k3repro lint my-scenario.yaml\n  k3repro lint cidr-exhaustion my-fix.yaml",
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 0 {
				args = catalog.Names()
			}
			var errs []error
			var s *scenario.Scenario
			for _, arg := range args {
				var err error
				verdict := "ok"
				if data, isFix := readFixFile(arg); !isFix {
					s, err = catalog.Scenario(arg, detectors.All())
				} else if _, err = scenario.ParseFix(arg, data, s); s == nil {
					verdict = "ok, but its node names are not checked; name its scenario before it"
				}
				if errs = append(errs, err); err == nil {
					fmt.Fprintf(command.OutOrStdout(), "%s: %s\n", safetext.Clean(arg), verdict)
				}
			}
			return errors.Join(errs...)
		},
	}
}

// readFixFile knows a fix by its kind alone, and leaves every mistake for the readers to report.
func readFixFile(name string) ([]byte, bool) {
	data, err := catalog.ReadFile(name)
	documents, _ := yamlslip.Parse(data)
	if err != nil || len(documents) == 0 {
		return nil, false
	}
	for entry := range slices.Chunk(documents[0].Content, 2) {
		if len(entry) == 2 && entry[0].Value == "kind" {
			return data, strings.EqualFold(entry[1].Value, "Fix")
		}
	}
	return nil, false
}
