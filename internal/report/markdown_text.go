package report

import (
	"regexp"
	"strings"
)

var (
	// markup is what can begin inline markup, or end a table cell or a heading.
	markup = regexp.MustCompile("[\\\\`*_\\[\\]<>&|~#$]")
	// blockStart is what would make a line a list item or a rule.
	blockStart = regexp.MustCompile(`^(\d*)([-+=]|[.)](?: |$))`)
	// linkable is a word that GitHub makes a link, a mention or an emoji in spite of backslashes.
	linkable  = regexp.MustCompile("[^\\s|`\\\\]*(?:://|www\\.|@|#\\d|:[a-z][\\w+-]*:)[^\\s|`\\\\]*")
	backticks = regexp.MustCompile("`+")
)

// mdText makes text that shows as itself, on one line, anywhere in a document.
func mdText(text string) string {
	text = strings.TrimSpace(oneLine(text))
	var escaped strings.Builder
	done := 0
	for _, word := range linkable.FindAllStringIndex(text, -1) {
		escaped.WriteString(markup.ReplaceAllString(text[done:word[0]], `\$0`))
		escaped.WriteString("`" + text[word[0]:word[1]] + "`")
		done = word[1]
	}
	escaped.WriteString(markup.ReplaceAllString(text[done:], `\$0`))
	return blockStart.ReplaceAllString(escaped.String(), `$1\$2`)
}

// mdBlock makes a code block whose fence is longer than any in the text.
func mdBlock(indent, language, text string) string {
	fence := "```"
	for _, run := range backticks.FindAllString(text, -1) {
		if len(run) >= len(fence) {
			fence = run + "`"
		}
	}
	var block strings.Builder
	for line := range strings.Lines(fence + language + "\n" + strings.TrimRight(text, "\n") + "\n" + fence + "\n") {
		block.WriteString(indent + line)
	}
	return block.String()
}
