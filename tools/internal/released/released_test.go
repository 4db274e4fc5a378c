// Package released guards what commit 7883968 released. Its testdata was written by that commit, and is never rewritten.
package released

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/detectors"
	"github.com/k3repro/k3repro/internal/catalog"
	"github.com/k3repro/k3repro/internal/cli"
	"github.com/k3repro/k3repro/internal/gather/saved"
	"github.com/k3repro/k3repro/pkg/detector"
)

func read(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(t, err)
	return data
}

func k3repro(t *testing.T, args ...string) (status int, stdout string) {
	var out strings.Builder
	return cli.Main(t.Context(), args, strings.NewReader(""), &out, t.Output()), out.String()
}

// assertHolds compares JSON values, and allows got to have further fields.
func assertHolds(t *testing.T, want, got any, at string) {
	switch want := want.(type) {
	case map[string]any:
		require.IsType(t, want, got, at)
		for key, value := range want {
			assertHolds(t, value, got.(map[string]any)[key], at+"."+key)
		}
	case []any:
		require.Len(t, got, len(want), at)
		for i, value := range want {
			assertHolds(t, value, got.([]any)[i], fmt.Sprintf("%s[%d]", at, i))
		}
	default:
		assert.Equal(t, want, got, at)
	}
}

func assertJSONHolds(t *testing.T, released, today []byte) {
	var want, got any
	require.NoError(t, json.Unmarshal(released, &want))
	require.NoError(t, json.Unmarshal(today, &got))
	assertHolds(t, want, got, "")
}

func TestScenarioAndFixFilesMeanWhatTheyMeant(t *testing.T) {
	files, err := filepath.Glob("testdata/scenarios/*.yaml")
	require.NoError(t, err)
	parsed := map[string]any{}
	for _, file := range files {
		s, err := catalog.Scenario(file, detectors.All())
		require.NoError(t, err)
		parsed["scenarios/"+filepath.Base(file)] = s
		assert.Contains(t, catalog.Names(), string(s.Name), "it is still built in")
		if s.Name == "cidr-exhaustion" {
			parsed["fix.yaml"], err = catalog.Files{}.Fix("testdata/fix.yaml", s)
			require.NoError(t, err)
		}
	}
	today, err := json.Marshal(parsed)
	require.NoError(t, err)
	assertJSONHolds(t, read(t, "parsed.json"), today)
}

func TestSavedEvidenceOpensWholeAndKeepsItsFindings(t *testing.T) {
	var findings map[string][]string
	require.NoError(t, json.Unmarshal(read(t, "findings.json"), &findings))
	require.NotEmpty(t, findings)
	for name, want := range findings {
		t.Run(name, func(t *testing.T) {
			unzipped, err := gzip.NewReader(strings.NewReader(string(read(t, "evidence/"+name))))
			require.NoError(t, err)
			released, err := io.ReadAll(unzipped)
			require.NoError(t, err)
			ev, err := saved.Load(strings.NewReader(string(released)))
			require.NoError(t, err)
			again := filepath.Join(t.TempDir(), "evidence.json")
			require.NoError(t, saved.Save(again, ev))
			today, err := os.ReadFile(again)
			require.NoError(t, err)
			assertJSONHolds(t, released, today)

			_, stdout := k3repro(t, "diagnose", "-o", "json", "testdata/evidence/"+name)
			var diagnosis detector.Diagnosis
			require.NoError(t, json.Unmarshal([]byte(stdout), &diagnosis))
			var all, causes []string
			for _, f := range diagnosis.Findings {
				line := fmt.Sprintf("%s %s", f.Severity, f.Detector)
				if f.CausedBy != "" {
					line += " (an effect)"
				} else if f.Severity != detector.Info {
					causes = append(causes, line)
				}
				all = append(all, line)
			}
			assert.Subset(t, all, want, "a finding is lost")
			assert.Subset(t, want, causes, "a later detector may add only effects")
		})
	}
}

func TestNoCommandOrFlagIsLost(t *testing.T) {
	for line := range strings.Lines(string(read(t, "commands.txt"))) {
		words := strings.Fields(line)
		status, help := k3repro(t, words[0], "--help")
		assert.Zero(t, status, words[0])
		assert.Contains(t, help, "Usage:\n  k3repro "+words[0])
		for _, flag := range words[1:] {
			assert.Regexp(t, `(?m)^ +(-\w, )?`+regexp.QuoteMeta(flag)+`[ ,]`, help, words[0])
		}
	}
}

func TestNoMakeTargetIsLost(t *testing.T) {
	makefile, err := os.ReadFile("../../../Makefile")
	require.NoError(t, err)
	for target := range strings.FieldsSeq("build images lab e2e unit test lint bench dist generate fixtures") {
		assert.Contains(t, string(makefile), "\n"+target+":")
	}
}
