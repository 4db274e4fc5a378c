package outdir

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/pkg/result"
)

const ledgerFile = ".k3repro-files"

// trialFiles are the patterns of what a trial writes in its own folder.
var trialFiles = []string{
	"healthy.evidence.json", "broken.evidence.json", "after.evidence.json", "rollback.evidence.json", kubeconfig, "logs/*.log",
}

// ledger lists what a run wrote. Its paths are within the run's folder, with forward slashes.
type ledger struct {
	Files []string `json:"files"`
	// Sums are checksums by file. A file that was edited counts as the user's. A ledger may have no sums.
	Sums map[string]string `json:"sums,omitempty"`
	// Unfinished are the folders of trials whose files are not listed yet.
	Unfinished []string `json:"unfinished,omitempty"`
	// Others are the user's files that were in those folders before the run.
	Others []string `json:"others,omitempty"`
}

func (l *ledger) add(file string, content []byte) {
	l.Files, l.Sums[file] = append(l.Files, file), sum(content)
}

func sum(content []byte) string { return fmt.Sprintf("%x", sha256.Sum256(content)) }

// unlisted finds what the unfinished trials have written.
func (l *ledger) unlisted(root *os.Root, folder string) (files []string) {
	tree, _ := fs.Sub(root.FS(), folder) // The folder's name is valid.
	for _, trial := range l.Unfinished {
		for _, pattern := range trialFiles {
			found, _ := fs.Glob(tree, path.Join(trial, pattern)) // A bad pattern names nothing.
			files = append(files, found...)
		}
	}
	return slices.DeleteFunc(files, func(file string) bool { return slices.Contains(l.Others, file) })
}

// storedRun is what an earlier run left in a folder.
type storedRun struct {
	folder string
	// files are the files that it wrote and nobody has edited, including its ledger.
	files []string
	// trials are the folders that it may have left empty.
	trials []string
	passed bool
}

func readRun(root *os.Root, folder string) storedRun {
	var l ledger
	var report result.Report
	if !readJSON(root, path.Join(folder, ledgerFile), &l) {
		return storedRun{folder: folder}
	}
	passed := readJSON(root, path.Join(folder, "report.json"), &report) && report.Passed()
	run := storedRun{folder: folder, trials: l.Unfinished, passed: passed}
	for _, file := range slices.Compact(slices.Sorted(slices.Values(append(l.Files, l.unlisted(root, folder)...)))) {
		if !fs.ValidPath(file) || file == ledgerFile {
			continue
		}
		content, isRegular := readRegular(root, path.Join(folder, file))
		want, hasSum := l.Sums[file]
		if wasEdited := hasSum && want != sum(content); isRegular && !wasEdited {
			run.files = append(run.files, file)
		}
	}
	run.files = append(run.files, ledgerFile) // The ledger is removed last, so it is still there if a removal fails.
	return run
}

// hasResults is false for a run that never started a cluster.
func (r storedRun) hasResults() bool {
	isLog := func(file string) bool { return path.Base(path.Dir(file)) == "logs" }
	return r.passed || slices.ContainsFunc(r.files, isLog) || slices.ContainsFunc(r.files, isEvidence)
}

func isEvidence(file string) bool { return strings.HasSuffix(file, ".evidence.json") }

func (r storedRun) wrote(file string) bool {
	return slices.ContainsFunc(r.files, func(own string) bool { return path.Join(r.folder, own) == file })
}

// clear calls takeAway to move or delete each file, and removes the folders that are then empty.
func (r storedRun) clear(root *os.Root, takeAway func(file string) error) error {
	for _, file := range r.files {
		if err := takeAway(path.Join(r.folder, file)); err != nil {
			return err
		}
		removeEmpty(root, path.Join(r.folder, path.Dir(file)))
	}
	for _, trial := range r.trials {
		removeEmpty(root, path.Join(r.folder, trial, "logs"))
	}
	return nil
}

// removeEmpty removes a folder and its parents, if they are empty.
func removeEmpty(root *os.Root, folder string) {
	for ; fs.ValidPath(folder) && folder != "."; folder = path.Dir(folder) {
		if info, err := root.Lstat(folder); err == nil && info.IsDir() {
			_ = root.Remove(folder) // This fails, as intended, if the folder is not empty.
		}
	}
}

// readRegular reads a regular file. It never opens a link, a pipe or a device.
func readRegular(root *os.Root, file string) (content []byte, isRead bool) {
	if info, err := root.Lstat(file); err != nil || !info.Mode().IsRegular() {
		return nil, false
	}
	content, err := root.ReadFile(file)
	return content, err == nil
}

func readJSON(root *os.Root, file string, into any) bool {
	content, isRead := readRegular(root, file)
	return isRead && json.Unmarshal(content, into) == nil
}
