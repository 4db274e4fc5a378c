package kubetext

import (
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/gather/files/transcript"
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

// startsOutlineLine leaves out unknown keys at the margin, since a wrap makes
// those out of any message with a colon.
func startsOutlineLine(line transcript.Line) bool {
	f := line.Fields
	if e, ok := parseEntry(line.Text); ok {
		return e.indent > 1 || slices.Contains(topKeys, e.key) || slices.Contains(twoWordKeys, e.key) ||
			line.Text[0] == '"' && jsonMember.MatchString(line.Text) ||
			strings.HasPrefix(e.key, "flannel.alpha") || strings.HasPrefix(e.key, "k3s.io/")
	}
	return isCondition(f) || isDescribeHeader(f) || len(f) == 1 && strings.Trim(f[0], "{}[],") == "" && line.Text[0] == ' ' ||
		strings.HasPrefix(strings.TrimLeft(line.Text, " "), "- ") && strings.HasPrefix(line.Text, "  ")
}

func isDescribeHeader(f []string) bool {
	return len(f) > 1 && (f[0] == "Type" && (f[1] == "Reason" || f[1] == "Status") || f[0] == "----")
}

func isCondition(f []string) bool {
	return len(f) > 1 && isCamelCase(f[0]) && conditionStatuses[f[1]] != ""
}

func (p *Parser) readOutline(line transcript.Line) bool {
	if isCondition(line.Fields) {
		p.readCondition(line)
		return true
	}
	e, ok := parseEntry(line.Text)
	if !ok {
		return isDescribeHeader(line.Fields) || p.subject != nil && p.subject.readContinuation(line.Text)
	}
	if p.subject == nil || p.subject.endsAt(e) {
		p.closeSubject()
		p.subject = &subject{source: line.Source, keys: map[string]bool{}, annotations: map[string]string{}}
	}
	p.subject.read(e, line, p.t.Command)
	// "Annotations:" shares its line with the first of them.
	if inner, ok := parseEntry(e.value); ok && (e.key == "Annotations" || e.key == "Labels") {
		inner.indent = e.indent + 1
		p.subject.read(inner, line, p.t.Command)
	}
	return startsOutlineLine(line)
}
