package paste

import (
	"regexp"
	"strings"
)

// usualNamespace is a first cell that cannot be taken for the end of the row before.
const usualNamespace = `(?:(?:default|[a-z-]+-system|kube-[a-z]+) +)?`

// rowStart's group is the start of a row that does not occur inside another:
// an event, a device, a route, a firewall rule, a pod, a Deployment, a header,
// a node or a prompt.
var rowStart = regexp.MustCompile(` (` + strings.Join([]string{
	`(?:Normal|Warning) +[A-Z]\w+ +(?:\d+[smhd]|<)`,
	`(?:[a-z][a-z\d-]+ {2,})?\d+[smhd]\w* +(?:Normal|Warning) +[A-Z]\w+ +\w+/`,
	usualNamespace + `\d+[smhd]\w* +\d+[smhd]\w* +\d+ +[{a-z]`,
	`\d+: [\w.@-]+: <[A-Z]`,
	`(?:default|[\d.]{7,}(?:/\d+)?) (?:via|dev) `,
	`-A [A-Z][\w-]+ -`,
	usualNamespace + `[a-z][a-z\d.-]+ +\d+/\d+ +[A-Z][\w:/]+ +\d`,
	`[a-z][a-z\d.-]+ +\d+/\d+ +\d+ +\d+ +\d+[smhd]`,
	`(?:NAMESPACE +)?(?:NAME +(?:READY|STATUS)|LAST SEEN) `,
	`\$ (?:sudo|kubectl|ip|cat) `,
	`[a-z\d][a-z\d.-]+ +(?:Not)?Ready\S* +\S+ +\d+[smhdy]\w* +v1\.`,
	`\[?[\w.-]+@[\w.-]+[: ][~/]\S*[#$] `,
}, "|") + `)`)

var rowHints = []string{"Normal ", "Warning ", ": <", " dev ", " -A ", "/1 ", "/2 ", "Ready", "# ", "$ "}

// SplitRows cuts text whose line breaks became spaces, as happens to output
// pasted without a code fence.
func SplitRows(text string) []string {
	const shortest = 100
	hints := 0
	if len(text) >= shortest {
		for _, hint := range rowHints {
			hints += strings.Count(text, hint)
		}
	}
	if hints < 2 && !strings.Contains(text, "Message ----") && !strings.Contains(text, " AGE ") {
		return []string{text}
	}
	var rows []string
	from := 0
	for _, match := range rowStart.FindAllStringSubmatchIndex(text, -1) {
		// One word before a row is its namespace.
		if before := strings.TrimSpace(text[from:match[0]]); strings.Contains(before, " ") {
			rows, from = append(rows, text[from:match[0]]), match[2]
		}
	}
	return append(rows, text[from:])
}
