package report

import (
	"embed"
	"io"
	"regexp"
	"slices"
	"strings"
	"text/template"

	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/text/say"
)

//go:embed *.md.tmpl
var markdownFiles embed.FS

// markdownTemplates escape nothing by themselves. All free text must go through text, bold, list or code.
var markdownTemplates = template.Must(template.New("").Funcs(template.FuncMap{
	"text":            mdText,
	"bold":            func(text string) string { return "**" + mdText(text) + "**" },
	"list":            mdList,
	"code":            mdCode,
	"duration":        duration,
	"where":           where,
	"hasMaskedSecret": hasMaskedSecret,
	"join":            say.List[string],
	"inc":             func(i int) int { return i + 1 },
	"concat":          slices.Concat[[]fact],
	"offlineCaveat":   func() string { return offlineCaveat },
	"serverDir":       func() string { return k3s.ServerDir },
}).ParseFS(markdownFiles, "*"))

func writeMarkdown(w io.Writer, run *runView) error { return renderMarkdown(w, "report.md.tmpl", run) }

func renderMarkdown(w io.Writer, name string, data any) error {
	var document strings.Builder
	if err := markdownTemplates.ExecuteTemplate(&document, name, data); err != nil {
		return err
	}
	_, err := io.WriteString(w, squeezeBlankLines(document.String()))
	return err
}

var (
	// markup matches the characters that can begin inline markup, or end a table cell or a heading.
	markup = regexp.MustCompile("[\\\\`*_\\[\\]<>&|~#$]")
	// blockStart matches the start of a list item or a horizontal rule.
	blockStart = regexp.MustCompile(`^(\d*)([-+=]|[.)](?: |$))`)
	// linkable matches a word that GitHub turns into a link, a mention or an emoji, even if it is escaped.
	linkable     = regexp.MustCompile("[^\\s|`\\\\]*(?:://|www\\.|@|#\\d|:[a-z][\\w+-]*:)[^\\s|`\\\\]*")
	backticks    = regexp.MustCompile("`+")
	openingFence = regexp.MustCompile("^ *```+")
)

// squeezeBlankLines removes the extra blank lines that template actions leave. It does not change code blocks.
func squeezeBlankLines(document string) string {
	var squeezed strings.Builder
	fence, previous := "", ""
	for line := range strings.SplitSeq(strings.TrimSpace(document), "\n") {
		switch {
		case fence == "" && line == "" && previous == "":
			continue
		case fence == "":
			fence = openingFence.FindString(line)
		case line == fence:
			fence = ""
		}
		squeezed.WriteString(line + "\n")
		previous = line
	}
	return squeezed.String()
}

// mdText escapes text, so that it shows as itself on one line anywhere in a document.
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

// mdCode makes a code block whose fence is longer than any in the text.
func mdCode(language, text string) string {
	fence := "```"
	for _, run := range backticks.FindAllString(text, -1) {
		if len(run) >= len(fence) {
			fence = run + "`"
		}
	}
	return fence + language + "\n" + strings.TrimRight(text, "\n") + "\n" + fence + "\n"
}

// mdList makes a list item of each fact's first line. Further lines become a code block under the item.
func mdList(facts []fact) string {
	var list strings.Builder
	for _, f := range facts {
		first, rest := firstLine(f.Text)
		if f.Label != "" {
			first = f.Label + ": " + first
		}
		list.WriteString("- " + mdText(first) + "\n")
		if rest != "" {
			for line := range strings.Lines(mdCode("text", rest)) {
				list.WriteString("  " + line)
			}
		}
	}
	return list.String()
}
