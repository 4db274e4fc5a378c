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

	"github.com/k3repro/k3repro/internal/gather/merge"
	"github.com/k3repro/k3repro/internal/gather/saved"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const (
	runReport      = "report.json"
	brokenEvidence = "broken.evidence.json"
	logsFolder     = "logs/"
)

// runFolder picks the evidence that a run diagnosed out of its output folder. That folder also holds evidence of the healthy
// and the fixed cluster, and each trial's whole logs. The maps' keys are file names with forward slashes.
type runFolder struct {
	saved map[string]*evidence.Evidence
	// trialFolders are the folders with saved evidence. Each name ends in a separator.
	trialFolders map[string]bool
	logs         map[string][]byte
	logBytes     int64
	// diagnosed are the evidence files that the reports name.
	diagnosed  []string
	reportSeen bool
}

func newRunFolder() runFolder {
	return runFolder{saved: map[string]*evidence.Evidence{}, trialFolders: map[string]bool{}, logs: map[string][]byte{}}
}

var savedEvidenceStart = regexp.MustCompile(`^\s*\{\s*"kind":\s*"` + regexp.QuoteMeta(saved.Kind) + `"`)

// IsSavedEvidence reports whether a text starts as saved evidence does.
func IsSavedEvidence(start []byte) bool {
	return savedEvidenceStart.Match(start[:min(len(start), 100)])
}

func isRunReport(origin Origin, start []byte) bool {
	return strings.HasSuffix(origin.Name, runReport) && bytes.Contains(start, []byte(`"scenarios"`))
}

// folderOf drops the last part of a file's name, or of an archive member's.
func folderOf(name string) string { return name[:strings.LastIndexAny(name, "/:")+1] }

func (w *walk) readSavedEvidence(origin Origin, input io.Reader) error {
	content, err := w.readAll(input, "saved evidence")
	if err != nil {
		return err
	}
	ev, err := saved.Load(bytes.NewReader(content))
	if err != nil {
		return err
	}
	name := filepath.ToSlash(origin.Name)
	w.run.saved[name], w.run.trialFolders[folderOf(name)] = ev, true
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
			folder := strings.TrimSuffix(filepath.ToSlash(origin.Name), runReport)
			w.run.diagnosed = append(w.run.diagnosed, folder+path.Clean(scenario.Evidence))
		}
	}
	return nil
}

func (f *runFolder) trials() []string {
	return lists.Filter(slices.Sorted(maps.Keys(f.saved)), func(name string) bool { return strings.HasSuffix(name, brokenEvidence) })
}

// isTrialLog reports whether a file is a machine's log beside saved evidence.
func (f *runFolder) isTrialLog(origin Origin) bool {
	name := filepath.ToSlash(origin.Name)
	trial, inLogs := strings.CutSuffix(folderOf(name), logsFolder)
	return inLogs && strings.HasSuffix(name, ".log") && (f.reportSeen || f.trialFolders[trial])
}

// holdTrialLog keeps a log in memory until the evidence is chosen. A log that does not fit is dropped.
func (w *walk) holdTrialLog(origin Origin, input io.Reader) error {
	room := w.limits.inMemory - w.run.logBytes
	content, err := io.ReadAll(io.LimitReader(input, room))
	if err == nil && int64(len(content)) < room {
		w.run.logs[filepath.ToSlash(origin.Name)] = content
		w.run.logBytes += int64(len(content))
	}
	return err
}

// skips reports whether a file is a report or a runbook in a run's folder, which need not be read.
func (f *runFolder) skips(origin Origin) bool {
	isRun := f.reportSeen || len(f.trials()) > 0
	return isRun && !strings.HasSuffix(origin.Name, ".json") && !f.isTrialLog(origin)
}

// addSavedEvidence adds the saved evidence that was found. In a run's folder, the evidence that the run diagnosed replaces
// everything else that was read.
func (w *walk) addSavedEvidence() error {
	f := &w.run
	choices := f.diagnosed
	if !f.reportSeen {
		choices = f.trials()
	}
	switch {
	case len(choices) > 1:
		return fmt.Errorf("it holds the evidence of %d different clusters; name one of them:\n  %s",
			len(choices), strings.Join(choices, "\n  "))
	case len(choices) == 1 && f.saved[choices[0]] == nil:
		return fmt.Errorf("its report names %s, which is missing or damaged", choices[0])
	case len(choices) == 1:
		w.merged = merge.New()
	case f.reportSeen:
		return errors.New("the run ended before it diagnosed anything; name a trial's logs folder to read its logs")
	default:
		choices = slices.Sorted(maps.Keys(f.saved))
	}
	for _, name := range choices {
		ev := f.saved[name]
		w.readLogsAgain(ev, folderOf(name)+logsFolder)
		ev.Inputs = slices.Insert(ev.Inputs, 0, evidence.Input{Name: name, Formats: []string{"saved evidence"}})
		w.merged.Add(ev)
	}
	return nil
}
