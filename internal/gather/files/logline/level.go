package logline

import (
	"bytes"
	"regexp"
)

// Text with no level may be prose, where only a line's first words mark an error.
var errorStart = regexp.MustCompile(`^(?:[\w./-]+: )?(?:[Ee]rror\b|ERROR\b|[Ff]atal\b|FATAL\b|panic:|Failed to |Unable to )`)

// IsError reports whether the entry is at the level of errors or, if it states none, reads as one.
func (e *Entry) IsError() bool {
	switch e.Severity {
	case 'E', 'F':
		return true
	case 'I', 'W', 'D':
		return false
	}
	if level := e.level(); level != nil {
		first := level[0] | 0x20
		return first == 'e' || first == 'f' || first == 'p'
	}
	return errorStart.Match(skipSpaces(e.Body))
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
