package replicate

import (
	"fmt"
	"slices"

	"github.com/k3repro/k3repro/internal/lists"
)

// find returns the first item that matches, or nil.
func find[T any](items []T, matches func(T) bool) *T {
	if at := slices.IndexFunc(items, matches); at >= 0 {
		return &items[at]
	}
	return nil
}

func countFunc[T any](items []T, matches func(T) bool) int { return len(lists.Filter(items, matches)) }

func appendNew[T comparable](items []T, more ...T) []T {
	for _, item := range more {
		if !slices.Contains(items, item) {
			items = append(items, item)
		}
	}
	return items
}

func without[T comparable](all, known []T) []T {
	return lists.Filter(all, func(item T) bool { return !slices.Contains(known, item) })
}

func formatEach(format string, values []string) []string {
	return lists.Map(values, func(value string) string { return fmt.Sprintf(format, value) })
}
