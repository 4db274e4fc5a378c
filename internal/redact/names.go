package redact

import (
	_ "embed"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/k3repro/k3repro/internal/namemap"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// commonWords are those of Kubernetes, of Linux's tools and of their messages. They say nothing about a cluster's owner,
// and to replace one would change the messages too.
//
//go:embed words.txt
var commonWords string

// longestName is that of a domain.
const longestName = 253

// names are in lower case.
type names struct {
	common map[string]bool
	// learnt awaits aliases. kept are the nodes that have only common words for a name.
	learnt map[string]namemap.Kind
	kept   map[string]bool
	// looked spares the work on a value that comes in every line.
	looked map[value]bool
	// taken are the aliases in use, and the words of the input that look like one.
	taken   map[string]bool
	aliases map[string]string
	// starts holds each name up to the end of each of its words.
	starts map[string]bool
	// nameColumns counts the columns that hold names, in the table that is being read.
	nameColumns int
	sans        sanList
	record      *namemap.Map
}

// value is a text that stood where a name of that kind stands.
type value struct {
	kind namemap.Kind
	text string
}

var (
	words = regexp.MustCompile(`[a-z0-9]+`)
	// generated matches numbers, hashes, what Kubernetes adds to a pod's name, versions and devices.
	generated = regexp.MustCompile(`^(?:\d+|[0-9a-f]{8,}|[0-9a-f]*\d[0-9a-f]*|[bcdfghjklmnpqrstvwxz2456789]{5}|[bcdfghjklmnpqrstvwxz2456789]{8,10})$`)
	technical = regexp.MustCompile(`^(?:v\d\w*|(?:eth|en[ops]|wl[a-z]+|if|cni|cbr|br|wg|bond|docker)\d\w*|(?:veth|cali|lxc|enx)[0-9a-f]{6,})$`)
	aliasForm = regexp.MustCompile(`(?:node|name)\d+`)
)

func newNames(record *namemap.Map, signs []evidence.Sign) *names {
	n := &names{
		common: map[string]bool{}, learnt: map[string]namemap.Kind{}, kept: map[string]bool{}, looked: map[value]bool{},
		taken: map[string]bool{}, aliases: map[string]string{}, starts: map[string]bool{}, record: record,
	}
	known := []string{commonWords}
	for _, sign := range signs {
		known = append(known, sign.Phrases...)
	}
	for _, word := range words.FindAllString(strings.ToLower(strings.Join(known, " ")), -1) {
		n.common[word] = true
	}
	return n
}

func (n *names) isCommon(word string) bool {
	stem := strings.TrimRight(word, "0123456789")
	return len(word) < 3 || n.common[word] || n.common[stem] || generated.MatchString(word) || technical.MatchString(word)
}

// learn takes the first label of a node's name whole. Of any other name it takes the parts that are not common,
// so that billing-api-7d9f8c6b5-x2klp becomes name1-api-7d9f8c6b5-x2klp, and stays the pod of its Deployment.
func (n *names) learn(kind namemap.Kind, name string) {
	if n.looked[value{kind, name}] || len(name) > longestName {
		return
	}
	n.looked[value{kind, strings.Clone(name)}] = true
	name = strings.Clone(strings.ToLower(name))
	if kind == namemap.Node {
		var host string
		host, name, _ = strings.Cut(name, ".")
		n.learnHost(host)
		n.learnDomain(name)
	}
	start, end := 0, 0
	for _, at := range append(words.FindAllStringIndex(name, -1), []int{len(name), len(name)}) {
		isOwn := !n.isCommon(name[at[0]:at[1]])
		if isOwn && start < end && name[end:at[0]] == "-" {
			end = at[1]
			continue
		}
		if start < end && n.learnt[name[start:end]] == "" {
			n.learnt[name[start:end]] = namemap.Other
		}
		if start, end = at[0], at[0]; isOwn {
			end = at[1]
		}
	}
}

func (n *names) learnHost(host string) {
	parts := words.FindAllString(host, -1)
	switch {
	case len(host) < 2 || !strings.ContainsFunc(host, func(r rune) bool { return 'a' <= r && r <= 'z' }) || technical.MatchString(host):
	case !isAlphanumeric(host[0]) || strings.ContainsAny(host, " :/"):
	case slices.ContainsFunc(parts, func(word string) bool { return !n.common[word] || isDigit(word[0]) }):
		n.learnt[host] = namemap.Node
	}
}

// term matches the names of several words that programs use too, such as that of k3s's unit.
var term = regexp.MustCompile(`^(?:(?:k3s|rke2|kube)-(?:server|agent|proxy|system)|control-plane)$`)

// learnNode is for what is known to be a node. Only a single common word or a term stays, and the user is told of that.
func (n *names) learnNode(name string) {
	n.learn(namemap.Node, name)
	host, _, _ := strings.Cut(strings.ToLower(name), ".")
	switch {
	case host == "" || !isLetter(host[0]) || n.learnt[host] != "" || n.aliases[host] != "":
	case strings.Contains(host, "-") && !term.MatchString(host):
		n.learnt[strings.Clone(host)] = namemap.Node
	default:
		n.kept[strings.Clone(host)] = true
	}
}

func (n *names) settle() {
	counts := map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(n.learnt)) {
		stem := "name"
		if n.learnt[name] == namemap.Node {
			stem = "node"
		}
		for n.aliases[name] == "" {
			counts[stem]++
			if alias := stem + strconv.Itoa(counts[stem]); !n.taken[alias] {
				if dot := strings.IndexByte(name, '.'); dot >= 0 {
					alias += name[dot:]
				}
				n.give(name, alias)
				n.record.Add(n.learnt[name], name, alias)
			}
		}
	}
}

func (n *names) give(name, alias string) {
	stem, _, _ := strings.Cut(alias, ".")
	n.aliases[name], n.taken[stem] = alias, true
	for end := span(name, isAlphanumeric); end <= len(name); end = nextWordEnd(name, end) {
		n.starts[name[:end]] = true
	}
}

func nextWordEnd(text string, end int) int {
	return end + 1 + span(text[min(end+1, len(text)):], isAlphanumeric)
}

// aliasAt finds the longest name at the start of a text that ends with a word.
func (n *names) aliasAt(text string) (alias string, length int) {
	for end := span(text, isAlphanumeric); end <= len(text); end = nextWordEnd(text, end) {
		start := strings.ToLower(text[:end])
		if !n.starts[start] {
			break
		}
		if found := n.aliases[start]; found != "" {
			alias, length = found, end
		}
	}
	return alias, length
}
