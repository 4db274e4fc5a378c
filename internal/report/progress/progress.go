// Package progress prints a line for each stage as it ends. On a terminal it
// also shows, beneath those, the stages that are under way.
package progress

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/k3repro/k3repro/internal/text/colour"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/pkg/result"
)

// Printer may be used from several goroutines.
type Printer struct {
	out        io.Writer
	terminal   *os.File
	labelWidth int
	done       chan struct{}

	mu     sync.Mutex
	active []activity
	// drawn counts the lines that the next write must erase.
	drawn int
}

type activity struct {
	label   string
	stage   result.StageName
	started time.Time
}

// mark is four columns wide.
func (p *Printer) mark(status result.StageStatus) string {
	switch palette := colour.For(p.out); status {
	case result.StagePassed:
		return palette.Good("ok") + "  "
	case result.StageNotChecked:
		return palette.Warn("skip")
	default:
		return palette.Bad("FAIL")
	}
}

// New makes a printer whose labels are at most labelWidth long. It needs a Close.
func New(out io.Writer, labelWidth int) *Printer {
	p := &Printer{out: out, labelWidth: labelWidth, done: make(chan struct{})}
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		p.terminal = file
		go p.animate()
	}
	return p
}

func (p *Printer) animate() {
	ticker := time.NewTicker(500 * time.Millisecond)
	defer ticker.Stop()
	for {
		select {
		case <-p.done:
			return
		case <-ticker.C:
			p.update(func() string { return "" })
		}
	}
}

// Close erases what is under way.
func (p *Printer) Close() {
	close(p.done)
	p.update(func() string {
		p.active = nil
		return ""
	})
}

// Notice prints something that the user should know.
func (p *Printer) Notice(message string) {
	p.update(func() string { return "note: " + safetext.Clean(message) + "\n" })
}

// Begin marks a stage as under way.
func (p *Printer) Begin(label string, stage result.StageName) {
	p.update(func() string {
		p.active = append(p.active, activity{label, stage, time.Now()})
		return ""
	})
}

// End prints a stage's line.
func (p *Printer) End(label string, stage result.Stage) {
	p.update(func() string {
		p.active = slices.DeleteFunc(p.active, func(a activity) bool { return a.label == label })
		detail, _, _ := strings.Cut(safetext.Clean(stage.Detail), "\n")
		return p.line(p.mark(stage.Status), label, stage.Name, stage.Duration, detail) + "\n"
	})
}

func (p *Printer) line(mark, label string, stage result.StageName, seconds result.Seconds, detail string) string {
	return strings.TrimSpace(fmt.Sprintf("%s %-*s  %-9s %5.1fs  %s", mark, p.labelWidth, label, stage, seconds, detail))
}

// update makes a change, and prints what it returns above the stages under way.
func (p *Printer) update(change func() string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var text strings.Builder
	if p.drawn > 0 {
		fmt.Fprintf(&text, "\x1b[%dA\r\x1b[J", p.drawn)
	}
	text.WriteString(change())
	if p.terminal != nil {
		width, _, err := term.GetSize(int(p.terminal.Fd()))
		for _, a := range p.active {
			line := p.line("... ", a.label, a.stage, result.SecondsOf(time.Since(a.started)), "")
			// A line that wraps could not be erased by counting lines.
			if err == nil && width > 1 && len(line) >= width {
				line = line[:width-1]
			}
			text.WriteString(line + "\n")
		}
		p.drawn = len(p.active)
	}
	if text.Len() > 0 {
		fmt.Fprint(p.out, text.String())
	}
}
