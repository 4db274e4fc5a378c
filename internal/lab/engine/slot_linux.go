package engine

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/k3repro/k3repro/internal/lab/poll"
)

// slot is the folder of one private engine. It outlasts the engine so that
// images are loaded once. Runs at the same time take different slots.
type slot struct {
	dir  string
	lock *os.File
}

const (
	// pidFile is left behind by a run that was killed.
	pidFile = "pid"
	// keptPipe keeps an engine up after its run, until something opens the pipe.
	keptPipe = "kept"
)

var errSlotTaken = errors.New("the engine is in use")

func claimSlot() (*slot, error) {
	root, err := CachePath("engines")
	if err != nil {
		return nil, err
	}
	for i := 0; ; i++ {
		s := &slot{dir: filepath.Join(root, strconv.Itoa(i))}
		if err := s.claim(); !errors.Is(err, errSlotTaken) {
			return s, err
		}
	}
}

func (s *slot) claim() (err error) {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	if s.lock, err = os.OpenFile(s.path("lock"), os.O_CREATE|os.O_RDWR, 0o600); err != nil {
		return err
	}
	if err := unix.Flock(int(s.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		s.lock.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return errSlotTaken
		}
		return err
	}
	return os.RemoveAll(s.path(keptPipe))
}

// release gives up a slot whose engine has ended.
func (s *slot) release() error {
	defer s.lock.Close()
	if err := s.removeCgroups(); err != nil {
		return err
	}
	if left, _ := os.ReadDir(s.path("data/containers")); len(left) > 0 {
		return nil // The pid file stays, so that clean looks here.
	}
	return os.RemoveAll(s.path(pidFile))
}

func (s *slot) path(name string) string { return filepath.Join(s.dir, name) }

func (s *slot) isKept() bool {
	_, err := os.Stat(s.path(keptPipe))
	return err == nil
}

func (s *slot) logTail() string {
	log, _ := os.ReadFile(s.path("dockerd.log")) // No log is an empty tail.
	lines := strings.Split(strings.TrimSpace(string(log)), "\n")
	return strings.Join(lines[max(0, len(lines)-5):], "\n")
}

// cgroupName is relative, so that containers stay beneath the caller's cgroup.
func (s *slot) cgroupName() string {
	sum := sha256.Sum256([]byte(s.dir))
	return fmt.Sprintf("k3repro-%x", sum[:4])
}

// removeCgroups removes the empty folders that an engine leaves.
func (s *slot) removeCgroups() error {
	name := s.cgroupName()
	var folders []string
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, _ error) error {
		// Errors are other programs' cgroups vanishing under the walk.
		if entry != nil && entry.IsDir() && strings.Contains(path+"/", "/"+name+"/") {
			folders = append(folders, path)
		}
		return nil
	})
	for _, folder := range slices.Backward(folders) {
		if err := os.Remove(folder); err != nil && !errors.Is(err, os.ErrNotExist) {
			return fmt.Errorf("cannot remove the private engine's cgroup: %w", err)
		}
	}
	return nil
}

func cleanPrivate(ctx context.Context, removeKept bool) (Cleaned, error) {
	var cleaned Cleaned
	root, err := CachePath("engines")
	if err != nil {
		return cleaned, err
	}
	entries, err := os.ReadDir(root)
	if errors.Is(err, os.ErrNotExist) {
		return cleaned, nil
	}
	for _, entry := range entries {
		swept, slotErr := (&slot{dir: filepath.Join(root, entry.Name())}).clean(ctx, removeKept)
		cleaned.add(swept)
		err = errors.Join(err, slotErr)
	}
	return cleaned, err
}

func (s *slot) clean(ctx context.Context, removeKept bool) (Cleaned, error) {
	text, err := os.ReadFile(s.path(pidFile))
	if errors.Is(err, os.ErrNotExist) {
		return Cleaned{}, nil
	}
	switch err := s.claim(); {
	case errors.Is(err, errSlotTaken):
		pid, _ := strconv.Atoi(string(text)) // With no pid, nothing answers below.
		return s.cleanTaken(ctx, pid, removeKept)
	case err != nil:
		return Cleaned{}, err
	}
	// Only an engine can remove a killed run's containers from its storage.
	p, err := s.start(ctx)
	if err != nil {
		return Cleaned{}, err
	}
	cleaned, err := sweepEngine(ctx, p.process.Pid, true)
	return cleaned, errors.Join(err, p.stop())
}

// cleanTaken cleans a slot whose engine runs: for a run, for a kept cluster, or to shut down.
func (s *slot) cleanTaken(ctx context.Context, pid int, removeKept bool) (Cleaned, error) {
	const shutdownLimit = 30 * time.Second
	cleaned, err := sweepEngine(ctx, pid, removeKept)
	if err != nil {
		// The engine of a run that was just killed is on its way out.
		if poll.Until(ctx, shutdownLimit, s.claim) != nil {
			return cleaned, err
		}
		s.lock.Close()
		return s.clean(ctx, removeKept)
	}
	if len(cleaned.Kept)+len(cleaned.Running) > 0 {
		return cleaned, nil
	}
	// This opens only if the engine's run has ended and it waits on the pipe.
	pipe, err := os.OpenFile(s.path(keptPipe), os.O_WRONLY|unix.O_NONBLOCK, 0)
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ENXIO) {
		return cleaned, nil
	} else if err != nil {
		return cleaned, err
	}
	pipe.Close()
	if err := poll.Until(ctx, shutdownLimit, s.claim); err != nil {
		return cleaned, fmt.Errorf("a kept engine did not stop: %w", err)
	}
	return cleaned, s.release()
}

func sweepEngine(ctx context.Context, pid int, removeKept bool) (Cleaned, error) {
	docker, err := clientOf(pid)
	if err != nil {
		return Cleaned{}, err
	}
	defer docker.Close()
	return sweep(ctx, docker, removeKept)
}
