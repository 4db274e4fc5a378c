package safetext

import (
	"regexp"
	"strings"
)

// betweenArgs matches what separates two arguments in a shell, a unit file, or a list in JSON, YAML or Python.
const betweenArgs = `(?:\\*["']?,\s*|["']?\s*\n\s*- +|["']?(?:\s|\\\s)+)`

// apostrophe matches an apostrophe inside single quotes, as a shell or YAML writes it.
const apostrophe = `'"'"'|'\\''|''`

var (
	// The groups are a name, the quote that closes it, and what stands before its value.
	assignment = regexp.MustCompile(`([\w./-]+)(\\*["'])?( *=> *| *:?= *|: *)`)
	flag       = regexp.MustCompile(`(?:^|[\s"'\[,=])(--?[A-Za-z][\w.-]*)`)
	namesFile  = regexp.MustCompile(`--(?:from|set)-file[= ]["']?$`)
	afterFlag  = regexp.MustCompile(`^` + betweenArgs)
	// One group matches: a string with escaped quotes, a string in double or single quotes, or a word.
	leadingValue = regexp.MustCompile(`^(?:\\+"([^"\\]*)|"((?:[^"\\\n]|\\.)*)|'((?:[^'\n]|` + apostrophe + `)*)` +
		`|([^\s"'\\{\[][^\s"'\\]*))`)
	// A message begins at a quote, or after a journal's prefix.
	startOfMessage = regexp.MustCompile(`(?:"|\]: +)$`)
	restOfMessage  = regexp.MustCompile(`^[^"\\\n]*[^"\\\s]`)
	restOfSetting  = regexp.MustCompile(`^\S+(?: +[^\s#;]\S*)*`)
	// phrase is a value of one or more words. It ends before a comment, a shell's operator or a log's next field.
	phrase = regexp.MustCompile(`^[\pL\d][^\s"'\\,;}]*(?: +[\pL\d][^\s"'\\,;}=]*(?:\b|$))*`)
	// causeWord matches the words of an error's cause, which is no secret: "cannot read password: permission denied".
	causeWord = regexp.MustCompile(`(?i):|\b(?:a|an|the|is|was|has|no|not|to|of|for|in|too|must|cannot|unable|again|` +
		`error|eof|timeout|empty|missing|invalid|incorrect|wrong|unknown|forbidden|mismatch|` +
		`un(?:available|authorized)|denied|expired|failed|notfound|(?-i:[a-z]{3,}ed))\b`)
	failedAction = regexp.MustCompile(`(?i)(?:(?:failed|unable) to|could not|cannot|error \w+ing) [^:,]*$`)
	// These follow a flag in a message: "--token is required".
	proseWord = regexp.MustCompile(`^(?:.{0,2}|and|are|was|not|must|can|cannot|should|` +
		`flag|option|argument|value|requires|needs|with|for)\W?$`)
)

// valueAt returns the value that starts at a position in a line, without its quotes.
func valueAt(line string, at int) (value span, isQuoted bool) {
	const word = 4
	if closesString(line, at) {
		return span{at, at}, false
	}
	match := leadingValue.FindStringSubmatchIndex(line[at:])
	for n := 1; match != nil && n <= word; n++ {
		if found := group(match, n); found.start >= 0 {
			return span{at + found.start, at + found.end}, n != word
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

// withoutPunctuation drops the characters that end a statement or a list.
func (s span) withoutPunctuation(line string) span {
	s.end = s.start + len(strings.TrimRight(s.in(line), ",;)]}"))
	return s
}

// findFlagValues finds the secrets in "--token VALUE".
func findFlagValues(line string) (spans []span) {
	for _, match := range flag.FindAllStringSubmatchIndex(line, -1) {
		name := group(match, 1).in(line)
		if secrecyOf(name) == notSecret || strings.HasPrefix(name, "--no-") || strings.Contains(name, "-ask-") {
			continue
		}
		apart := afterFlag.FindString(line[match[1]:])
		if strings.IndexAny(apart, `"'`) == 0 && searchPattern.MatchString(commandBefore(line, match[2])) {
			continue // What follows is the file that is searched.
		}
		value, isQuoted := valueAt(line, match[1]+len(apart))
		if !isQuoted {
			value = value.withoutPunctuation(line)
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
		before, name, sign := line[:match[0]], group(match, 1).in(line), group(match, 3).in(line)
		isExpanded := strings.HasSuffix(before, "$") || strings.HasSuffix(before, "${")
		if match[3] <= searched || isExpanded || secrecyOf(name) == notSecret || namesFile.MatchString(commandBefore(line, match[0])) {
			continue
		}
		value, isQuoted := valueAt(line, match[1])
		delimiter := delimiterAt(line, match[3])
		switch nameIsQuoted := match[4] >= 0; {
		case sign == "= ", strings.HasPrefix(value.in(line), "="), !isQuoted && shellOperator.MatchString(value.in(line)):
			continue // The value is empty, or this is a comparison.
		case isQuoted && nameIsQuoted && !strings.HasSuffix(before, `"`) && !strings.HasSuffix(before, "'"):
			continue // The name ends a longer string: `cannot get "the token": "reason"`.
		case delimiter != "":
			name, value = name[strings.LastIndex(name, delimiter)+1:], value.upTo(line, delimiter)
		case isQuoted:
		case strings.Contains(sign, "="):
			value = wordAfterEquals(line, before, sign, value)
		default:
			if strings.HasSuffix(before, `\`) {
				name = strings.TrimPrefix(name, "n")
			}
			value = wordAfterColon(line, before, name, sign, value)
			if words := phraseAfterColon(line, span{match[3] - len(name), match[3]}, match[1]); words.end > value.end {
				value = words
			}
		}
		if isSecret(name, value.in(line)) {
			spans, searched = append(spans, value), value.end
		}
	}
	return spans
}

// phraseAfterColon finds a secret that consists of plain words, if the context shows that they are not prose.
func phraseAfterColon(line string, name span, at int) span {
	const shortestToken = 8
	words, none := matchAt(phrase, line, at), span{at, at}
	if strings.HasPrefix(line[words.end:], "=") {
		words.end = at + max(0, strings.LastIndex(words.in(line), " "))
	}
	text, lower := words.in(line), strings.ToLower(name.in(line))
	isPassword := strings.Contains(lower, "passw") || strings.Contains(lower, "passphrase")
	isOneWord := alphanumerics.FindString(text) == text && len(text) >= shortestToken
	hasSpace, isCause := strings.Contains(text, " "), causeWord.MatchString(text)
	switch {
	case line[at-1] != ' ', hasSpace && isCause:
		return none
	case writesSetting(line, name.start):
		return words
	case isCause:
		return none
	case isOneWord && strings.HasSuffix(lower, "token"),
		isPassword && (!hasSpace || !failedAction.MatchString(commandBefore(line, name.start))):
		return words
	}
	return none
}

func wordAfterEquals(line, before, sign string, word span) span {
	switch {
	case strings.HasSuffix(before, "?"), strings.HasSuffix(before, "&"):
		return word.upTo(line, "&")
	case sign == " = " && strings.TrimLeft(before, " \t") == "" && word.end > word.start:
		// In a file of settings, a value may hold spaces.
		return matchAt(restOfSetting, line, word.start)
	case sign == " = " && strings.HasSuffix(before, `"`) && word.end > word.start:
		return matchAt(restOfMessage, line, word.start)
	default:
		return word.withoutPunctuation(line)
	}
}

// wordAfterColon returns the value after a colon. It returns an empty span for prose, which is much more common than a
// secret: "failed to get token: timed out".
func wordAfterColon(line, before, name, sign string, word span) span {
	const shortest, longestPrefix = 8, 8
	before, none := before[max(0, len(before)-longestPrefix):], span{word.start, word.start}
	if sign == ":" {
		// Go prints structs and maps with no space after the colon. Image tags and addresses look the same, but are not
		// values.
		startsField := before != "" && strings.ContainsAny(before[len(before)-1:], " \t{[,\"")
		if !startsField || strings.ContainsAny(name, "/-.") || strings.HasPrefix(word.in(line), "/") {
			return none
		}
		return word.upTo(line, ",}]")
	}
	if strings.Contains(strings.ToLower(name), "pass") && startOfMessage.MatchString(before) && word.end > word.start {
		return matchAt(restOfMessage, line, word.start)
	}
	word = word.withoutPunctuation(line)
	text := word.in(line)
	mayBeGenerated := len(text) >= shortest && strings.ContainsAny(text, "0123456789")
	if mayBeGenerated || isEncodedLogin(text) {
		return word
	}
	return none
}
