package redact

import (
	"cmp"
	_ "embed"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/k3repro/k3repro/internal/gather/files/sightings"
	"github.com/k3repro/k3repro/internal/namemap"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// commonWords are the words of Kubernetes, of Linux's tools and of their messages. They say nothing about a cluster's owner,
// and replacing one would change the messages too.
//
//go:embed words.txt
var commonWords string

// longestName is the longest that a domain name can be.
const longestName = 253

// names finds names and gives them aliases. All its keys are in lower case.
type names struct {
	common map[string]bool
	// learnt are the names to replace. kept are the nodes whose whole name is a common word.
	learnt map[string]namemap.Kind
	kept   map[string]bool
	// looked holds the values that were already examined, since many come in every line.
	looked map[value]bool
	// inInput holds the input's words, and taken the aliases in use. A new alias must be in neither.
	inInput, taken map[string]bool
	aliases        map[string]string
	// starts holds every prefix of a name that ends with a whole word.
	starts map[string]bool
	// programStarts holds, for a word that begins a program's name, the start that makes the detectors read that program's lines.
	programStarts map[string]string
	// nameColumns counts the columns that hold names, in the table that is being read.
	nameColumns int
	sans        sanList
	record      *namemap.Map
}

// value is a text that was found in the place of a name.
type value struct {
	kind namemap.Kind
	text string
}

var (
	words = regexp.MustCompile(`[a-z0-9]+`)
	// generated matches numbers with or without a unit, hashes, and the suffixes that Kubernetes adds to a pod's name.
	generated = regexp.MustCompile(`^(?:(?:\d+(?:[num]s|[smhdy]|[kmgt]i?b?)?)+|(?:0x)?(?:[0-9a-f]{4}|[0-9a-f]{8,}|[0-9a-f]*\d[0-9a-f]*)` +
		`|[bcdfghjklmnpqrstvwxz2456789]{5}|[bcdfghjklmnpqrstvwxz2456789]{8,10})$`)
	// technical matches versions and the usual names of devices.
	technical = regexp.MustCompile(`^(?:v\d\w*|(?:eth|en[ops]|wl[a-z]+|if|cni|cbr|br|wg|bond|docker)\d\w*|(?:veth|cali|lxc|enx)[0-9a-f]{6,})$`)
	// hashedID matches the hashes in the chains and comments of kube-proxy, kube-router and Calico.
	hashedID = regexp.MustCompile(`\bKUBE-[A-Z-]+-[A-Z2-7]{16}\b|\bcali(?::|-[a-z]+-_)[\w-]{16,}`)
)

// The detectors read a journal's line only if its program is a shell, or has a name that starts like a known program's.
const shells = "ash bash dash env unknown"

var knownPrograms = sightings.KnownPrograms()

func newNames(record *namemap.Map, signs []evidence.Sign) *names {
	n := &names{
		common: map[string]bool{}, learnt: map[string]namemap.Kind{}, kept: map[string]bool{}, looked: map[value]bool{},
		inInput: map[string]bool{}, taken: map[string]bool{}, aliases: map[string]string{}, starts: map[string]bool{},
		programStarts: map[string]string{}, record: record,
	}
	known := []string{commonWords, shells}
	for _, program := range knownPrograms {
		known = append(known, program, program+"d")
	}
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

func (n *names) uncommonWords(text string) []string {
	return slices.DeleteFunc(words.FindAllString(text, -1), n.isCommon)
}

// learn records each word of a name that is not common. So billing-api-7d9f8c6b5-x2klp becomes name1-api-7d9f8c6b5-x2klp,
// and still belongs to its Deployment. The first label of a node's name is also recorded as a whole.
func (n *names) learn(kind namemap.Kind, name string) {
	if n.looked[value{kind, name}] || len(name) > longestName {
		return
	}
	n.looked[value{kind, strings.Clone(name)}] = true
	name = strings.Clone(strings.ToLower(hashedID.ReplaceAllString(name, "")))
	if kind == namemap.Node {
		host, domain, _ := strings.Cut(name, ".")
		n.learnHost(host)
		n.learnDomain(domain)
	}
	for _, word := range n.uncommonWords(name) {
		n.learnt[word] = cmp.Or(n.learnt[word], namemap.Other)
	}
}

// learnProgram learns the name of a journal's program. Its alias keeps a known start, so kubeacme becomes kubename1.
func (n *names) learnProgram(program string) {
	n.learn(namemap.Other, program)
	name := program[strings.LastIndexByte(program, '/')+1:]
	word := name[:span(name, isAlphanumeric)]
	for _, start := range knownPrograms {
		if strings.HasPrefix(word, start) {
			n.programStarts[strings.Clone(strings.ToLower(word))] = start
			return
		}
	}
}

// see records a word of the input. Hashes and numbers are left out, since a log has millions of them.
func (n *names) see(word string) {
	const shortest, longest = len("node1"), 40
	if len(word) < shortest || len(word) > longest || span(word, isHex) == len(word) {
		return
	}
	if word = strings.ToLower(word); !n.inInput[word] {
		n.inInput[strings.Clone(word)] = true
	}
}

// learnCompounds learns the words that start or end with a name, such as acmeprod and acme01.
func (n *names) learnCompounds() {
	const shortest = 4
	known := maps.Clone(n.learnt)
	isName := func(part string) bool { return known[part] != "" || n.aliases[part] != "" }
	for word := range n.inInput {
		for length := shortest; length < len(word) && n.learnt[word] == ""; length++ {
			hasName := isName(word[:length]) || isName(word[len(word)-length:])
			if hasName && !n.isCommon(word) {
				n.learnt[word] = namemap.Other
			}
		}
	}
}

// learnHost learns the first label of a node's name as a whole, unless it has only common words.
func (n *names) learnHost(host string) {
	hasLetter := strings.ContainsAny(host, "abcdefghijklmnopqrstuvwxyz")
	isName := len(host) > 1 && hasLetter && isAlphanumeric(host[0]) && !strings.ContainsAny(host, " :/") && !technical.MatchString(host)
	isUncommon := func(word string) bool { return !n.common[word] || isDigit(word[0]) }
	if isName && slices.ContainsFunc(words.FindAllString(host, -1), isUncommon) {
		n.learnt[host] = namemap.Node
	}
}

// term matches the names with a dash that programs use too, such as that of k3s's unit.
var term = regexp.MustCompile(`^(?:(?:k3s|rke2|kube)-(?:server|agent|proxy|system)|control-plane)$`)

// learnNode learns a name that is certainly a node's. It stays only if it is one common word or a term, and the user is told
// so.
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

// settle gives each name an alias, unless the map has one for it.
func (n *names) settle() {
	n.learnCompounds()
	counts := map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(n.learnt)) {
		stem := n.programStarts[name] + "name"
		if n.learnt[name] == namemap.Node {
			stem = "node"
		}
		for n.aliases[name] == "" {
			counts[stem]++
			if alias := stem + strconv.Itoa(counts[stem]); !n.taken[alias] && !n.inInput[alias] {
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

// aliasAt finds the longest name at the start of a text. The name must end where a word ends.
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
