package replicate

import (
	"fmt"

	"github.com/k3repro/k3repro/internal/lists"
)

func countFunc[T any](items []T, matches func(T) bool) int { return len(lists.Filter(items, matches)) }

func formatEach(format string, values []string) []string {
	return lists.Map(values, func(value string) string { return fmt.Sprintf(format, value) })
}
