package report

import (
	"encoding/json"
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jstemmer/go-junit-report/v2/junit"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/internal/report/outdir"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// forPeople gives what a reader sees in each format but JSON.
func (o output) forPeople(t *testing.T) map[string]string {
	return map[string]string{
		"terminal": o.terminal,
		"junit":    xmlText(t, o.junit),
		"markdown": textOf(parseHTML(t, markdownToHTML(t, o.markdown))),
		"html":     textOf(parseHTML(t, o.html)),
	}
}

func parseJUnit(t *testing.T, document string) junit.Testsuites {
	t.Helper()
	var suites junit.Testsuites
	require.NoError(t, xml.Unmarshal([]byte(document), &suites))
	return suites
}

func TestFormatOneKeepsOpeningAndLosesNothing(t *testing.T) {
	saved, err := os.ReadFile(formatOne)
	require.NoError(t, err)
	var before, after any
	require.NoError(t, json.Unmarshal(saved, &before))
	require.NoError(t, json.Unmarshal([]byte(render(t, openFormatOne(t)).json), &after))
	assertHolds(t, before, after, "")
}

// assertHolds allows got to have further fields.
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
			assertHolds(t, value, got.([]any)[i], at+"[]")
		}
	default:
		assert.Equal(t, want, got, at)
	}
}

func TestJSONHasListsNotNulls(t *testing.T) {
	assert.Contains(t, render(t, &result.Report{}).json, `"scenarios": []`)
	assert.Contains(t, render(t, &result.Report{Scenarios: []result.Scenario{{}}}).json, `"fixes": []`)
}

func TestEveryFormatStatesItsConditionsAndCaveats(t *testing.T) {
	for format, text := range render(t, openFormatOne(t)).forPeople(t) {
		for _, want := range []string{
			"k3repro-offline-node:1.32.3", "k3repro-offline-probe:1", "v1.32.3", "v0.1.0",
			"healthy 120s, symptoms 120s, diagnosis 45s, recovery 60s, quiet window 10s",
			"k3repro run sample.yaml --image offline --durable", "flannel, not k3s",
			"a rolling change across servers was not rehearsed", "network policy controller",
			"k3s does not support changing the pod range", "the traffic gap of 11s exceeds 5s",
			"of 3 runs, 3 fixed; recovery 7.1s to 9.6s (median 8.4s); traffic gap always 0s", "on 7 of 7 clusters",
			"the healthy stage: the fault is there from the first boot", "A fresh pod on late did not start",
			"14 of 270 nodes have none", "no space left on device", "docker exec k3d-sample-server-0",
		} {
			assert.Contains(t, text, want, format)
		}
	}
}

func TestOfflineIsSaidOnlyOfTheOfflineImage(t *testing.T) {
	r := sample(t)
	r.Scenarios[0].Offline = false
	for format, text := range render(t, r).forPeople(t) {
		assert.NotContains(t, text, "offline image", format)
	}
}

func TestTerminalTable(t *testing.T) {
	out := render(t, sample(t)).terminal
	assert.Contains(t, out, `
                                                               TRAFFIC  API   PODS  PODS       NODES
FIX                VERDICT              EXPECTED     RECOVERY  GAP      DOWN  LOST  RESTARTED  RESTARTED
widen-to-15        ineffective [1,2,3]  ineffective  none      1.5s     7.2s  0     0          3          unsupported
widen-to-14        fixed [1,2,3]        fixed        27.4s     2.5s     6.8s  0     0          3          durable, unsupported
move-range         harmful [1,2]        harmful      none      1m2s     1m7s  0     0          1
delete-dead-nodes  fixed [1,2]          fixed        9.6s      0s       0s    0     0          0          durable, 3 of 3 runs
restart-agent      ineffective [1,2]    ineffective  none      0s       0s    0     1          1
[1] Production has 3 servers and the replica has one, so a rolling change across servers was not rehearsed.
`)
	assert.NotContains(t, out, "kubectl delete node", "a detector's advice is left to the files")
	assert.True(t, strings.HasSuffix(out, "\nPASSED in 10m36s. sample-270 went as expected. The offline image ran, not k3s.\n"), out)
}

func TestOnlyAWholeRunThatPassedLooksGreen(t *testing.T) {
	type run = *result.Report
	fail := func(r run, outcome result.Outcome) *result.Fix {
		r.Scenarios[0].Outcome, r.Scenarios[0].Fixes[1].Outcome = outcome, outcome
		return &r.Scenarios[0].Fixes[1]
	}
	for name, test := range map[string]struct {
		change           func(run)
		status           string
		failures, errors int
	}{
		"passed":                        {func(run) {}, "PASSED", 0, 0},
		"interrupted between scenarios": {func(r run) { r.Interrupted = true }, "INTERRUPTED", 0, 1},
		"no scenario":                   {func(r run) { r.Scenarios = nil }, "NOTHING RAN", 0, 1},
		"machine failure":               {func(r run) { r.Scenarios[0].MachineFailure = true }, "MACHINE FAILURE", 0, 1},
		"not reproduced":                {func(r run) { r.Scenarios[0].Outcome = result.NotReproduced }, "FAILED", 1, 0},
		"misdiagnosed":                  {func(r run) { r.Scenarios[0].Outcome = result.Misdiagnosed }, "FAILED", 1, 0},
		"no outcome":                    {func(r run) { r.Scenarios[0].Outcome = "" }, "FAILED", 0, 1},
		"unexpected verdict":            {func(r run) { fail(r, result.UnexpectedVerdict).Verdict = scenario.Harmful }, "FAILED", 1, 0},
		"unexpected, but no fix says":   {func(r run) { r.Scenarios[0].Outcome = result.UnexpectedVerdict }, "FAILED", 1, 0},
		"over budget":                   {func(r run) { fail(r, result.UnexpectedVerdict).OverBudget = []string{"gap"} }, "FAILED", 1, 0},
		"a step failed":                 {func(r run) { fail(r, result.Error).Verdict = "" }, "FAILED", 0, 2},
		"a fix was never judged":        {func(r run) { r.Scenarios[0].Fixes[1].Verdict = "" }, "FAILED", 0, 2},
	} {
		t.Run(name, func(t *testing.T) {
			r := sample(t)
			test.change(r)
			out := render(t, r)
			assert.Regexp(t, "\n"+test.status+" in .*\n$", out.terminal)
			assert.True(t, strings.HasPrefix(out.markdown, "# k3repro: "+test.status+"\n"))
			assert.Contains(t, out.html, `<span class="status">`+test.status+"<")
			assert.Equal(t, test.status == "PASSED", strings.Contains(out.html, `class="banner good"`))

			suites := parseJUnit(t, out.junit)
			assert.Equal(t, []int{test.failures, test.errors}, []int{suites.Failures, suites.Errors})
			assert.Equal(t, test.failures, strings.Count(out.junit, "<failure "))
			assert.Equal(t, test.errors, strings.Count(out.junit, "<error "))
			assert.Equal(t, suites.Tests, strings.Count(out.junit, "<testcase "))
		})
	}
}

func TestThePageLeadsWithWhatTheFixDid(t *testing.T) {
	type fix = *result.Fix
	for _, test := range []struct {
		change           func(fix)
		headline, colour string
	}{
		{func(fix) {}, "widen-to-14 worked.", "good"},
		{func(f fix) { f.Verdict, f.Expected = scenario.Harmful, scenario.Harmful }, "widen-to-14 did harm.", "neutral"},
		{func(f fix) {
			f.Verdict, f.Outcome, f.Durable = scenario.Ineffective, result.UnexpectedVerdict, new(false)
		}, "widen-to-14 did not last.", "bad"},
		{func(f fix) { f.OverBudget, f.Outcome = []string{"gap"}, result.UnexpectedVerdict }, "widen-to-14 exceeded its budget.", "bad"},
		{func(f fix) { f.Outcome = result.Error }, "The run did not finish, so nothing was proven.", "bad"},
	} {
		r := sample(t)
		s := &r.Scenarios[0]
		s.Fixes = s.Fixes[1:2]
		test.change(&s.Fixes[0])
		s.Outcome = s.Fixes[0].Outcome
		page := render(t, r).html
		assert.Contains(t, page, "<h1>"+test.headline+"</h1>")
		assert.Contains(t, page, `class="banner `+test.colour+`"`, test.headline)
		assert.Equal(t, test.colour == "good", strings.Contains(page, `"chip good"`), test.headline)
	}
}

func taken(t *testing.T, dir string) Folder {
	t.Helper()
	out, err := outdir.Open(dir, outdir.Plan{})
	require.NoError(t, err)
	require.NoError(t, out.Take())
	t.Cleanup(func() { assert.NoError(t, out.Close(false)) })
	return out
}

func TestOneFileThatCannotBeWrittenSparesTheRest(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "junit.xml", "in-the-way"), 0o755))
	require.ErrorContains(t, WriteFiles(taken(t, dir), sample(t)), "cannot write junit.xml")
	assert.FileExists(t, filepath.Join(dir, "report.json"))
	assert.FileExists(t, filepath.Join(dir, "report.html"))
}

func TestDuration(t *testing.T) {
	for seconds, want := range map[result.Seconds]string{0: "0s", 0.01: "0.1s", 2.04: "2s", 59.94: "59.9s", 59.96: "1m0s", 3725: "1h2m5s"} {
		assert.Equal(t, want, duration(seconds))
	}
}
