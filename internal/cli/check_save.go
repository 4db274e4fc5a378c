package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/k3repro/k3repro/internal/gather/saved"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// toStdout is the name that stands for standard output.
const toStdout = "-"

// checkSaveTarget allows a new file, an empty one, and evidence that was saved before.
func checkSaveTarget(path string) error {
	if path == toStdout {
		return nil
	}
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case info.IsDir():
		return fmt.Errorf("%s is a folder", path)
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is a link, a device or a pipe, which is never replaced; give a file, or - for standard output", path)
	case info.Mode().Perm()&0o200 == 0:
		return fmt.Errorf("%s is read-only", path)
	case info.Size() > 0 && !holdsEvidence(path):
		return fmt.Errorf("%s exists and is not saved evidence, so it is not replaced", path)
	}
	trial, err := os.CreateTemp(filepath.Dir(path), ".k3repro-")
	if err != nil {
		return fmt.Errorf("cannot write in %s: %w", filepath.Dir(path), errors.Unwrap(err))
	}
	return errors.Join(trial.Close(), os.Remove(trial.Name()))
}

func holdsEvidence(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	_, err = saved.Load(file)
	return err == nil
}

// saveEvidence does not put the evidence of a check that tried nothing in the place of an earlier one's.
func saveEvidence(path string, ev *evidence.Evidence, stdout io.Writer) error {
	if path == toStdout {
		return saved.Write(stdout, ev)
	}
	// The file may have come since the check began.
	if err := checkSaveTarget(path); err != nil {
		return fmt.Errorf("--save: %w", err)
	}
	if info, err := os.Stat(path); err == nil && info.Size() > 0 && !triedAnything(ev.Sweep) {
		return fmt.Errorf("--save: %s is kept as it was, since this check could try nothing", path)
	}
	return saved.Save(path, ev)
}
