// Package outdir tracks the files that k3repro writes in an output folder.
// A run replaces only those files, and keeps the earlier run until the new one has passed.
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

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/safetext"
)

const (
	// Previous holds the earlier run. The dot keeps it apart from the scenarios' folders.
	Previous     = "previous.run"
	inputsFolder = "inputs"
	kubeconfig   = "kubeconfig"
)

// ErrUntouched means that a run ended early and left an earlier run's results in place.
var ErrUntouched = errors.New("no cluster was started, so the earlier run stays in the output folder")

// Plan is what a run will write.
type Plan struct {
	// Files are known by name.
	Files []string
	// Trials are the folders in which trials write their evidence and logs.
	Trials []string
}

// Dir is the output folder of one run. It needs a Close.
type Dir struct {
	root              *os.Root
	plan              Plan
	earlier, previous storedRun
	// ledger is nil until the folder is taken.
	ledger *ledger
}

// Open makes the folder if there is none, and changes nothing in it. It fails if the plan
// would replace anything that k3repro did not write.
func Open(dir string, plan Plan) (*Dir, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, fmt.Errorf("cannot make the output folder: %w", err)
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, fmt.Errorf("cannot open the output folder: %w", err)
	}
	d := &Dir{root: root, plan: plan, earlier: readRun(root, "."), previous: readRun(root, Previous)}
	if obstacles := d.obstacles(); len(obstacles) > 0 {
		const message = "this run would replace these in the output folder %s:\n  %s\nMove them away, or choose another folder with --out"
		return nil, errors.Join(fmt.Errorf(message, dir, strings.Join(obstacles, "\n  ")), root.Close())
	}
	return d, nil
}

func (d *Dir) obstacles() (found []string) {
	files, folders := append([]string{ledgerFile}, d.plan.Files...), []string{inputsFolder}
	for _, trial := range d.plan.Trials {
		folders = append(folders, path.Join(trial, "logs"))
		for _, name := range lists.Filter(trialFiles, isEvidence) {
			files = append(files, path.Join(trial, name))
		}
	}
	if d.setsEarlierAside() {
		for _, file := range d.earlier.files {
			files = append(files, path.Join(Previous, file))
		}
	}
	for _, file := range files {
		folders = append(folders, path.Dir(file))
		if info, err := d.root.Lstat(file); err == nil && !d.earlier.wrote(file) && !d.previous.wrote(file) {
			found = append(found, file+" is "+describe(info.Mode()))
		}
	}
	for _, folder := range folders {
		for ; fs.ValidPath(folder) && folder != "."; folder = path.Dir(folder) {
			if info, err := d.root.Lstat(folder); err == nil && !info.IsDir() {
				found = append(found, folder+" is "+describe(info.Mode()))
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(found)))
}

func describe(mode fs.FileMode) string {
	switch {
	case mode.IsRegular():
		return "a file that k3repro did not write, or that was changed since"
	case mode.IsDir():
		return "a folder"
	case mode&fs.ModeSymlink != 0:
		return "a link"
	default:
		return "a pipe, a socket or a device"
	}
}

// HoldsResults reports whether the folder holds a run that started a cluster.
func (d *Dir) HoldsResults() bool { return d.earlier.hasResults() }

// Taken reports whether Take has been called.
func (d *Dir) Taken() bool { return d.ledger != nil }

// setsEarlierAside reports whether the earlier run moves to Previous. A failed run never replaces one that passed.
func (d *Dir) setsEarlierAside() bool {
	wouldLoseAPassedRun := d.previous.passed && !d.earlier.passed
	return d.earlier.hasResults() && !wouldLoseAPassedRun
}

// Take moves or removes the earlier run, so that no old file looks like a new one. It also makes the trials' folders.
func (d *Dir) Take() error {
	if err := d.take(); err != nil {
		return fmt.Errorf("cannot prepare the output folder %s: %w", d.root.Name(), err)
	}
	return nil
}

func (d *Dir) take() error {
	takeAway := d.root.Remove
	if d.setsEarlierAside() {
		if err := d.previous.clear(d.root, d.root.Remove); err != nil {
			return err
		}
		takeAway = func(file string) error {
			aside := path.Join(Previous, file)
			return errors.Join(d.root.MkdirAll(path.Dir(aside), 0o755), d.root.Rename(file, aside))
		}
	}
	if err := d.earlier.clear(d.root, takeAway); err != nil {
		return err
	}
	for _, trial := range d.plan.Trials {
		if err := d.root.MkdirAll(path.Join(trial, "logs"), 0o755); err != nil {
			return err
		}
	}
	d.ledger = &ledger{Sums: map[string]string{}, Unfinished: d.plan.Trials}
	d.ledger.Others = d.ledger.unlisted(d.root, ".")
	return d.save()
}

// Add writes a new file.
func (d *Dir) Add(file string, content []byte) error { return d.add(file, content, 0o644) }

func (d *Dir) add(file string, content []byte, mode fs.FileMode) error {
	if err := d.root.MkdirAll(path.Dir(file), 0o755); err != nil {
		return err
	}
	if err := writeNew(d.root, file, content, mode); err != nil {
		return err
	}
	d.ledger.add(file, content)
	return nil
}

// WriteNew writes a trial's file, at a path relative to the output folder. It never replaces a file.
func WriteNew(dir, file string, content []byte, mode fs.FileMode) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	return errors.Join(writeNew(root, file, content, mode), root.Close())
}

func writeNew(root *os.Root, file string, content []byte, mode fs.FileMode) error {
	created, err := root.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = created.Write(content)
	if err = errors.Join(err, created.Close()); err != nil {
		_ = root.Remove(file) // A partial file must not look complete.
	}
	return err
}

// AddInput saves a masked copy of a file that was run, under a name that no other file has, and returns its path.
// Only its owner may read the copy, since the file itself may be private.
func (d *Dir) AddInput(name string, content []byte) (string, error) {
	extension := path.Ext(name)
	stem := path.Join(inputsFolder, strings.TrimSuffix(path.Base(name), extension))
	file := stem + extension
	for n := 2; d.exists(file); n++ {
		file = fmt.Sprintf("%s-%d%s", stem, n, extension)
	}
	return file, errors.Join(d.add(file, []byte(safetext.Mask(string(content))), 0o600), d.save())
}

func (d *Dir) exists(file string) bool {
	_, err := d.root.Lstat(file)
	return err == nil
}

// Shareable lists the files under a folder of another run's output, except a kept cluster's kubeconfig.
func Shareable(output fs.FS, folder string) (files []string) {
	// A folder that cannot be listed is skipped.
	_ = fs.WalkDir(output, folder, func(name string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.Type().IsRegular() && entry.Name() != kubeconfig {
			files = append(files, name)
		}
		return nil
	})
	return files
}

// Close adds the trials' files to the ledger. If the run passed, it removes the earlier run.
func (d *Dir) Close(passed bool) (err error) {
	defer func() { err = errors.Join(err, d.root.Close()) }()
	if !d.Taken() {
		return nil
	}
	for _, file := range d.ledger.unlisted(d.root, ".") {
		if content, isRead := readRegular(d.root, file); isRead {
			d.ledger.add(file, content)
		}
	}
	for _, trial := range d.plan.Trials {
		removeEmpty(d.root, path.Join(trial, "logs"))
	}
	d.ledger.Unfinished, d.ledger.Others = nil, nil
	if err := d.save(); err != nil || !passed {
		return err
	}
	return readRun(d.root, Previous).clear(d.root, d.root.Remove)
}

func (d *Dir) save() error {
	data, err := json.Marshal(d.ledger)
	if err != nil {
		return err
	}
	return d.root.WriteFile(ledgerFile, data, 0o644)
}
