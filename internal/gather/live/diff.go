package live

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const (
	maxFields      = 50
	maxValueLength = 4000
)

// Specs are compared as plain JSON, because some are of custom resources.
type (
	jsonValue  = any
	jsonObject = map[string]jsonValue
	jsonList   = []jsonValue
)

// step leads to a field of an object, or else to a named item of a list.
type step struct {
	field string
	item  jsonObject
}

type path []step

func (p path) with(next step) path { return append(slices.Clip(p), next) }

func (p path) String() string {
	var text strings.Builder
	for _, s := range p {
		if s.item != nil {
			fmt.Fprintf(&text, "[%s]", s.item["name"])
		} else {
			text.WriteString("." + s.field)
		}
	}
	return safetext.Clean(strings.TrimPrefix(text.String(), "."))
}

type difference struct {
	path          path
	before, after jsonValue
	orderOnly     bool
}

func diff(at path, before, after jsonValue) []difference {
	if reflect.DeepEqual(before, after) {
		return nil
	}
	switch old := before.(type) {
	case jsonObject:
		if current, ok := after.(jsonObject); ok {
			return diffMembers(old, current, func(field string) path { return at.with(step{field: field}) })
		}
	case jsonList:
		if current, ok := after.(jsonList); ok {
			return diffLists(at, old, current)
		}
	}
	return []difference{{path: at, before: before, after: after}}
}

func diffMembers(before, after jsonObject, pathTo func(key string) path) []difference {
	both := maps.Clone(before)
	maps.Copy(both, after)
	var differences []difference
	for _, key := range slices.Sorted(maps.Keys(both)) {
		differences = append(differences, diff(pathTo(key), before[key], after[key])...)
	}
	return differences
}

func diffLists(at path, before, after jsonList) []difference {
	if slices.Equal(sortedItems(before), sortedItems(after)) {
		return []difference{{path: at, before: before, after: after, orderOnly: true}}
	}
	old, current := byName(before), byName(after)
	if old == nil || current == nil {
		return []difference{{path: at, before: before, after: after}}
	}
	return diffMembers(old, current, func(name string) path {
		item, kept := current[name].(jsonObject)
		if !kept {
			item, _ = old[name].(jsonObject)
		}
		return at.with(step{item: item})
	})
}

func sortedItems(list jsonList) []string {
	return slices.Sorted(slices.Values(lists.Map(list, encode)))
}

// byName indexes a list by its items' names. It returns nil unless every item has a unique name.
func byName(list jsonList) jsonObject {
	named := jsonObject{}
	for _, item := range list {
		object, _ := item.(jsonObject)
		name, ok := object["name"].(string)
		if !ok || named[name] != nil {
			return nil
		}
		named[name] = object
	}
	return named
}

func encode(value jsonValue) string {
	if value == nil {
		return ""
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // What was decoded from JSON encodes.
	return strings.TrimSuffix(text.String(), "\n")
}

func fieldChanges(differences []difference) []evidence.FieldChange {
	return lists.Map(differences[:min(len(differences), maxFields)], func(d difference) evidence.FieldChange {
		return evidence.FieldChange{Path: d.path.String(), Before: bounded(d.before), After: bounded(d.after), OrderOnly: d.orderOnly}
	})
}

// bounded encodes a value. A huge one is shortened and gets a checksum, so that a change to it still shows.
func bounded(value jsonValue) string {
	text := encode(value)
	if len(text) <= maxValueLength {
		return text
	}
	return encode(fmt.Sprintf("%s (%d bytes, checksum %08x)", shorten(text, maxValueLength/4), len(text), crc32.ChecksumIEEE([]byte(text))))
}
