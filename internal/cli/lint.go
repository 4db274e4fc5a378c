package cli

import (
	"errors"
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
		Use: "lint [SCENARIO-or-FILE]...",
		Long: `Check scenario files, fix files, scripts and playbooks, without Docker.

With no argument, it checks the built-in scenarios. To check the node names in a
fix file, name its scenario before it.`,
		Example: "  k3repro lint my-scenario.yaml\n  k3repro lint cidr-exhaustion my-fix.yaml",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				args = catalog.Names()
			}
			var errs []error
			var s *scenario.Scenario
			files := catalog.NewFiles()
			for _, arg := range args {
				data, err := files.Read(arg)
				kind := catalog.KindOf(arg, data)
				isFile := err == nil && !slices.Contains(catalog.Names(), arg)
				isFix := kind != catalog.FixFile || hasKindFix(data)
				if isFile && isFix {
					_, err = files.FixFrom(arg, s)
				} else {
					s, err = files.Scenario(arg, detectors.All())
				}
				verdict := "ok"
				if s == nil && kind == catalog.FixFile {
					verdict = "ok, but its node names are not checked; name its scenario before it"
				}
				if errs = append(errs, err); err == nil {
					cmd.Printf("%s: %s\n", safetext.Clean(arg), verdict)
				}
			}
			return errors.Join(errs...)
		},
	}
}

// hasKindFix looks only at the field kind. The parsers report a file's mistakes later.
func hasKindFix(data []byte) bool {
	if documents, _ := yamlslip.Parse(data); len(documents) > 0 {
		for entry := range slices.Chunk(documents[0].Content, 2) {
			if len(entry) == 2 && entry[0].Value == "kind" {
				return strings.EqualFold(entry[1].Value, "Fix")
			}
		}
	}
	return false
}
