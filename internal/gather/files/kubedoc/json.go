package kubedoc

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/gather/files/tooljson"
)

var jsonStarts = append([]string{`{"apiVersion"`, `{"kind"`, `{"metadata"`, `{"items"`}, tooljson.Starts...)

// The journal's keys are in capitals. Its entries are an array when jq or a log store has gathered them.
var journalArray = regexp.MustCompile(`^\[ ?\{ ?"[A-Z_]{4}`)

func startsJSON(trimmed []byte) bool {
	if brackets := bytes.TrimSpace(trimmed); len(brackets) == 1 || string(brackets) == "[ {" {
		return true
	}
	start := trimmed[:min(len(trimmed), 40)]
	if trimmed[0] == '[' && journalArray.Match(start) {
		return true
	}
	opensObject := bytes.Contains(start, []byte(`{"`)) || bytes.Contains(start, []byte(`{ `))
	// Lines of logs start with {"level" or {"log".
	if !opensObject || bytes.HasPrefix(start, []byte(`{"l`)) {
		return false
	}
	compact := strings.TrimPrefix(strings.ReplaceAll(string(start), " ", ""), "[")
	return slices.ContainsFunc(jsonStarts, func(known string) bool { return strings.HasPrefix(compact, known) })
}

// jsonDocument splits JSON into list items. encoding/json cannot be used, because it does not return the text after a
// document or the text of a broken one.
type jsonDocument struct {
	*list
	depth             int
	inString, escaped bool
	// itemDepth is the depth between a list's items, or 0 outside them.
	itemDepth int
	hadItems  bool
	over      bool

	// head is the compact document without its items, and item the one being read.
	head, item []byte
	// original is the text since the last object, from line originalLine.
	original     []byte
	originalLine int
}

func (d *jsonDocument) Feed(piece []byte, line int) bool {
	if d.over {
		return false
	}
	if len(d.original) == 0 {
		d.originalLine = line
	}
	kept := 0
	keep := func(upTo int) {
		d.original, kept = append(d.original, piece[kept:upTo]...), upTo
	}
	for i := 0; i < len(piece) && !d.over; i++ {
		b := piece[i]
		switch {
		case d.inString:
			i += d.readString(piece[i:]) - 1
		case b == ' ' || b == '\n' || b == '\r' || b == '\t':
		case b == '"' && d.depth > 0:
			d.inString = true
			d.write(piece[i : i+1])
		case b == '{' || b == '[':
			if d.open(b) {
				d.original, d.originalLine, kept = d.original[:0], line, i-indentBefore(piece[kept:i])
			}
		case (b == '}' || b == ']') && d.depth > 0:
			keep(i + 1)
			d.close(b, line)
		case b == ':' && d.depth > 0 && redactedLength(piece[i+1:]) > 0:
			d.write([]byte(":" + redacted))
			i += redactedLength(piece[i+1:])
		case d.depth > 0 && strings.IndexByte(":,0123456789+-.Etruefalsn", b) >= 0:
			if d.itemDepth == 0 || d.depth > d.itemDepth {
				d.write(piece[i : i+1])
			}
		default:
			d.over = true
		}
	}
	keep(len(piece))
	isClosed := d.depth == 0 && bytes.HasSuffix(piece, []byte("\n"))
	if isClosed || len(d.original) > largestObject {
		d.over = true
	}
	return true
}

// redactedLength measures a value that is not JSON, such as *** or [removed], at the start of the rest of a line.
func redactedLength(rest []byte) int {
	value := bytes.TrimLeft(rest, " ")
	if len(value) == 0 || value[0] == '"' || value[0] == '{' {
		return 0
	}
	length := bytes.IndexAny(value, ",}]\"{\r\n")
	if length < 0 || value[length] == '"' || value[length] == '{' {
		return 0
	}
	if value[0] == '[' {
		if value[length] != ']' {
			return 0
		}
		length++
	}
	word := string(bytes.TrimSpace(value[:length]))
	// A terminal may have wrapped the line inside a true, a false or a null.
	if strings.Contains("true false null", word) || json.Valid(value[:length]) {
		return 0
	}
	return len(rest) - len(value) + length
}

func indentBefore(text []byte) int { return len(text) - len(bytes.TrimRight(text, " ")) }

func (d *jsonDocument) write(text []byte) {
	if d.itemDepth > 0 {
		d.item = append(d.item, text...)
	} else {
		d.head = append(d.head, text...)
	}
}

// readString reads to the end of a string or of the piece. It drops line
// breaks, which only a terminal's wrapping puts in a string.
func (d *jsonDocument) readString(piece []byte) (length int) {
	for ; length < len(piece) && d.inString; length++ {
		switch b := piece[length]; {
		case b == '\n' || b == '\r':
			d.write(piece[:length])
			return length + 1
		case d.escaped:
			d.escaped = false
		case b == '\\':
			d.escaped = true
		case b == '"':
			d.inString = false
		}
	}
	d.write(piece[:length])
	return length
}

// open reports whether the bracket starts an item.
func (d *jsonDocument) open(bracket byte) bool {
	startsItem := d.itemDepth > 0 && d.depth == d.itemDepth && bracket == '{'
	d.write([]byte{bracket})
	d.depth++
	isItemsKey := d.depth == 2 && bytes.HasSuffix(d.head, []byte(`"items":[`))
	if bracket == '[' && d.itemDepth == 0 && (d.depth == 1 || isItemsKey) {
		d.itemDepth, d.hadItems = d.depth, true
		d.openItems(d.head)
	}
	if startsItem {
		d.item = append(d.item[:0], bracket)
	}
	return startsItem
}

func (d *jsonDocument) close(bracket byte, line int) {
	if d.depth--; d.depth < d.itemDepth {
		d.itemDepth = 0
	}
	d.write([]byte{bracket})
	switch {
	case d.itemDepth > 0 && d.depth == d.itemDepth && bracket == '}':
		d.add(d.item, d.original, d.originalLine)
	case d.depth > 0:
		return
	case d.hadItems && len(d.kinds) > 0:
		d.closeItems(d.head)
	case d.hadItems && d.head[0] == '{':
		d.t.NoteFormat("Kubernetes JSON")
	default:
		d.add(d.head, d.original, d.originalLine)
	}
	d.original, d.originalLine = d.original[:0], line
	if d.depth == 0 {
		d.head, d.hadItems, d.list = d.head[:0], false, newList(d.t, d.text, d.syntax)
	}
}

func (d *jsonDocument) Close() {
	hadObjects := len(d.kinds) > 0 && !d.kinds[""]
	if d.depth > 0 && d.hadItems {
		if topLevel(d.item).kind == "Node" {
			d.itemKind = "Node"
		}
		d.noteMissingNodes("breaks off")
	}
	if d.depth > 0 && !hadObjects {
		d.giveUp(d.original, d.originalLine, errors.New("the JSON breaks off"))
		return
	}
	if d.depth > 0 {
		d.t.Evidence.AddGap("the end of a list in "+d.t.Input.Name, fmt.Sprintf("its JSON breaks off after line %d", d.originalLine))
	}
	if len(bytes.Trim(d.original, " ,\r\n")) > 0 {
		d.text.Reread(d.original, d.originalLine)
	}
}
