// Package kubedoc reads JSON and YAML documents of Kubernetes objects out of a
// stream of text, one list item at a time.
package kubedoc

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/gather/files/tooljson"
	"github.com/k3repro/k3repro/internal/gather/files/transcript"
	"github.com/k3repro/k3repro/internal/gather/objects"
	"github.com/k3repro/k3repro/internal/gather/saved"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// largestObject is well above the 1.5 MiB that etcd stores. More is read as text.
const largestObject = 16 << 20

// redacted replaces a value that the user blanked out.
const redacted = `"redacted"`

// Text receives the parts of a document that are no known object, with the number of their first line.
type Text interface {
	// Reread receives text that turned out not to be an object.
	Reread(text []byte, line int)
	// Search receives an object of an unknown kind, which is only searched for messages.
	Search(text []byte, line int)
}

// Document is a JSON or YAML document that is read line by line.
type Document interface {
	// Feed reads a line, or a piece of a long one. It returns false if the document ended before that piece.
	Feed(piece []byte, line int) bool
	// Close ends the document, whole or not.
	Close()
}

// Start returns a Document if one starts with this piece, and otherwise nil. The caller must then Feed it the same piece.
func Start(piece []byte, t *transcript.Transcript, text Text) Document {
	trimmed := bytes.TrimLeft(piece, " ")
	switch {
	case len(trimmed) == 0:
	case trimmed[0] == '{' || trimmed[0] == '[':
		if startsJSON(trimmed) {
			return &jsonDocument{list: newList(t, text, "JSON")}
		}
	case trimmed[0] == 'a' || trimmed[0] == 'k' || trimmed[0] == '-' || trimmed[0] == 'i':
		if startsYAML(trimmed) {
			return &yamlDocument{list: newList(t, text, "YAML"), indent: len(piece) - len(trimmed)}
		}
	}
	return nil
}

// list is the objects of one document.
type list struct {
	t      *transcript.Transcript
	text   Text
	syntax string
	// itemKind is known beforehand in the API's own lists, such as a NodeList.
	itemKind string
	kinds    map[string]bool
	// damaged means that an item was lost.
	damaged bool
	// unparsed has the lines of the objects that did not parse.
	unparsed transcript.LineGap
	// nodes and pods are how many of each the evidence had before this list.
	nodes, pods int
}

func newList(t *transcript.Transcript, text Text, syntax string) *list {
	return &list{t: t, text: text, syntax: syntax, kinds: map[string]bool{}, nodes: len(t.Evidence.Nodes), pods: len(t.Evidence.Pods)}
}

// add reads one object from its compact JSON. original is the text that it was made from.
func (l *list) add(object, original []byte, line int) {
	top := topLevel(object)
	kind := cmp.Or(top.kind, l.itemKind, guessKind(object, top))
	l.kinds[kind] = true
	var printed []string
	if kind == "" {
		printed = tooljson.Lines(object)
	}
	switch {
	case printed != nil:
		for _, text := range printed {
			l.text.Reread([]byte(text), line)
		}
		return
	case kind == saved.Kind:
		l.t.Evidence.AddGap("the saved evidence in "+l.t.Input.Name,
			"only its messages were read, because it was reformatted or is mixed with other text; give the file as it was saved")
		l.text.Search(original, line)
		return
	case kind == "Secret" || kind == "CustomResourceDefinition":
		return
	case kind == "" || strings.HasSuffix(kind, "Configuration"),
		// An object with no status is a manifest, which does not show the cluster's state.
		!top.hasStatus && slices.Contains([]string{"Node", "Pod", "Deployment", "DaemonSet", "StatefulSet", "ReplicaSet"}, kind):
		l.reread(original, line)
		return
	}
	known, err := objects.Add(l.t.Evidence, evidence.Source{Name: l.t.Input.Name, Line: line}, kind, object)
	switch {
	case err != nil:
		l.giveUp(original, line, err)
	case known:
		l.t.NoteFormat("Kubernetes " + l.syntax)
	case top.apiVersion == "v1" && guessKind(object, topKeys{hasMetadata: top.hasMetadata}) != "":
		l.giveUp(original, line, fmt.Errorf("there is no kind %q", kind))
	case json.Valid(object):
		l.kinds["custom"] = true
		l.t.NoteFormat("Kubernetes " + l.syntax)
		l.text.Search(original, line)
	default:
		l.giveUp(original, line, errors.New("not valid JSON"))
	}
}

// giveUp passes an object that did not parse to the parsers of text, and records a gap.
func (l *list) giveUp(original []byte, line int, why error) {
	l.reread(original, line)
	if bytes.Contains(original, []byte("metadata")) {
		l.t.AddLine(&l.unparsed, line, "the object at line", "the objects at lines", fmt.Sprintf("%v; only single fields were picked out", why))
	}
}

func (l *list) reread(original []byte, line int) {
	l.damaged = true
	l.text.Reread(original, line)
}

// guessKind recognises an item that was saved without its list's kind.
func guessKind(object []byte, top topKeys) string {
	switch {
	case top.kind != "" || !top.hasMetadata:
		return ""
	case top.isEvent:
		return "Event"
	case bytes.Contains(object, []byte(`"kubeletVersion"`)):
		return "Node"
	case bytes.Contains(object, []byte(`"qosClass"`)):
		return "Pod"
	}
	return ""
}

// openItems reads the keys before a list's items.
func (l *list) openItems(head []byte) {
	if kind, isList := strings.CutSuffix(topLevel(head).kind, "List"); isList {
		l.itemKind = kind
	}
}

// closeItems reads the keys around the items of a list that ended properly. A list does not say whether a selector narrowed
// it, so it counts as complete only if it also looks like a whole cluster's.
func (l *list) closeItems(head []byte) {
	switch {
	case hasNextPage(head):
		l.noteMissingNodes("is one page of a longer list")
	case l.unparsed.Lines != nil:
		l.noteMissingNodes("has items that do not parse")
	}
	isNarrowed := l.t.Command.Filtered() || len(l.t.Command.Operands("get")) > 1
	if l.damaged || len(l.kinds) != 1 || isNarrowed || hasNextPage(head) {
		return
	}
	ev := l.t.Evidence
	isFromAPI := l.itemKind != "" || l.t.FromCollector
	if l.kinds["Node"] && (isFromAPI || slices.ContainsFunc(ev.Nodes[l.nodes:], isServer)) {
		l.t.MarkComplete(evidence.NodeList)
	}
	if l.kinds["Pod"] && spansCluster(ev.Pods[l.pods:]) {
		l.t.MarkComplete(evidence.PodList)
	}
}

// noteMissingNodes records why a list lacks some of its items, if they are nodes.
func (l *list) noteMissingNodes(why string) {
	addedNodes := l.kinds["Node"] && len(l.t.Evidence.Nodes) > l.nodes
	if l.itemKind == "Node" || addedNodes {
		l.t.Evidence.AddGap(evidence.SomeNodes, "the list in "+l.t.Input.Name+" "+why)
	}
}

func isServer(node evidence.Node) bool { return node.Server }

func hasNextPage(head []byte) bool {
	_, token, found := bytes.Cut(head, []byte(`"continue":"`))
	return found && !bytes.HasPrefix(token, []byte(`"`))
}

func spansCluster(pods []evidence.Pod) bool {
	var system, elsewhere, running bool
	nodes := map[string]bool{"": true}
	for _, pod := range pods {
		system, elsewhere = system || pod.Namespace == "kube-system", elsewhere || pod.Namespace != "kube-system"
		running, nodes[pod.Node] = running || pod.Status == "Running", true
	}
	return system && elsewhere && running && len(nodes) > 2
}

// topKeys summarises the top-level keys of an object.
type topKeys struct {
	apiVersion, kind                string
	hasMetadata, hasStatus, isEvent bool
}

// topLevel scans compact JSON, which is much quicker than decoding it twice.
func topLevel(object []byte) topKeys {
	var top topKeys
	depth, key := 0, ""
	for i := 0; i < len(object); i++ {
		switch object[i] {
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		case '"':
			start := i + 1
			for i++; i < len(object) && object[i] != '"'; i++ {
				if object[i] == '\\' {
					i++
				}
			}
			if depth != 1 || i >= len(object) {
				continue
			}
			if start > 1 && object[start-2] == ':' {
				switch key {
				case "kind":
					top.kind = string(object[start:i])
				case "apiVersion":
					top.apiVersion = string(object[start:i])
				}
				continue
			}
			key = string(object[start:i])
			top.hasMetadata, top.hasStatus = top.hasMetadata || key == "metadata", top.hasStatus || key == "status"
			top.isEvent = top.isEvent || key == "involvedObject" || key == "regarding"
		}
	}
	return top
}
