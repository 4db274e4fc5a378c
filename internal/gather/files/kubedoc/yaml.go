package kubedoc

import (
	"bytes"
	"errors"
	"regexp"

	"sigs.k8s.io/yaml"
)

func startsYAML(trimmed []byte) bool {
	for _, start := range []string{"apiVersion: ", "kind: ", "- apiVersion: ", "items:\n", "items:\r"} {
		if bytes.HasPrefix(trimmed, []byte(start)) {
			return true
		}
	}
	return false
}

var topLevelKey = regexp.MustCompile(`^([a-z][A-Za-z]*):(?:\s|$)`)

// yamlDocument splits YAML into list items by indentation, since the parser
// would hold a whole list in memory many times over.
type yamlDocument struct {
	*list
	indent int
	keys   map[string]bool
	// itemIndent is that of the items' dashes, once inItems.
	itemIndent        int
	inItems, hadItems bool
	midLine           bool

	head, item         []byte
	headLine, itemLine int
}

func (d *yamlDocument) Feed(piece []byte, line int) bool {
	belongs := d.midLine || d.startLine(piece, line)
	if !belongs || len(d.head)+len(d.item) > largestObject {
		return false
	}
	d.midLine = !bytes.HasSuffix(piece, []byte("\n"))
	if d.inItems && d.itemLine > 0 {
		d.item = append(d.item, piece...)
	} else {
		d.head = append(d.head, piece...)
	}
	return true
}

// startLine reports whether a line is still part of the document.
func (d *yamlDocument) startLine(piece []byte, line int) bool {
	trimmed := bytes.TrimLeft(piece, " ")
	indent, isItem := len(piece)-len(trimmed), bytes.HasPrefix(trimmed, []byte("- "))
	if d.headLine == 0 {
		d.headLine, d.keys, d.inItems = line, map[string]bool{}, isItem
	}
	switch {
	case len(bytes.TrimSpace(piece)) == 0:
		return true
	case indent < d.indent:
		return false
	case d.inItems && isItem && (d.itemLine == 0 || indent == d.itemIndent):
		d.addItem()
		d.itemIndent, d.itemLine, d.hadItems = indent, line, true
		return true
	case indent > d.indent || isItem:
		return true
	}
	key := topLevelKey.FindSubmatch(trimmed)
	if key == nil || d.keys[string(key[1])] {
		return false
	}
	d.addItem()
	d.keys[string(key[1])] = true
	d.inItems = string(key[1]) == "items"
	if d.inItems {
		head, _ := yaml.YAMLToJSON(d.head)
		d.openItems(head)
	}
	return true
}

func (d *yamlDocument) addItem() {
	if len(d.item) > 0 {
		d.item[d.itemIndent] = ' '
		d.addYAML(d.item, d.itemLine)
	}
	d.item, d.itemLine = d.item[:0], 0
}

func (d *yamlDocument) addYAML(text []byte, line int) {
	object, err := yaml.YAMLToJSON(text)
	if err != nil {
		object, err = yaml.YAMLToJSON(redactedYAML.ReplaceAll(text, []byte("${1}"+redacted)))
	}
	if err != nil {
		d.giveUp(text, line, errors.New("not valid YAML"))
		return
	}
	d.add(object, text, line)
}

// redactedYAML matches a value that was blanked out with characters that have a meaning in YAML, such as ***.
var redactedYAML = regexp.MustCompile(
	`(?m)^( *(?:- +|(?:- +)?[\w./-]+: +))(?:[*@%?!&\x60].*|\[[^\]\n]*\][^\s#].*|\[[*@%].*|\{\{.*)$`)

func (d *yamlDocument) Close() {
	d.addItem()
	if !d.hadItems {
		d.addYAML(d.head, d.headLine)
		return
	}
	// kubectl sorts keys, so kind comes after items. A list without it was truncated.
	switch head, err := yaml.YAMLToJSON(d.head); {
	case err == nil && !d.inItems && d.keys["apiVersion"] && d.keys["kind"], hasNextPage(head):
		d.closeItems(head)
	case d.keys["items"] && !d.keys["kind"]:
		d.noteMissingNodes("breaks off")
	}
}
