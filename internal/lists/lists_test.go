package lists

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOrderIsKeptAndTheInputIsUnchanged(t *testing.T) {
	words := []string{"bb", "a", "cc", "a"}
	assert.Equal(t, []string{"a", "a"}, Filter(words, func(word string) bool { return len(word) == 1 }))
	assert.Equal(t, []string{"BB", "A", "CC", "A"}, Map(words, strings.ToUpper))
	assert.Equal(t, [][]string{{"bb", "cc"}, {"a", "a"}}, GroupBy(words, func(word string) int { return len(word) }))
	assert.Equal(t, []string{"bb", "a", "cc"}, Unique(words))
	assert.Same(t, &words[1], Find(words, func(word string) bool { return word == "a" }))
	assert.Nil(t, Find(words, func(word string) bool { return word == "d" }))
	assert.Equal(t, []string{"bb", "a", "cc", "a", "d"}, AppendNew(words, "d", "cc", "d"))
	assert.Equal(t, []string{"bb", "cc"}, Without(words, []string{"a"}))
	assert.Equal(t, []string{"bb", "a", "cc", "a"}, words)
}
