package cluster

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/k3repro/k3repro/internal/lab/poll"
)

// What supervisor.sh says on a plain node, and the scripts in hostfiles on a host node.
const (
	supervisorStarts = "k3repro supervisor: starting k3s"
	supervisorDeath  = "k3repro supervisor: k3s died with status "
	supervisorStop   = "k3repro supervisor: k3s was stopped"
	supervisorBooted = "k3repro supervisor: booted"
	supervisorFetch  = "k3repro supervisor: fetch "
)

// Log is all that a machine has printed, and what that says of its k3s process.
type Log struct {
	mu    sync.Mutex
	text  []byte
	state processState
	// wanted is told of each release of k3s that the machine asks for. It must not block.
	wanted func(release string)
}

type processState struct {
	// starts counts all starts, and asked those at a boot or on request.
	starts, asked int
	running       bool
	// deaths counts those since the last start that was asked for.
	deaths     int
	lastStatus int
	started    time.Time
	// lastLife is how long k3s ran before it last died.
	lastLife time.Duration
	// lastWords are the log's end at that death. Later lines are the next start's.
	lastWords string
	// losesLease is set once the running k3s has lost a leader's lease, and lostLease if that is why it last died.
	losesLease, lostLease bool
	// unknownKey is a key of config.yaml that k3s did not know at its last start.
	unknownKey string
}

// stream gathers one of a container's two streams into whole lines.
type stream struct {
	log     *Log
	partial []byte
}

func (s *stream) Write(data []byte) (int, error) {
	s.partial = append(s.partial, data...)
	whole := bytes.LastIndexByte(s.partial, '\n') + 1
	for line := range bytes.Lines(s.partial[:whole]) {
		s.log.addLine(line, time.Now())
	}
	s.partial = append(s.partial[:0], s.partial[whole:]...)
	return len(data), nil
}

func (l *Log) addLine(line []byte, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text = append(l.text, line...)
	if rest, starts := bytes.CutPrefix(line, []byte(supervisorStarts)); starts {
		if afterDeath := !l.state.running && l.state.deaths > 0; !afterDeath || bytes.Contains(rest, []byte("on request")) {
			l.state.asked++
			l.state.deaths = 0
		}
		l.state.starts++
		l.state.running, l.state.started = true, now
		l.state.losesLease, l.state.unknownKey = false, ""
	} else if status, died := bytes.CutPrefix(line, []byte(supervisorDeath)); died {
		l.state.running = false
		l.state.deaths++
		l.state.lastWords = tail(l.text)
		l.state.lastLife = now.Sub(l.state.started)
		l.state.lastStatus, _ = strconv.Atoi(string(bytes.TrimSpace(status))) // The shell prints a number.
		l.state.lostLease = l.state.losesLease
	} else if bytes.HasPrefix(line, []byte(supervisorStop)) {
		l.state.running, l.state.deaths = false, 0
	} else if bytes.HasPrefix(line, []byte(supervisorBooted)) {
		l.state.asked++ // A host node has booted even if a fix has disabled k3s.
	} else if release, wanted := bytes.CutPrefix(line, []byte(supervisorFetch)); wanted {
		l.wanted(string(bytes.TrimSpace(release)))
	} else if bytes.Contains(line, []byte("eaderelection lost")) { // Its first letter differs between components.
		l.state.losesLease = true
	} else if bytes.Contains(line, []byte("flag ")) {
		if match := unknownKey.FindSubmatch(line); match != nil {
			l.state.unknownKey = string(match[1]) + string(match[2])
		}
	}
}

// ForgetDeaths is for a node that has proved healthy since.
func (l *Log) ForgetDeaths() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.state.deaths = 0
}

// poweredOff forgets deaths, since the next start is a boot.
func (l *Log) poweredOff() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.state.running, l.state.deaths = false, 0
}

func (l *Log) process() processState {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state
}

// Text is whole lines. It only ever grows at its end, and must not be changed.
func (l *Log) Text() []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text[:len(l.text):len(l.text)]
}

// Tail is the last lines, indented to follow an error.
func (l *Log) Tail() string { return tail(l.Text()) }

var errorLine = regexp.MustCompile(`(?i)^[EF]\d{4} |level=(error|fatal)|^(error|panic|fatal)\b`)

// tail gives the last lines, after the last errors before them: a component's
// reason for ending is soon buried by the others shutting down.
func tail(text []byte) string {
	const lastLines, earlierErrors, searched = 6, 4, 32 << 10
	lines := strings.Split(strings.TrimSpace(string(text[max(0, len(text)-searched):])), "\n")
	split := max(0, len(lines)-lastLines)
	errors := slices.DeleteFunc(slices.Clone(lines[:split]), func(line string) bool { return !errorLine.MatchString(line) })
	shown := errors[max(0, len(errors)-earlierErrors):]
	if len(shown) > 0 {
		shown = append(shown, "...")
	}
	return "\n    " + strings.Join(append(shown, lines[split:]...), "\n    ")
}

// followLog copies a container's output from its present boot until it stops.
func (c *Cluster) followLog(ctx context.Context, m *Machine) error {
	inspected, err := m.docker.ContainerInspect(ctx, m.Container)
	if err != nil {
		return err
	}
	output, err := m.docker.ContainerLogs(c.life, inspected.ID, container.LogsOptions{
		ShowStdout: true, ShowStderr: true, Follow: true, Since: sinceBoot(m, inspected.State),
	})
	if err != nil {
		return err
	}
	boot := m.boots.Load()
	c.workers.Go(func() {
		defer output.Close()
		_, _ = stdcopy.StdCopy(&stream{log: m.Log}, &stream{log: m.Log}, output) // It ends with the container.
		c.actAsFirmware(c.life, m, boot)
	})
	return nil
}

// sinceBoot is the end of the boot before, since Docker stamps a start after the first output.
func sinceBoot(m *Machine, state *container.State) string {
	if m.boots.Add(1) == 1 {
		return ""
	}
	return state.FinishedAt
}

// K3sStaysUp is false while k3s is down, and while it dies each time that it is started.
func (m *Machine) K3sStaysUp() bool { return m.Up() && m.Log.process().staysUp(m.Role, time.Now()) }

// staysUp takes a crash loop to be over once k3s has run for twice as long as it
// last did, so a slow machine cannot make the loop look like a recovery.
func (p processState) staysUp(role Role, now time.Time) bool {
	const longestStart = 2 * time.Minute
	// One death is no loop if k3s was told to end, or on an agent, which dies once
	// in the normal course of a change of range and then starts with the new one.
	failedToStart := role == Server && p.lastStatus != 0 && p.lastStatus < 128
	diesAgain := p.deaths > 1 || p.deaths == 1 && failedToStart
	// A server that loses its lease exits by design. That tells of etcd, and is over when etcd is well again.
	looping := diesAgain && p.lastLife < longestStart && !p.lostLease
	return p.running && (!looping || now.Sub(p.started) > 2*p.lastLife+5*time.Second)
}

// DiedLately reports whether k3s has ended by itself in the last minute.
func (m *Machine) DiedLately() bool {
	p := m.Log.process()
	return p.deaths > 0 && (!p.running || time.Since(p.started) < time.Minute)
}

// Restarted is when k3s last started again. It is the zero time while k3s is in its first life.
func (m *Machine) Restarted() (at time.Time) {
	if p := m.Log.process(); p.starts > 1 {
		return p.started
	}
	return at
}

// DeathError is k3s ending by itself.
type DeathError struct {
	Node   *Machine
	Status int
	tail   string
}

func (e *DeathError) Error() string {
	return fmt.Sprintf("k3s on %s died with status %d; its log ends:%s", e.Node.Name, e.Status, e.tail)
}

// Death is the last death of k3s since it was last started on purpose, or nil.
func (m *Machine) Death() *DeathError {
	if p := m.Log.process(); p.deaths > 0 {
		return &DeathError{Node: m, Status: p.lastStatus, tail: p.lastWords}
	}
	return nil
}

// FailedToBoot is the death of a k3s that has died twice. It is known to lose a
// race at its first start now and then, which systemd hides.
func (m *Machine) FailedToBoot() *DeathError {
	if m.Log.process().deaths < 2 {
		return nil
	}
	return m.Death()
}

// crashed is the death of a k3s that has not recovered from it.
func (m *Machine) crashed() *DeathError {
	if m.K3sStaysUp() {
		return nil
	}
	return m.Death()
}

// untilDeath ends, with a *DeathError as its cause, once deathOf gives one for any of the nodes.
func untilDeath(ctx context.Context, deathOf func(*Machine) *DeathError, nodes ...*Machine) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go poll.Every(ctx, poll.Interval, func() {
		for _, node := range nodes {
			if death := deathOf(node); death != nil {
				cancel(death)
			}
		}
	})
	return ctx, func() { cancel(nil) }
}
