// Package released guards what the user docs of the latest release show, and the stored files of every release.
// Each folder of testdata is named after a release's commit. It holds what that release wrote, and is never rewritten.
package released

import (
	"bytes"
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
	"go.yaml.in/yaml/v3"
	kubeyaml "sigs.k8s.io/yaml"

	"github.com/k3repro/k3repro/detectors"
	"github.com/k3repro/k3repro/internal/catalog"
	"github.com/k3repro/k3repro/internal/cli"
	"github.com/k3repro/k3repro/internal/gather/files"
	"github.com/k3repro/k3repro/internal/gather/saved"
	"github.com/k3repro/k3repro/pkg/detector"
)

const latest = "74e8510"

var releases = []string{"7883968", latest}

func read(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(t, err)
	return data
}

func lines(t *testing.T, name string) []string {
	t.Helper()
	return strings.Split(strings.TrimSpace(string(read(t, name))), "\n")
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

// parsed gives a release's scenario and fix files as they are understood, under the names of their own fields.
func parsed(t *testing.T, release string) []byte {
	paths, err := filepath.Glob("testdata/" + release + "/scenarios/*.yaml")
	require.NoError(t, err)
	all := map[string]any{}
	for _, file := range paths {
		s, err := catalog.Scenario(file, detectors.All())
		require.NoError(t, err)
		all[filepath.Base(file)] = s
		assert.Contains(t, catalog.Names(), string(s.Name), "it is still built in")
		if s.Name == "cidr-exhaustion" {
			all["fix.yaml"], err = catalog.NewFiles().Fix("testdata/7883968/fix.yaml", s)
			require.NoError(t, err)
		}
	}
	text, err := yaml.Marshal(all)
	require.NoError(t, err)
	text, err = kubeyaml.YAMLToJSON(text)
	require.NoError(t, err)
	return text
}

func TestScenarioAndFixFilesMeanWhatTheyMeant(t *testing.T) {
	for _, release := range releases {
		assertJSONHolds(t, read(t, release+"/parsed.json"), parsed(t, release))
	}
}

// hostsOf reads the archive that a release's collect wrote on a made-up node.
func hostsOf(t *testing.T, archive []byte) []byte {
	reader := files.New(nil)
	require.NoError(t, reader.ReadGiven(t.Context(), files.Origin{Name: "node.tar.gz"}, bytes.NewReader(archive)))
	hosts, err := json.Marshal(reader.Evidence().Hosts)
	require.NoError(t, err)
	return hosts
}

func TestACollectedArchiveOpensWhole(t *testing.T) {
	assertJSONHolds(t, read(t, latest+"/node.json"), hostsOf(t, read(t, latest+"/node.tar.gz")))
}

func TestAReportOpensWhole(t *testing.T) {
	out := t.TempDir()
	status, _ := k3repro(t, "report", "testdata/"+latest, "--out", out)
	require.Zero(t, status)
	today, err := os.ReadFile(filepath.Join(out, "report.json"))
	require.NoError(t, err)
	assertJSONHolds(t, read(t, latest+"/report.json"), today)
}

func TestSavedEvidenceOpensWholeAndKeepsItsFindings(t *testing.T) {
	findings := map[string][]string{}
	for _, release := range releases {
		var own map[string][]string
		require.NoError(t, json.Unmarshal(read(t, release+"/findings.json"), &own))
		require.NotEmpty(t, own)
		for name, want := range own {
			findings[release+"/evidence/"+name] = want
		}
	}
	for name, want := range findings {
		t.Run(name, func(t *testing.T) {
			unzipped, err := gzip.NewReader(bytes.NewReader(read(t, name)))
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

			_, stdout := k3repro(t, "diagnose", "-o", "json", "testdata/"+name)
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
	for _, line := range lines(t, latest+"/commands.txt") {
		words := strings.Fields(line)
		status, help := k3repro(t, words[0], "--help")
		assert.Zero(t, status, words[0])
		assert.Contains(t, help, "Usage:\n  k3repro "+words[0])
		for _, flag := range words[1:] {
			assert.Regexp(t, `(?m)^ +(-\w, )?`+regexp.QuoteMeta(flag)+`[ ,]`, help, words[0])
		}
	}
}

// Each line of outputs.txt has an exit status, a command, and after a bar the names that its output holds.
func TestStatusesAndNamesInOutputsStay(t *testing.T) {
	t.Setenv("DOCKER_HOST", "unix://"+filepath.Join(os.TempDir(), "k3repro-absent.sock"))
	t.Setenv("K3REPRO_CACHE_DIR", t.TempDir())
	paths := strings.NewReplacer("EVIDENCE", "testdata/"+latest+"/evidence", "OUT", t.TempDir())
	for _, line := range lines(t, latest+"/outputs.txt") {
		command, names, _ := strings.Cut(line, "|")
		words := strings.Fields(paths.Replace(command))
		status, stdout := k3repro(t, words[1:]...)
		assert.Equal(t, words[0], fmt.Sprint(status), command)
		for name := range strings.FieldsSeq(names) {
			assert.Contains(t, stdout, name, command)
		}
	}
}

func TestNoMakeTargetIsLost(t *testing.T) {
	makefile, err := os.ReadFile("../../../Makefile")
	require.NoError(t, err)
	for target := range strings.FieldsSeq("build images lab e2e unit test test-all lint bench dist generate fixtures") {
		assert.Regexp(t, `(?m)^([a-z-]+ )*`+target+`( [a-z-]+)*:`, string(makefile))
	}
}
