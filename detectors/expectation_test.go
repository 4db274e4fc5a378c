package detectors_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/detectors"
	"github.com/k3repro/k3repro/internal/gather/files"
	"github.com/k3repro/k3repro/internal/report/findings"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

func readText(t testing.TB, origin files.Origin, text string) *evidence.Evidence {
	t.Helper()
	reader := files.New(detector.Signs(detectors.All()))
	require.NoError(t, reader.ReadGiven(t.Context(), origin, strings.NewReader(text)))
	return reader.Evidence()
}

// expectation is every finding of a diagnosis but those of what is down, and some of its words.
type expectation struct {
	findings, says []string
}

func (e expectation) check(t *testing.T, ev *evidence.Evidence) detector.Diagnosis {
	t.Helper()
	diagnosis, err := detector.Diagnose(ev, detectors.All())
	require.NoError(t, err)
	var printed strings.Builder
	findings.Write(&printed, diagnosis)

	var got []string
	for _, f := range slices.DeleteFunc(slices.Clone(diagnosis.Findings), isOfWhatIsDown) {
		line := string(f.Severity) + " " + string(f.Detector)
		if cause, _, _ := strings.Cut(f.CausedBy, "#"); cause != "" {
			line += " < " + cause
		}
		got = append(got, line)
	}
	assertSound(t, diagnosis, detectors.All())
	assert.ElementsMatch(t, e.findings, got, printed.String())
	for _, words := range e.says {
		assert.Contains(t, printed.String(), words)
	}
	return diagnosis
}
