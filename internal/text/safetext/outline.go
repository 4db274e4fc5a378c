package safetext

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// This file finds the mappings of YAML and JSON in any text. A YAML parser cannot do that: a manifest
// may stand in a script's heredoc, in a log line or in another file's string, and may be cut short.
// A parser also does not say where a value ends, which is needed to leave the rest as it was.

type field struct {
	key string
	// value is as it is written, with any quotes, comment and further lines.
	value span
}

type mapping struct {
	start  int
	fields []field
}

// outline returns the mappings of a text in the order in which they start.
func outline(text string) []*mapping {
	flow := flowScanner{text: text}
	flow.scan(span{0, len(text)}, 0)
	all := append(blockMappings(text), flow.mappings...)
	slices.SortStableFunc(all, func(a, b *mapping) int { return cmp.Compare(a.start, b.start) })
	return all
}

// The groups are the indentation with any dashes of a list, and the key.
var blockKey = regexp.MustCompile(`^([ \t]*(?:- +)*)["']?([\w./+-]+)["']? ?:(?:[ \t]+|$)`)

// blockMappings finds mappings by their indentation. It also looks inside multi-line strings, which may hold a manifest.
func blockMappings(text string) (all []*mapping) {
	type level struct {
		column int
		*mapping
	}
	var open []level
	next := 0
	for line := range strings.Lines(text) {
		start := next
		next += len(line)
		line = strings.TrimRight(line, " \t\r\n")
		content := strings.TrimLeft(line, " \t")
		indent, end := len(line)-len(content), start+len(line)
		isComment := strings.HasPrefix(content, "#")
		isInValue := len(open) > 0 && indent > open[len(open)-1].column
		if content == "" || (isComment && !isInValue) {
			continue
		}
		key := blockKey.FindStringSubmatchIndex(line)
		// A list may be indented no further than its key, and so may a closing bracket.
		continuesMapping := key != nil || strings.HasPrefix(content, "- ") || strings.ContainsAny(content[:1], "}]")
		closesFrom := indent
		if continuesMapping {
			closesFrom++
		}
		for len(open) > 0 && open[len(open)-1].column >= closesFrom {
			open = open[:len(open)-1]
		}
		if key != nil {
			if column := key[3]; len(open) == 0 || open[len(open)-1].column < column {
				all = append(all, &mapping{start: start + column})
				open = append(open, level{column, all[len(all)-1]})
			}
			innermost := open[len(open)-1]
			innermost.fields = append(innermost.fields, field{group(key, 2).in(line), span{start + key[1], end}})
		}
		for _, l := range open {
			l.fields[len(l.fields)-1].value.end = end
		}
	}
	return all
}

// deepestFlow bounds the recursion. No real object is nested as deeply.
const deepestFlow = 100

var (
	flowStart = regexp.MustCompile(`\{\s*["']?[\w./+-]+["']? ?:`)
	flowKey   = regexp.MustCompile(`^(?:["']([\w./+-]+)["'] ?:\s*|([\w./+-]+) ?:\s+)`)
)

// flowScanner finds the mappings that are written in braces.
type flowScanner struct {
	text     string
	mappings []*mapping
}

func (s *flowScanner) scan(part span, depth int) {
	for depth < deepestFlow && strings.Contains(part.in(s.text), "{") {
		match := flowStart.FindStringIndex(part.in(s.text))
		if match == nil {
			return
		}
		part.start = s.collection(span{part.start + match[0], part.end}, depth)
	}
}

// collection reads the mapping or list with which rest starts, and returns where it ends.
func (s *flowScanner) collection(rest span, depth int) int {
	m := &mapping{start: rest.start}
	s.mappings = append(s.mappings, m)
	for rest.start++; ; {
		rest.start = rest.end - len(strings.TrimLeft(rest.in(s.text), ", \t\r\n"))
		if rest.start == rest.end {
			return rest.end
		}
		if c := s.text[rest.start]; c == '}' || c == ']' {
			return rest.start + 1
		}
		key := flowKey.FindStringSubmatch(rest.in(s.text))
		if key != nil {
			rest.start += len(key[0])
		}
		value := span{rest.start, s.endOfValue(rest, depth+1)}
		rest.start = value.end
		if key != nil {
			m.fields = append(m.fields, field{key[1] + key[2], value})
		}
	}
}

func (s *flowScanner) endOfValue(rest span, depth int) int {
	text := rest.in(s.text)
	switch {
	case text == "" || depth >= deepestFlow:
		return rest.end
	case text[0] == '{' || text[0] == '[':
		return s.collection(rest, depth)
	case text[0] == '"' || text[0] == '\'':
		content, end := quoted(text)
		s.scan(span{rest.start + content.start, rest.start + content.end}, depth)
		return rest.start + end
	}
	// A bare value may hold a shell's ${variable}, and after an anchor or Go's type name, a mapping.
	for at := rest.start; at < rest.end; at++ {
		switch s.text[at] {
		case ',', '}', ']', '\n':
			return at
		case '{', '[':
			at = s.collection(span{at, rest.end}, depth) - 1
		}
	}
	return rest.end
}

// quoted returns the content and the end of the string at the start of text. An unclosed string ends before the first line
// that is not indented.
func quoted(text string) (content span, end int) {
	quote := text[:1]
	for at := 1; at < len(text); at++ {
		switch rest := text[at:]; {
		case quote == `"` && rest[0] == '\\', quote == "'" && strings.HasPrefix(rest, "''"):
			at++
		case rest[:1] == quote:
			return span{1, at}, at + 1
		case rest[0] == '\n' && strings.IndexAny(rest[1:min(2, len(rest))], " \t\n") != 0:
			return span{1, at}, at
		}
	}
	return span{1, len(text)}, len(text)
}
