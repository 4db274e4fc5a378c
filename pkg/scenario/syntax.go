package scenario

import (
	"bytes"
	"regexp"
	"strings"
	"unicode/utf8"
)

// syntaxSlips are the usual causes of the parser's complaints, which name neither the cause nor always the line.
var syntaxSlips = []struct {
	line   *regexp.Regexp
	advice string
}{
	{regexp.MustCompile("^\\s*```"), "this line is a Markdown code fence; remove it and its pair"},
	{regexp.MustCompile(`^ *\t\s*\S`), "this line is indented with a tab; YAML takes only spaces"},
	{regexp.MustCompile(`(?:^ *|:)[\x{a0}\x{2002}-\x{200b}\x{3000}]`), "this line has a no-break or wide space where YAML needs a plain one"},
	{regexp.MustCompile(`^(?:<<<<<<<|>>>>>>>) `), "this line is the mark of a merge conflict"},
	{regexp.MustCompile("^[\\s-]*[\\w.-]+: +[*@%`]"), "a value that starts with *, @, % or ` must be in quotes"},
	{regexp.MustCompile(`^[\s-]*[\w.-]+: +[^\s"'{\[|>#][^#]*: `), `a value that holds ": " must be in quotes`},
}

// reportSyntax looks for a slip around the line that the parser names. It names none for the first line.
func (c *checker) reportSyntax(data []byte, line int, complaint string) {
	if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		c.reportLine(line, "not valid YAML: the file is not UTF-8 text; save it as UTF-8")
		return
	}
	lines := strings.Split(string(data), "\n")
	for _, number := range []int{max(line, 1), line + 1, line + 2, max(line-1, 1)} {
		for _, slip := range syntaxSlips {
			if number <= len(lines) && slip.line.MatchString(lines[number-1]) {
				c.reportLine(number, "not valid YAML: "+slip.advice)
				return
			}
		}
	}
	c.reportLine(line, "not valid YAML: "+complaint)
}
