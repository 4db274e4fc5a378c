package findings

import (
	"bytes"
	"encoding/json"
	"io"
	"slices"

	"sigs.k8s.io/yaml"

	"github.com/k3repro/k3repro/internal/analysis/errorlog"
	"github.com/k3repro/k3repro/internal/compare"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Report is a diagnosis, with a summary of its evidence.
type Report struct {
	detector.Diagnosis
	Read          []evidence.Input     `json:"read"`
	NotRead       []evidence.Gap       `json:"notRead"`
	Stops         []errorlog.Stop      `json:"stops,omitempty"`
	UnknownErrors []evidence.ErrorLine `json:"unknownErrors,omitempty"`
	// Harmless is given only when there is no error or warning.
	Harmless []Harmless        `json:"harmless,omitempty"`
	Sweep    evidence.Attempts `json:"sweep,omitempty"`
	// Traffic, Connection and Comparison answer check's --for, --from and --against.
	Traffic    *evidence.Traffic    `json:"traffic,omitempty"`
	Connection *evidence.Connection `json:"connection,omitempty"`
	Comparison *compare.Result      `json:"comparison,omitempty"`

	// Brief shortens the text when all is well.
	Brief bool `json:"-"`
	// Verbose lists the detectors that could not check.
	Verbose bool `json:"-"`

	ev *evidence.Evidence
}

// NewReport diagnoses the evidence.
func NewReport(ev *evidence.Evidence, detectors []detector.Detector) (*Report, error) {
	diagnosis, err := detector.Diagnose(ev, detectors)
	if err != nil {
		return nil, err
	}
	r := &Report{
		Diagnosis: diagnosis, Read: append([]evidence.Input{}, ev.Inputs...), NotRead: append([]evidence.Gap{}, ev.Gaps...),
		Sweep: ev.Sweep, Traffic: ev.Traffic, Connection: ev.Connection, ev: ev,
	}
	explaining := slices.DeleteFunc(slices.Clone(r.Findings), isOpenQuestion)
	logged, explained := errorlog.Read(ev), explanationsOf(explaining, detectors)
	r.Stops = unexplainedStops(logged, explained)
	// A broken network or node crashes many pods that its finding does not name.
	if !r.namesACause(detector.Error) {
		r.Stops = withCrashLoops(r.Stops, ev, explaining)
	}
	r.UnknownErrors = unknownErrors(logged, explained, r.Stops)
	if !r.namesACause(detector.Error) && !r.namesACause(detector.Warning) {
		r.Harmless = harmlessMessages(ev)
	}
	return r, nil
}

// HasFinding reports whether any finding has that severity.
func (r *Report) HasFinding(severity detector.Severity) bool {
	return slices.ContainsFunc(r.Findings, func(f detector.Finding) bool { return f.Severity == severity })
}

func (r *Report) namesACause(severity detector.Severity) bool {
	return slices.ContainsFunc(r.Findings, func(f detector.Finding) bool {
		return f.Severity == severity && f.CausedBy == "" && !isOpenQuestion(f)
	})
}

// WriteJSON writes for programs.
func (r *Report) WriteJSON(w io.Writer) error {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(r); err != nil {
		return err
	}
	_, err := w.Write(safetext.CleanJSON(out.Bytes()))
	return err
}

// WriteYAML writes the same fields as WriteJSON.
func (r *Report) WriteYAML(w io.Writer) error {
	var asJSON bytes.Buffer
	if err := r.WriteJSON(&asJSON); err != nil {
		return err
	}
	asYAML, err := yaml.JSONToYAML(asJSON.Bytes())
	if err == nil {
		_, err = w.Write(asYAML)
	}
	return err
}
