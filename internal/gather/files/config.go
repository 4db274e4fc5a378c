package files

import (
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/k3repro/k3repro/internal/gather/files/configtext"
	"github.com/k3repro/k3repro/internal/gather/files/paste"
	"github.com/k3repro/k3repro/internal/gather/files/transcript"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// config is a range of a passage's lines that is a configuration file. documents is nil unless it parses without repair.
type config struct {
	start, end int
	documents  []*yaml.Node
}

// yamlLine is a blank or indented line, a comment, a marker, an item, the end of a list, or a key.
var yamlLine = regexp.MustCompile(`^(?:$|[\s#\]}]|---|\.\.\.$|-(?: |$)|["']?[\w./+-]+["']? *:(?:\s|$))`)

func isComment(line paste.Line) bool { return strings.HasPrefix(strings.TrimSpace(line.Text), "#") }

// mayBeConfig reports whether a line may be YAML. A line that starts with # counts as a comment, unless it is a prompt that
// names a machine or runs cat.
func mayBeConfig(line paste.Line) bool {
	if !yamlLine.MatchString(line.Text) {
		return false
	}
	prompt, isPrompt := transcript.ParsePrompt(line.Text)
	if !isPrompt {
		return true
	}
	return isComment(line) && prompt.Machine == "" && prompt.Command[0] != "cat"
}

// readPassage reads a passage. It unwraps all lines except configuration files that parse, since unwrapping could only
// damage those.
func (in *interpreter) readPassage(lines []paste.Line) {
	from := 0
	for i := 0; i < len(lines); i++ {
		if found := configInBraces(lines[i:]); found.documents != nil {
			in.readRepaired(lines[from:i])
			in.readConfig(lines[i:i+found.end], found.documents)
			from = i + found.end
			i = from - 1
			continue
		}
		if !configtext.HasKey(lines[i].Text) || !mayBeConfig(lines[i]) {
			continue
		}
		found := in.configAround(lines[from:], i-from)
		start, end := from+found.start, from+found.end
		if i = end - 1; found.documents != nil {
			in.readRepaired(lines[from:start])
			in.readConfig(lines[start:end], found.documents)
			from = end
		}
	}
	in.readRepaired(lines[from:])
}

// configInBraces returns the configuration in JSON or in YAML's flow style at the start of the lines.
func configInBraces(lines []paste.Line) config {
	const mostLines = 200
	if !strings.HasPrefix(strings.TrimSpace(lines[0].Text), "{") {
		return config{}
	}
	depth, hasKey := 0, false
	for i, line := range lines[:min(len(lines), mostLines)] {
		hasKey = hasKey || configtext.MentionsKey(line.Text)
		if depth += strings.Count(line.Text, "{") - strings.Count(line.Text, "}"); depth > 0 {
			continue
		}
		if !hasKey {
			break
		}
		if documents := parseYAML(lines[:i+1]); slices.ContainsFunc(documents, configtext.IsConfig) {
			return config{end: i + 1, documents: documents}
		}
		break
	}
	return config{}
}

func (in *interpreter) readRepaired(lines []paste.Line) {
	for _, record := range paste.Unwrap(lines, in) {
		in.interpret(record)
	}
}

// configAround returns the lines around a key that look like YAML. It returns no documents if they need repair.
func (in *interpreter) configAround(lines []paste.Line, key int) config {
	c := config{start: key, end: key + 1}
	for c.start > 0 && mayBeConfig(lines[c.start-1]) {
		c.start--
	}
	for c.end < len(lines) && mayBeConfig(lines[c.end]) {
		c.end++
	}
	if c.end < len(lines) {
		switch last, next := lines[c.end-1], lines[c.end]; {
		case isPrompt(next.Text) || strings.TrimSpace(last.Text) == "":
		case isComment(last):
			// It may be the prompt that printed what follows.
			c.end--
		case in.Shape(next.Text) == paste.Shapeless:
			// It may be the rest of a line that was wrapped.
			return c
		}
	}
	c.documents = parseYAML(lines[c.start:c.end])
	return c
}

// parseYAML returns the documents that are mappings, or nil if the lines do not parse.
func parseYAML(lines []paste.Line) []*yaml.Node {
	var text strings.Builder
	for _, line := range lines {
		text.WriteString(line.Text + "\n")
	}
	// yamlslip.Parse would reject the whole text for one wide space, and so lose its other keys.
	var roots []*yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text.String())); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots
		} else if err != nil {
			return nil
		}
		roots = append(roots, lists.Filter(document.Content, func(root *yaml.Node) bool { return root.Kind == yaml.MappingNode })...)
	}
}

// readConfig first reads each line by itself, since a file may also hold versions, flags and messages. The parsed documents
// then override those results.
func (in *interpreter) readConfig(lines []paste.Line, documents []*yaml.Node) {
	for _, line := range lines {
		if isComment(line) {
			in.t.NoteUnknown(in.line(line.Text, line.Number))
		} else {
			in.interpret(paste.Record{Line: line})
		}
	}
	for _, document := range documents {
		in.config.ReadYAML(document, func(line int) evidence.Source {
			return evidence.Source{Name: in.origin.Name, Line: lines[min(line, len(lines))-1].Number}
		})
	}
}
