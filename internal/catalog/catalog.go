// Package catalog finds scenarios and fixes by name or in files.
package catalog

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/scenario"
	"github.com/k3repro/k3repro/scenarios"
)

const largestFile = 16 << 20

// Names are the built-in scenarios, in order.
func Names() []string {
	files, _ := fs.Glob(scenarios.Files, "*.yaml") // The pattern is well formed.
	for i, file := range files {
		files[i] = strings.TrimSuffix(file, ".yaml")
	}
	slices.Sort(files)
	return files
}

// BuiltIn is the file of a built-in scenario.
func BuiltIn(name string) ([]byte, error) {
	data, err := scenarios.Files.ReadFile(name + ".yaml")
	if err != nil {
		return nil, fmt.Errorf("%q is not a built-in scenario; the scenarios are:\n  %s", name, strings.Join(Names(), "\n  "))
	}
	return data, nil
}

// Scenario reads a built-in scenario, or else a file.
func Scenario(nameOrFile string, detectors []detector.Detector) (*scenario.Scenario, error) {
	return NewFiles().Scenario(nameOrFile, detectors)
}

// Files reads the user's files.
type Files struct {
	// Bytes holds each file that was read, by name. It is read only once, because a pipe cannot be read twice.
	Bytes map[string][]byte
	// InLabWords translates production's node names, which a play's hosts may then use.
	InLabWords func(string) string
}

// NewFiles returns a reader that translates no name.
func NewFiles() Files { return Files{map[string][]byte{}, func(name string) string { return name }} }

// Read reads a user's file as UTF-8, also when PowerShell saved it as UTF-16.
func (f Files) Read(name string) ([]byte, error) {
	if _, isRead := f.Bytes[name]; !isRead {
		data, err := readBytes(name)
		if err != nil {
			return nil, err
		}
		f.Bytes[name] = data
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), f.Bytes[name])
	return text, err
}

// Texts returns every file that was read, as UTF-8.
func (f Files) Texts() map[string][]byte {
	texts := map[string][]byte{}
	for name := range f.Bytes {
		texts[name], _ = f.Read(name) // An error was reported at the first reading.
	}
	return texts
}

// Scenario reads a built-in scenario, or else a file.
func (f Files) Scenario(nameOrFile string, detectors []detector.Detector) (*scenario.Scenario, error) {
	ids := lists.Map(detectors, func(d detector.Detector) scenario.DetectorID { return scenario.DetectorID(d.ID) })
	if data, err := BuiltIn(nameOrFile); err == nil {
		f.Bytes["built-in/"+nameOrFile+".yaml"] = data
		return scenario.ParseWith(nameOrFile+".yaml", data, ids, f.loadBuiltIn)
	}
	data, err := f.Read(nameOrFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%q is neither a file nor a scenario; the scenarios are:\n  %s", nameOrFile, strings.Join(Names(), "\n  "))
	} else if err != nil {
		return nil, err
	}
	return scenario.ParseWith(nameOrFile, data, ids, f.loader(filepath.Dir(nameOrFile)))
}

// ErrNoSuchFix means that a name is neither one of the scenario's fixes nor a file.
var ErrNoSuchFix = errors.New("neither a file nor a fix")

// Fix finds one of a scenario's own fixes, or else reads a file.
func (f Files) Fix(nameOrFile string, s *scenario.Scenario) (*scenario.Fix, error) {
	var names []string
	for i, fix := range s.Fixes {
		if string(fix.Name) == nameOrFile {
			return &s.Fixes[i], nil
		}
		names = append(names, string(fix.Name))
	}
	if _, err := f.Read(nameOrFile); errors.Is(err, fs.ErrNotExist) {
		if names == nil {
			return nil, fmt.Errorf("%q is %w of %s, which has none", nameOrFile, ErrNoSuchFix, s.Name)
		}
		return nil, fmt.Errorf("%q is %w of %s; its fixes are:\n  %s", nameOrFile, ErrNoSuchFix, s.Name, strings.Join(names, "\n  "))
	}
	return f.FixFrom(nameOrFile, s)
}

// FixFrom reads a fix file, a script or a playbook. With a nil scenario, node names are not checked.
func (f Files) FixFrom(file string, s *scenario.Scenario) (*scenario.Fix, error) {
	data, err := f.Read(file)
	if err != nil {
		return nil, err
	}
	if KindOf(file, data) == FixFile {
		return scenario.ParseFix(file, data, s, f.loader(filepath.Dir(file)))
	}
	step, err := f.Step(file)
	if err != nil {
		return nil, err
	}
	return &scenario.Fix{Name: nameOf(file), Steps: []scenario.Step{step}}, nil
}

func readBytes(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, largestFile+1))
	if err == nil && len(data) > largestFile {
		err = fmt.Errorf("%s is larger than %d MiB", name, largestFile>>20)
	}
	return data, err
}
