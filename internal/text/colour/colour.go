// Package colour marks words on a terminal. Elsewhere, and under NO_COLOR, it leaves them as they are.
package colour

import (
	"io"

	"github.com/muesli/termenv"
)

// Palette colours text for one destination. The zero value colours nothing.
// Clean text before colouring it: safetext spells colour codes out.
type Palette struct{ enabled bool }

// For gives the palette of a destination.
func For(w io.Writer) Palette {
	return Palette{enabled: termenv.NewOutput(w).EnvColorProfile() != termenv.Ascii}
}

// Bad is for errors and failures.
func (p Palette) Bad(text string) string { return p.paint(text, bold.Foreground(termenv.ANSIRed)) }

// Warn is for warnings.
func (p Palette) Warn(text string) string { return p.paint(text, bold.Foreground(termenv.ANSIYellow)) }

// Good is for what passed.
func (p Palette) Good(text string) string { return p.paint(text, bold.Foreground(termenv.ANSIGreen)) }

// Bold is for headings.
func (p Palette) Bold(text string) string { return p.paint(text, bold) }

var bold = termenv.String().Bold()

func (p Palette) paint(text string, style termenv.Style) string {
	if !p.enabled {
		return text
	}
	return style.Styled(text)
}
