package safetext

import (
	"encoding/base64"
	"regexp"
	"strings"
)

// Every name that isSecret recognises contains one of nameHints. The slow patterns run only on text that has one.
var nameHints = []string{"token", "pass", "pw", "secret", "cred", "key", "psk", "auth", "dockerc", "stringdata"}

var (
	wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])`)
	toDashes  = strings.NewReplacer("_", "-", ".", "-", "/", "-")

	// These three match a name in lower case, with a dash between its words.
	secretName = regexp.MustCompile(`(?:token|passw(?:or)?d|passphrase|secret|credentials?|psk|(?:^|-)creds` +
		`|(?:^|-|ssh|db|require|store|key)pass|masterauth|-pwd?` +
		`|(?:api|access|secret|priv(?:ate)?|auth|join|client|certificate|encryption|pre-?shared|master|signing|license|account|tls)` +
		`-?key(?:-?(?:id|data|base))?|dockerconfigjson|dockercfg)$`)
	// A value under one of these is a secret only if it looks like one.
	doubtfulName = regexp.MustCompile(`token|passw|secret|credential|(?:^|-)(?:key|auth|pwd)(?:-\d+)?$`)
	// A value under one of these is a secret's name or location, or is public.
	referenceName = regexp.MustCompile(`(?:existing|pull|tls|from|config|certs?|(?:^|-)ca)-secret$|pub(?:lic)?-?key` +
		`|-(?:names?|files?|path|dir|ref|uid|hash|checksum)$`)

	placeholder = regexp.MustCompile("^`|" + `^(?:\$[A-Za-z_]\w*$|\$[0-9@*]$|\$[({]|<|\{\{|%[sqv]$|\$[A-Z_][A-Z0-9_]*[;,&|/):>]` +
		// A pattern that matches any value.
		`|[.*+?()^$&]+$|\(?\.[*+])`)
	plainValue = regexp.MustCompile(`^(?:(?i:\*?true|\*?false|yes|no|on|off|null|nil|none|~)$|[&*]?[\w.]+\{|map\[|\[\]|\{\}` +
		`|(?:~|\.\.?)/[\w./-]+$|(?:~|\.\.?)?(?:/[a-z0-9._-]+){2,}/?$|/(?:etc|var|run|tmp|opt|home|root|usr|mnt)/)`)

	alphanumerics = regexp.MustCompile(`[A-Za-z0-9]{8,}`)
	digest        = regexp.MustCompile(`^(?:[0-9a-f]{40}|[0-9a-f]{64})$`)
	login         = regexp.MustCompile(`^[!-9;-~]+:[ -~]+$`)
)

// secrecy is what a name says of its value.
type secrecy int

const (
	notSecret secrecy = iota
	maybeSecret
	surelySecret
)

func secrecyOf(name string) secrecy {
	if !holdsAny(strings.ToLower(name), nameHints) {
		return notSecret
	}
	words := toDashes.Replace(strings.ToLower(wordStart.ReplaceAllString(name, "$1-$2")))
	// A name with a slash is a label, an annotation or a path. Its value usually describes a secret, and is not one.
	isQualified := strings.Contains(name, "/")
	switch {
	case referenceName.MatchString(words):
		return notSecret
	case secretName.MatchString(words) && !isQualified:
		return surelySecret
	case secretName.MatchString(words), doubtfulName.MatchString(words):
		return maybeSecret
	default:
		return notSecret
	}
}

// isSecret reports whether a value is a secret, given the name of its field, flag or variable.
func isSecret(name, value string) bool {
	secrecy := secrecyOf(name)
	if secrecy == notSecret || placeholder.MatchString(value) || plainValue.MatchString(value) {
		return false
	}
	if secrecy == surelySecret || isEncodedLogin(value) {
		return true
	}
	// Programs log the ids of containers and commits as "key".
	isID := name == "key" && digest.MatchString(value)
	return looksRandom(value) && !isID
}

// looksRandom reports whether a value looks generated. It is false for a word, and for an object's name such as
// coredns-5d78c9869d-x7k2p.
func looksRandom(value string) bool {
	const shortestInOneCase = 16
	if strings.ContainsAny(value, " .:") || !strings.ContainsAny(value, "0123456789") {
		return false
	}
	run := alphanumerics.FindString(value)
	if run != "" && hasBothCases(value) {
		return true
	}
	return run == value && len(run) >= shortestInOneCase && strings.Trim(run, "0123456789") != ""
}

func hasBothCases(text string) bool {
	return text != strings.ToLower(text) && text != strings.ToUpper(text)
}

// isEncodedLogin recognises USER:PASSWORD in base64, which registries use.
func isEncodedLogin(value string) bool {
	decoded, err := base64.StdEncoding.DecodeString(value)
	return err == nil && login.Match(decoded)
}
