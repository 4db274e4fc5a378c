// Package report writes the result of a run for the terminal, as JSON, JUnit
// XML, Markdown and HTML, and as a runbook for each fix.
//
// The view types choose the wording. Each format only lays it out and escapes it.
package report

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/k3repro/k3repro/pkg/result"
)

const jsonFile = "report.json"

// report.json comes first, because the others can be made from it.
var formats = []struct {
	file  string
	write func(io.Writer, *runView) error
}{
	{jsonFile, writeJSON},
	{"junit.xml", writeJUnit},
	{"report.md", writeMarkdown},
	{"report.html", writeHTML},
}

func runbookFile(scenario, fix string) string { return path.Join(scenario, fix, "runbook.md") }

// Files lists the files that WriteFiles writes for these scenarios.
func Files(scenarios []result.Scenario) (files []string) {
	for _, format := range formats {
		files = append(files, format.file)
	}
	for _, s := range scenarios {
		for _, f := range s.Fixes {
			files = append(files, runbookFile(s.Name, f.Name))
		}
	}
	return files
}

// WriteError says which reports could not be written.
type WriteError struct{ error }

func (e WriteError) Unwrap() error { return e.error }

// Folder receives new files. Paths are relative to it.
type Folder interface {
	Add(file string, content []byte) error
}

// WriteFiles writes the reports and the runbooks. One that fails does not stop the others.
func WriteFiles(dir Folder, r *result.Report) error {
	run := viewOf(r)
	var failures error
	add := func(file string, write func(io.Writer, *runView) error) {
		var content bytes.Buffer
		err := write(&content, run)
		if err == nil {
			err = dir.Add(file, content.Bytes())
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("cannot write %s: %w", file, err))
		}
	}
	for _, format := range formats {
		add(format.file, format.write)
	}
	for i, s := range run.Scenarios {
		for k, f := range s.Fixes {
			// A report.json may have no steps, and a runbook needs them.
			if len(f.Steps) > 0 {
				add(runbookFile(r.Scenarios[i].Name, r.Scenarios[i].Fixes[k].Name), runbook{Scenario: s, Fix: f}.write)
			}
		}
	}
	if failures != nil {
		return WriteError{failures}
	}
	return nil
}

// WriteJSON writes the content of report.json.
func WriteJSON(w io.Writer, r *result.Report) error { return writeJSON(w, viewOf(r)) }

func writeJSON(w io.Writer, run *runView) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(run.Report)
}

// Read opens the report in a run's output folder.
func Read(dir string) (*result.Report, error) {
	file := filepath.Join(dir, jsonFile)
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("%s is not the output folder of a finished run: %w", dir, err)
	}
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data) // Bad bytes are replaced, not refused.
	var r result.Report
	switch err := json.Unmarshal(data, &r); {
	case err != nil:
		return nil, fmt.Errorf("%s is damaged: %w", file, err)
	case r.FormatVersion > result.FormatVersion:
		return nil, fmt.Errorf("%s has format %d, which needs a newer k3repro", file, r.FormatVersion)
	case r.FormatVersion < 1 || r.Scenarios == nil:
		return nil, fmt.Errorf("%s is not a k3repro report", file)
	}
	for _, s := range r.Scenarios {
		if !fs.ValidPath(s.Name) || s.Name == "." {
			return nil, fmt.Errorf("%s is damaged: %q is not the name of a scenario", file, s.Name)
		}
	}
	return &r, nil
}
