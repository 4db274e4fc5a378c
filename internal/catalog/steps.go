package catalog

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/playbook"
	"github.com/k3repro/k3repro/internal/text/shell"
	"github.com/k3repro/k3repro/pkg/scenario"
	"github.com/k3repro/k3repro/scenarios"
)

const largestScript = 1 << 20

// Kind is what a file that was given as a fix holds.
type Kind int

// The kinds.
const (
	FixFile Kind = iota
	Script
	Playbook
)

var (
	firstYAMLLine = regexp.MustCompile(`(?m)^[ \t]*(?:-[ \t]*\r?$|-[ \t]|[^#%\s-])`)
	fixFileKey    = regexp.MustCompile(`(?m)^[\s{"]*(apiVersion|kind|steps)"?:`)
)

// KindOf decides by name and content. A YAML list is a playbook, other YAML is a fix file, and anything else is a script.
func KindOf(name string, data []byte) Kind {
	ending := strings.ToLower(filepath.Ext(name))
	isYAML := slices.Contains([]string{".yml", ".yaml", ".json"}, ending)
	switch first := string(bytes.TrimSpace(firstYAMLLine.Find(data))); {
	case ending == ".sh", ending == ".bash", !isYAML && bytes.HasPrefix(data, []byte("#!")):
		return Script
	case first == "-", isYAML && first == "[":
		return Playbook
	case isYAML || fixFileKey.Match(data):
		return FixFile
	}
	return Script
}

// Step makes a step of a script or a playbook. A script runs on all nodes.
func (f Files) Step(file string) (scenario.Step, error) {
	data, err := f.Read(file)
	if err != nil {
		return scenario.Step{}, err
	}
	var step scenario.Step
	switch KindOf(file, data) {
	case Script:
		step.Script = &scenario.Script{Node: scenario.Targets{scenario.AllNodes}, File: file}
	case Playbook:
		step.Playbook = &scenario.Playbook{File: file}
	default:
		return step, fmt.Errorf("%s is neither a script nor a playbook", file)
	}
	return step, f.loader(".")(&step)
}

var notInAName = regexp.MustCompile(`[^a-z0-9]+`)

// nameOf names a fix after its file.
func nameOf(file string) scenario.Name {
	const longest = 63
	name := strings.TrimSuffix(filepath.Base(file), filepath.Ext(file))
	name = notInAName.ReplaceAllString(strings.ToLower(name), "-")
	if name = strings.Trim(name[:min(len(name), longest)], "-"); name == "" {
		return "fix"
	}
	return scenario.Name(name)
}

// loader reads steps' files from a folder. It falls back to the built-in files, so that a copy of a built-in scenario works.
func (f Files) loader(folder string) scenario.Loader {
	return func(step *scenario.Step) error {
		file := step.File()
		if folder != "." && !filepath.IsAbs(file) {
			file = filepath.Join(folder, file)
		}
		data, err := f.Read(file)
		switch {
		case errors.Is(err, fs.ErrNotExist) && f.loadBuiltIn(step) == nil:
			return nil
		case err != nil:
			return err
		case step.Script != nil:
			return cmp.Or(loadScript(step.Script, file, f.Bytes[file]), checkStandsAlone(file, string(data)))
		}
		absolute, err := filepath.Abs(file)
		if err != nil {
			return err
		}
		parent := filepath.Dir(filepath.Dir(absolute))
		root, err := os.OpenRoot(parent)
		if err != nil {
			return err
		}
		defer root.Close()
		main := strings.TrimPrefix(filepath.ToSlash(strings.TrimPrefix(absolute, parent)), "/")
		return f.loadPlaybook(step.Playbook, file, data, root.FS(), main)
	}
}

func (f Files) loadBuiltIn(step *scenario.Step) error {
	file := path.Clean(step.File())
	data, err := scenarios.Files.ReadFile(file)
	if err != nil {
		return err
	}
	if step.Script != nil {
		return loadScript(step.Script, file, data)
	}
	return f.loadPlaybook(step.Playbook, file, data, scenarios.Files, file)
}

// loadScript does not repair encodings or line endings. A file that would fail on production must not pass in the lab.
func loadScript(script *scenario.Script, file string, data []byte) error {
	text := string(data)
	switch {
	case len(text) > largestScript:
		return fmt.Errorf("%s is larger than %d MiB, the limit for a script", file, largestScript>>20)
	case strings.HasPrefix(text, "\xef\xbb\xbf"), strings.HasPrefix(text, "\xff\xfe"), strings.HasPrefix(text, "\xfe\xff"):
		return fmt.Errorf("%s starts with a byte order mark (BOM), so it would fail on a Linux host; "+
			"save it as UTF-8 without a BOM, or run dos2unix on it", file)
	case strings.Contains(text, "\x00"):
		return fmt.Errorf("%s is not a script: it holds binary data, or is UTF-16", file)
	case strings.Contains(text, "\r\n"):
		line := strings.Count(text[:strings.Index(text, "\r\n")], "\n") + 1
		return fmt.Errorf("%s:%d: the line has a Windows ending (CRLF), so it would fail on a Linux host; "+
			"save the file with LF endings, or run dos2unix on it", file, line)
	case strings.Contains(text, "\r") && !strings.Contains(text, "\n"):
		return fmt.Errorf("%s ends its lines with CR, so it would fail on a Linux host; save it with LF endings", file)
	}
	if shell.IsShell(text) {
		parsed, err := shell.Parse(text)
		if err != nil {
			return fmt.Errorf("%s:%w", file, err)
		}
		if parsed.IsEmpty() {
			return fmt.Errorf("%s holds no command", file)
		}
	}
	script.Text = text
	return nil
}

// checkStandsAlone refuses a script that uses a file beside it. Such a file is not copied to the nodes, because it may be a key
// or a kubeconfig with which the script would reach production.
func checkStandsAlone(file, text string) error {
	if !shell.IsShell(text) {
		return nil
	}
	for _, name := range shell.RelativeFiles(text) {
		found, _ := filepath.Glob(filepath.Join(filepath.Dir(file), name)) // A word that is no pattern names no file.
		if len(found) > 0 && found[0] != filepath.Clean(file) {
			return fmt.Errorf("%s uses %s, which lies beside it and would not be on the nodes; "+
				"put its content in the script, or copy it with a playbook", file, name)
		}
	}
	return nil
}

func (f Files) loadPlaybook(book *scenario.Playbook, file string, data []byte, fsys fs.FS, main string) error {
	if err := playbook.Check(file, data, f.InLabWords); err != nil {
		return err
	}
	files, err := playbook.Gather(fsys, main, data)
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	book.Main, book.Files = main, files
	return nil
}
