// Package yamlslip says in plain words why a file is not valid YAML.
package yamlslip

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// Slip is a mistake in the syntax of a file.
type Slip struct {
	// Line is 0 when the mistake has no one place.
	Line    int
	Message string
}

// Parse returns the roots of a file's documents, or its first mistake.
func Parse(data []byte) ([]*yaml.Node, *Slip) {
	roots, err := Decode(data)
	for _, root := range roots {
		if key := keyWithWideSpace(root); key != nil {
			return nil, &Slip{key.Line, "not valid YAML: " + wideSpaceAdvice}
		}
	}
	if err != nil {
		line, cause := explain(data, err.Error())
		return nil, &Slip{line, "not valid YAML: " + cause}
	}
	return roots, nil
}

// Decode returns the roots of the documents that come before the parser's first error.
func Decode(data []byte) (roots []*yaml.Node, err error) {
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return roots, err
		}
		roots = append(roots, document.Content...)
	}
}

const wideSpaceAdvice = "this line has a no-break or wide space where YAML needs a plain one"

var wideSpace = regexp.MustCompile(`(?:^-?|:)[\x{a0}\x{2002}-\x{200b}\x{3000}]`)

// keyWithWideSpace finds a mistake that the parser accepts: it reads such a space as part of a key, and so loses the
// indentation.
func keyWithWideSpace(node *yaml.Node) *yaml.Node {
	for i, child := range node.Content {
		if isKey := node.Kind == yaml.MappingNode && i%2 == 0; isKey && child.Style == 0 && wideSpace.MatchString(child.Value) {
			return child
		}
		if key := keyWithWideSpace(child); key != nil {
			return key
		}
	}
	return nil
}

// slips are the usual causes of the parser's errors, which do not name the cause and sometimes name the wrong line.
var slips = []struct {
	line   *regexp.Regexp
	advice string
}{
	{regexp.MustCompile("^\\s*```"), "this line is a Markdown code fence; remove it and its pair"},
	{regexp.MustCompile(`^ *\t\s*\S`), "this line is indented with a tab; YAML takes only spaces"},
	{regexp.MustCompile(`(?:^ *|:)[\x{a0}\x{2002}-\x{200b}\x{3000}]`), wideSpaceAdvice},
	{regexp.MustCompile(`^(?:<<<<<<<|>>>>>>>) `), "this line is the mark of a merge conflict"},
	{regexp.MustCompile("^[\\s-]*[\\w.-]+: +[*@%`]"), "a value that starts with *, @, % or ` must be in quotes"},
	{regexp.MustCompile(`^[\s-]*[\w.-]+: +[^\s"'{\[|>#][^#]*: `), `a value that holds ": " must be in quotes`},
}

var complaintLine = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

// explain looks for a known mistake near the line in the parser's error. An error in the first line has no line number.
func explain(data []byte, complaint string) (line int, cause string) {
	if match := complaintLine.FindStringSubmatch(complaint); match != nil {
		line, _ = strconv.Atoi(match[1])
	}
	if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return line, "the file is not UTF-8 text; save it as UTF-8"
	}
	lines := strings.Split(string(data), "\n")
	for _, number := range []int{max(line, 1), line + 1, line + 2, max(line-1, 1)} {
		for _, slip := range slips {
			if number <= len(lines) && slip.line.MatchString(lines[number-1]) {
				return number, slip.advice
			}
		}
	}
	return line, complaintLine.ReplaceAllString(complaint, "")
}
