package kubetext

import (
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/gather/files/transcript"
	"github.com/k3repro/k3repro/internal/gather/objects"
)

// entry is a "key: value" line of describe, YAML or JSON.
type entry struct {
	indent     int
	key, value string
	// item means that it starts an item of a list.
	item bool
}

var twoWordKeys = []string{
	"Kubelet Version", "Kube-Proxy Version", "System Info", "Non-terminated Pods", "Start Time", "Controlled By",
	"Restart Count", "Last State", "Init Containers", "Pod Template", "Service Account", "Allocated resources",
}

// Old versions of describe print annotations as key=value.
var oldAnnotation = regexp.MustCompile(`^[a-z0-9.-]+\.(?:io|com|org)/[\w.-]+=`)

func parseEntry(text string) (entry, bool) {
	rest := strings.TrimLeft(text, " \t")
	e := entry{indent: len(text) - len(rest)}
	if rest, e.item = strings.CutPrefix(rest, "- "); e.item {
		e.indent += 2
	}
	end := strings.IndexAny(rest, ":=")
	switch {
	case end <= 0:
		return e, false
	case rest[end] == '=':
		if !strings.Contains(rest[:end], "/") || !oldAnnotation.MatchString(rest) {
			return e, false
		}
	case end+1 < len(rest) && rest[end+1] != ' ' && rest[end+1] != '\t' && rest[end-1] != '"':
		return e, false
	}
	e.key, e.value = strings.Trim(rest[:end], `"`), transcript.Unquote(rest[end+1:])
	return e, !strings.ContainsAny(e.key, " \t\"") || slices.Contains(twoWordKeys, e.key)
}

var topKeys = []string{
	"Name", "Namespace", "Roles", "Labels", "Annotations", "CreationTimestamp", "Taints", "Unschedulable", "Conditions", "Addresses",
	"Capacity", "Allocatable", "PodCIDR", "PodCIDRs", "ProviderID", "Events", "Node", "Status", "IP", "IPs", "Containers", "Priority",
	"apiVersion", "kind", "metadata", "spec", "status", "items", "podCIDR", "podCIDRs",
}

var jsonMember = regexp.MustCompile(`^"[^"\d]+": +(?:["{[\d-]|(?:true|false|null)\b)`)

// startsOutlineLine reports whether a line starts an entry of describe, YAML or JSON. An unknown key with no indentation does
// not count, because wrapping any message with a colon can produce one.
func startsOutlineLine(line transcript.Line) bool {
	f := line.Fields
	if e, ok := parseEntry(line.Text); ok {
		isKnown := slices.Contains(topKeys, e.key) || slices.Contains(twoWordKeys, e.key)
		isAnnotation := strings.HasPrefix(e.key, "flannel.alpha") || strings.HasPrefix(e.key, "k3s.io/")
		return e.indent > 1 || isKnown || isAnnotation || jsonMember.MatchString(line.Text)
	}
	isBracket := len(f) == 1 && strings.Trim(f[0], "{}[],") == "" && line.Text[0] == ' '
	isItem := strings.HasPrefix(line.Text, "  ") && strings.HasPrefix(strings.TrimLeft(line.Text, " "), "- ")
	return isBracket || isItem || isCondition(f) || isDescribeHeader(f)
}

func isDescribeHeader(f []string) bool {
	if len(f) < 2 {
		return false
	}
	return f[0] == "----" || slices.Contains([]string{"Type Reason", "Type Status"}, f[0]+" "+f[1])
}

func isCondition(f []string) bool {
	return len(f) > 1 && isCamelCase(f[0]) && objects.ReadinessOf[f[1]] != ""
}

func (p *Parser) readOutline(line transcript.Line) bool {
	if isCondition(line.Fields) {
		p.readCondition(line)
		return true
	}
	e, ok := parseEntry(line.Text)
	if !ok {
		return isDescribeHeader(line.Fields) || (p.subject != nil && p.subject.readContinuation(line.Text))
	}
	if p.subject == nil || p.subject.endsAt(e) {
		p.openSubject(line.Source)
	}
	p.subject.read(e, line, p.t.Command)
	// "Annotations:" shares its line with the first of them.
	if inner, ok := parseEntry(e.value); ok && (e.key == "Annotations" || e.key == "Labels") {
		inner.indent = e.indent + 1
		p.subject.read(inner, line, p.t.Command)
	}
	return startsOutlineLine(line)
}
