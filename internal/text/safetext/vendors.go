package safetext

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/pelletier/go-toml/v2"
	gitleaks "github.com/zricethezav/gitleaks/v8/config"
)

// The tokens of hosted services, such as AWS, GitHub, Slack and Vault, are known by gitleaks' rules.
// Only the rules that go by a token's own form are used. Its others guess from the words nearby,
// and would mask digests and the names of objects.

// unsuitedRules are done better in this package, or match commit ids and parts of certificates.
var unsuitedRules = []string{"private-key", "curl-auth-header", "curl-auth-user", "sourcegraph-access-token", "square-access-token"}

// nearbyWords starts the pattern of each rule that guesses.
const nearbyWords = `[\w.-]{0,50}?`

// A line is searched only if it has a word of shortestToken bytes.
const shortestToken = 16

type vendorRule struct {
	keywords []string
	// patterns are the rule's own and then its exceptions. Few are ever needed, so they are compiled on demand.
	patterns func() []*regexp.Regexp
}

var vendorRules = sync.OnceValue(func() (rules []vendorRule) {
	var config struct {
		Rules []struct {
			ID, Regex, Path string
			Keywords        []string
			Allowlists      []struct{ Regexes []string }
		}
	}
	if err := toml.Unmarshal([]byte(gitleaks.DefaultConfig), &config); err != nil {
		panic(err) // The text is compiled in, and a test reads it.
	}
	for _, r := range config.Rules {
		if r.Path != "" || strings.Contains(r.Regex, nearbyWords) || slices.Contains(unsuitedRules, r.ID) {
			continue
		}
		rules = append(rules, vendorRule{r.Keywords, sync.OnceValue(func() []*regexp.Regexp {
			patterns := []*regexp.Regexp{regexp.MustCompile(r.Regex)}
			for _, list := range r.Allowlists {
				for _, exception := range list.Regexes {
					patterns = append(patterns, regexp.MustCompile(exception))
				}
			}
			return patterns
		})})
	}
	return rules
})

func findVendorTokens(line, lower string) (spans []span) {
	if !hasLongWord(line) {
		return nil
	}
	for _, r := range vendorRules() {
		if !holdsAny(lower, r.keywords) {
			continue
		}
		pattern, exceptions := r.patterns()[0], r.patterns()[1:]
		for _, match := range pattern.FindAllStringSubmatchIndex(line, -1) {
			token := group(match, 0)
			// Where the first group is the token, the rest of the match is the text around it.
			if len(match) > 2 && match[3]-match[2] >= shortestToken {
				token = group(match, 1)
			}
			if !slices.ContainsFunc(exceptions, func(e *regexp.Regexp) bool { return e.MatchString(token.in(line)) }) {
				spans = append(spans, token)
			}
		}
	}
	return spans
}

// hasLongWord reports whether a line has shortestToken letters, digits, dashes and underscores in a row.
func hasLongWord(line string) bool {
	run := 0
	for _, c := range []byte(line) {
		run++
		if isInWord := (c|0x20)-'a' < 26 || c-'0' < 10 || c == '-' || c == '_'; !isInWord {
			run = 0
		} else if run == shortestToken {
			return true
		}
	}
	return false
}
