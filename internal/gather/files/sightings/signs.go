// Package sightings counts the messages that show detectors' signs.
package sightings

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/gather/files/phrase"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Signs are signs made ready for searching.
type Signs struct {
	*phrase.Matcher
	signs []evidence.Sign
	// signOf gives each phrase's sign. The phrases past its end belong to none.
	signOf []int
	// numbers are those that details spell out, such as a port.
	numbers []string
	words   map[string]bool
}

// Compile prepares signs. Lines with one of the other phrases show no sign, but
// Collector.Skim does not dismiss them.
func Compile(signs []evidence.Sign, others []string) *Signs {
	s := &Signs{signs: signs, words: map[string]bool{}}
	var phrases []string
	for i, sign := range signs {
		phrases = append(phrases, sign.Phrases...)
		s.signOf = append(s.signOf, slices.Repeat([]int{i}, len(sign.Phrases))...)
		for _, detail := range sign.Details {
			if parsed, err := syntax.Parse(detail.String(), syntax.Perl); err == nil {
				s.addNumbers(parsed)
			}
		}
	}
	for word := range strings.FieldsSeq(strings.Join(phrases, " ")) {
		s.words[word] = true
	}
	s.Matcher = phrase.New(append(phrases, others...))
	return s
}

// Knows reports whether a sign's phrase has the word.
func (s *Signs) Knows(word string) bool { return s.words[word] }

var digits = regexp.MustCompile(`\d+`)

func (s *Signs) addNumbers(pattern *syntax.Regexp) {
	if pattern.Op == syntax.OpLiteral {
		s.numbers = append(s.numbers, digits.FindAllString(string(pattern.Rune), -1)...)
	}
	for _, part := range pattern.Sub {
		s.addNumbers(part)
	}
}

var escapedQuote = regexp.MustCompile(`\\+(["'])`)

// Plain gives a message as details expect it: quotes unescaped, single spaces,
// and phrases as their signs spell them.
func (s *Signs) Plain(message string) string {
	if strings.Contains(message, `\`) {
		message = escapedQuote.ReplaceAllString(message, "$1")
	}
	return s.Restore(strings.Join(strings.Fields(message), " "))
}

// fields takes each detail from the first spelling of a message that it matches.
func fields(sign evidence.Sign, spellings []string) map[string]string {
	found := map[string]string{}
	for _, detail := range sign.Details {
		for _, message := range spellings {
			groups := detail.FindStringSubmatch(message)
			for i, value := range groups {
				if name := detail.SubexpNames()[i]; name != "" && value != "" && found[name] == "" {
					found[name] = value
				}
			}
			if groups != nil {
				break
			}
		}
	}
	return found
}
