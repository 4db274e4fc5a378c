package report

import (
	"embed"
	"fmt"
	"html/template"
	"io"
	"slices"

	"github.com/k3repro/k3repro/internal/report/findings"
	"github.com/k3repro/k3repro/internal/text/colour"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const maxNames = 6

//go:embed page.html page.css
var pageFiles embed.FS

var pageFunctions = template.FuncMap{
	"duration":      duration,
	"place":         findings.Place,
	"stageFacts":    stageFacts,
	"offlineCaveat": func() string { return offlineCaveat },
	"percent":       func(share float64) string { return fmt.Sprintf("%.2f%%", share) },
	"names":         func(names []string) string { return say.ListUpTo(maxNames, names) },
	"firstLine":     func(text string) string { first, _ := firstLine(text); return first },
	"otherLines":    func(text string) string { _, rest := firstLine(text); return rest },
	"objects":       func(objects []evidence.Ref) string { return say.ListUpTo(maxNames, objects) },
}

// page fills page.html.
type page struct {
	*runView
	// Only is the scenario, if there is just one.
	Only *scenarioView
	// Headline sums up the run in the banner.
	Headline   string
	BannerTone colour.Tone
}

func writeHTML(w io.Writer, run *runView) error {
	templates, err := template.New("page.html").Funcs(pageFunctions).ParseFS(pageFiles, "page.*")
	if err != nil {
		return err
	}
	p := page{runView: run, Headline: run.Tally, BannerTone: run.Tone}
	if len(run.Scenarios) == 1 {
		p.Only = &run.Scenarios[0]
		if !run.Interrupted && !p.Only.MachineFailure && run.Shard == nil {
			p.Headline = p.Only.Answer()
		}
		// A green banner that says "x did harm" would mislead, even if the harm was expected.
		if run.Tone == colour.Good && len(p.Only.Fixes) > 0 && !slices.ContainsFunc(p.Only.Fixes, fixView.Works) {
			p.BannerTone = colour.Neutral
		}
	}
	return templates.Execute(w, p)
}
