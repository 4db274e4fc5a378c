// Package kubetext reads kubectl's tables and describe output, and pieces of YAML and JSON that no longer parse.
package kubetext

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/k3repro/k3repro/internal/gather/files/transcript"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Parser reads tables by the shape of their rows, since pastes lose headers and
// column positions.
type Parser struct {
	t *transcript.Transcript
	// tidy restores the spaces that wrapping removed from a message.
	tidy func(string) string

	header  []string
	listed  listed
	subject *subject
}

// listed records which kinds of row one command printed.
type listed struct{ nodes, pods bool }

// New returns a Parser for one text.
func New(t *transcript.Transcript, tidy func(message string) string) *Parser {
	return &Parser{t: t, tidy: tidy}
}

// Starts reports whether a line is the start of a row or an outline's entry.
func Starts(line transcript.Line) bool {
	if isHeader(line.Fields) || looksLikeRow(line.Fields) || startsOutlineLine(line) {
		return true
	}
	scratch := Parser{t: &transcript.Transcript{Evidence: &evidence.Evidence{}}}
	return scratch.readRow(line)
}

// Read reports whether it recognised a line. It must be given every line, in order.
func (p *Parser) Read(line transcript.Line) bool {
	if isHeader(line.Fields) {
		p.header = line.Fields
		return true
	}
	if p.readRow(line) || p.readOutline(line) {
		return true
	}
	fitsHeader := len(line.Fields) == len(p.header) && slices.Contains(p.header, "STATUS") && slices.ContainsFunc(line.Fields, isVersion)
	if p.header != nil && (fitsHeader || looksLikeRow(line.Fields)) {
		p.t.NoteUnreadRow(line.Source.Line)
	}
	return false
}

// End is called when the output of one command ends.
func (p *Parser) End() {
	p.closeSubject()
	// A pasted table may have been trimmed, so it counts as complete only under a command that lists everything.
	command := p.t.Command
	listsAll := len(command.Operands("get")) == 1 && !command.Filtered()
	isUnedited := p.header != nil && !p.t.Elided && p.t.UnknownLines == 0
	if listsAll && isUnedited {
		if p.listed.nodes && !command.Mentions("node/") {
			p.t.MarkComplete(evidence.NodeList)
		}
		if p.listed.pods && command.Has("-A", "--all-namespaces") && p.t.FromCollector {
			p.t.MarkComplete(evidence.PodList)
		}
	}
	p.header, p.listed = nil, listed{}
}

var ageUnits = map[byte]time.Duration{
	's': time.Second, 'm': time.Minute, 'h': time.Hour, 'd': 24 * time.Hour, 'y': 365 * 24 * time.Hour,
}

// parseAge reads kubectl's 5m34s and 2y30d. The age is nil for <unknown>.
func parseAge(text string) (age *time.Duration, ok bool) {
	const longest = 8
	if text == "<unknown>" || text == "<invalid>" {
		return nil, true
	}
	if text == "" || len(text) > longest {
		return nil, false
	}
	var total time.Duration
	for text != "" {
		digits := len(text) - len(strings.TrimLeft(text, "0123456789"))
		if digits == 0 || digits == len(text) || ageUnits[text[digits]] == 0 {
			return nil, false
		}
		count, _ := parseCount(text[:digits])
		total += time.Duration(count) * ageUnits[text[digits]]
		text = text[digits+1:]
	}
	return new(total), total >= 0
}

func isAge(text string) bool {
	_, ok := parseAge(text)
	return ok
}

func parseCount(text string) (int, bool) {
	const mostDigits = 9
	count := 0
	for _, digit := range []byte(text) {
		if digit < '0' || digit > '9' {
			return 0, false
		}
		count = count*10 + int(digit-'0')
	}
	return count, text != "" && len(text) <= mostDigits
}

// isName reports whether a text has only the characters that Kubernetes allows in the names of most kinds.
func isName(text string) bool {
	return text != "" && text[0] != '-' && text[0] != '.' && strings.Trim(text, "abcdefghijklmnopqrstuvwxyz0123456789-.") == ""
}

func isCamelCase(text string) bool {
	return len(text) > 1 && text[0] >= 'A' && text[0] <= 'Z'
}

var kinds = map[string]string{
	"pod": "Pod", "po": "Pod", "node": "Node", "no": "Node", "service": "Service", "svc": "Service",
	"deployment": "Deployment", "deploy": "Deployment", "replicaset": "ReplicaSet", "rs": "ReplicaSet",
	"daemonset": "DaemonSet", "ds": "DaemonSet", "statefulset": "StatefulSet", "sts": "StatefulSet",
}

// parseRef reads name, kind/name and kind.group/name.
func parseRef(text string) evidence.Ref {
	kind, name, qualified := strings.Cut(text, "/")
	if !qualified {
		return evidence.Ref{Name: strings.Clone(text)}
	}
	kind, _, _ = strings.Cut(kind, ".")
	return evidence.Ref{Kind: cmp.Or(kinds[strings.ToLower(kind)], strings.Clone(kind)), Name: strings.Clone(name)}
}
