package logline

import (
	"bytes"
	"regexp"
)

// Level is how grave an entry is. A graver one is greater.
type Level int

// The levels.
const (
	// Routine is all that is less than an error.
	Routine Level = iota
	Error
	// Exit is systemd's word that k3s, RKE2, the kubelet or containerd has failed.
	Exit
	// Fatal is a program's own word that it stops, a panic included.
	Fatal
)

// Text with no level may be prose, where only a line's first words mark an error.
var (
	errorStart = regexp.MustCompile(`^(?:[\w./-]+(?::\d+ -|:) )?(?:[Ee]rror\b|ERROR\b|[Ff]atal\b|FATAL\b|panic:|Failed to |Unable to )`)
	fatalStart = regexp.MustCompile(`^(?:[\w./-]+: )?(?:[Ff]atal(?: error)?:|FATAL\b|panic: )`)
	// k3s writes this when containerd dies, and then exits.
	failedChild = regexp.MustCompile(`^[\w-]+: (?:exit status [1-9]|signal: )`)
	failedUnit  = regexp.MustCompile(`^(?:k3s|rke2|kubelet|containerd)[\w-]*\.service: [Mm]ain process exited, code=\w+, status=[1-9]`)
)

// Level is the level that the entry states or, if it states none, reads as.
func (e *Entry) Level() Level {
	level := e.statedLevel()
	// modprobe says this of any module that it cannot load, and its caller carries on.
	if level == Fatal && bytes.Contains(e.Body, []byte("FATAL: Module ")) && e.level() == nil {
		return Error
	}
	return level
}

func (e *Entry) statedLevel() Level {
	switch e.Severity {
	case 'F':
		return Fatal
	case 'E':
		return Error
	case 'I', 'W', 'D':
		return Routine
	}
	if level := e.level(); level != nil {
		switch level[0] | 0x20 {
		case 'f', 'p':
			return Fatal
		case 'e':
			return Error
		}
		return Routine
	}
	body := skipSpaces(e.Body)
	// Most lines are spared the patterns.
	mayBeExit := bytes.Contains(body, []byte(" exit")) || bytes.Contains(body, []byte("signal: "))
	switch {
	case mayBeExit && failedUnit.Match(body):
		return Exit
	case mayBeExit && e.Format == Journal && failedChild.Match(body):
		return Fatal
	case !errorStart.Match(body):
		return Routine
	case fatalStart.Match(body):
		return Fatal
	}
	return Error
}

// level gives the text that starts with the value of a level key.
func (e *Entry) level() []byte {
	const reach = 48
	for _, part := range [][]byte{e.Body, e.Program} {
		_, value, found := bytes.Cut(part[:min(len(part), reach)], []byte("level"))
		if trimmed := bytes.TrimLeft(value, `=:"\ `); found && len(trimmed) > 0 && bytes.ContainsAny(value[:1], `="\`) {
			return trimmed
		}
	}
	return nil
}
