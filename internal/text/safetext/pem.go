package safetext

import (
	"regexp"
	"strings"
)

// mostKeyLines is enough for an RSA key of 8192 bits, with other lines of a log between its own.
const mostKeyLines = 200

var (
	keyStart = regexp.MustCompile(`-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----`)
	// One group matches: a whole key on one line, or the part of a key that is on its first line.
	keyOnFirstLine = regexp.MustCompile(`^(?:((?:\\+[nr]|[ \t\w+/=:,*-])+?)-----END|((?:(?:\\+[nr]| )*[A-Za-z0-9+/=]{16,})*))`)
	// A log puts a time and a name before each line of a key.
	keyLine     = regexp.MustCompile(`(?:^|[\s"'])([A-Za-z0-9+/=]+)(?:\\+n)?["',\s]*$`)
	keyPreamble = regexp.MustCompile(`^\s*$|(?:Proc-Type|DEK-Info|Version|Comment): `)
)

// findPrivateKeys finds the bodies of PEM keys. Where a key was cut short, the text after it stays.
func findPrivateKeys(text string) (spans []span) {
	starts := keyStart.FindAllStringIndex(text, -1)
	for i, start := range starts {
		end := len(text)
		if i+1 < len(starts) {
			end = starts[i+1][0]
		}
		spans = append(spans, within(start[1], findKeyBody(text[start[1]:end]))...)
	}
	return spans
}

// findKeyBody finds a key in the text that follows its BEGIN line.
func findKeyBody(text string) []span {
	firstLine, rest, _ := strings.Cut(text, "\n")
	match := keyOnFirstLine.FindStringSubmatchIndex(firstLine)
	if wholeKey := group(match, 1); wholeKey.start >= 0 {
		return []span{wholeKey}
	}
	lines := findKeyLines(rest, strings.TrimSpace(firstLine) == "")
	return append(within(len(firstLine)+len("\n"), lines), group(match, 2))
}

// findKeyLines finds the lines of a key. Short lines count too, until some other text interrupts the key.
func findKeyLines(text string, uninterrupted bool) (spans []span) {
	const longWord = 40
	lines := strings.SplitAfterN(text, "\n", mostKeyLines+1)
	at := 0
	for i, line := range lines[:min(len(lines), mostKeyLines)] {
		if strings.Contains(line, "-----END") {
			break
		}
		if match := keyLine.FindStringSubmatchIndex(line); match != nil {
			word := group(match, 1)
			isLong := len(word.in(line)) >= longWord && hasBothCases(word.in(line))
			standsAlone := uninterrupted && strings.TrimSpace(line) == word.in(line)
			isLast := len(spans) > 0 && i+1 < len(lines) && strings.Contains(lines[i+1], "-----END")
			if isLong || standsAlone || isLast {
				spans, at = append(spans, span{at + word.start, at + word.end}), at+len(line)
				continue
			}
		}
		uninterrupted = uninterrupted && keyPreamble.MatchString(line)
		at += len(line)
	}
	return spans
}
