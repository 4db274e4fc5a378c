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
		image app instance cluster clustername context user username home cn etcds3bucket`,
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
	dashes        = strings.NewReplacer("-", "", "_", "")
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
	n.sans.startLine(line)
	for at := 0; at < len(line); {
		gap := line[at : at+span(line[at:], func(c byte) bool { return !isOfToken(c) })]
		at += len(gap)
		at += escapeAt(line, at)
		token := line[at : at+span(line[at:], isOfToken)]
		if at += len(token); token == "" || token == "-" {
			continue
		}
		gap = strings.ReplaceAll(gap, `\`, "")
		name, startsPath := strings.TrimRight(token, "."), strings.HasPrefix(line[at:], "/")
		isSAN := n.sans.takes(gap, token, line[:at], line[at:])
		switch {
		case gap == "@" && isLetter(token[0]) && !technical.MatchString(token[:span(token, isAlphanumeric)]):
			n.learn(namemap.Other, previous)
			if kind = namemap.Node; !startsPath {
				n.learn(kind, name)
			}
			n.learnHostName(name)
		case isSAN, isHost(first, previous, gap, token, line[at:]):
			kind = namemap.Other
			n.learnHostName(name)
		// kube-proxy's comments start with a Service's namespace.
		case gap == "/" && kind != "", startsPath && strings.HasSuffix(previous, "comment"):
			kind = namemap.Other
			n.learnToken(kind, name, startsPath)
		default:
			kind = keys[keyBefore(previous, gap, previous == first)]
			n.learnToken(kind, name, startsPath)
		}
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

// isHost knows the places of a domain: in a URL, in a resolver's error, in resolv.conf, and after a key such as etcd-s3-endpoint.
func isHost(first, previous, gap, token, rest string) bool {
	switch {
	case gap == "://", previous == "tcp" && gap == "(", gap == " " && (first == "search" || first == "domain") && strings.Contains(token, "."):
		return true
	case previous == "lookup" && gap == " ":
		return strings.HasPrefix(rest, " on ") || strings.HasPrefix(rest, ":")
	}
	return strings.Contains(token, ".") && gap != "/" && hostKey.MatchString(keyBefore(previous, gap, previous == first))
}

// keyBefore spells a word as keys does, if the gap makes it a key. A colon and a space are prose, except at the start of a line.
func keyBefore(key, gap string, startsLine bool) string {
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
	return strings.ToLower(dashes.Replace(key))
}

func (n *names) learnToken(kind namemap.Kind, token string, startsPath bool) {
	dot := strings.LastIndexByte(token, '.')
	switch {
	case kind != namemap.Node && dot > 0 && looksLikeDomain(token):
		n.learnLabels(token)
	case kind == "" || dot > 0 && slices.Contains(fileEndings, token[dot+1:]) && !looksLikeDomain(token):
	case kind == namemap.Node && !startsPath:
		n.learn(kind, token)
	// The names of objects have no capitals, and those of fields and variables do.
	case token == strings.ToLower(token):
		n.learnLabels(token)
	}
}
