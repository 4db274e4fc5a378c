// Package saved saves evidence as JSON and loads it again.
package saved

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/google/renameio/v2"

	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Kind is the value of the file's first key, by which readers know it.
const Kind = "k3repro.Evidence"

// firstReleaseSought are the signs of the first release, whose files do not record which signs were searched for. It must
// never change.
//
//go:embed first_release_sought.json
var firstReleaseSought []byte

type file struct {
	Kind          string `json:"kind"`
	FormatVersion int    `json:"formatVersion"`
	*evidence.Evidence
}

// Save writes the evidence to path. A failure leaves an earlier file as it was.
func Save(path string, ev *evidence.Evidence) error {
	var data bytes.Buffer
	if err := Write(&data, ev); err != nil {
		return err
	}
	if err := renameio.WriteFile(path, data.Bytes(), 0o644); err != nil {
		return fmt.Errorf("save evidence: %w", err)
	}
	return nil
}

// Write writes the evidence, with its secrets masked.
func Write(w io.Writer, ev *evidence.Evidence) error {
	data, err := json.MarshalIndent(file{Kind, evidence.FormatVersion, ev}, "", "  ")
	if err == nil {
		_, err = w.Write(append(safetext.CleanJSON(data), '\n'))
	}
	if err != nil {
		return fmt.Errorf("save evidence: %w", err)
	}
	return nil
}

// Load reads what Save wrote.
func Load(r io.Reader) (*evidence.Evidence, error) {
	saved := file{Evidence: &evidence.Evidence{}}
	decoder := json.NewDecoder(r)
	err := decoder.Decode(&saved)
	switch versionWasRead := err == nil || saved.FormatVersion > 0; {
	case saved.Kind == Kind && versionWasRead && saved.FormatVersion != evidence.FormatVersion:
		return nil, fmt.Errorf("saved evidence has format version %d, and this k3repro reads version %d",
			saved.FormatVersion, evidence.FormatVersion)
	case err != nil:
		return nil, fmt.Errorf("saved evidence is damaged: %w", err)
	case saved.Kind != Kind:
		return nil, fmt.Errorf("not saved evidence: kind is %q, not %q", saved.Kind, Kind)
	case decoder.More():
		return nil, errors.New("more text follows the saved evidence; give each in a file of its own")
	}
	migrateProbes(saved.Evidence)
	hasText := slices.ContainsFunc(saved.Inputs, func(input evidence.Input) bool { return input.Lines > 0 })
	if saved.Sought == nil && hasText {
		return saved.Evidence, json.Unmarshal(firstReleaseSought, &saved.Sought)
	}
	return saved.Evidence, nil
}
