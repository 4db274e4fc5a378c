package safetext

import (
	"regexp"
	"slices"
	"strings"
)

// Masked stands where a secret was.
const Masked = "********"

const (
	keyName    = `(?:api|access|secret|private|auth|join|client|certificate|encryption)[-_]?key(?:[-_]?(?:id|data))?`
	secretName = `(?:token|passw(?:or)?d|passphrase|secret|credentials?|psk|` + keyName + `)`
	// A value that starts with $ or < is a placeholder in advice.
	bareValue = `[^\s"'\\$<{\[][^\s"'\\]*`
	// Arguments are apart as in a shell, a unit file, JSON or Python's lists.
	betweenArgs = `(?:\\*["'], ?\\*["']|["']?(?:\s|\\\s)+\\*["']?)`
	// Three characters spare "--token is required".
	argValue   = `([^\s"'\\$<-][^\s"'\\]{2,})`
	secretFlag = `(?i)(?:--|[\s"']-)(?:[a-z0-9][a-z0-9-]*)?` + secretName
	// k3sFlags is a command line of k3s, RKE2 or their installers, up to a flag.
	k3sFlags = `(?:(?:k3s|rke2|-s -|EXEC=|\[)["',\\ ]*(?:agent|server)|sh -s -)` +
		`(?:` + betweenArgs + `--?[\w-]+(?:(?:=|` + betweenArgs + `)[^\s"'-][^\s"']*)?)*?` + betweenArgs
)

var secretHints = []string{"token", "passw", "passphrase", "secret", "credential", "key", "psk"}

// A rule masks the first group of its pattern. Most text holds none of the
// lower-case hints, which spares it the pattern.
type rule struct {
	hints   []string
	pattern *regexp.Regexp
	// unless tells a match that only looks like a secret.
	unless *regexp.Regexp
}

func masks(pattern string, hints ...string) rule {
	return rule{hints: hints, pattern: regexp.MustCompile(pattern)}
}

func (r rule) except(pattern string) rule {
	r.unless = regexp.MustCompile(pattern)
	return r
}

var rules = []rule{
	// Secrets known by their form.
	masks(`(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----(.+?)(?:-----END|$)`, "private key"),
	masks(`\b(K10[0-9a-f]{8,}::[^\s"'\\]+)`, "::"),
	masks(`\b(eyJ[\w-]{8,}\.[\w-]{8,}(?:\.[\w-]*)?)`, "eyj"),
	masks(`\b(?:tskey-|gh[pousr]_|glpat-)([\w-]{16,})`, "tskey-", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "glpat-"),
	masks(`(?:Bearer|(?i:authorization)\W{1,6}(?i:basic|bearer)) +([\w.~+/=:-]{8,})`, "bearer ", "basic "),
	masks(`/v3/import/([a-z0-9]{20,})`, "/v3/import/"),
	masks(`\b(?:token|kubeconfig)-[a-z0-9-]+:([a-z0-9]{20,})`, "token-", "kubeconfig-"),
	masks(`(?:^|[\s"'=])[a-z0-9]{6}\.([a-z0-9]{16})(?:$|[\s"'\\,])`, "token"),

	// Passwords in addresses, which people do not always escape. A web address's port or an image's tag is none.
	masks(`://[^\s/:"'\[]*:([^\s/"']+)@`, "@"),
	masks(`\w+://[^\s/:"'\[]*:([^\s"']+)@`, "@").except(`^(?:https?|wss?|docker|oci)://[^:]*:\d+[/,]`),
	masks(`(?:^|[\s"'=])[\w.@-]+:(/?[^\s"'/][^\s"']*)@(?:tcp|unix)\(`, "@tcp(", "@unix("),
	masks(`curl\b.*? (?:-u|--user)[ =]?["']?[^\s:"']+:(`+bareValue+`)`, "curl"),

	// Flags.
	masks(secretFlag+`["']? +\\*"([^"\\$<-][^"\\]*)`, secretHints...),
	masks(secretFlag+`["']? +'([^'$<-][^']*)`, secretHints...),
	masks(secretFlag+betweenArgs+argValue, secretHints...),
	masks(k3sFlags+`-t(?:=\\*["']?|`+betweenArgs+`)`+argValue, "-t"),

	// Names with values.
	masks(`(?i)`+secretName+`(?:=|\\*": ?|: ?)\\*"([^"\\$<][^"\\]*)\\*(?:"|$)`, secretHints...),
	masks(`(?i)`+secretName+`(?:=|'?: )'([^'$<][^']*)(?:'|$)`, secretHints...),
	masks(`(?i)`+secretName+`=(`+bareValue+`)`, secretHints...),
	masks(`(?i)[\s{\[,]\w*`+secretName+`:([^\s"'\\$<{\[/,}\]][^\s"'\\,}\]]*)`, secretHints...),
	// An environment variable in JSON, YAML or a Go program's log.
	masks(`(?i)`+secretName+`\\*", ?\\*"value\\*": ?\\*"([^"\\]+)`, secretHints...),
	masks(`(?i)`+secretName+`["']?(?:, ?|\s+)value: *["']?([^\s"'\\$<,}][^\s"'\\,}]*)`, secretHints...),
	masks(`\{[A-Z0-9_]*(?i:`+secretName+`) ([^\s{}]+) (?:<?nil>?)\}`, secretHints...),
	// After a colon or a space, prose is far commoner than a secret: "failed to get token: timed out".
	masks(`(?im)^[ \t-]*[\w.-]*`+secretName+`:[ \t]+(`+bareValue+`)[ \t]*$`, secretHints...),
	masks(`(?i)`+secretName+`: +([a-z+/_]*[0-9][\w+/=.:-]*)`, secretHints...).except(` \S{0,7}$`),
	masks(`(?i)(?:token|passw(?:or)?d|passphrase|`+keyName+`)(?: is)? \\*["']?([a-z0-9][\w+/=-]{11,})`, secretHints...).except(`^\D*$`),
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
		if r.unless != nil && r.unless.MatchString(s[match[0]:match[1]]) {
			continue
		}
		masked.WriteString(s[from:match[2]] + Masked)
		from = match[3]
	}
	return masked.String() + s[from:]
}
