package kubetext

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/gather/files/transcript"
	"github.com/k3repro/k3repro/pkg/evidence"
)

func isEventType(word string) bool { return word == "Normal" || word == "Warning" }

// eventType finds the TYPE cell, which is followed by a reason.
func eventType(f []string) int {
	const latest = 10
	for i := range min(len(f)-1, latest) {
		if isEventType(f[i]) && isCamelCase(f[i+1]) {
			return i
		}
	}
	return -1
}

// StartsMessage reports whether a line starts a row that ends in free text: an
// event, a node's condition or a message in an outline.
func StartsMessage(line transcript.Line) bool {
	f := line.Fields
	hasReason := len(f) > 2 && isCondition(f)
	if hasReason || strings.EqualFold(f[0], "message:") || oldCount(f) > 0 {
		return true
	}
	i := eventType(f)
	if i == 0 {
		return len(f) == 2 || isAge(f[2])
	}
	return i > 0 && slices.ContainsFunc(f[:i], isAge)
}

// LacksMessage reports whether a line is an event's row that stops before its message.
func LacksMessage(line transcript.Line) bool {
	f := line.Fields
	if n := len(f); n > 1 && n <= 3 && isEventType(f[n-1]) && isAge(f[n-2]) {
		return true
	}
	i := eventType(f)
	if counted := oldCount(f); i < 0 && counted > 0 {
		const cellsUpToType = 4
		return len(f[counted+1:]) <= cellsUpToType
	}
	if i < 0 || !StartsMessage(line) {
		return false
	}
	rest := f[i+2:]
	if i == 0 {
		rest, _ = readAges(&evidence.Event{}, rest)
	}
	hasOnlyReporter := len(rest) == 2 && strings.HasSuffix(rest[0], ",")
	return len(rest) < 2 || hasOnlyReporter
}

// ReadEvent reads a row of describe, get events or kubectl events. A row that
// is too mangled is left to be searched as text.
func (p *Parser) ReadEvent(line transcript.Line) bool {
	f := line.Fields
	i := eventType(f)
	if i < 0 {
		return false
	}
	event := evidence.Event{Source: line.Source, Reason: strings.Clone(f[i+1]), Count: 1}
	var message []string
	if i == 0 {
		message = p.readDescribedEvent(&event, f[2:])
	} else if counted := oldCount(f[:i]); counted > 0 {
		message = p.readOldEvent(&event, f[:i], counted, f[i+2:])
	} else {
		message = p.readListedEvent(&event, f[:i], f[i+2:])
	}
	if len(message) == 0 {
		return false
	}
	event.Message = p.tidy(strings.Join(message, " "))
	if about := nodeStatusMessage.FindStringSubmatch(event.Message); about != nil && event.Object.Name == "" {
		event.Object = evidence.Ref{Kind: "Node", Name: about[1]}
	}
	if event.Object.Kind == "Node" {
		event.Node, event.Object.Namespace = event.Object.Name, ""
	}
	p.t.Evidence.Events = append(p.t.Evidence.Events, event)
	p.t.NoteFormat("kubectl events")
	return true
}

var nodeStatusMessage = regexp.MustCompile(`^Node (\S+) status is now`)

// readAges reads "71s" or "71s (x622 over 136m)", and returns the cells after it.
func readAges(event *evidence.Event, f []string) (rest []string, ok bool) {
	if len(f) == 0 {
		return nil, false
	}
	if event.LastAge, ok = parseAge(f[0]); !ok {
		return nil, false
	}
	if len(f) < 2 || !strings.HasPrefix(f[1], "(x") {
		return f[1:], true
	}
	count, ok := parseCount(f[1][len("(x"):])
	if !ok || len(f) < 4 || f[2] != "over" {
		return nil, false
	}
	event.Count = max(1, count)
	event.FirstAge, ok = parseAge(strings.TrimSuffix(f[3], ")"))
	return f[4:], ok
}

// readReporter reads "kubelet", "kubelet, node-1" or "{kubelet node-1}". The cell may be empty.
func readReporter(event *evidence.Event, f []string) (rest []string) {
	switch {
	case len(f) < 2 || isCamelCase(f[0]) || f[0][0] == '(':
		return f
	case strings.HasSuffix(f[0], ",") || f[0][0] == '{':
		if strings.Trim(f[0], "{,") == "kubelet" {
			event.Node = strings.Clone(strings.TrimSuffix(f[1], "}"))
		}
		return f[2:]
	}
	return f[1:]
}

// readDescribedEvent reads Age From Message.
func (p *Parser) readDescribedEvent(event *evidence.Event, f []string) (message []string) {
	rest, ok := readAges(event, f)
	if !ok {
		return nil
	}
	p.attachToSubject(event)
	return readReporter(event, rest)
}

func (p *Parser) attachToSubject(event *evidence.Event) {
	s := p.subject
	if s == nil || !s.described {
		return
	}
	// A pod's sandbox events are often pasted under the description of another object.
	if s.object.Kind == "Pod" || !strings.Contains(event.Reason, "Sand") {
		event.Object, event.Node = s.object, s.pod.Node
	}
}

// oldCount finds the COUNT cell, which follows two ages in the tables of kubectl before 1.13. It returns 0 for none.
func oldCount(f []string) int {
	for i := 2; i < min(len(f), 4); i++ {
		if _, ok := parseCount(f[i]); ok && isAge(f[i-2]) && isAge(f[i-1]) {
			return i
		}
	}
	return 0
}

var eventNameSuffix = regexp.MustCompile(`\.[\da-f]{16}$`)

// readOldEvent reads the cells after the count: NAME KIND in a list, and From in describe.
func (p *Parser) readOldEvent(event *evidence.Event, before []string, counted int, f []string) (message []string) {
	count, _ := parseCount(before[counted])
	event.Count = max(1, count)
	event.FirstAge, _ = parseAge(before[counted-2])
	event.LastAge, _ = parseAge(before[counted-1])
	// The order of the two changed between versions.
	if event.FirstAge != nil && event.LastAge != nil && *event.FirstAge < *event.LastAge {
		event.FirstAge, event.LastAge = event.LastAge, event.FirstAge
	}
	cells := before[counted+1:]
	if len(cells) < 2 || !isCamelCase(cells[1]) {
		p.attachToSubject(event)
		readReporter(event, cells)
		return f
	}
	p.closeSubject()
	name := eventNameSuffix.ReplaceAllString(cells[0], "")
	event.Object = evidence.Ref{Kind: strings.Clone(cells[1]), Namespace: p.t.Command.Namespace(), Name: strings.Clone(name)}
	if counted > 2 {
		event.Object.Namespace = strings.Clone(before[0])
	}
	return readReporter(event, f)
}

// readListedEvent reads [NAMESPACE] LAST-SEEN before the type, and OBJECT
// MESSAGE after the reason, with the further cells of -o wide.
func (p *Parser) readListedEvent(event *evidence.Event, before, f []string) (message []string) {
	namespace := p.t.Command.Namespace()
	if isName(before[0]) && !isAge(before[0]) {
		namespace, before = strings.Clone(before[0]), before[1:]
	}
	if rest, ok := readAges(event, before); !ok || len(rest) > 0 || len(f) < 2 {
		return nil
	}
	p.closeSubject()
	if strings.Contains(f[0], "/") {
		event.Object = parseRef(f[0])
		event.Object.Namespace = namespace
	} else if !isCamelCase(f[0]) {
		return nil
	}
	f = f[1:]

	// -o wide ends with FIRST SEEN, COUNT and NAME.
	n := len(f)
	if n < 4 || !strings.HasPrefix(f[n-1], cmp.Or(event.Object.Name, " ")+".") {
		return f
	}
	firstAge, isAge := parseAge(f[n-3])
	count, isCount := parseCount(f[n-2])
	if !isAge || !isCount {
		return f
	}
	event.FirstAge, event.Count, f = firstAge, max(1, count), f[:n-3]
	if strings.HasPrefix(f[0], "spec.") {
		f = f[1:]
	}
	return readReporter(event, f)
}
