package outdir

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func write(t *testing.T, dir, content string, files ...string) {
	t.Helper()
	for _, file := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, file)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, file), []byte(content), 0o600))
	}
}

// afterNextRun lists what a run that writes nothing leaves.
func afterNextRun(t *testing.T, dir string) (left []string) {
	t.Helper()
	d, err := Take(dir, nil, []string{"other"})
	require.NoError(t, err)
	require.NoError(t, d.Close())
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, err error) error {
		if name != "." && name != ledgerFile {
			left = append(left, name)
		}
		return err
	}))
	return left
}

func TestTheNextRunRemovesOnlyWhatWasWritten(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "mine", "notes.txt", "s/a/logs/before.log", "inputs/fix.yaml")
	d, err := Take(dir, []string{"report.json"}, []string{"s/a", "s/b", "s/never-ran"})
	require.NoError(t, err)
	copied, err := d.AddInput("some/where/fix.yaml", []byte("copy"))
	require.NoError(t, err)
	assert.Equal(t, "inputs/fix-2.yaml", copied)
	write(t, dir, "run", "report.json", "s/a/logs/server-0.log", "s/b/logs/server-0.log", "s/b/anything")
	require.NoError(t, d.Close())
	write(t, dir, "mine", "s/a/logs/after.log")

	assert.Equal(t, []string{
		"inputs", "inputs/fix.yaml", "notes.txt", "s", "s/a", "s/a/logs", "s/a/logs/after.log", "s/a/logs/before.log",
	}, afterNextRun(t, dir))
}

func TestAKilledRunsFilesAreRemoved(t *testing.T) {
	dir := t.TempDir()
	_, err := Take(dir, nil, []string{"s/a", "s/b"})
	require.NoError(t, err)
	write(t, dir, "", "s/a/broken.evidence.json", "s/a/mine.evidence.json")
	assert.Equal(t, []string{"s", "s/a", "s/a/mine.evidence.json"}, afterNextRun(t, dir))
}

func TestAFolderWithNoLedgerIsKnownByItsReport(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, `{"formatVersion": 1, "scenarios": [{"name": "s", "fixes": [{"name": "a"}]}]}`, "report.json")
	write(t, dir, "", "junit.xml", "s/a/2/after.evidence.json", "s/a/logs/server-0.log", "mine/kubeconfig")
	assert.Equal(t, []string{"mine", "mine/kubeconfig"}, afterNextRun(t, dir))

	another := t.TempDir()
	write(t, another, `{"tests": 3}`, "report.json", "junit.xml")
	assert.Equal(t, []string{"junit.xml", "report.json"}, afterNextRun(t, another))
}

func TestALedgerReachesNothingOutsideItsFolder(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, `{"files": ["../mine"], "unfinished": [".."]}`, "out/"+ledgerFile, "mine", "kubeconfig")
	afterNextRun(t, filepath.Join(dir, "out"))
	assert.FileExists(t, filepath.Join(dir, "mine"))
	assert.FileExists(t, filepath.Join(dir, "kubeconfig"))
}
