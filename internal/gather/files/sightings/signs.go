// Package sightings counts the messages that show detectors' signs.
package sightings

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/phrase"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Signs are compiled signs. They are not safe for concurrent use.
type Signs struct {
	// Matcher finds the phrases of all the signs.
	*phrase.Matcher
	signs []compiledSign
	// signOf has the index of each phrase's sign. The phrases after its end are the "others" of Compile.
	signOf  []int
	phrases []string
}

type compiledSign struct {
	evidence.Sign
	// isMark means that the sign shows no fault, so an error that has only this sign is still unknown.
	isMark bool
	// own finds only this sign's phrases, so that no other sign changes how its details are read.
	own *phrase.Matcher
	// numbers are the literal digits in its details, such as a port.
	numbers []string
}

// Compile prepares signs for searching. Lines with one of the other phrases are not counted, but Collector.Skim reports
// them.
func Compile(signs, marks []evidence.Sign, others []string) *Signs {
	s := &Signs{}
	for i, sign := range signs {
		s.signs = append(s.signs, compiledSign{
			Sign: sign, isMark: slices.ContainsFunc(marks, func(mark evidence.Sign) bool { return mark.ID == sign.ID }),
		})
		s.phrases = append(s.phrases, sign.Phrases...)
		s.signOf = append(s.signOf, slices.Repeat([]int{i}, len(sign.Phrases))...)
	}
	s.Matcher = phrase.New(slices.Concat(s.phrases, others))
	return s
}

// WordsIn returns the words of the signs' phrases that occur in text.
func (s *Signs) WordsIn(text string) []string {
	var words []string
	found := s.AppendPhrases(nil, []byte(text))
	slices.Sort(found)
	for _, i := range slices.Compact(found) {
		if i < len(s.phrases) {
			words = append(words, strings.Fields(s.phrases[i])...)
		}
	}
	return words
}

// fields extracts a sign's details from a message. spellings are the ways in which the message may have been unwrapped.
func (s *compiledSign) fields(spellings []string) map[string]string {
	if len(s.Details) == 0 {
		return nil
	}
	// Most signs never occur, so each is prepared when it first does.
	if s.own == nil {
		s.own = phrase.New(s.Phrases)
		for _, detail := range s.Details {
			if parsed, err := syntax.Parse(detail.String(), syntax.Perl); err == nil {
				s.numbers = appendNumbers(s.numbers, parsed)
			}
		}
	}
	return phrase.Fields(s.Details, lists.Map(spellings, s.own.Plain)...)
}

var digits = regexp.MustCompile(`\d+`)

// appendNumbers appends the digits that make a pattern match one number and not another of the same length.
func appendNumbers(numbers []string, pattern *syntax.Regexp) []string {
	if pattern.Op == syntax.OpLiteral {
		numbers = append(numbers, digits.FindAllString(string(pattern.Rune), -1)...)
	}
	if pattern.Op == syntax.OpCharClass {
		if matched := digitsOfClass(pattern.Rune); len(matched) < 10 {
			numbers = append(numbers, matched...)
		}
	}
	for _, part := range pattern.Sub {
		numbers = appendNumbers(numbers, part)
	}
	return numbers
}

// digitsOfClass returns the digits in a character class. bounds holds the first and last rune of each range.
func digitsOfClass(bounds []rune) []string {
	var matched []string
	for span := range slices.Chunk(bounds, 2) {
		for digit := max(span[0], '0'); digit <= min(span[1], '9'); digit++ {
			matched = append(matched, string(digit))
		}
	}
	return matched
}
