package scenario

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/k3repro/k3repro/internal/text/yamlslip"
)

// FixFile is a fix in a file of its own.
type FixFile struct {
	APIVersion string `yaml:"apiVersion" required:"true" oneOf:"k3repro/v1" help:"The format version."`
	Kind       string `yaml:"kind" required:"true" oneOf:"Fix" help:"The kind of file."`
	Fix        `yaml:",inline"`
}

// Parse reads a scenario that may expect the given detectors. Its error is
// Problems, and lists every mistake. It opens no script or playbook.
func Parse(file string, data []byte, detectors []DetectorID) (*Scenario, error) {
	return ParseWith(file, data, detectors, nil)
}

// ParseWith is Parse, and also loads the steps' scripts and playbooks.
func ParseWith(file string, data []byte, detectors []DetectorID, load Loader) (*Scenario, error) {
	s := &Scenario{file: file}
	c := &checker{file: file, detectors: detectors, scenario: s, load: load}
	if c.decode(data, "Scenario", reflect.ValueOf(s).Elem()) {
		c.checkScenario(s)
	}
	if err := c.err(); err != nil {
		return nil, err
	}
	return s, nil
}

// ParseFix reads a fix file, whose steps may name the nodes of the scenario. Its error is Problems.
// If s is nil, node names are not checked. If load is nil, scripts and playbooks are not opened.
func ParseFix(file string, data []byte, s *Scenario, load Loader) (*Fix, error) {
	var parsed FixFile
	c := &checker{file: file, scenario: s, load: load}
	if c.decode(data, "Fix", reflect.ValueOf(&parsed).Elem()) {
		c.checkFix("", &parsed.Fix, machinesBeforeFix(s))
	}
	if err := c.err(); err != nil {
		return nil, err
	}
	return &parsed.Fix, nil
}

// machinesBeforeFix uses a checker of its own, so that the scenario's mistakes are not blamed on the fix.
func machinesBeforeFix(s *Scenario) labState {
	if s == nil {
		return nil
	}
	return (&checker{}).checkUpToFix(s)
}

// path is a place in a file, such as .fixes[0].steps[1].exec.
type path string

func (p path) field(name string) path { return p + "." + path(name) }
func (p path) index(i int) path       { return p + path(fmt.Sprintf("[%d]", i)) }

// checker gathers the mistakes of one file.
type checker struct {
	file      string
	detectors []DetectorID
	load      Loader
	// scenario is nil for a fix file that is checked by itself.
	scenario *Scenario
	lines    map[path]int
	// malformed are the places that did not decode. No further mistakes are reported there.
	malformed []path
	values    int
	problems  Problems
}

func (c *checker) reportLine(line int, format string, args ...any) {
	c.problems = append(c.problems, Problem{File: c.file, Line: line, Message: fmt.Sprintf(format, args...)})
}

// report records a mistake. If the file lacks that field, it uses the line of the nearest parent.
func (c *checker) report(at path, format string, args ...any) {
	if slices.Contains(c.malformed, at) {
		return
	}
	for at != "" && c.lines[at] == 0 {
		at = at[:strings.LastIndexAny(string(at), ".[")]
	}
	c.reportLine(c.lines[at], format, args...)
}

func (c *checker) err() error {
	if len(c.problems) == 0 {
		return nil
	}
	slices.SortStableFunc(c.problems, func(a, b Problem) int { return a.Line - b.Line })
	return slices.Compact(c.problems)
}

var kinds = []string{"Scenario", "Fix"}

// decode fills into from the file's one document, and reports whether further checks make sense.
func (c *checker) decode(data []byte, kind string, into reflect.Value) bool {
	documents, slip := yamlslip.Parse(data)
	if slip != nil {
		c.reportLine(slip.Line, "%s", slip.Message)
		return false
	}
	documents = slices.DeleteFunc(documents, isNull)
	switch {
	case len(documents) == 0:
		c.reportLine(0, "the file is empty")
		return false
	case len(documents) > 1:
		c.reportLine(documents[1].Line, "a second YAML document begins here; a file holds one %s", kind)
		return false
	}
	root := documents[0]
	for i := 0; root.Kind == yaml.MappingNode && i < len(root.Content); i += 2 {
		if key, value := root.Content[i], root.Content[i+1]; key.Value == "kind" && value.Value != kind {
			if slices.Contains(kinds, value.Value) {
				c.reportLine(key.Line, "the kind is %q, but a %s is needed here", value.Value, kind)
			} else {
				c.reportLine(key.Line, "unknown kind %q; the choices are %s", value.Value, strings.Join(kinds, " and "))
			}
			return false
		}
	}
	c.lines = map[path]int{"": root.Line}
	c.decodeValue(root, into, "", nil)
	return root.Kind == yaml.MappingNode && c.values <= maxValues
}
