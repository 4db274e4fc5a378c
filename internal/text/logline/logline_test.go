package logline

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

var entries = []string{
	`Mar 01 12:00:09 agent-0 k3s[812]: E0301 12:00:09.100000 812 log.go:32] since Mar 01 11:00:00 all is lost`,
	`2025-03-01T11:00:30Z time="2025-03-01T11:00:30Z" level=info msg="expires 2026-03-01 11:00:30 +0000 UTC"`,
	`I0301 12:00:09.100000 1 main.go:1] hello`,
	`time="2025-03-01T11:00:30Z" level=info msg=hello`,
	`2025-03-01T11:00:30Z stderr F hello`,
}

func TestSplitCutsOnlyBetweenEntries(t *testing.T) {
	for _, first := range entries {
		for _, second := range entries {
			assert.Equal(t, [][]byte{[]byte(first), []byte(second)}, Split([]byte(first+" "+second)))
		}
	}
	docker := `{"log":"I0301 12:00:09.100000 1 main.go:1] hello\n","time":"2025-03-01T11:00:30Z"}`
	assert.Equal(t, [][]byte{[]byte(docker), []byte(docker)}, Split([]byte(docker+docker)))
}

func FuzzParse(f *testing.F) {
	for _, entry := range entries {
		f.Add([]byte(entry))
	}
	f.Add([]byte(`{"MESSAGE":[104,105],"__REALTIME_TIMESTAMP":"1740826830000000"}`))
	f.Add([]byte(`[  12.000001] {"level":"info","ts":1740826830.5,"msg":"hi"}`))
	f.Fuzz(func(t *testing.T, line []byte) {
		var e Entry
		e.Parse(line)
		e.Text()
		NewClock(line, time.Unix(1e9, 0)).Time(&e)
		unspaced := func(text []byte) string {
			return string(bytes.Join(bytes.FieldsFunc(text, func(r rune) bool { return r == ' ' || r == '\t' }), nil))
		}
		assert.Equal(t, unspaced(line), unspaced(bytes.Join(Split(line), nil)), "Split loses nothing")
	})
}

func TestAnEntryIsTheSameAfterAnyOther(t *testing.T) {
	const header = "Dec 01 23:40:03 w1  k3s[7]:"
	lines := []string{
		header + ` time="2025-12-01T23:40:03Z" level=info msg="a"`, header + " E1201 23:40:03.000001       7 a.go:1] b",
		header + ` {"level":"warn","ts":"2025-12-01T23:40:03Z","msg":"c"}`, header + " d", header + "e", header, "  " + header + " f",
		"Dec 01 23:40:04 w1 systemd[1]: g", "2025-12-01T23:40:03Z stdout F " + header + " h", "i",
	}
	for _, first := range lines {
		for _, second := range lines {
			var before, alone, after Entry
			before.Parse([]byte(first))
			assert.Equal(t, alone.Parse([]byte(second)), after.ParseAfter([]byte(second), &before))
			assert.Equal(t, alone, after, "%q after %q", second, first)
		}
	}
}
