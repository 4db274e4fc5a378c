// Package logline reads the headers that logging systems put before a message.
// It sees every line of very large logs, so it uses no regexps and allocates nothing.
package logline

import (
	"bytes"
	"strings"
)

// Format names the outermost header of a line.
type Format string

// The formats.
const (
	Journal     Format = "journal or syslog"
	JournalJSON Format = "journal JSON"
	Klog        Format = "klog"
	Logrus      Format = "logrus"
	ZapJSON     Format = "JSON log"
	CRI         Format = "CRI log"
	Docker      Format = "Docker log"
	Timestamped Format = "timestamped log"
	Levelled    Format = "plain log"
)

// Entry is one message. Its slices point into the line that was parsed.
type Entry struct {
	// Format is empty for text with no header.
	Format Format
	Host   []byte
	// Program and Severity are the parts of the headers that stay the same when a message repeats.
	Program  []byte
	Severity byte
	// Body is what follows the times and process ids.
	Body []byte
	// Partial means that the runtime split the message, and more follows.
	Partial bool

	line []byte
	// text is the line, or the message in it if that is a JSON string.
	text       []byte
	escaped    bool
	hasOwnTime bool
	syslog     syslogHeader
	// outer is the first time in the line, and exact the first that has a zone.
	outer, exact stamp
}

// Parse fills e from line, and reports whether the line has a header.
func (e *Entry) Parse(line []byte) bool {
	*e = Entry{line: line, text: line, Body: skipSpaces(line)}
	// journalctl -o json-seq and json-sse put these before each entry.
	if hasPrefix(line, "\x1e{") || hasPrefix(line, `data: {"`) {
		e.Body = line[bytes.IndexByte(line, '{'):]
	}
	if !e.readJSON() {
		e.readHeaders(0)
	}
	return e.Format != ""
}

// ParseAfter is Parse for the line after another entry. If the two have the same syslog header, it is not parsed again.
func (e *Entry) ParseAfter(line []byte, before *Entry) bool {
	header := before.syslog
	hasRoom := header.length > 0 && len(line) > header.length && line[header.length] == ' '
	if !hasRoom || string(line[:header.length]) != string(before.line[:header.length]) {
		return e.Parse(line)
	}
	*e = Entry{Format: Journal, line: line, text: line, outer: before.outer, syslog: header, Body: skipSpaces(line[header.length:])}
	e.Host, e.Program = line[header.host:][:len(before.Host)], line[header.program:][:header.programLength]
	if !e.readZap() {
		e.readHeaders(1)
	}
	return true
}

// syslogHeader holds the offsets in "Dec 01 23:40:03 host k3s[123]:", for a line that starts so.
type syslogHeader struct{ length, host, program, programLength int }

// Line is what was parsed.
func (e *Entry) Line() []byte { return e.line }

// Raw is like Text, but keeps any JSON escapes and does not allocate.
func (e *Entry) Raw() []byte { return e.text }

// HasTwoHeaders reports whether the program has put its own time after the journal's header, as klog and logrus do.
func (e *Entry) HasTwoHeaders() bool { return e.Format == Journal && e.Host != nil && e.hasOwnTime }

// Text is the whole message with its headers, out of any JSON envelope.
func (e *Entry) Text() string {
	if e.escaped {
		return decodeJSONString(e.text)
	}
	return string(e.text)
}

// readHeaders reads nested headers, such as klog's inside the journal's.
func (e *Entry) readHeaders(alreadyRead int) {
	const deepest = 5
	for range deepest - alreadyRead {
		found := e.readKlog() || e.readLogrus() || e.readISO() || e.readSyslog() || e.readBracketed() || e.readLevel() ||
			e.readUnixTime() || e.readPriority()
		if !found || e.Severity != 0 {
			return
		}
		e.Body = skipSpaces(e.Body)
		if e.readZap() {
			return
		}
	}
}

func (e *Entry) found(format Format, at *stamp, body []byte) bool {
	if e.Format == "" {
		e.Format = format
	}
	if at != nil && !e.outer.known() {
		e.outer = *at
	}
	if at != nil && at.zoned && !e.exact.known() {
		e.exact = *at
	}
	e.Body = body
	return true
}

func (e *Entry) readKlog() bool {
	var at stamp
	n := at.readKlog(e.Body)
	if n == 0 {
		return false
	}
	e.Severity, e.hasOwnTime = e.Body[0], true
	rest := skipSpaces(e.Body[n:])
	for len(rest) > 0 && isDigit(rest[0]) {
		rest = rest[1:]
	}
	return e.found(Klog, &at, rest)
}

func (e *Entry) readLogrus() bool {
	rest := e.Body
	switch {
	case hasPrefix(rest, "time="):
		rest = rest[len("time="):]
	case hasPrefix(rest, "ts="):
		rest = rest[len("ts="):]
	default:
		return false
	}
	for len(rest) > 0 && (rest[0] == '"' || rest[0] == '\\') {
		rest = rest[1:]
	}
	var at stamp
	n := at.readISO(rest)
	e.hasOwnTime = e.hasOwnTime || n > 0
	return n > 0 && e.found(Logrus, &at, rest[n:])
}

func (e *Entry) readISO() bool {
	rest := e.Body
	// journalctl -o short-full starts with the weekday.
	isFull := len(rest) > 4 && rest[3] == ' ' && strings.Contains("Mon Tue Wed Thu Fri Sat Sun ", string(rest[:4]))
	if isFull {
		rest = rest[4:]
	}
	var at stamp
	n := at.readISO(rest)
	if n == 0 {
		return false
	}
	rest = skipSpaces(rest[n:])
	if len(rest) >= 8 && (hasPrefix(rest, "stdout ") || hasPrefix(rest, "stderr ")) {
		e.Partial = rest[7] == 'P'
		return e.found(CRI, &at, rest[8:])
	}
	if body, ok := e.readHostAndProgram(rest, !isFull); ok {
		return e.found(Journal, &at, body)
	}
	// A name such as CST is ambiguous, so the Clock works the offset out.
	if zone := zoneName(rest); zone != nil {
		if body, ok := e.readHostAndProgram(skipSpaces(rest[len(zone):]), !isFull); ok {
			return e.found(Journal, &at, body)
		}
	}
	return e.found(Timestamped, &at, rest)
}

func (e *Entry) readSyslog() bool {
	var at stamp
	n := at.readSyslog(e.Body)
	if n == 0 {
		return false
	}
	names := skipSpaces(e.Body[n:])
	body, ok := e.readHostAndProgram(names, false)
	if ok && e.Format == "" && at.known() {
		host := len(e.line) - len(names)
		program := host + len(e.Host) + spaces(names[len(e.Host):])
		e.syslog = syslogHeader{len(e.line) - len(body), host, program, len(e.Program)}
	}
	return (ok || at.known()) && e.found(Journal, &at, body)
}

// readHostAndProgram reads "host k3s[123]:". Any message may follow an ISO time, so there needsPID requires a process id, or
// a program that is known to log without one.
func (e *Entry) readHostAndProgram(b []byte, needsPID bool) (body []byte, ok bool) {
	host := b[:wordLength(b)]
	rest := skipSpaces(b[len(host):])
	tag := rest[:wordLength(rest)]
	if len(host) == 0 || len(tag) < 2 || tag[len(tag)-1] != ':' || host[len(host)-1] == ':' || host[0] == '[' {
		return b, false
	}
	program := tag[:len(tag)-1]
	if bracket := bytes.IndexByte(program, '['); bracket > 0 {
		program = program[:bracket]
	} else if needsPID && string(program) != "kernel" && string(program) != "k3s" && string(program) != "kubelet" {
		return b, false
	}
	if e.Host == nil {
		e.Host, e.Program = host, program
	}
	return rest[len(tag):], true
}

// readBracketed reads the uptime of dmesg, a time in brackets, and the prefix
// of kubectl logs --prefix.
func (e *Entry) readBracketed() bool {
	if !hasPrefix(e.Body, "[") {
		return false
	}
	inside, rest, closed := bytes.Cut(e.Body[1:], []byte("]"))
	var at stamp
	switch {
	case !closed:
		return false
	case at.readISO(inside) > 0:
		return e.found(Timestamped, &at, rest)
	case hasPrefix(inside, "pod/"):
		e.Program = inside
		return e.found(Levelled, nil, rest)
	case isUptime(inside), isDelta(inside):
		body, _ := e.readHostAndProgram(skipSpaces(rest), true)
		return e.found(Journal, nil, body)
	}
	return false
}

var levels = []string{"INFO", "WARN", "ERRO", "FATA", "DEBU", "level="}

// readLevel reads "ERROR: ", "[INFO] " and the "INFO[0003]" of logrus on a terminal.
func (e *Entry) readLevel() bool {
	rest := e.Body
	if hasPrefix(rest, "[") {
		rest = rest[1:]
	}
	for _, level := range levels {
		if len(rest) < 6 || rest[0] != level[0] || !hasPrefix(rest, level) {
			continue
		}
		if inside, body, closed := bytes.Cut(rest[5:], []byte("]")); closed && rest[4] == '[' {
			var at stamp
			at.readISO(inside)
			e.Severity = rest[0]
			return e.found(Logrus, &at, body)
		}
		if word := rest[:wordLength(rest)]; level == "level=" || bytes.ContainsAny(word, ":]") {
			e.Severity = rest[0]
			return e.found(Levelled, nil, e.Body)
		}
	}
	return false
}

// Split separates log entries that were joined into one line, and any text before the first of them.
func Split(line []byte) [][]byte {
	var parts [][]byte
	var first, next Entry
	for {
		first.Parse(line)
		isJSONLog := first.Format != "" && hasPrefix(skipSpaces(line), "{")
		inJSON := isJSONLog || first.Format == JournalJSON
		cut := 1 + spaces(line)
		if !inJSON {
			cut = max(cut, len(line)-len(first.Body)+1)
		}
		for cut < len(line) && !next.startsAt(line, cut, inJSON) {
			cut++
		}
		if cut >= len(line) {
			return append(parts, line)
		}
		parts, line = append(parts, bytes.TrimRight(line[:cut], " \t")), line[cut:]
	}
}

// startsAt reports whether an entry starts at a position. It accepts only headers that cannot be words of a message.
func (e *Entry) startsAt(line []byte, i int, inJSON bool) bool {
	const longestHeader = 160
	rest, before := line[i:min(len(line), i+longestHeader)], line[i-1]
	switch {
	case len(rest) < 14:
		return false
	case rest[0] == '{':
		return bytes.HasSuffix(bytes.TrimSuffix(line[:i], []byte(" ")), []byte("}")) && e.Parse(rest)
	case inJSON:
		return false
	case rest[0] == 't':
		return hasPrefix(rest, `time="`) && bytes.Contains(rest, []byte(`" level=`)) && e.Parse(rest)
	case rest[0] == '2':
		return rest[4] == '-' && before == ' ' && e.Parse(rest) &&
			(e.Format != Timestamped || e.Severity != 0 || hasPrefix(e.Body, `" level=`))
	case rest[0] < 'A', rest[0] > 'W', rest[3] != ' ' && rest[5] != ' ' && rest[4] != '[':
		return false
	}
	if !e.Parse(rest) || e.Format == Levelled || e.Format == Timestamped {
		return false
	}
	hasWholeHeader := e.Host != nil && e.outer.known()
	return e.Format != Journal || hasWholeHeader
}
