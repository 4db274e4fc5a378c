package report

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/result"
)

// fact is a labelled piece of text.
type fact struct{ Label, Text string }

func labelled(label string, texts []string) []fact {
	return lists.Map(texts, func(text string) fact { return fact{label, text} })
}

// limited keeps the first facts, and counts the others.
func limited(limit int, facts []fact) []fact {
	if len(facts) <= limit {
		return facts
	}
	return append(facts[:limit:limit], fact{facts[limit].Label, fmt.Sprintf("and %d more in report.json", len(facts)-limit)})
}

func nonEmpty(facts []fact) []fact {
	return slices.DeleteFunc(facts, func(f fact) bool { return f.Text == "" })
}

// duration shows tenths of a second below one minute. It never rounds a real gap down to 0s.
func duration(s result.Seconds) string {
	switch {
	case s > 0 && s < 0.1:
		return "0.1s"
	case s < 59.95:
		return fmt.Sprintf("%gs", math.Round(float64(s)*10)/10)
	}
	return (time.Duration(math.Round(float64(s))) * time.Second).String()
}

// oneLine escapes line breaks, so that quoted text cannot look like a line of the report.
func oneLine(text string) string {
	return strings.NewReplacer("\n", `\n`, "\t", " ").Replace(text)
}

// firstLine separates a message from the output that it quotes.
func firstLine(text string) (first, rest string) {
	first, rest, _ = strings.Cut(strings.Trim(text, "\n"), "\n")
	return first, rest
}
