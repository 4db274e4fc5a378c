package safetext

import (
	"encoding/base64"
	"regexp"
	"strings"
)

const (
	// arg is the rest of an argument. One that starts with $ or < is a variable, or a placeholder in advice.
	arg       = `[^\s"'\\$<,\]][^\s"'\\]*[^\s"'\\,\]]`
	quotedArg = `(?:\\*"([^"\\$<][^"\\]*)|'([^'$<](?:[^']|` + apostrophe + `)*)|(` + arg + `))`
	nextArg   = `(?:=|` + betweenArgs + `)`
	// toFlag skips the arguments of one command, up to a flag.
	toFlag = `\b(?:[^|;&]*?[\s"',\[])?`
	// k3sFlags is a command line of k3s, RKE2 or their installers, up to a flag.
	k3sFlags = `(?:(?:k3s|rke2|-s -|EXEC=|\[)["',\\ ]*(?:agent|server)|sh -s -)` +
		`(?:` + betweenArgs + `\\*["']?--?[\w-]+(?:` + nextArg + `\\*["']?[^\s"'-][^\s"']*)?)*?` + betweenArgs + `\\*["']?`
)

// A rule finds a secret in a line. The secret is the last group of the pattern that matched. If the pattern has a group
// called name, isSecret must accept that name.
type rule struct {
	// hints are in lower case. The pattern runs only on lines that contain one.
	hints   []string
	pattern *regexp.Regexp
	// accept, if set, returns false for a match that only looks like a secret.
	accept func(match, secret string) bool
}

func masks(pattern string, hints ...string) rule {
	return rule{hints: hints, pattern: regexp.MustCompile(pattern)}
}

func (r rule) except(pattern string) rule {
	exception := regexp.MustCompile(pattern)
	r.accept = func(match, _ string) bool { return !exception.MatchString(match) }
	return r
}

func (r rule) only(accept func(secret string) bool) rule {
	r.accept = func(_, secret string) bool { return accept(secret) }
	return r
}

var rules = []rule{
	// Secrets that are known by their form. Those of hosted services are in vendors.go.
	masks(`\b(K10[0-9a-f]{8,}::[^\s"'\\]+)`, "::"),
	masks(`\b(SzEw[A-Za-z0-9+/]{12,}=*)`, "szew"),
	// Ansible's slurp prints a file in base64. Its JSON names the file only after the content, so all text content is
	// masked.
	masks(`\bcontent\\*["']: ?\\*["']([A-Za-z0-9+/]{8,}=*)\\*["']`, `content"`, "content'", `content\`).only(isEncodedText),
	masks(`\bcontent: ([A-Za-z0-9+/]{8,}=*)`, "content: ").only(isEncodedSecret),
	masks(`\b(eyJ[\w-]{8,}\.[\w-]{8,}(?:\.[\w-]*)?)`, "eyj"),
	masks(`\b((?:LS0tLS1CRUdJTi|eyJhdXRocyI|ewoJImF1dGhz|ewogICJhdXRocy|YXBpVmVyc2lvbjog)[A-Za-z0-9+/]+=*)`,
		"ls0tls1", "eyjhdxr", "ewoj", "ewog", "yxbpvm").only(isEncodedSecret),
	masks(`\b(?:tskey-|gh[pousr]_|glpat-|dckr_pat_)([\w-]{16,})`, "tskey-", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "glpat-", "dckr_"),
	masks(`(\$(?:2[aby]|apr1|[156y])\$[\w./$=]{20,})`, "$2", "$apr1", "$1$", "$5$", "$6$", "$y$"),
	masks(`(?:Bearer|(?i:authorization)\W{1,6}(?i:basic|bearer|token)) +([\w.~+/=:-]{8,})`, "bearer ", "authorization").
		except(`Bearer +[a-z]+\.?$`),
	masks(`/v3/import/([a-z0-9]{20,})`, "/v3/import/"),
	masks(`\b(?:token|kubeconfig)-[a-z0-9-]+:([a-z0-9]{20,})`, "token-", "kubeconfig-"),
	masks(`(?:^|[\s"'=])[a-z0-9]{6}\.([a-z0-9]{16})(?:$|[\s"'\\,])`, "token"),
	masks(`\bPSK +`+quotedArg, "psk").except(`PSK +[a-z]+\W?$`),
	masks(`[?&](?:sig|(?i:x-amz-|x-goog-)?Signature)=([^\s"'&\\]+)`, "sig=", "signature="),

	// Passwords in URLs, which people do not always escape. A port or an image's tag is not a password.
	masks(`://[^\s/:"'\[]*:([^\s/"']+)@`, "@").except(`:(?:\$[{(]?[A-Z_]+[})]?|<[\w-]+>)@$`),
	masks(`\w+://[^\s/:"'\[]*:([^\s"'$<][^\s"']*)@`, "@").except(`^(?:https?|wss?|docker|oci)://[^:]*:\d+[/,]`),
	// A proxy's address needs no scheme.
	masks(`(?:^|[\s"'=,])[\w.%-]+:([^\s/"'$<][^\s"']*)@[\w.-]+:\d+\b`, "@").except(`@sha\d+:|://`),
	masks(`(?i:proxy)\\*["']?[=: ] *\\*["']?[\w.%@\\-]+:([^\s/"'$<][^\s"']*)@`, "proxy").except(`://|:[\w.-]*\d\.\d[\w.-]*@$`),
	masks(`https?://([\w.~%-]+)@`, "@").only(looksRandom),
	masks(`(?:^|[\s"'=])[\w.@-]+:(/?[^\s"'/][^\s"']*)@(?:tcp|unix)\(`, "@tcp(", "@unix("),

	// Flags whose names do not say that they take a secret. `docker run --user 1000:1000` takes none.
	masks(`(?:(?:curl|ctr|crictl|etcdctl)`+toFlag+`-u|--(?:proxy-)?user)`+nextArg+`\\*["']?[^\s:"']+:(`+arg+`)`, "-u").
		except(`\d:\d+$|\W(?:system|root|nobody):[a-z:-]+$`),
	masks(`(?:login|sshpass)`+toFlag+`-p`+nextArg+quotedArg, "-p").except(`sshpass.*\b(?:ssh|scp)\b`),
	masks(`(?:mysql|mariadb)\w*`+toFlag+`-p`+quotedArg, "-p"),
	masks(`redis-cli`+toFlag+`-a`+nextArg+quotedArg, "redis-cli"),
	masks(`htpasswd +-\w*b\w* .* `+quotedArg, "htpasswd"),
	masks(`echo +(?:-n +)?`+quotedArg+`["']? *\|[^|;]*(?:--password-stdin|chpasswd)`, "--password-stdin", "chpasswd"),
	masks(k3sFlags+`-t`+nextArg+quotedArg, "-t"),

	// Environment variables, as Go programs print them.
	masks(`Name:(?P<name>[\w.-]+),Value:(.*?)(?:,ValueFrom:|,?\}|$)`, ",value:"),
	masks(`\{(?P<name>\w+) ([^\s{}]+) <?nil>?\}`, "nil}", "nil>}"),
	masks(`(?P<name>[\w.-]+)", ?"value": ?"((?:[^"\\]|\\.)+)`, `"value"`),
	masks(`\$\{(?P<name>\w+):?[-=]([^}]+)\}`, "${"),
	// A Secret, as kubectl prints it in an error.
	masks(`stringData"?:map\[([^\]]+)|\bdata"?:map\[([^\]]+)\][^\]]*\bkind"?:"?Secret\b`, "data:map[", `data":map[`),
	masks(`[\[ ](?P<name>\w*[.-][\w.-]+):([^\s\]"'\\]{8,})`, "map["),
	masks(`&Secret\{.*?[,{]Data:map\[string\]\[\]byte\{([^}]+)`, "&secret{"),

	masks(`(?i); *pwd=([^;\s"'\\/$][^;\s"'\\]*)`, "pwd="),
	masks(`^\s*(?:requirepass|masterauth) +`+quotedArg, "requirepass", "masterauth"),
	masks(`\bauth_pass[ \t]+`+quotedArg, "auth_pass").except(`auth_pass +(?:to|is|in|for|and|must|missing)$`),
	masks(`<(?P<name>[\w-]+)>([^<]+)</`, "</"),
	masks(`\blogin +\S+ +password +(\S+)`, "login ").except(`password +(?:is|was|has|for|and)$`),
	masks(`(?i:identified +by|with +(?:encrypted +)?password) +'([^']+)'`, "identified", "password"),
	// After a space, prose is far commoner than a secret, so the word must be long and hold a digit.
	masks(`(?i)(?:token|passw(?:or)?d|passphrase|(?:api|access|secret|private|auth|join|encryption)[-_ ]?key)`+
		`(?: is)? \\*["']?([a-z0-9][\w+/=-]{11,})`,
		"token", "pass", "key").only(func(word string) bool { return looksRandom(word) || isPlainRandom(word) }),
}

var (
	createsSecret = regexp.MustCompile(`(?s)create\b.*?\bsecret\b`)
	fromLiteral   = masks(`--from-literal` + nextArg + `(?:[\w.-]+=` + quotedArg +
		`|"[\w.-]+=([^"$][^"]*)|'[\w.-]+=((?:[^']|` + apostrophe + `)+))`)
)

func findInLine(line string) (spans []span) {
	lower := strings.ToLower(line)
	if holdsAny(lower, nameHints) {
		spans = append(findAssignedValues(line), findFlagValues(line)...)
	}
	if strings.Contains(line, "--from-literal") {
		if command := createsSecret.FindStringIndex(line); command != nil {
			spans = append(spans, within(command[1], fromLiteral.find(line[command[1]:]))...)
		}
	}
	for _, r := range rules {
		if holdsAny(lower, r.hints) {
			spans = append(spans, r.find(line)...)
		}
	}
	return append(spans, findVendorTokens(line, lower)...)
}

func (r rule) find(line string) (spans []span) {
	name := r.pattern.SubexpIndex("name")
	for _, match := range r.pattern.FindAllStringSubmatchIndex(line, -1) {
		last := r.pattern.NumSubexp()
		for group(match, last).start < 0 {
			last--
		}
		secret := group(match, last).in(line)
		isNamedSecret := name < 0 || isSecret(group(match, name).in(line), secret)
		if isNamedSecret && (r.accept == nil || r.accept(group(match, 0).in(line), secret)) {
			spans = append(spans, group(match, last))
		}
	}
	return spans
}

// isPlainRandom recognises a short generated word in one case, such as x7k2pq9w4mzr.
func isPlainRandom(word string) bool {
	return alphanumerics.FindString(word) == word && strings.ContainsAny(word, "0123456789")
}

func isEncodedText(encoded string) bool {
	decoded, err := base64.StdEncoding.DecodeString(encoded)
	return err == nil && !strings.ContainsFunc(string(decoded), func(r rune) bool { return r != '\r' && isHidden(r) })
}

// isEncodedSecret looks into a PEM file, a Docker config or a kubeconfig in base64. Not all of them hold a secret.
func isEncodedSecret(encoded string) bool {
	decoded, _ := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "=")) // What precedes an error is enough.
	return holdsAny(string(decoded), []string{"PRIVATE KEY", `"auths"`, "client-key-data:", "token:", "kind: Secret"})
}
