package progress

import (
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/k3repro/k3repro/pkg/result"
)

// display is a printer whose clock the test moves.
type display struct {
	*Printer
	written strings.Builder
	clock   time.Time
}

func newDisplay() *display {
	d := &display{}
	d.Printer = &Printer{out: &d.written, labelWidth: 1, now: func() time.Time { return d.clock }, done: make(chan struct{})}
	return d
}

func newTerminal(width, height int) *display {
	d := newDisplay()
	d.screen = func() (int, int) { return width, height }
	return d
}

func (d *display) pass(seconds int) {
	for range seconds {
		d.clock = d.clock.Add(time.Second)
		d.tick()
	}
}

var erase = regexp.MustCompile(`^\x1b\[(\d+)A\r\x1b\[J`)

// lines are those that a terminal still shows.
func (d *display) lines() (shown []string) {
	for rest := d.written.String(); rest != ""; {
		if match := erase.FindStringSubmatch(rest); match != nil {
			count, _ := strconv.Atoi(match[1])
			shown, rest = shown[:len(shown)-count], rest[len(match[0]):]
			continue
		}
		var line string
		line, rest, _ = strings.Cut(rest, "\n")
		shown = append(shown, line)
	}
	return shown
}

func passed(name result.StageName) result.Stage {
	return result.Stage{Name: name, Status: result.StagePassed, Duration: 2, Detail: "done"}
}

func TestPlainLinesTellOfLongWaitsAndNeverFallSilent(t *testing.T) {
	d := newDisplay()
	d.Begin("a", result.Healthy)
	d.pass(30)
	d.Waiting("a", "the API")
	d.pass(1)
	d.Waiting("a", "")
	d.Waiting("a", "3 pods")
	d.pass(3)
	d.Waiting("a", "2 pods")
	d.pass(32)
	d.End("a", passed(result.Healthy))
	d.pass(60)
	d.Close()
	assert.Equal(t, `...  a  healthy    30.0s
...  a  healthy    60.0s  waiting for 2 pods
ok   a  healthy     2.0s  done
`, d.written.String())
}

func TestATerminalHasOneRowForEachTrial(t *testing.T) {
	d := newTerminal(80, 24)
	d.Begin("a", result.Healthy)
	d.Waiting("b", "its turn to boot")
	d.End("a", passed(result.Healthy))
	d.Begin("a", result.Broken)
	d.Waiting("a", "a symptom\nand more")
	d.Notice("hello")
	d.pass(40)
	assert.Equal(t, []string{
		"note: hello",
		"...  a  broken     40.0s  waiting for a symptom",
		"...  b             40.0s  waiting for its turn to boot",
	}, d.lines())

	d.End("a", passed(result.Broken))
	d.End("b", result.Stage{Name: result.Healthy, Status: result.StageFailed, Detail: "no API"})
	d.Begin("b", result.Broken)
	d.Close()
	assert.Equal(t, []string{"note: hello", "FAIL b  healthy     0.0s  no API", "ok   a  broken      2.0s  done"}, d.lines())
}

func TestRowsStayWithinTheScreen(t *testing.T) {
	d := newTerminal(13, 3)
	for _, label := range []string{"a", "b", "c"} {
		d.End(label, passed(result.Healthy))
	}
	assert.Equal(t, []string{"ok   a  healthy     2.0s  done", "ok   b  heal", "ok   c  heal"}, d.lines())
	for _, label := range []string{"d", "e", "f"} {
		d.Begin(label, result.Healthy)
	}
	assert.Equal(t, 2, d.drawn)
}
