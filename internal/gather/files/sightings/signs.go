// Package sightings counts the messages that show detectors' signs.
package sightings

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/text/phrase"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Signs are signs made ready for searching. They are not safe for concurrent use.
type Signs struct {
	// Matcher finds the phrases of all the signs.
	*phrase.Matcher
	signs []compiledSign
	// signOf gives each phrase's sign. The phrases past its end belong to none.
	signOf  []int
	phrases []string
}

type compiledSign struct {
	evidence.Sign
	// isMark means that it tells of no fault, so that a message which shows no other is still unknown.
	isMark bool
	// own finds only this sign's phrases, so that no other sign changes how its details are read.
	own *phrase.Matcher
	// numbers are the digits that its details spell out, such as a port.
	numbers []string
}

// Compile prepares signs. Lines with one of the other phrases show no sign, but Collector.Skim points them out.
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

// WordsIn gives the words of the signs' phrases that occur in text.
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

// fields reads a sign's details from a message, given in each way that it may have been written.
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
	plain := make([]string, len(spellings))
	for i, text := range spellings {
		plain[i] = s.own.Plain(text)
	}
	return phrase.Fields(s.Details, plain...)
}

var digits = regexp.MustCompile(`\d+`)

// appendNumbers adds the digits by which a pattern can tell two numbers of one length apart.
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

// digitsOfClass is given the pairs of runes that bound a class's ranges.
func digitsOfClass(bounds []rune) []string {
	var matched []string
	for span := range slices.Chunk(bounds, 2) {
		for digit := max(span[0], '0'); digit <= min(span[1], '9'); digit++ {
			matched = append(matched, string(digit))
		}
	}
	return matched
}
