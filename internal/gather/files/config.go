package files

import (
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/k3repro/k3repro/internal/gather/files/configtext"
	"github.com/k3repro/k3repro/internal/gather/files/paste"
	"github.com/k3repro/k3repro/internal/gather/files/transcript"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/yamlslip"
	"github.com/k3repro/k3repro/pkg/evidence"
)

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
	for at := 0; at < len(lines); {
		start, end, documents := in.configAt(lines, at)
		if documents == nil {
			at = end
			continue
		}
		in.readRepaired(lines[:start])
		in.readConfig(lines[start:end], documents)
		lines, at = lines[end:], 0
	}
	in.readRepaired(lines)
}

// configInBraces returns the configuration in JSON or in YAML's flow style at the start of the lines, or nil.
func configInBraces(lines []paste.Line) (length int, documents []*yaml.Node) {
	const mostLines = 200
	if !strings.HasPrefix(strings.TrimSpace(lines[0].Text), "{") {
		return 0, nil
	}
	depth, hasKey := 0, false
	for i, line := range lines[:min(len(lines), mostLines)] {
		hasKey = hasKey || configtext.MentionsKey(line.Text)
		depth += strings.Count(line.Text, "{") - strings.Count(line.Text, "}")
		if depth > 0 {
			continue
		}
		if hasKey {
			documents = parseYAML(lines[:i+1])
		}
		if slices.ContainsFunc(documents, configtext.IsConfig) {
			return i + 1, documents
		}
		break
	}
	return 0, nil
}

func (in *interpreter) readRepaired(lines []paste.Line) {
	for _, record := range paste.Unwrap(lines, in) {
		in.interpret(record)
	}
}

// configAt returns the range of lines around a line that looks like a configuration file, or else that one line. It returns
// documents only if the file parses without repair.
func (in *interpreter) configAt(lines []paste.Line, at int) (start, end int, documents []*yaml.Node) {
	if length, documents := configInBraces(lines[at:]); documents != nil {
		return at, at + length, documents
	}
	start, end = at, at+1
	if !configtext.HasKey(lines[at].Text) || !mayBeConfig(lines[at]) {
		return start, end, nil
	}
	for start > 0 && mayBeConfig(lines[start-1]) {
		start--
	}
	for end < len(lines) && mayBeConfig(lines[end]) {
		end++
	}
	if end < len(lines) {
		switch last, next := lines[end-1], lines[end]; {
		case isPrompt(next.Text) || strings.TrimSpace(last.Text) == "":
		case isComment(last):
			// It may be the prompt that printed what follows.
			end--
		case in.Shape(next.Text) == paste.Shapeless:
			// It may be the rest of a line that was wrapped.
			return start, end, nil
		}
	}
	return start, end, parseYAML(lines[start:end])
}

// parseYAML returns the documents that are mappings, or nil if the lines do not parse.
func parseYAML(lines []paste.Line) []*yaml.Node {
	var text []byte
	for _, line := range lines {
		text = append(text, line.Text+"\n"...)
	}
	// yamlslip.Parse would reject the whole text for one wide space, and so lose its other keys.
	roots, err := yamlslip.Decode(text)
	if err != nil {
		return nil
	}
	return lists.Filter(roots, func(root *yaml.Node) bool { return root.Kind == yaml.MappingNode })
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
