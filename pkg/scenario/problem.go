package scenario

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/k3repro/k3repro/internal/lists"
)

// Problem is one mistake in a file.
type Problem struct {
	File string
	// Line is 0 if the mistake concerns the whole file.
	Line    int
	Message string
}

// Problems are all the mistakes in a file, in order of line.
type Problems []Problem

func (problems Problems) Error() string {
	return strings.Join(lists.Map(problems, func(p Problem) string {
		if p.Line == 0 {
			return p.File + ": " + p.Message
		}
		return fmt.Sprintf("%s:%d: %s", p.File, p.Line, p.Message)
	}), "\n")
}

// suggest ends a message about an unknown word with the most similar known word, or else with a list of them.
func suggest[T ~string](word T, known []T) string {
	if len(known) == 0 {
		return ""
	}
	distance := func(candidate T) int {
		return levenshtein.ComputeDistance(strings.ToLower(string(word)), strings.ToLower(string(candidate)))
	}
	nearest := slices.MinFunc(known, func(a, b T) int { return distance(a) - distance(b) })
	if distance(nearest) <= max(2, len(word)/3) {
		return fmt.Sprintf("; did you mean %q?", nearest)
	}
	names := lists.Map(known, func(name T) string { return string(name) })
	const maxListed = 20
	if len(names) > maxListed {
		names = append(names[:maxListed], "...")
	}
	return "; the choices are " + strings.Join(names, ", ")
}
