package e2e

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/internal/lab/engine"
	"github.com/k3repro/k3repro/pkg/result"
)

// patience covers a wait for a stage on a busy machine.
const patience = 5 * time.Minute

// user runs the binary from an empty folder, with a cache of their own, so
// that their `clean` can touch nothing of another test's or of the developer's.
type user struct {
	t          testing.TB
	dir, cache string
	env        []string
	// enter puts a program where the engine's ports are.
	enter []string
}

// newUser has the tests' engine as their Docker.
func newUser(t testing.TB) *user {
	u := newUserWithoutDocker(t)
	_, u.enter = lab.Commands()
	u.env = append(u.env, "DOCKER_HOST="+os.Getenv("DOCKER_HOST"))
	return u
}

// newUserWithoutDocker finds what the tests found: Docker, or else the need for a private engine.
func newUserWithoutDocker(t testing.TB) *user {
	u := &user{t: t, dir: t.TempDir(), cache: t.TempDir()}
	u.env = append(slices.Clone(userEnv), "K3REPRO_CACHE_DIR="+u.cache, "KUBECONFIG="+filepath.Join(u.dir, "users-kubeconfig"))
	images, err := engine.CachePath("images")
	require.NoError(t, err)
	require.NoError(t, os.Symlink(images, filepath.Join(u.cache, "images")))
	t.Cleanup(func() {
		u.succeed("clean", "--kept")
		require.NoFileExists(t, filepath.Join(u.dir, "users-kubeconfig"))
	})
	return u
}

func (u *user) program(words ...string) *exec.Cmd {
	words = slices.Concat(u.enter, words)
	command := exec.Command(words[0], words[1:]...)
	command.Dir, command.Env = u.dir, u.env
	// A group of its own, as a terminal would give it.
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return command
}

func (u *user) command(args ...string) *exec.Cmd {
	if args[0] == "run" && image != "" && !slices.Contains(args, "--image") {
		args = append(args, "--image", image)
	}
	return u.program(append([]string{binary}, args...)...)
}

// output is a buffer that may be read while it is written.
type output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(data)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

type process struct {
	t              testing.TB
	pid            int
	stdout, stderr output
	done           chan struct{}
	status         int
}

func (u *user) start(command *exec.Cmd) *process {
	u.t.Helper()
	p := &process{t: u.t, done: make(chan struct{})}
	command.Stdout, command.Stderr = &p.stdout, &p.stderr
	require.NoError(u.t, command.Start())
	p.pid = command.Process.Pid
	go func() {
		defer close(p.done)
		if exit, ok := errors.AsType[*exec.ExitError](command.Wait()); ok {
			p.status = exit.ExitCode()
		}
	}()
	u.t.Cleanup(func() {
		if !p.hasEnded() {
			p.signal(syscall.SIGTERM)
			<-p.done
		}
	})
	return p
}

// startRun takes a place among the tests' clusters, and a turn to boot, which
// it gives up when the first cluster is healthy.
func (u *user) startRun(command *exec.Cmd) *process {
	u.t.Helper()
	require.NoError(u.t, lab.Clusters.Acquire(u.t.Context(), 1))
	require.NoError(u.t, lab.Boots.Acquire(u.t.Context(), 1))
	p := u.start(command)
	go func() {
		p.printsSoon(" healthy ")
		lab.Boots.Release(1)
		<-p.done
		lab.Clusters.Release(1)
	}()
	return p
}

func (u *user) finish(command *exec.Cmd) *process { return u.start(command).wait() }

// succeed runs k3repro and returns its output.
func (u *user) succeed(args ...string) string {
	u.t.Helper()
	p := u.finish(u.command(args...))
	require.Zero(u.t, p.status, p.all())
	return p.stdout.String()
}

func (u *user) write(name, text string) {
	u.t.Helper()
	require.NoError(u.t, os.WriteFile(filepath.Join(u.dir, name), []byte(text), 0o600))
}

func (u *user) report(out string) (report result.Report) {
	u.t.Helper()
	data, err := os.ReadFile(filepath.Join(u.dir, out, "report.json"))
	require.NoError(u.t, err)
	require.NoError(u.t, json.Unmarshal(data, &report))
	return report
}

func (p *process) all() string { return p.stdout.String() + p.stderr.String() }

func (p *process) hasEnded() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *process) wait() *process {
	<-p.done
	return p
}

func (p *process) printsSoon(text string) bool {
	for ticks, limit := time.Tick(50*time.Millisecond), time.After(patience); !strings.Contains(p.stdout.String(), text); {
		select {
		case <-ticks:
		case <-limit:
			return false
		case <-p.done:
			return strings.Contains(p.stdout.String(), text)
		}
	}
	return true
}

func (p *process) await(text string) {
	p.t.Helper()
	require.True(p.t, p.printsSoon(text), "%q was not printed:\n%s", text, p.all())
}

// signal reaches the whole group, as Ctrl-C does.
func (p *process) signal(signal syscall.Signal) {
	require.NoError(p.t, syscall.Kill(-p.pid, signal))
}
