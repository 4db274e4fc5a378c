// Package progress shows how far each trial is. A terminal gets one row for
// each trial, which changes in place. Anything else gets plain lines.
package progress

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"golang.org/x/term"

	"github.com/k3repro/k3repro/internal/text/colour"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/pkg/result"
)

const (
	// reminderInterval is how often a plain line is printed for a stage that is still running.
	reminderInterval = 30 * time.Second

	markUnderWay = "... "
)

// Printer may be used from several goroutines.
type Printer struct {
	out        io.Writer
	labelWidth int
	// screen returns the terminal's size. It is nil for plain lines.
	screen func() (width, height int)
	now    func() time.Time
	done   chan struct{}

	mu   sync.Mutex
	rows []*row
	// drawn counts the lines that the next write must erase.
	drawn int
}

// row is the latest stage of one trial.
type row struct {
	label string
	// stage has no Status while it is under way. Its Detail is then what it waits for.
	stage result.Stage
	// nextLine is when a plain line is due.
	nextLine time.Time
}

func (r *row) hasEnded() bool { return r.stage.Status != "" }

// New makes a printer whose labels are at most labelWidth long. It needs a Close.
func New(out io.Writer, labelWidth int) *Printer {
	p := &Printer{out: out, labelWidth: labelWidth, screen: screenOf(out), now: time.Now, done: make(chan struct{})}
	go p.animate()
	return p
}

// Plain makes a Printer treat out as a file, even if it is a terminal. Every stage then keeps its own line.
func Plain(out io.Writer) io.Writer { return struct{ io.Writer }{out} }

func screenOf(out io.Writer) func() (width, height int) {
	file, isFile := out.(*os.File)
	if !isFile || !term.IsTerminal(int(file.Fd())) || os.Getenv("TERM") == "dumb" {
		return nil
	}
	return func() (width, height int) {
		width, height, err := term.GetSize(int(file.Fd()))
		if err != nil || width < 2 || height < 2 {
			return 80, 24
		}
		return width, height
	}
}

func (p *Printer) animate() {
	for ticks := time.Tick(500 * time.Millisecond); ; {
		select {
		case <-p.done:
			return
		case <-ticks:
			p.tick()
		}
	}
}

// tick draws a terminal's rows again, or prints the plain lines that are due.
func (p *Printer) tick() {
	p.update(func() string {
		var lines strings.Builder
		for _, r := range p.rows {
			if p.screen == nil && !r.hasEnded() && !p.now().Before(r.nextLine) {
				r.nextLine = p.now().Add(reminderInterval)
				lines.WriteString(p.line(r))
			}
		}
		return lines.String()
	})
}

// Close leaves each trial's last stage on a terminal, and erases what is under way.
func (p *Printer) Close() {
	close(p.done)
	p.update(func() string {
		lines := p.removeEnded(len(p.rows))
		p.rows = nil
		return lines
	})
}

// Notice prints something that the user should know.
func (p *Printer) Notice(message string) {
	p.update(func() string { return "note: " + safetext.Clean(message) + "\n" })
}

// Begin marks a stage as under way.
func (p *Printer) Begin(label string, stage result.StageName) {
	p.update(func() string {
		p.begin(label, stage)
		return ""
	})
}

// Waiting says what a trial now waits for, such as "2 pods to start". An empty text ends the wait.
// Between two stages, the wait gets a row with no stage name.
func (p *Printer) Waiting(label, what string) {
	p.update(func() string {
		r := p.rowOf(label)
		switch isRunning := r != nil && !r.hasEnded(); {
		case isRunning && what == "":
			r.stage.Detail = ""
		case isRunning:
			r.stage.Detail = "waiting for " + what
		case what != "":
			p.begin(label, "").stage.Detail = "waiting for " + what
		}
		return ""
	})
}

// End shows how a stage ended. On a terminal the next stage takes its place only if it passed.
func (p *Printer) End(label string, stage result.Stage) {
	p.update(func() string {
		ended := p.begin(label, stage.Name)
		ended.stage = stage
		if p.screen != nil && stage.Status == result.StagePassed {
			return ""
		}
		p.rows = slices.DeleteFunc(p.rows, func(r *row) bool { return r == ended })
		return p.line(ended)
	})
}

func (p *Printer) rowOf(label string) *row {
	if at := slices.IndexFunc(p.rows, func(r *row) bool { return r.label == label }); at >= 0 {
		return p.rows[at]
	}
	return nil
}

func (p *Printer) begin(label string, stage result.StageName) *row {
	r := p.rowOf(label)
	if r == nil {
		r = &row{label: label}
		p.rows = append(p.rows, r)
	}
	r.stage, r.nextLine = result.Stage{Name: stage, Started: p.now()}, p.now().Add(reminderInterval)
	return r
}

// removeEnded removes up to limit rows that have ended, oldest first, and returns their lines.
func (p *Printer) removeEnded(limit int) string {
	var lines strings.Builder
	p.rows = slices.DeleteFunc(p.rows, func(r *row) bool {
		if limit <= 0 || !r.hasEnded() {
			return false
		}
		limit--
		lines.WriteString(p.line(r))
		return true
	})
	return lines.String()
}

func (p *Printer) line(r *row) string { return p.mark(r) + p.text(r) + "\n" }

// mark is four columns wide.
func (p *Printer) mark(r *row) string {
	switch palette := colour.For(p.out); {
	case !r.hasEnded():
		return markUnderWay
	case r.stage.Status == result.StagePassed:
		return palette.Paint(colour.Good, "ok") + "  "
	case r.stage.Status == result.StageNotChecked:
		return palette.Paint(colour.Doubt, "skip")
	default:
		return palette.Paint(colour.Bad, "FAIL")
	}
}

// text is what follows the mark.
func (p *Printer) text(r *row) string {
	took := r.stage.Duration
	if !r.hasEnded() {
		took = result.SecondsOf(p.now().Sub(r.stage.Started))
	}
	detail, _, _ := strings.Cut(safetext.Clean(r.stage.Detail), "\n")
	return strings.TrimRight(fmt.Sprintf(" %-*s  %-9s %5.1fs  %s", p.labelWidth, r.label, r.stage.Name, took, detail), " ")
}

// update makes a change, and prints what it returns above a terminal's rows.
func (p *Printer) update(change func() string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var text strings.Builder
	if p.drawn > 0 {
		fmt.Fprintf(&text, "\x1b[%dA\r\x1b[J", p.drawn)
	}
	text.WriteString(change())
	if p.screen != nil {
		// A row that scrolls off the screen, or that wraps, could not be erased by counting lines.
		width, height := p.screen()
		text.WriteString(p.removeEnded(len(p.rows) - (height - 1)))
		p.drawn = min(len(p.rows), height-1)
		for _, r := range p.rows[:p.drawn] {
			text.WriteString(p.mark(r) + cut(p.text(r), width-1-len(markUnderWay)) + "\n")
		}
	}
	if text.Len() > 0 {
		fmt.Fprint(p.out, text.String())
	}
}

// cut keeps text within a number of columns. It counts every non-ASCII character as two columns.
func cut(text string, columns int) string {
	text = strings.ReplaceAll(text, "\t", " ")
	for at, character := range text {
		columns--
		if character > unicode.MaxASCII {
			columns--
		}
		if columns < 0 {
			return text[:at]
		}
	}
	return text
}
