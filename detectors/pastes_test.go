package detectors_test

import (
	"os"
	"path/filepath"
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

// TestPastes runs text through the readers and every detector. In testdata/pastes, a case is
//
//	=== its name
//	want: error podcidr-unassigned < cidr-exhaustion    (one for each finding, with its cause)
//	says: text that the printed findings hold
//
// then an empty line and the text.
func TestPastes(t *testing.T) {
	inputs, err := filepath.Glob("testdata/pastes/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, inputs)
	for _, file := range inputs {
		content, err := os.ReadFile(file)
		require.NoError(t, err)
		for _, section := range strings.Split("\n"+string(content), "\n=== ")[1:] {
			header, text, _ := strings.Cut(section, "\n\n")
			lines := strings.Split(header, "\n")
			t.Run(filepath.Base(file)+"/"+lines[0], func(t *testing.T) {
				var want expectation
				for _, line := range lines[1:] {
					switch key, value, _ := strings.Cut(line, ": "); key {
					case "want":
						want.findings = append(want.findings, value)
					case "says":
						want.says = append(want.says, value)
					default:
						require.Failf(t, "unknown line in the header", "%q", line)
					}
				}
				want.check(t, readText(t, files.Origin{Name: "paste"}, text))
			})
		}
	}
}

func readText(t testing.TB, origin files.Origin, text string) *evidence.Evidence {
	t.Helper()
	reader := files.New(detector.Signs(detectors.All()))
	require.NoError(t, reader.ReadGiven(t.Context(), origin, strings.NewReader(text)))
	return reader.Evidence()
}

// expectation is every finding of a diagnosis, and some of its words.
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
	for _, f := range diagnosis.Findings {
		line := string(f.Severity) + " " + string(f.Detector)
		if cause, _, _ := strings.Cut(f.CausedBy, "#"); cause != "" {
			line += " < " + cause
		}
		got = append(got, line)
		assert.NotEmpty(t, f.Evidence, "%s quotes no evidence", f.ID)
		assert.NotContains(t, f.Message, "%!", "%s has a broken format", f.ID)
	}
	assert.ElementsMatch(t, e.findings, got, printed.String())
	for _, words := range e.says {
		assert.Contains(t, printed.String(), words)
	}
	return diagnosis
}
