package cli

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/pkg/result"
)

// The engine is dead in these tests, so each trial ends at once, and is reported all the same.

const ownFix = "# Mine.\n{apiVersion: k3repro/v1, kind: Fix, name: mine, steps: [{restartK3s: servers}]}\n"

func reportOf(t *testing.T, line string) (r result.Report, status int, stderr string) {
	t.Helper()
	var out, errOut strings.Builder
	status = Main(t.Context(), append(strings.Fields(line), "-o", "json"), strings.NewReader(""), &out, &errOut)
	if status != int(exitBadInput) {
		require.NoError(t, json.Unmarshal([]byte(out.String()), &r), errOut.String())
	}
	return r, status, errOut.String()
}

func TestAReusedFolderHoldsOnlyThisRunAndTheUsersFiles(t *testing.T) {
	withDeadEngine(t, map[string]string{"fix.yaml": ownFix}, "run", "vxlan-blocked", "--fix", "fix.yaml", "--out", "out")
	copied, err := os.ReadFile("out/inputs/fix.yaml")
	require.NoError(t, err)
	assert.Equal(t, ownFix, string(copied))
	assert.FileExists(t, "out/inputs/vxlan-blocked.yaml")
	assert.FileExists(t, "out/vxlan-blocked/mine/runbook.md")
	require.NoError(t, os.WriteFile("out/notes.txt", nil, 0o600))

	r, _, _ := reportOf(t, "run healthy --out out")
	assert.Equal(t, []string{"inputs/healthy.yaml"}, r.Inputs)
	assert.NoDirExists(t, "out/vxlan-blocked")
	assert.NoFileExists(t, "out/inputs/fix.yaml")
	assert.FileExists(t, "out/notes.txt")
}

func TestOnlyVerboseOutputHasTheDetails(t *testing.T) {
	const detail = "Repeat with: "
	_, short, _ := withDeadEngine(t, nil, "run", "healthy", "--out", "out")
	assert.Contains(t, short, "== healthy: ")
	assert.NotContains(t, short, detail)

	for line, isVerbose := range map[string]bool{
		"run healthy --out again -v": true, "report out --out long --verbose": true, "report out --out short": false,
	} {
		var out strings.Builder
		Main(t.Context(), strings.Fields(line), strings.NewReader(""), &out, &out)
		assert.Contains(t, out.String(), "== healthy: ", line)
		assert.Equal(t, isVerbose, strings.Contains(out.String(), detail), line)
	}
}

func TestShardsShareTheTrialsAndAreMergedAgain(t *testing.T) {
	withDeadEngine(t, nil, "version")
	const run = "run vxlan-blocked healthy --repeat 2"
	whole, _, _ := reportOf(t, run+" --out whole")
	for _, shard := range []string{"1", "2", "3"} {
		r, _, _ := reportOf(t, run+" --shard "+shard+"/3 --out "+shard)
		assert.True(t, strings.HasSuffix(r.Command, " --shard="+shard+"/3"), r.Command)
	}
	require.NoError(t, os.MkdirAll("2/healthy/2", 0o700))
	require.NoError(t, os.WriteFile("2/healthy/2/broken.evidence.json", nil, 0o600))

	saved, err := os.ReadFile("3/report.json")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile("3/report.json", append([]byte("\ufeff"), saved...), 0o600))

	merged, status, _ := reportOf(t, "report 3 1 2 --out merged")
	assert.Equal(t, 3, status)
	assert.Equal(t, whole.Scenarios, merged.Scenarios)
	assert.Equal(t, whole.Command, merged.Command)
	assert.Equal(t, whole.Inputs, merged.Inputs)
	assert.FileExists(t, filepath.Join("merged", "healthy", "2", "broken.evidence.json"))

	_, status, stderr := reportOf(t, "report 1 3 absent --out merged")
	assert.Equal(t, 1, status)
	assert.Contains(t, stderr, "shard 2/3 is missing")

	require.NoError(t, os.RemoveAll("2"))
	reportOf(t, run+" --durable=false --shard 2/3 --out 2")
	for line, want := range map[string]string{"report 1 2 3": "from different runs", "report 1 --out 1": "cannot be --out too"} {
		_, status, stderr = reportOf(t, line)
		assert.Equal(t, 2, status)
		assert.Contains(t, stderr, want)
	}
}

func TestFixesAreCompletedFromTheScenario(t *testing.T) {
	_, stdout, _ := withDeadEngine(t, nil, "__complete", "run", "vxlan-blocked", "--fix", "open-t")
	assert.Regexp(t, "^open-tcp-port\t.*\n:0\n$", stdout)
}

func TestEveryCommandHasAnExample(t *testing.T) {
	for _, command := range newRootCommand().Commands() {
		assert.Contains(t, command.Example, "k3repro "+command.Name())
	}
}

func TestEveryCommandHasASummaryOfOneLine(t *testing.T) {
	for _, command := range newRootCommand().Commands() {
		assert.Regexp(t, `^[^\n]+[^.\n]$`, command.Short, command.Name())
	}
}
