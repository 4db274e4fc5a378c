package safetext

import (
	"regexp"
	"strings"
)

// Scripts also mention secrets' names when they search for, delete or ask for them. A runbook's commands run on production,
// so masking must not damage their syntax. This file distinguishes a value from the syntax around it.

var (
	// The groups are the delimiter of an s command, and that of an address.
	editorExpression = regexp.MustCompile(`["'\s;{]s([/|#@,!%])|["'\s;!~](/)`)
	editor           = regexp.MustCompile(`\b(?:sed|[gm]?awk|perl) `)
	searchPattern    = regexp.MustCompile(`grep(?: +-\S*)* +["']?$`)
	innerApostrophe  = regexp.MustCompile(`\pL'\pL`)
	shellOperator    = regexp.MustCompile(`^(?:[;|>]|&&)`)
	printsFirst      = regexp.MustCompile(`(?:\b(?:echo|printf)(?: +-\w+)* +\\*["']?|<<< *["']|\\n) *$`)
	writesFile       = regexp.MustCompile(`>>? *[^&>\s]|\| *(?:sudo +)?tee\b`)
	commentedOut     = regexp.MustCompile(`^[ \t]*#+[ \t]*$`)
)

// longestCommand limits how far before a name its command is searched for, so that long lines stay fast.
const longestCommand = 400

func commandBefore(line string, at int) string { return line[max(0, at-longestCommand):at] }

// closesString reports whether the quote at a place ends a string, as in grep "TOKEN=" FILE, and so starts no value.
func closesString(line string, at int) bool {
	unescaped := strings.TrimLeft(line[at:], `\`)
	if !strings.HasPrefix(unescaped, `"`) && !strings.HasPrefix(unescaped, "'") {
		return false
	}
	quote, after := line[at:len(line)-len(unescaped)+1], unescaped[1:]
	startsWord := after != "" && !strings.ContainsAny(after[:1], " \t\r\n;|&<>),]$\"'")
	if startsWord || strings.HasPrefix(after, quote) {
		return false
	}
	before := innerApostrophe.ReplaceAllString(commandBefore(line, at), "")
	return (strings.Count(before, quote)-strings.Count(before, `\`+quote))%2 == 1
}

// delimiterAt returns the delimiter of the expression of sed, awk or perl that is open at a place, or "".
func delimiterAt(line string, at int) string {
	before := commandBefore(line, at)
	command := editor.FindStringIndex(before)
	if command == nil {
		return ""
	}
	for rest := before[command[1]-1:]; ; {
		match := editorExpression.FindStringSubmatch(rest)
		if match == nil {
			return ""
		}
		_, rest, _ = strings.Cut(rest, match[0])
		delimiter, parts := match[1]+match[2], 1+len(match[1])
		for ; parts > 0; parts-- {
			// Escaped delimiters are blanked out, which keeps the positions.
			end := strings.Index(strings.ReplaceAll(rest, `\`+delimiter, "  "), delimiter)
			switch {
			case end >= 0:
				rest = rest[end+1:]
			case match[2] != "" && strings.ContainsAny(rest, `;|&"'`):
				return "" // That was a path.
			default:
				return delimiter
			}
		}
	}
}

// writesSetting reports whether the name at a place starts a line that a script writes to a file, or that is commented out.
func writesSetting(line string, at int) bool {
	before := commandBefore(line, at)
	isWritten := printsFirst.MatchString(before) && writesFile.MatchString(line[at:min(len(line), at+longestCommand)])
	return isWritten || commentedOut.MatchString(before)
}
