package safetext

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// Masked replaces a secret.
const Masked = "********"

// span is a part of a text, in bytes.
type span struct{ start, end int }

func (s span) in(text string) string { return text[s.start:s.end] }

// group returns a group of a match, given as indexes. Group 0 is the whole match. A group that did not match starts at -1.
func group(match []int, n int) span { return span{match[2*n], match[2*n+1]} }

// matchAt returns what a pattern that starts with ^ matches at a position. The span is empty if it matches nothing.
func matchAt(pattern *regexp.Regexp, text string, at int) span {
	return span{at, at + len(pattern.FindString(text[at:]))}
}

// within converts the spans of a part that begins at offset into spans of the whole text.
func within(offset int, spans []span) []span {
	for i, s := range spans {
		spans[i] = span{s.start + offset, s.end + offset}
	}
	return spans
}

// Mask replaces each secret with Masked, and changes nothing else.
func Mask(text string) string { return maskKnown(replace(text, findSecrets(text))) }

func replace(text string, secrets []span) string {
	if len(secrets) == 0 {
		return text
	}
	var masked strings.Builder
	from := 0
	for _, secret := range secrets {
		masked.WriteString(text[from:secret.start] + Masked)
		from = secret.end
	}
	return masked.String() + text[from:]
}

// capturedToken is a join token as the capture script prints it: already masked, with the start of the hash of the public CA.
var capturedToken = regexp.MustCompile(`^\*{8} ca=[0-9a-f]{12}\s*$`)

// findSecrets returns the secrets of a text in order. No two of them touch.
func findSecrets(text string) (merged []span) {
	spans := slices.DeleteFunc(findAll(text), func(s span) bool { return s.start >= s.end || capturedToken.MatchString(s.in(text)) })
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	for _, s := range spans {
		if last := len(merged) - 1; last >= 0 && s.start <= merged[last].end {
			merged[last].end = max(merged[last].end, s.end)
		} else {
			merged = append(merged, s)
		}
	}
	return merged
}

func findAll(text string) (spans []span) {
	if strings.Contains(text, "PRIVATE KEY") {
		spans = findPrivateKeys(text)
	}
	if holdsAny(strings.ToLower(text), nameHints) {
		spans = slices.Concat(spans, findInObjects(text), findInEscapedStrings(text))
	}
	for start := 0; start < len(text); {
		line := firstLogicalLine(text[start:])
		spans = append(spans, within(start, findInLine(line))...)
		start += len(line) + len("\n")
	}
	return spans
}

func holdsAny(text string, hints []string) bool {
	return slices.ContainsFunc(hints, func(hint string) bool { return strings.Contains(text, hint) })
}

// listItem is one argument of a command that YAML or JSON gives as a list.
var listItem = regexp.MustCompile(`^[ \t]*(?:- +\S+|"[^"]*",)$`)

// firstLogicalLine returns the first line with its continuation lines, since a flag and its value may be on two lines.
func firstLogicalLine(text string) string {
	end := 0
	for line := range strings.Lines(text) {
		end += len(line)
		line = strings.TrimRight(line, "\r\n")
		if continues := end < len(text) && (strings.HasSuffix(line, `\`) || listItem.MatchString(line)); !continues {
			break
		}
	}
	return strings.TrimSuffix(text[:end], "\n")
}

var (
	quotedString = regexp.MustCompile(`"(?:[^"\\\n]|\\(?s:.)|\n[ \t])*"?|'[^'"\n]*\\n[^'\n]*'`)
	escapes      = map[byte]byte{'n': '\n', 'r': '\r', 't': '\t', '"': '"', '\\': '\\'}
)

// findInEscapedStrings looks inside strings that hold a file or an object, as a log line or an annotation may.
func findInEscapedStrings(text string) (spans []span) {
	if !strings.Contains(text, `\n`) && !strings.Contains(text, `\"`) {
		return nil
	}
	for _, match := range quotedString.FindAllStringIndex(text, -1) {
		if !strings.Contains(text[match[0]:match[1]], `\`) {
			continue
		}
		// offsets has the place in text of each byte of content.
		var content []byte
		var offsets []int
		at := match[0] + 1
		for ; at < match[1] && text[at] != text[match[0]]; at++ {
			offsets = append(offsets, at)
			if text[at] == '\\' && at+1 < match[1] && escapes[text[at+1]] != 0 {
				at++
				content = append(content, escapes[text[at]])
			} else {
				content = append(content, text[at])
			}
		}
		offsets = append(offsets, at)
		if len(content) == at-match[0]-1 {
			continue // Nothing was escaped.
		}
		for _, s := range findAll(string(content)) {
			spans = append(spans, span{offsets[s.start], offsets[s.end]})
		}
	}
	return spans
}
