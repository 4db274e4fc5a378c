package files

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/gather/saved"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const (
	runReport      = "report.json"
	brokenEvidence = "broken.evidence.json"
)

// runFolder finds the evidence that a run diagnosed. Its folder also holds the
// healthy and the mended cluster, and logs that are in the evidence already.
type runFolder struct {
	saved map[string]*evidence.Evidence
	// diagnosed are the names that reports give.
	diagnosed  []string
	reportSeen bool
}

var savedEvidenceStart = regexp.MustCompile(`^\s*\{\s*"kind":\s*"` + regexp.QuoteMeta(saved.Kind) + `"`)

func isSavedEvidence(start []byte) bool {
	return savedEvidenceStart.Match(start[:min(len(start), 100)])
}

func isRunReport(origin Origin, start []byte) bool {
	return strings.HasSuffix(origin.Name, runReport) && bytes.Contains(start, []byte(`"scenarios"`))
}

func (w *walk) readSavedEvidence(origin Origin, input io.Reader) error {
	content, err := w.readAll(input, "saved evidence")
	if err != nil {
		return err
	}
	saved, err := saved.Load(bytes.NewReader(content))
	if err != nil {
		return err
	}
	if w.run.saved == nil {
		w.run.saved = map[string]*evidence.Evidence{}
	}
	w.run.saved[filepath.ToSlash(origin.Name)] = saved
	return nil
}

func (w *walk) readRunReport(origin Origin, input io.Reader) error {
	var report struct{ Scenarios []struct{ Evidence string } }
	if err := json.NewDecoder(io.LimitReader(input, w.limits.inMemory)).Decode(&report); err != nil {
		return fmt.Errorf("the report is damaged: %w", err)
	}
	if w.members == 0 {
		return errors.New("a report holds no evidence; name the folder that it is in")
	}
	w.run.reportSeen = true
	for _, scenario := range report.Scenarios {
		if scenario.Evidence != "" {
			w.run.diagnosed = append(w.run.diagnosed, strings.TrimSuffix(filepath.ToSlash(origin.Name), runReport)+path.Clean(scenario.Evidence))
		}
	}
	return nil
}

func (f *runFolder) trials() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(f.saved)), func(name string) bool { return !strings.HasSuffix(name, brokenEvidence) })
}

// skips spares the reading of logs, once the folder is known to be a run's.
func (f *runFolder) skips(memberPath string) bool {
	return !strings.HasSuffix(memberPath, ".json") && (f.reportSeen || len(f.trials()) > 0)
}

// choose leaves in the walk only the evidence that was diagnosed, if this is a
// run's folder. Otherwise saved evidence is an input like any other.
func (f *runFolder) choose(w *walk) error {
	choices := f.diagnosed
	if !f.reportSeen {
		choices = f.trials()
	}
	switch {
	case len(choices) > 1:
		return fmt.Errorf("it holds the evidence of %d different clusters; name one of them:\n  %s", len(choices), strings.Join(choices, "\n  "))
	case len(choices) == 1 && f.saved[choices[0]] == nil:
		return fmt.Errorf("its report names %s, which is missing or damaged", choices[0])
	case len(choices) == 1:
		w.merged = newMerger()
	case f.reportSeen:
		return errors.New("the run ended before it diagnosed anything; name a trial's logs folder to read its logs")
	default:
		choices = slices.Sorted(maps.Keys(f.saved))
	}
	for _, name := range choices {
		w.merged.add(&evidence.Evidence{Inputs: []evidence.Input{{Name: name, Formats: []string{"saved evidence"}}}})
		w.merged.add(f.saved[name])
	}
	return nil
}
