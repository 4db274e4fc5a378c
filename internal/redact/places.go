package redact

import (
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/namemap"
)

// keys are the words that a name follows, as in node="web-1", /namespaces/shop or --node-name web-1. They have no dashes or underscores.
var keys = kinds(map[namemap.Kind]string{
	namemap.Node: "node nodes nodename hostname hostnameoverride k3snodename rke2nodename",
	namemap.Other: `name names namespace namespaces pod pods podname k8spodname k8spodnamespace service services svc deployment deployments
		replicaset daemonset statefulset configmap secret secrets claimname secretname serviceaccount serviceaccountname container containername
		image app instance cluster clustername context user username home tlssan clusterdomain`,
})

func kinds(lists map[namemap.Kind]string) map[string]namemap.Kind {
	all := map[string]namemap.Kind{}
	for kind, list := range lists {
		for key := range strings.FieldsSeq(list) {
			all[key] = kind
		}
	}
	return all
}

var (
	// journalHost is the host between the time and the program.
	journalHost = regexp.MustCompile(`^\s*(?:<\d+>1? ?)?(?:\pL{3,4}\.? +\d+ \d\d:\d\d:\d\d[.\d]*|\d{4}-\d\d-\d\dT[\d:.+Z-]+|\[ *\d+\.\d+\]) ([\w.-]+) [\w.@/-]+(?:\[\d+\])?: `)
	// policyComment is how the network policy controller names a policy in its rules.
	policyComment = regexp.MustCompile(`policy(?: name:?)? ([a-z0-9][a-z0-9./-]*)(?: namespace:? ([a-z0-9-]+))?`)
	// topDomains has the usual ones of more than two letters. Any two letters are one, unless they end a file's name.
	topDomains  = strings.Fields("com net org edu gov biz dev xyz cloud tech online local localdomain lan home corp internal intranet arpa test example")
	fileEndings = strings.Fields("go sh py so md gz xz db js ko rs pl pb id ip")
	dashes      = strings.NewReplacer("-", "", "_", "")
)

func isOfToken(c byte) bool { return isAlphanumeric(c) || c == '-' || c == '_' || c == '.' }

// learnLine finds names by what stands before them.
func (n *names) learnLine(line string) {
	if match := journalHost.FindStringSubmatch(line[:min(len(line), 2*longestName)]); match != nil {
		n.learnNode(match[1])
	}
	if strings.Contains(line, "nw policy ") || strings.Contains(line, "by policy ") {
		for _, match := range policyComment.FindAllStringSubmatch(line, -1) {
			n.learn(namemap.Other, match[1]+"/"+match[2])
		}
	}
	n.learnRow(line)
	for _, word := range aliasForm.FindAllString(line, -1) {
		n.taken[strings.Clone(word)] = true
	}
	var first, previous string
	// kind is that of the previous token, if it was a name.
	var kind namemap.Kind
	for at := 0; at < len(line); {
		gap := line[at : at+span(line[at:], func(c byte) bool { return !isOfToken(c) })]
		at += len(gap)
		at += escapeAt(line, at)
		token := line[at : at+span(line[at:], isOfToken)]
		if at += len(token); token == "" || token == "-" {
			continue
		}
		gap = strings.ReplaceAll(gap, `\`, "")
		switch {
		case gap == "@" && isLetter(token[0]) && !technical.MatchString(token[:span(token, isAlphanumeric)]):
			n.learn(namemap.Other, previous)
			kind = namemap.Node
		case gap == "/" && kind != "", isHost(first, previous, gap, token, line[at:]):
			kind = namemap.Other
		default:
			kind = kindAfter(previous, gap, previous == first)
		}
		n.learnToken(kind, strings.TrimRight(token, "."), strings.HasPrefix(line[at:], "/"))
		if previous = token; first == "" {
			first = token
		}
	}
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

// isHost knows the places of a domain: in a URL, in a resolver's error, and in resolv.conf. It also knows kube-proxy's comments.
func isHost(first, previous, gap, token, rest string) bool {
	switch {
	case gap == "://", gap == " " && (first == "search" || first == "domain") && strings.Contains(token, "."):
		return true
	case previous == "lookup" && gap == " ":
		return strings.HasPrefix(rest, " on ") || strings.HasPrefix(rest, ":")
	}
	return strings.HasSuffix(previous, "comment") && strings.HasPrefix(rest, "/")
}

// kindAfter says what follows a key. A colon and a space are prose, except at the start of a line.
func kindAfter(key, gap string, startsLine bool) namemap.Kind {
	switch mark := strings.TrimSpace(gap); mark {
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
	return keys[strings.ToLower(dashes.Replace(key))]
}

func (n *names) learnToken(kind namemap.Kind, token string, startsPath bool) {
	dot := strings.LastIndexByte(token, '.')
	ending := token[dot+1:]
	isFile := dot > 0 && slices.Contains(fileEndings, ending)
	isDomain := dot > 0 && (slices.Contains(topDomains, ending) || len(ending) == 2 && span(ending, isLetter) == 2)
	switch {
	case isFile || kind == "" && !isDomain:
	case kind == namemap.Node && !startsPath:
		n.learn(kind, token)
	// The names of objects and domains have no capitals, and those of fields and variables do.
	case token == strings.ToLower(token):
		n.learn(namemap.Other, token)
		n.learnDomain(token)
	}
}
