package redact

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/namemap"
)

// The keys whose values are names, as in node="web-1", /namespaces/shop or --node-name web-1. They have no dashes or underscores.
var (
	nodeKeys = strings.Fields("node nodes nodename hostname hostnameoverride k3snodename rke2nodename")
	nameKeys = strings.Fields(`name names namespace namespaces pod pods podname k8spodname k8spodnamespace service services svc
		deployment deployments replicaset daemonset statefulset configmap secret secrets claimname secretname serviceaccount
		serviceaccountname container containername image app instance cluster clustername context user username cn
		home users opt srv mnt media`)
)

// place is a form of line. The groups of its pattern hold the names.
type place struct {
	// hints spare most lines the pattern: it is tried only on a line that has one of them.
	hints   []string
	pattern *regexp.Regexp
}

// words returns the words in the groups of every match.
func (p place) words(line string) (found []string) {
	if !slices.ContainsFunc(p.hints, func(hint string) bool { return strings.Contains(line, hint) }) {
		return nil
	}
	for _, match := range p.pattern.FindAllStringSubmatch(strings.TrimRight(line, "\r\n"), -1) {
		found = append(found, strings.Fields(strings.Join(match[1:], " "))...)
	}
	return found
}

// ownText lists the places that hold text which the cluster's operator wrote.
var ownText = []place{
	// The names of chains, tables and sets.
	{[]string{"-A ", "-N ", " - ["}, regexp.MustCompile(`(?:^:|-[AN] )([\w.-]+)(?: -|$)`)},
	{[]string{" -j ", " -g ", "-set "}, regexp.MustCompile(` (?:-[jg]|--match-set) (\S+)`)},
	{[]string{"Chain ", "create "}, regexp.MustCompile(`^\s*(?:Chain (\S+) \(|create (\S+) \w+:)`)},
	{[]string{" {"}, regexp.MustCompile(`^\s*(?:table \w+|chain|set|map|flowtable|counter|quota) (\S+) \{`)},
	{[]string{"jump ", "goto ", "define ", "r @"}, regexp.MustCompile(`(?:^\s*define |\b(?:jump |goto |[sd]addr @))([\w.-]+)`)},
	// The comments and log prefixes of firewall rules, and a prefix as the kernel logs it.
	{[]string{"comment", "prefix"}, regexp.MustCompile(`(?:comment|prefix) \\*"([^"]*)|--(?:comment|log-prefix) ([^\s"]+)`)},
	{[]string{"/* "}, regexp.MustCompile(`/\* (.*?) \*/`)},
	{[]string{"IN="}, regexp.MustCompile(`kernel: (.*)IN=\S* OUT=`)},
	// Devices and routing tables.
	{[]string{"dev ", "ifname ", " -i ", " -o "}, regexp.MustCompile(`\b(?:dev|[io]ifname) "?([\w.-]+)|-A .*? -[io] (\S+)`)},
	// Comments in configuration files, also where a JSON string holds the file.
	{[]string{"# "}, regexp.MustCompile(`(?:^|[\s"]|\\n)# ([^\\]*)`)},
	// systemd's units and their descriptions.
	{[]string{".service", ".timer", ".mount"}, regexp.MustCompile(`([\w@.-]+)\.(?:service|timer|mount)\b`)},
	{[]string{"systemd["}, regexp.MustCompile(`systemd\[\d+\]: (?:St[ao]\w+|Finished|Failed to start) (.*)`)},
	{[]string{"Description="}, regexp.MustCompile(`^Description=(.*)`)},
	// The user in a prompt of Windows, Kali or macOS.
	{[]string{`:\Users\`, "㉿", "$ "}, regexp.MustCompile(`:\\Users\\([\w.-]+)|([\w.-]+)㉿|^[\w-]+:\S+ ([\w.-]+)\$ `)},
	// What a client tried to reach. It may be a public service, so its common words stay.
	{[]string{"dial "}, regexp.MustCompile(`dial (?:tcp|udp) ([\w.-]+):\d`)},
	{[]string{":6443", ":9345", ":10250", ":2379"}, regexp.MustCompile(`(?:^|[^\w.-])([\w-]+):(?:6443|9345|10250|2379)\b`)},
	{[]string{"resolve host", "onnect to "}, regexp.MustCompile(`resolve host(?:name|:)? ([\w.-]+)|onnect to (?:host )?([\w.-]+) port `)},
	{[]string{"is valid for "}, regexp.MustCompile(`is valid for .*?, not ([\w.-]+)`)},
}

var (
	// journalHeader has the host and the program as its groups.
	journalHeader = regexp.MustCompile(`^\s*(?:<\d+>1? ?)?(?:\pL{3,4}\.? +\d+ \d\d:\d\d:\d\d[.\d]*|\d{4}-\d\d-\d\dT[\d:.+Z-]+` +
		`|\[ *\d+\.\d+\]) ([\w.-]+) ([\w.@/-]+)(?:\[\d+\])?: `)
	// quotedHeader has the same groups, after any prefix and any form of date. A log level in capitals is not a host.
	quotedHeader = regexp.MustCompile(`:\d\d:\d\d[\d:.+Z-]* (?:[A-Z]{3,5} )?([A-Z]*[a-z\d-][\w.-]*) (?:([\w.@/-]+)\[\d+\]|kernel): `)
	dashes       = strings.NewReplacer("-", "", "_", "")
)

func isOfToken(c byte) bool { return isAlphanumeric(c) || c == '-' || c == '_' || c == '.' }

// learnLine finds names by their place in a line.
func (n *names) learnLine(line string) {
	start := line[:min(len(line), 2*longestName)]
	match := journalHeader.FindStringSubmatch(start)
	if match == nil && (strings.Contains(start, "]: ") || strings.Contains(start, " kernel: ")) {
		match = quotedHeader.FindStringSubmatch(start)
	}
	if match != nil {
		n.learnNode(match[1])
		n.learnProgram(match[2])
	}
	for _, place := range ownText {
		for _, word := range place.words(line) {
			n.learnText(word)
		}
	}
	n.learnPasted(line)
	n.learnRow(line)
	n.learnTokens(line)
}

// learnText learns every word that is not common. A domain keeps its ending.
func (n *names) learnText(text string) {
	for word := range strings.FieldsSeq(escapes.ReplaceAllString(hashedID.ReplaceAllString(text, ""), " ")) {
		n.learnLabels(word)
	}
}

// learnTokens finds names by the token before them.
func (n *names) learnTokens(line string) {
	var first, previous string
	// kind is that of the previous token, if it was a name.
	var kind namemap.Kind
	n.sans.startLine(line)
	for at := 0; at < len(line); {
		gap := line[at : at+span(line[at:], func(c byte) bool { return !isOfToken(c) })]
		at += len(gap)
		at += escapeAt(line, at)
		token := line[at : at+span(line[at:], isOfToken)]
		at += len(token)
		if token == "" || token == "-" {
			continue
		}
		gap = strings.ReplaceAll(gap, `\`, "")
		name, startsPath := strings.TrimRight(token, "."), strings.HasPrefix(line[at:], "/")
		isSAN := n.sans.takes(gap, token, line[:at], line[at:])
		switch {
		case gap == "@" && isLetter(token[0]) && !technical.MatchString(token[:span(token, isAlphanumeric)]):
			n.learn(namemap.Other, previous)
			kind = namemap.Node
			if !startsPath {
				n.learn(kind, name)
			}
			n.learnHostName(name)
		case isSAN, isHost(first, previous, gap, token, line[at:]):
			kind = namemap.Other
			n.learnHostName(name)
		case gap == "/" && kind != "":
			kind = namemap.Other
			n.learnToken(kind, name, startsPath)
		default:
			kind = kindAfter(keyBefore(previous, gap, previous == first), gap, line[at:])
			n.learnToken(kind, name, startsPath)
		}
		first, previous = cmp.Or(first, token), token
	}
}

// kindAfter returns the kind of name that follows a key, or "" for none. rest is the text after the name.
func kindAfter(key, gap, rest string) namemap.Kind {
	switch {
	case key == "":
		return ""
	case slices.Contains(nodeKeys, key):
		return namemap.Node
	case slices.Contains(nameKeys, key):
		return namemap.Other
	}
	// Any other key may be a label or a variable of the operator's. Its value counts if it is one word, and so no message.
	isAssigned := strings.ContainsAny(gap, "=:")
	isOneWord := !strings.HasPrefix(rest, " ") || gap == "="
	if isAssigned && isOneWord && !strings.HasPrefix(rest, ": ") {
		return namemap.Other
	}
	return ""
}

// learnRow takes the names from any table that kubectl prints. The table ends at the first line without columns.
func (n *names) learnRow(line string) {
	switch row := strings.TrimLeft(line, " "); {
	case strings.HasPrefix(row, "NAMESPACE "):
		n.nameColumns = 2
	case strings.HasPrefix(row, "NAME "):
		n.nameColumns = 1
	case n.nameColumns == 0:
	case !strings.Contains(row, "  "):
		n.nameColumns = 0
	default:
		cells := strings.Fields(row)
		for _, cell := range cells[:min(len(cells), n.nameColumns)] {
			n.learnToken(namemap.Other, cell[strings.IndexByte(cell, '/')+1:], false)
		}
	}
}

// isHost reports whether a token stands where a domain does: in a URL, a resolver's error or resolv.conf, or after a key
// such as etcd-s3-endpoint.
func isHost(first, previous, gap, token, rest string) bool {
	hasDot := strings.Contains(token, ".")
	inResolvConf := first == "search" || first == "domain"
	switch {
	case gap == "://", previous == "tcp" && gap == "(", gap == " " && inResolvConf && hasDot:
		return true
	case previous == "lookup" && gap == " ":
		return strings.HasPrefix(rest, " on ") || strings.HasPrefix(rest, ":")
	}
	return hasDot && gap != "/" && hostKey.MatchString(keyBefore(previous, gap, previous == first))
}

// keyBefore returns the previous token in lower case and without dashes if the gap makes it a key, and otherwise "". A colon
// and a space make a key only at the start of a line, because prose has them too.
func keyBefore(key, gap string, startsLine bool) string {
	switch strings.TrimSpace(gap) {
	case "=", `="`, "='", `"`, `:"`, `":"`, `": "`, "/":
	case ":", `: "`:
		if gap != ":" && !startsLine {
			return ""
		}
	case "", `","`, `", "`:
		if !strings.HasPrefix(key, "--") {
			return ""
		}
	default:
		return ""
	}
	return strings.ToLower(dashes.Replace(key))
}

func (n *names) learnToken(kind namemap.Kind, token string, startsPath bool) {
	dot := strings.LastIndexByte(token, '.')
	switch {
	case kind != namemap.Node && dot > 0 && looksLikeDomain(token):
		n.learnLabels(token)
	case kind == "":
	case dot > 0 && slices.Contains(fileEndings, token[dot+1:]) && !looksLikeDomain(token):
	case kind == namemap.Node && !startsPath:
		n.learn(kind, token)
	// Objects' names have no capital letters. A word with one is a field or a variable.
	case token == strings.ToLower(token):
		n.learnLabels(token)
	}
}
