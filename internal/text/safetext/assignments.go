package safetext

import (
	"regexp"
	"strings"
)

// Arguments are apart as in a shell, a unit file, or a list in JSON, YAML or Python.
const betweenArgs = `(?:\\*["']?,\s*|["']?\s*\n\s*- +|["']?(?:\s|\\\s)+)`

// apostrophe is one within single quotes, as a shell or YAML writes it.
const apostrophe = `'"'"'|'\\''|''`

var (
	// The groups are a name, the quote that closes it, and what stands before its value.
	assignment = regexp.MustCompile(`([\w./-]+)(\\*["'])?( *=> *| *:?= *|: *)`)
	flag       = regexp.MustCompile(`(?:^|[\s"'\[,=])(--?[A-Za-z][\w.-]*)`)
	afterFlag  = regexp.MustCompile(`^` + betweenArgs)
	// One group takes part: a string whose quotes are escaped, one in double or single quotes, or a word.
	leadingValue = regexp.MustCompile(`^(?:\\+"([^"\\]*)|"((?:[^"\\\n]|\\.)*)|'((?:[^'\n]|` + apostrophe + `)*)|([^\s"'\\{\[][^\s"'\\]*))`)
	// A message begins at a quote, or after a journal's prefix.
	startOfMessage = regexp.MustCompile(`(?:"|\]: +)$`)
	restOfMessage  = regexp.MustCompile(`^[^"\\\n]*[^"\\\s]`)
	restOfSetting  = regexp.MustCompile(`^\S+(?: +[^\s#;]\S*)*`)
	// These follow a flag in a message: "--token is required".
	proseWord = regexp.MustCompile(`^(?:.{0,2}|and|are|was|not|must|can|cannot|should|flag|option|argument|value|requires|needs|with|for)\W?$`)
)

// valueAt gives the value that starts at a place in a line, less its quotes.
func valueAt(line string, at int) (value span, isQuoted bool) {
	const word = 4
	match := leadingValue.FindStringSubmatchIndex(line[at:])
	for group := 1; match != nil && group <= word; group++ {
		if match[2*group] >= 0 {
			return span{at + match[2*group], at + match[2*group+1]}, group != word
		}
	}
	return span{at, at}, false
}

// upTo ends a value at the first of some characters.
func (s span) upTo(line, stops string) span {
	if stop := strings.IndexAny(s.in(line), stops); stop >= 0 {
		s.end = s.start + stop
	}
	return s
}

// lessPunctuation leaves out what ends a statement or a list.
func (s span) lessPunctuation(line string) span {
	s.end = s.start + len(strings.TrimRight(s.in(line), ",;)]}"))
	return s
}

// findFlagValues finds the secrets in "--token VALUE".
func findFlagValues(line string) (spans []span) {
	for _, match := range flag.FindAllStringSubmatchIndex(line, -1) {
		name := line[match[2]:match[3]]
		if secrecyOf(name) == notSecret || strings.HasPrefix(name, "--no-") || strings.Contains(name, "-ask-") {
			continue
		}
		apart := afterFlag.FindString(line[match[1]:])
		value, isQuoted := valueAt(line, match[1]+len(apart))
		if !isQuoted {
			value = value.lessPunctuation(line)
		}
		text := value.in(line)
		isArgument := apart != "" && !strings.HasPrefix(text, "-") && (isQuoted || !proseWord.MatchString(text))
		if isArgument && isSecret(name, text) {
			spans = append(spans, value)
		}
	}
	return spans
}

// findAssignedValues finds the secrets in "name=VALUE", "name = VALUE" and "name: VALUE".
func findAssignedValues(line string) (spans []span) {
	searched := 0
	for _, match := range assignment.FindAllStringSubmatchIndex(line, -1) {
		before, name, sign := line[:match[0]], line[match[2]:match[3]], line[match[6]:match[7]]
		isExpanded := strings.HasSuffix(before, "$") || strings.HasSuffix(before, "${")
		if match[0] < searched || isExpanded || secrecyOf(name) == notSecret {
			continue
		}
		value, isQuoted := valueAt(line, match[1])
		switch nameIsQuoted := match[4] >= 0; {
		case sign == "= ", strings.HasPrefix(value.in(line), "="):
			continue // The value is empty, or this is a comparison.
		case isQuoted && nameIsQuoted && !strings.HasSuffix(before, `"`) && !strings.HasSuffix(before, "'"):
			continue // The name ends a longer string: `cannot get "the token": "reason"`.
		case isQuoted:
		case strings.Contains(sign, "="):
			value = wordAfterEquals(line, before, sign, value)
		default:
			value = wordAfterColon(line, before, name, sign, value)
		}
		if isSecret(name, value.in(line)) {
			spans, searched = append(spans, value), value.end
		}
	}
	return spans
}

func wordAfterEquals(line, before, sign string, word span) span {
	switch {
	case strings.HasSuffix(before, "?"), strings.HasSuffix(before, "&"):
		return word.upTo(line, "&")
	case sign == " = " && strings.TrimLeft(before, " \t") == "" && word.end > word.start:
		// In a file of settings, a value may hold spaces.
		return span{word.start, word.start + len(restOfSetting.FindString(line[word.start:]))}
	case sign == " = " && strings.HasSuffix(before, `"`) && word.end > word.start:
		return span{word.start, word.start + len(restOfMessage.FindString(line[word.start:]))}
	default:
		return word.lessPunctuation(line)
	}
}

// wordAfterColon gives an empty span for prose, which is far commoner than a secret: "failed to get token: timed out".
func wordAfterColon(line, before, name, sign string, word span) span {
	const shortest, longestPrefix = 8, 8
	before, none := before[max(0, len(before)-longestPrefix):], span{word.start, word.start}
	if sign == ":" {
		// Go prints structs and maps so. An image's tag or an address is no value.
		startsField := before != "" && strings.ContainsAny(before[len(before)-1:], " \t{[,\"")
		if !startsField || strings.ContainsAny(name, "/-.") || strings.HasPrefix(word.in(line), "/") {
			return none
		}
		return word.upTo(line, ",}]")
	}
	if strings.Contains(strings.ToLower(name), "pass") && startOfMessage.MatchString(before) && word.end > word.start {
		return span{word.start, word.start + len(restOfMessage.FindString(line[word.start:]))}
	}
	word = word.lessPunctuation(line)
	text := word.in(line)
	if len(text) >= shortest && strings.ContainsAny(text, "0123456789") || isEncodedLogin(text) {
		return word
	}
	return none
}
