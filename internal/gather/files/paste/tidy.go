// Package paste undoes what terminals, chat programs and issue trackers do to text.
package paste

import (
	"bytes"
	"html"
	"regexp"
	"strings"
	"unicode/utf8"
)

// Colour codes also arrive with the escape byte spelt out, replaced or lost.
var (
	escapeCode = regexp.MustCompile(`\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|\([A-Z])`)
	colourCode = regexp.MustCompile(`(?:\^\[|\\x1[bB]|\\u001[bB]|\\033|#033|\\e|ESC|␛|\x{FFFD})\[[0-9;]*[mK]|\[\d{1,2}(?:;\d{1,3})*m`)
)

// frame matches the border that k9s draws. It makes all lines equally wide, so that they would look wrapped.
var frame = regexp.MustCompile(`^ *[┌└]─.*[┐┘] *$| *│ *$`)

var typography = strings.NewReplacer(
	"\u00a0", " ", "\u202f", " ", "\u3000", " ", "\ufeff", "", "\u200b", "", "\u00ad", "",
	"“", `"`, "”", `"`, "‘", "'", "’", "'", " –", " --", " —", " --", "‑", "-", "│", " ", "↑", " ", "↓", " ",
)

// TidyLine removes colour codes, quote marks and the like, so that a line is as long as it was when the terminal wrapped it.
func TidyLine(line string) string {
	if strings.IndexByte(line, 0x1b) >= 0 {
		line = escapeCode.ReplaceAllString(line, "")
	}
	if hasColourCode(line) {
		line = colourCode.ReplaceAllString(line, "")
	}
	if utf8.RuneCountInString(line) != len(line) {
		line = typography.Replace(frame.ReplaceAllString(line, ""))
	}
	line = strings.ReplaceAll(line, "\x00", "")
	if strings.HasPrefix(line, ">") {
		line = quoteMarks.ReplaceAllString(line, "$1")
	}
	if fenced, ok := strings.CutPrefix(strings.TrimSpace(line), "```"); ok && !strings.ContainsAny(fenced, " =:") {
		return ""
	}
	return line
}

var quoteMarks = regexp.MustCompile(`^(?:>+ )*(?:>+(\r?\n|$))?`)

// TidyCode is TidyLine for JSON and YAML, whose quotes and dashes must stay. It removes only colour, the marks of a quoted
// reply and no-break spaces.
func TidyCode(line []byte) []byte {
	if bytes.IndexByte(line, 0x1b) >= 0 {
		line = escapeCode.ReplaceAll(line, nil)
	}
	if bytes.HasPrefix(line, []byte(">")) {
		line = quoteMarks.ReplaceAll(line, []byte("$1"))
	}
	if noBreak := []byte("\u00a0"); bytes.Contains(line, noBreak) {
		line = bytes.ReplaceAll(line, noBreak, []byte(" "))
	}
	return line
}

func hasColourCode(line string) bool {
	for _, rest, found := strings.Cut(line, "["); found; _, rest, found = strings.Cut(rest, "[") {
		if after := strings.TrimLeft(rest, "0123456789;"); strings.HasPrefix(after, "m") || strings.HasPrefix(after, "K") {
			return true
		}
	}
	return false
}

var (
	markdownLink = regexp.MustCompile(`\[([^\[\]]*)\]\((?:https?|mailto):[^\s()]*\)`)
	chatLink     = regexp.MustCompile(`<(?:https?|mailto):[^\s<>|]*\|([^<>]*)>|<(https?://[^\s<>]*)>`)
	mailedLink   = regexp.MustCompile(`(\w) ?<http://([\w./:-]+)>`)
	// Without its semicolon, an entity may be a part of a URL.
	entity = regexp.MustCompile(`&#?\w+;`)
)

// TidyRecord removes markup, which may have been wrapped along with the text.
func TidyRecord(text string) string {
	if strings.Contains(text, "](") {
		text = markdownLink.ReplaceAllString(text, "$1")
	}
	if strings.Contains(text, "<http") || strings.Contains(text, "<mailto") {
		text = chatLink.ReplaceAllString(dropRepeatedLinks(text), "$1$2")
	}
	if strings.Contains(text, "&") {
		text = strings.ReplaceAll(entity.ReplaceAllStringFunc(text, html.UnescapeString), "\u00a0", " ")
	}
	text = strings.Trim(text, "`")
	if !strings.Contains(text, "***") {
		text = strings.ReplaceAll(text, "**", "")
	}
	return strings.TrimRight(text, " \t")
}

// dropRepeatedLinks undoes mail's "10.42.0.0/16 <http://10.42.0.0/16>".
func dropRepeatedLinks(text string) string {
	var kept strings.Builder
	from := 0
	for _, link := range mailedLink.FindAllStringSubmatchIndex(text, -1) {
		if strings.HasSuffix(text[:link[3]], strings.TrimSuffix(text[link[4]:link[5]], "/")) {
			kept.WriteString(text[from:link[3]])
			from = link[1]
		}
	}
	return kept.String() + text[from:]
}
