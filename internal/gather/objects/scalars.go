package objects

import (
	"bytes"
	"encoding/json"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
)

// text is a string that also accepts a number or a boolean, since YAML may have turned it into one.
type text string

func (t *text) UnmarshalJSON(data []byte) error {
	switch {
	case data[0] != '"':
		if string(data) != "null" {
			*t = text(data)
		}
	case bytes.IndexByte(data, '\\') < 0:
		*t = text(data[1 : len(data)-1])
	default:
		return json.Unmarshal(data, (*string)(t))
	}
	return nil
}

// textList is a list of strings, which may have been redacted as a whole or in part.
type textList []string

func (l *textList) UnmarshalJSON(data []byte) error {
	var items []text
	if json.Unmarshal(data, &items) != nil {
		items = []text{text(data)}
	}
	for _, item := range items {
		*l = append(*l, string(item))
	}
	return nil
}

// timestamp is zero where the time is absent or was redacted.
type timestamp struct{ time.Time }

func (t *timestamp) UnmarshalJSON(data []byte) error {
	if parsed, err := time.Parse(time.RFC3339, strings.Trim(string(data), `"`)); err == nil {
		t.Time = parsed.UTC()
	}
	return nil
}

// SplitList returns the items of a list that is written with commas or spaces, and perhaps with brackets and quotes.
func SplitList(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(" \t\n,[]\"'\\", r) })
}

// parseList drops repeated items, and items that do not parse, such as the addresses that a collector has obfuscated.
func parseList[T comparable](parse func(string) (T, error), lists ...string) []T {
	var values []T
	for _, item := range SplitList(strings.Join(lists, ",")) {
		if value, err := parse(item); err == nil && !slices.Contains(values, value) {
			values = append(values, value)
		}
	}
	return values
}

// Addresses returns the addresses in some lists.
func Addresses(lists ...string) []netip.Addr { return parseList(netip.ParseAddr, lists...) }

// Prefixes returns the networks in some lists. It drops host bits, as Kubernetes does.
func Prefixes(lists ...string) []netip.Prefix {
	return parseList(func(s string) (netip.Prefix, error) {
		prefix, err := netip.ParsePrefix(s)
		return prefix.Masked(), err
	}, lists...)
}

// number returns 0 for anything but a whole number.
func number(s string) int {
	n, err := strconv.Atoi(strings.TrimSpace(s))
	if err != nil {
		return 0
	}
	return n
}
