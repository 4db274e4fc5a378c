// Package safetext makes text from logs and clusters fit to show and to keep.
package safetext

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Clean masks secrets and spells out control characters, except newline and
// tab. Cleaning its result again changes nothing.
func Clean(s string) string {
	return mask(showControls(s))
}

func showControls(s string) string {
	if !strings.ContainsFunc(s, isHidden) {
		return s
	}
	var shown strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case !isHidden(r), r == utf8.RuneError && size > 1:
			shown.WriteString(s[:size])
		case size == 1:
			fmt.Fprintf(&shown, `\x%02x`, s[0])
		default:
			fmt.Fprintf(&shown, `\u%04x`, r)
		}
		s = s[size:]
	}
	return shown.String()
}

// isHidden covers the characters that drive a terminal or reorder what it shows.
func isHidden(r rune) bool {
	if r < utf8.RuneSelf {
		return r < ' ' && r != '\n' && r != '\t' || r == unicode.MaxASCII
	}
	return r == utf8.RuneError || unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}
