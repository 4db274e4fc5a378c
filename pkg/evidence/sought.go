package evidence

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
)

// Sought holds a hash of the phrases of each sign that text was searched for.
type Sought map[SignID]string

// SoughtOf records a search for signs.
func SoughtOf(signs []Sign) Sought {
	sought := make(Sought, len(signs))
	for _, sign := range signs {
		sought[sign.ID] = sign.hash()
	}
	return sought
}

// WasSought reports whether all the text behind the evidence was searched for a sign with these phrases.
// If it was not, the lack of a Sighting means nothing. Evidence that no reader made has nothing left to search.
func (ev *Evidence) WasSought(sign Sign) bool {
	return ev.Sought == nil || ev.Sought[sign.ID] == sign.hash()
}

func (s Sign) hash() string {
	sum := sha256.Sum256([]byte(strings.Join(slices.Sorted(slices.Values(s.Phrases)), "\x00")))
	return hex.EncodeToString(sum[:4])
}
