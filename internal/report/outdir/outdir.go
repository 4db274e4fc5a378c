// Package outdir keeps track of the files that k3repro writes in an output folder, so that
// the next run there can remove those and no others.
package outdir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
)

const (
	ledgerFile   = ".k3repro-files"
	inputsFolder = "inputs"
)

// trialFiles are what a trial writes, for a run that left no list of them.
var trialFiles = []string{
	"healthy.evidence.json", "broken.evidence.json", "after.evidence.json", "rollback.evidence.json", "kubeconfig", "logs/*.log",
}

// ledger names paths within the folder, with forward slashes.
type ledger struct {
	Files []string `json:"files"`
	// Unfinished are the folders of trials whose files are not listed yet.
	Unfinished []string `json:"unfinished,omitempty"`
}

// Dir is an output folder that one run has taken. It needs a Close.
type Dir struct {
	root   *os.Root
	ledger ledger
	// others are the files that were in the trials' folders already.
	others []string
}

// Take empties a folder of what an earlier run wrote there, and makes the folders of this run's trials.
// The files are those that this run will write outside them.
func Take(dir string, files, trials []string) (*Dir, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, fmt.Errorf("cannot make the output folder: %w", err)
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, fmt.Errorf("cannot open the output folder: %w", err)
	}
	d := &Dir{root: root, ledger: ledger{Files: files, Unfinished: trials}}
	if err := d.prepare(); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot prepare the output folder %s: %w", dir, err), root.Close())
	}
	return d, nil
}

func (d *Dir) prepare() error {
	if err := d.remove(d.earlier()); err != nil {
		return err
	}
	for _, trial := range d.ledger.Unfinished {
		if err := d.root.MkdirAll(path.Join(trial, "logs"), 0o755); err != nil {
			return err
		}
	}
	d.others = d.filesOfTrials()
	return d.save()
}

// earlier is the last run's ledger. For a release that wrote none, its report names its trials.
func (d *Dir) earlier() (l ledger) {
	if d.readJSON(ledgerFile, &l) {
		return l
	}
	var report struct {
		FormatVersion int
		Scenarios     []struct {
			Name  string
			Fixes []struct{ Name string }
		}
	}
	if !d.readJSON("report.json", &report) || report.FormatVersion == 0 || report.Scenarios == nil {
		return ledger{}
	}
	l.Files = []string{"report.json", "junit.xml", "report.md", "report.html"}
	for _, s := range report.Scenarios {
		l.Unfinished = append(l.Unfinished, s.Name, s.Name+"/[0-9]*")
		for _, fix := range s.Fixes {
			l.Unfinished = append(l.Unfinished, s.Name+"/"+fix.Name, s.Name+"/"+fix.Name+"/[0-9]*")
		}
	}
	return l
}

func (d *Dir) readJSON(name string, into any) bool {
	data, err := d.root.ReadFile(name)
	return err == nil && json.Unmarshal(data, into) == nil
}

func (d *Dir) remove(l ledger) error {
	for _, trial := range l.Unfinished {
		for _, pattern := range trialFiles {
			found, _ := fs.Glob(d.root.FS(), path.Join(trial, pattern)) // A bad pattern names nothing.
			l.Files = append(l.Files, found...)
		}
	}
	for _, file := range l.Files {
		if info, err := d.root.Lstat(file); err != nil || info.IsDir() {
			continue
		}
		if err := d.root.Remove(file); err != nil {
			return err
		}
	}
	for _, trial := range l.Unfinished {
		d.removeEmpty(path.Join(trial, "logs"))
	}
	for _, file := range l.Files {
		d.removeEmpty(path.Dir(file))
	}
	return nil
}

// removeEmpty removes a folder and those above it, as far as they hold nothing.
func (d *Dir) removeEmpty(folder string) {
	for ; fs.ValidPath(folder) && folder != "."; folder = path.Dir(folder) {
		if info, err := d.root.Lstat(folder); err == nil && info.IsDir() {
			_ = d.root.Remove(folder) // It fails for a folder that holds something, which is to stay.
		}
	}
}

// AddInput saves a copy of a file that was run, under a name that no other file has, and returns its path.
func (d *Dir) AddInput(name string, content []byte) (string, error) {
	if err := d.root.MkdirAll(inputsFolder, 0o755); err != nil {
		return "", err
	}
	extension := path.Ext(name)
	stem := path.Join(inputsFolder, strings.TrimSuffix(path.Base(name), extension))
	file := stem + extension
	for n := 2; d.exists(file); n++ {
		file = fmt.Sprintf("%s-%d%s", stem, n, extension)
	}
	d.ledger.Files = append(d.ledger.Files, file)
	return file, errors.Join(d.save(), d.root.WriteFile(file, content, 0o644))
}

func (d *Dir) exists(file string) bool {
	_, err := d.root.Lstat(file)
	return err == nil
}

// CopyTrial copies what one of this run's trials wrote in another output folder, but for a kept cluster's credentials.
func (d *Dir) CopyTrial(from fs.FS, trial string) error {
	for _, file := range filesUnder(from, trial) {
		if path.Base(file) == "kubeconfig" {
			continue
		}
		content, err := fs.ReadFile(from, file)
		if err != nil {
			return err
		}
		if err := errors.Join(d.root.MkdirAll(path.Dir(file), 0o755), d.root.WriteFile(file, content, 0o644)); err != nil {
			return err
		}
	}
	return nil
}

// Close lists the files that the trials wrote.
func (d *Dir) Close() error {
	for _, file := range d.filesOfTrials() {
		if !slices.Contains(d.others, file) {
			d.ledger.Files = append(d.ledger.Files, file)
		}
	}
	for _, trial := range d.ledger.Unfinished {
		d.removeEmpty(path.Join(trial, "logs"))
	}
	d.ledger.Unfinished = nil
	return errors.Join(d.save(), d.root.Close())
}

func (d *Dir) filesOfTrials() (files []string) {
	for _, trial := range d.ledger.Unfinished {
		files = append(files, filesUnder(d.root.FS(), trial)...)
	}
	return files
}

func filesUnder(tree fs.FS, folder string) (files []string) {
	// What cannot be listed is not known to be k3repro's.
	_ = fs.WalkDir(tree, folder, func(name string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.Type().IsRegular() {
			files = append(files, name)
		}
		return nil
	})
	return files
}

func (d *Dir) save() error {
	data, err := json.Marshal(d.ledger)
	if err != nil {
		return err
	}
	return d.root.WriteFile(ledgerFile, data, 0o644)
}
