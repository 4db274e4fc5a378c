package e2e

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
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
	// release gives up the room that was reserved.
	release func()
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
	u := &user{t: t, dir: t.TempDir(), cache: t.TempDir(), release: func() {}}
	u.env = append(slices.Clone(userEnv), "K3REPRO_CACHE_DIR="+u.cache, "KUBECONFIG="+filepath.Join(u.dir, "users-kubeconfig"))
	images, err := engine.CachePath("images")
	require.NoError(t, err)
	require.NoError(t, os.Symlink(images, filepath.Join(u.cache, "images")))
	t.Cleanup(func() {
		defer u.release()
		u.succeed("clean", "--kept")
		require.NoFileExists(t, filepath.Join(u.dir, "users-kubeconfig"))
	})
	return u
}

func (u *user) program(words ...string) *exec.Cmd {
	words = slices.Concat(u.enter, words)
	command := exec.Command(words[0], words[1:]...) //nolint:noctx // Cleanup runs programs too, and ends those that are left.
	command.Dir, command.Env = u.dir, u.env
	// A group of its own, as a terminal would give it.
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return command
}

func (u *user) command(args ...string) *exec.Cmd {
	if args[0] == "run" && image != "" && !slices.Contains(args, "--image") {
		args = append(args, "--image", image)
	}
	if args[0] == "run" && testing.Short() {
		args = append(args, "--durable=false")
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
	// peakMemory is in bytes.
	peakMemory int64
}

// children are all the processes that tests have started.
var children sync.Map

// endChildrenOnInterrupt is needed because Ctrl-C does not reach their groups, and skips the tests' cleanup.
var endChildrenOnInterrupt = sync.OnceFunc(func() {
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-interrupts
		for child := range children.Range {
			if p := child.(*process); !p.hasEnded() {
				_ = syscall.Kill(-p.pid, syscall.SIGTERM) // It fails only if the process has just ended.
			}
		}
		os.Exit(130)
	}()
})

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
		if p.peakMemory = command.ProcessState.SysUsage().(*syscall.Rusage).Maxrss; runtime.GOOS == "linux" {
			p.peakMemory *= 1024
		}
	}()
	endChildrenOnInterrupt()
	children.Store(p, true)
	u.t.Cleanup(func() {
		if !p.hasEnded() {
			p.signal(syscall.SIGTERM)
			<-p.done
		}
	})
	return p
}

// startRun waits for room, if its test has none yet, and for a turn to boot,
// which it gives up when the first cluster is healthy.
func (u *user) startRun(command *exec.Cmd) *process {
	u.t.Helper()
	if !holdsRoom(u.t) {
		u.reserve(engine.Size{Servers: 1, Agents: 1})
	}
	require.NoError(u.t, lab.Boots.Acquire(u.t.Context(), 1))
	started := make(chan *process, 1)
	defer close(started) // Also if the program cannot be started.
	go func() {
		defer lab.Boots.Release(1)
		if p := <-started; p != nil {
			p.printsSoon(" healthy ")
		}
	}()
	p := u.start(command)
	started <- p
	return p
}

// rooms are the names of the tests that hold room on the engine.
var rooms sync.Map

// reserve waits for room for all the nodes that a test will have at once, kept ones too, and holds it
// until the test ends. A test queues only once, before it starts anything: the queue can be as long
// as the whole suite, and tests that held room while they waited for more could block each other.
func (u *user) reserve(size engine.Size) {
	u.t.Helper()
	require.False(u.t, holdsRoom(u.t), "reserve all the room at once")
	release, err := lab.Reserve(u.t.Context(), size)
	require.NoError(u.t, err)
	rooms.Store(u.t.Name(), true)
	u.release = func() {
		rooms.Delete(u.t.Name())
		release()
	}
}

// holdsRoom reports whether a test, or one that it is part of, has reserved room.
func holdsRoom(t testing.TB) bool {
	for name := t.Name(); name != "."; name = path.Dir(name) {
		if _, holds := rooms.Load(name); holds {
			return true
		}
	}
	return false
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
	file := filepath.Join(u.dir, name)
	require.NoError(u.t, os.MkdirAll(filepath.Dir(file), 0o700))
	require.NoError(u.t, os.WriteFile(file, []byte(text), 0o600))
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

// underWay matches the progress lines of stages that have not ended.
var underWay = regexp.MustCompile(`(?m)^\.\.\. .*$`)

// hasPrinted leaves those lines out, so a stage's name counts only once the stage has ended.
func (p *process) hasPrinted(text string) bool {
	return strings.Contains(underWay.ReplaceAllString(p.stdout.String(), ""), text)
}

func (p *process) printsSoon(text string) bool {
	for ticks, limit := time.Tick(50*time.Millisecond), time.After(patience); !p.hasPrinted(text); {
		select {
		case <-ticks:
		case <-limit:
			return false
		case <-p.done:
			return p.hasPrinted(text)
		}
	}
	return true
}

func (p *process) await(text string) {
	p.t.Helper()
	require.True(p.t, p.printsSoon(text), "%q was not printed:\n%s", text, p.all())
}

// signal reaches the whole group, as Ctrl-C does.
func (p *process) signal(which syscall.Signal) {
	require.NoError(p.t, syscall.Kill(-p.pid, which))
}
