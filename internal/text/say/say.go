// Package say formats counts, lists, durations and commands for findings.
package say

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// listed is how many items a sentence names before it counts the rest.
const listed = 5

// Count returns "1 node" or "2 nodes".
func Count(n int, noun string) string {
	plural := noun + "s"
	if strings.HasSuffix(noun, "s") {
		plural = noun + "es"
	}
	return fmt.Sprintf("%d %s", n, Agree(n, noun, plural))
}

// Agree picks the form of a word that agrees with n.
func Agree(n int, one, many string) string {
	if n == 1 {
		return one
	}
	return many
}

// List returns "a, b and c". Past five items, it counts the rest.
func List[T any](items []T) string { return ListUpTo(listed, items) }

// ListUpTo names at most so many items: "a, b and 3 more".
func ListUpTo[T any](most int, items []T) string {
	words := lists.Map(items[:min(len(items), most)], func(item T) string { return fmt.Sprint(item) })
	if len(items) > most {
		words = append(words, fmt.Sprintf("%d more", len(items)-most))
	}
	if len(words) < 2 {
		return strings.Join(words, "")
	}
	return strings.Join(words[:len(words)-1], ", ") + " and " + words[len(words)-1]
}

// Names sorts names, and drops repeats and empty ones.
func Names(names []string) []string {
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(names))), func(name string) bool { return name == "" })
}

// Nodes returns "node a", "2 nodes (a and b)", or "a node" when none is named.
func Nodes(names ...string) string {
	names = Names(names)
	switch len(names) {
	case 0:
		return "a node"
	case 1:
		return "node " + names[0]
	}
	return fmt.Sprintf("%d nodes (%s)", len(names), List(names))
}

// Have returns Nodes followed by "has" or "have".
func Have(names ...string) string {
	return Nodes(names...) + Agree(max(1, len(Names(names))), " has", " have")
}

// NodeRefs refers to the named nodes.
func NodeRefs(names ...string) []evidence.Ref {
	return lists.Map(Names(names), func(name string) evidence.Ref { return evidence.Ref{Kind: "Node", Name: name} })
}

// Duration rounds to the one unit that matters.
func Duration(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < 2*time.Minute:
		return Count(int(max(0, d).Round(time.Second)/time.Second), "second")
	case d < 2*time.Hour:
		return Count(int(d.Round(time.Minute)/time.Minute), "minute")
	case d < 2*day:
		return Count(int(d.Round(time.Hour)/time.Hour), "hour")
	}
	return Count(int(d/day), "day")
}

// Quote describes a fact that was read from structured evidence.
func Quote(source evidence.Source, format string, args ...any) evidence.Quote {
	return evidence.Quote{Source: source, Text: fmt.Sprintf(format, args...)}
}

// Operands quotes object names for a command, or returns the placeholder if there are none. It drops a name that starts with
// a dash: no real name does, and it would be read as a flag.
func Operands(placeholder string, names ...string) string {
	usable := lists.Filter(names, func(name string) bool { return name != "" && name[0] != '-' })
	return cmp.Or(shellescape.QuoteCommand(usable), placeholder)
}

var unsafeInComment = regexp.MustCompile(`[^\w.:-]`)

// On marks a command as one to run on the given nodes.
func On(command string, nodes ...string) string {
	// Quoting means nothing in a comment, and some shells do not honour comments.
	names := lists.Map(Names(nodes), func(name string) string { return unsafeInComment.ReplaceAllString(name, "_") })
	return command + "  # on " + cmp.Or(List(names), "the node")
}

// Wrap fills lines up to a width, and starts each with a prefix. Line breaks in the text become spaces, so it cannot leave a comment.
func Wrap(text string, width int, firstPrefix, prefix string) string {
	var lines []string
	for word := range strings.FieldsSeq(text) {
		switch last := len(lines) - 1; {
		case last < 0:
			lines = append(lines, firstPrefix+word)
		case len(lines[last])+1+len(word) > width:
			lines = append(lines, prefix+word)
		default:
			lines[last] += " " + word
		}
	}
	return strings.Join(lines, "\n")
}
