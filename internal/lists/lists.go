// Package lists has the operations on slices that the standard library lacks. None changes its input.
package lists

import "slices"

// Filter returns the items that match.
func Filter[T any](items []T, matches func(T) bool) (kept []T) {
	for _, item := range items {
		if matches(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

// Map converts each item.
func Map[From, To any](items []From, convert func(From) To) (converted []To) {
	for _, item := range items {
		converted = append(converted, convert(item))
	}
	return converted
}

// GroupBy groups the items that have the same key. Groups and items keep the order of the input.
func GroupBy[T any, Key comparable](items []T, keyOf func(T) Key) (groups [][]T) {
	indexOf := map[Key]int{}
	for _, item := range items {
		key := keyOf(item)
		if _, seen := indexOf[key]; !seen {
			indexOf[key], groups = len(groups), append(groups, nil)
		}
		groups[indexOf[key]] = append(groups[indexOf[key]], item)
	}
	return groups
}

// Unique returns the first occurrence of each item.
func Unique[T comparable](items []T) []T {
	return Map(GroupBy(items, func(item T) T { return item }), func(same []T) T { return same[0] })
}

// Find returns the first item that matches, or nil.
func Find[T any](items []T, matches func(T) bool) *T {
	if at := slices.IndexFunc(items, matches); at >= 0 {
		return &items[at]
	}
	return nil
}

// AppendNew is append for the items that the list does not have yet.
func AppendNew[T comparable](items []T, more ...T) []T {
	for _, item := range more {
		if !slices.Contains(items, item) {
			items = append(items, item)
		}
	}
	return items
}

// Without returns the items that are not among the others.
func Without[T comparable](items, others []T) []T {
	return Filter(items, func(item T) bool { return !slices.Contains(others, item) })
}
