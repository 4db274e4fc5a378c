package phrase

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var squeeze = strings.NewReplacer(" ", "", "\t", "", "\r", "", "\n", "", `\`, "").Replace

func agreesWithPlainSearch(t *testing.T, phrases []string, text string) {
	var want, found []int
	for i, phrase := range phrases {
		for rest := squeeze(text); rest != "" && squeeze(phrase) != ""; rest = rest[1:] {
			if strings.HasPrefix(rest, squeeze(phrase)) {
				want = append(want, i)
			}
		}
	}
	m := New(phrases)
	for _, match := range m.Find(text) {
		require.Equal(t, squeeze(phrases[match.Phrase]), squeeze(text[match.Start:match.End]))
		found = append(found, match.Phrase)
	}
	require.ElementsMatch(t, want, found, "%q in %q", phrases, text)
	require.ElementsMatch(t, want, m.AppendPhrases(nil, []byte(text)))
	require.Equal(t, want != nil, m.Contains([]byte(text)), "%q in %q", phrases, text)
}

func TestAgreesWithPlainSearch(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	word := func(length int) string {
		letters := make([]byte, length)
		for i := range letters {
			letters[i] = "aabbc \n\\"[random.IntN(8)]
		}
		return string(letters)
	}
	for range 5000 {
		agreesWithPlainSearch(t, []string{word(3 + random.IntN(9)), word(8), word(random.IntN(12))}, word(random.IntN(60))+"z")
	}
}

func FuzzMatcher(f *testing.F) {
	f.Add("out of subnets", "of sub", "lease: out of sub\nnets")
	f.Fuzz(func(t *testing.T, first, second, text string) {
		agreesWithPlainSearch(t, []string{first, second}, text)
	})
}

func TestRestoreAndSpans(t *testing.T) {
	m := New([]string{"out of subnets"})
	assert.Equal(t, "is out of subnets.", m.Restore("is outof sub nets."))
	assert.True(t, m.Spans("is out o", "f subnets"))
	assert.False(t, m.Spans("is out of subnets", "again"))
}
