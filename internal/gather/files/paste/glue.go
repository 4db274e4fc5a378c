package paste

import (
	"net/netip"
	"regexp"
	"strings"
	"unicode/utf8"
)

// A break's two sides can show whether it fell inside a word or took the place of a space.
type verdict int

const (
	unclear verdict = iota
	insideWord
	betweenWords
)

// vocabulary is the words that are known to be whole: those in the middle of the passage's lines, and those of the
// phrases that it holds. A phrase that it does not hold has no say in how it is unwrapped.
type vocabulary struct {
	grammar Grammar
	lines   []Line
	words   map[string]bool
}

var commonWords = map[string]bool{
	"the": true, "to": true, "for": true, "of": true, "is": true, "not": true, "from": true, "and": true, "on": true,
	"with": true, "failed": true, "error": true, "node": true, "pod": true, "has": true, "was": true, "dev": true, "via": true,
	"Scaled": true, "up": true, "down": true, "replica": true, "set": true,
}

func (v *vocabulary) knows(word string) bool {
	if v.words == nil {
		v.words = map[string]bool{}
		var passage strings.Builder
		for _, line := range v.lines {
			passage.WriteString(line.Text)
			words := strings.Fields(line.Text)
			for i := 1; i < len(words)-1; i++ {
				v.words[words[i]] = true
			}
		}
		for _, word := range v.grammar.WordsIn(passage.String()) {
			v.words[word] = true
		}
	}
	return commonWords[word] || v.words[word]
}

// wordsAt gives the words on each side of a break.
func wordsAt(left, right string) (last, first string) {
	first, _, _ = strings.Cut(right, " ")
	return left[strings.LastIndexAny(left, " \t")+1:], first
}

func (v *vocabulary) judge(left, right string) verdict {
	last, first := wordsAt(left, right)
	switch {
	case last == "" || first == "" || first == "," || v.knows(last+first) || isAddress(last+first) && !followsRange(last, first):
		// No space was lost, at any rate.
		return insideWord
	case len(last) > 1 && v.knows(last) && (v.knows(first) || isGeneratedName(first)) || areApart(last, first) || areCells(left, right):
		return betweenWords
	}
	return unclear
}

// areApart knows pairs that programs do not write as one word.
func areApart(last, first string) bool {
	end := last[len(last)-1]
	isLabel := len(last) > 3 && end == ':' && isLower(last[len(last)-2]) && !strings.ContainsAny(last[:len(last)-1], `:"`)
	switch {
	case followsRange(last, first):
		return true
	case commonWords[first]:
		return isUpper(end) || strings.ContainsAny(last, "0123456789") && !strings.ContainsAny(last[len(last)-1:], `-/_.=:"(`) || isLabel
	case commonWords[last]:
		return !isLower(first[0]) && !strings.ContainsAny(first[:1], `-_.,:;/=)"'\`) && (len(last) < 3 || !isUpper(first[0]))
	case isAddress(first) || strings.HasPrefix(first, "v1."):
		return !strings.ContainsAny(last[len(last)-1:], `=/["'(,-:@*`) || isLabel
	}
	return isLabel && first[0] != '/' || isOption(first) && len(first) > 2 || isOption(last) && isUpper(first[0])
}

var objectCell = regexp.MustCompile(`^(?:pod|node|deployment|replicaset|daemonset|statefulset|service|job)/[a-z\d.-]*[a-z\d]$`)

// endsInCell knows the cells of an event that a capital follows: a reason, a source and a name.
var endsInCell = regexp.MustCompile(`(?:^|  )(?:Scheduled|Pulling|Pulled|Created|Started|Killing)$|kubelet, [a-z\d.-]+$|\.[\da-f]{16}$`)

// areCells tells an event's type, reason, object and message apart.
// A table's cells end at one width, so breaks between them look like a terminal's edge.
func areCells(left, right string) bool {
	last, first := wordsAt(left, right)
	if last == "" || first == "" {
		return false
	}
	isType := func(word string) bool { return word == "Normal" || word == "Warning" }
	return isType(first) || last == "kubelet," || strings.HasPrefix(first, "spec.containers{") || isUpper(last[0]) && objectCell.MatchString(first) ||
		isUpper(first[0]) && (isType(last) || objectCell.MatchString(last) || endsInCell.MatchString(left))
}

// guess gives what was lost at a break that the line's width does not explain.
func (v *vocabulary) guess(left, right string, ragged bool) string {
	verdict, last := v.judge(left, right), left[len(left)-1]
	lastWord, firstWord := wordsAt(left, right)
	switch {
	case verdict == betweenWords:
		return " "
	case verdict == insideWord || last == '-' || last == '/':
		return ""
	case ragged || last == ',' || last == ';' || len(firstWord) > 2 && v.knows(firstWord) || len(lastWord) > 3 && v.knows(lastWord) ||
		commonWords[firstWord] || commonWords[lastWord] || isOption(firstWord):
		return " "
	}
	return ""
}

func isAddress(word string) bool {
	if !isDigit(word[0]) || strings.Count(word, ".") != 3 {
		return false
	}
	address, _, _ := strings.Cut(word, "/")
	_, err := netip.ParseAddr(address)
	return err == nil
}

// followsRange knows that no letter goes on from a range such as 10.42.0.0/16.
func followsRange(last, first string) bool {
	if !isLetter(first[0]) || !isDigit(last[len(last)-1]) {
		return false
	}
	_, err := netip.ParsePrefix(last[strings.LastIndexAny(last, ",=")+1:])
	return err == nil
}

func isGeneratedName(word string) bool {
	return isLower(word[0]) && strings.Contains(word, "-") && strings.ContainsAny(word, "0123456789") && !strings.ContainsAny(word, "=/")
}

func isOption(word string) bool {
	return len(word) == 2 && word[0] == '-' && isLetter(word[1]) || len(word) > 2 && strings.HasPrefix(word, "--") && isLower(word[2])
}

func isDigit(b byte) bool  { return b >= '0' && b <= '9' }
func isUpper(b byte) bool  { return b >= 'A' && b <= 'Z' }
func isLower(b byte) bool  { return b >= 'a' && b <= 'z' }
func isLetter(b byte) bool { return isUpper(b) || isLower(b) }

// unfinished reports whether text stops inside quotes or brackets, or at a colon.
func unfinished(text string) bool {
	count := func(s string) int { return strings.Count(text, s) }
	return (count(`"`)-count(`\"`))%2 == 1 || count("(") > count(")") ||
		count("{") > count("}") && !strings.HasSuffix(text, "{") || strings.HasSuffix(text, ":") || strings.HasSuffix(text, " =")
}

func startsSentence(line string) bool {
	line = strings.TrimSpace(line)
	// The kernel logs a packet as KEY=value pairs.
	if first, _, _ := strings.Cut(line, " "); strings.Contains(first, "=") && strings.Count(line, "=") > 1 {
		return false
	}
	return len(line) > 1 && (isUpper(line[0]) && !isDigit(line[1]) || line[0] >= utf8.RuneSelf || line[0] == '#')
}

// isTail tells the end of a row from a remark or a heading that follows it.
func isTail(line string) bool {
	line = strings.TrimSpace(line)
	switch {
	case line == "" || strings.Contains(line, "  "):
		return true
	case strings.HasSuffix(line, ":") || strings.HasPrefix(line, "..") || strings.ContainsAny(line[:1], "*[`#") || line[0] >= utf8.RuneSelf:
		return false
	case isUpper(line[0]):
		return len(line) == 1 || !isLower(line[1])
	}
	return strings.Count(line, " ") < 2 || !isLetter(line[0]) || strings.Contains(line, " -")
}
