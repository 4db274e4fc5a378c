package safetext

import (
	"regexp"
	"slices"
	"strings"
)

// Masked stands where a secret was.
const Masked = "********"

const (
	secretName = `(?:token|passw(?:or)?d|passphrase|secret|credentials?|(?:api|access|secret|private|auth|join|client|certificate|encryption)[-_]?key(?:[-_]?(?:id|data))?|psk)`
	// A value that starts with $ or < is a placeholder in advice.
	bareValue = `[^\s"'\\$<{\[][^\s"'\\]*`
)

var secretHints = []string{"token", "passw", "passphrase", "secret", "credential", "key", "psk"}

// A rule masks the first group of its pattern. Most text holds none of the
// lower-case hints, which spares it the pattern.
type rule struct {
	hints   []string
	pattern *regexp.Regexp
}

var rules = []rule{
	{[]string{"private key"}, regexp.MustCompile(`(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----(.+?)(?:-----END|$)`)},
	{[]string{"::"}, regexp.MustCompile(`\b(K10[0-9a-f]{8,}::[^\s"'\\]+)`)},
	{[]string{"eyj"}, regexp.MustCompile(`\b(eyJ[\w-]{8,}\.[\w-]{8,}(?:\.[\w-]*)?)`)},
	{[]string{"bearer ", "basic "}, regexp.MustCompile(`(?:Bearer|(?i:authorization)\W{1,6}(?i:basic|bearer)) +([\w.~+/=:-]{8,})`)},
	{[]string{"@"}, regexp.MustCompile(`://[^\s/:@"']*:([^\s/"']+)@`)},
	{[]string{"/v3/import/"}, regexp.MustCompile(`/v3/import/([a-z0-9]{20,})`)},
	{[]string{"token-", "kubeconfig-"}, regexp.MustCompile(`\b(?:token|kubeconfig)-[a-z0-9-]+:([a-z0-9]{20,})`)},
	{[]string{"token"}, regexp.MustCompile(`(?:^|[\s"'=])[a-z0-9]{6}\.([a-z0-9]{16})(?:$|[\s"'\\,])`)},
	{secretHints, regexp.MustCompile(`(?i)` + secretName + `(?:=|\\*": ?|: )\\*"([^"\\$<][^"\\]*)\\*(?:"|$)`)},
	{secretHints, regexp.MustCompile(`(?i)` + secretName + `(?:=|: )'([^'$<][^']*)(?:'|$)`)},
	{secretHints, regexp.MustCompile(`(?i)` + secretName + `=(` + bareValue + `)`)},
	{secretHints, regexp.MustCompile(`(?i)--[a-z-]*` + secretName + `(?: +["']?|\\*", ?\\*")([^\s"'\\$<-][^\s"'\\]*)`)},
	{secretHints, regexp.MustCompile(`(?i)` + secretName + `\\*", ?\\*"value\\*": ?\\*"([^"\\]+)`)},
	// After a colon, prose is far commoner than a secret: "failed to get token: timed out".
	{secretHints, regexp.MustCompile(`(?im)^[ \t-]*[\w.-]*` + secretName + `:[ \t]+(` + bareValue + `)[ \t]*$`)},
	{secretHints, regexp.MustCompile(`(?i)` + secretName + `: +([a-z+/_]*[0-9][\w+/=.:-]{7,}|[a-z+/_]{7,}[0-9][\w+/=.:-]*)`)},
}

func mask(s string) string {
	lower := strings.ToLower(s)
	holds := func(hint string) bool { return strings.Contains(lower, hint) }
	for _, rule := range rules {
		if slices.ContainsFunc(rule.hints, holds) {
			s = rule.apply(s)
		}
	}
	return s
}

func (r rule) apply(s string) string {
	var masked strings.Builder
	from := 0
	for _, match := range r.pattern.FindAllStringSubmatchIndex(s, -1) {
		masked.WriteString(s[from:match[2]] + Masked)
		from = match[3]
	}
	return masked.String() + s[from:]
}
