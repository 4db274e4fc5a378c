package live

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/safetext"
)

// write identifies an entry of managedFields, with the time of its manager's last write.
type write struct{ Manager, Operation, Subresource, Time string }

type managedFields struct {
	write
	// FieldsV1 is decoded only when a spec has changed.
	FieldsV1 json.RawMessage
}

// fieldSet is Kubernetes' tree of owned fields, with keys f:name and k:{"key":"value"}.
type fieldSet map[string]fieldSet

func writes(entries []managedFields) []write {
	return lists.Map(entries, func(entry managedFields) write { return entry.write })
}

func creators(entries []managedFields) []string {
	return managerNames(owners(entries, path{{field: "spec"}}))
}

// updaters names the managers that own the changed fields. Among several, it prefers those that have just written. A removed
// field has no owner, so it is attributed to all that have just written.
func updaters(entries []managedFields, earlier []write, differences []difference) []string {
	justWrote := func(candidates []managedFields) []managedFields {
		return lists.Filter(candidates, func(entry managedFields) bool {
			return entry.Subresource != "status" && !slices.Contains(earlier, entry.write)
		})
	}
	var found []managedFields
	for _, d := range differences {
		candidates := owners(entries, d.path)
		if d.after == nil || len(candidates) == 0 {
			candidates = justWrote(entries)
		} else if recent := justWrote(candidates); len(recent) > 0 {
			candidates = recent
		}
		found = append(found, candidates...)
	}
	return managerNames(found)
}

// owners returns the entries that own a field, or else those that own an atomic value which contains it.
func owners(entries []managedFields, to path) []managedFields {
	var found []managedFields
	deepest := 1
	for _, entry := range entries {
		var fields fieldSet
		if json.Unmarshal(entry.FieldsV1, &fields) != nil {
			continue
		}
		depth := fields.reach(to)
		if depth > deepest {
			found, deepest = nil, depth
		}
		if depth == deepest {
			found = append(found, entry)
		}
	}
	return found
}

// reach counts the steps to a field or to a leaf above it. It returns 0 if the set has neither.
func (s fieldSet) reach(to path) int {
	for depth, next := range to {
		if len(s) == 0 {
			return depth
		}
		var found bool
		if s, found = s.child(next); !found {
			return 0
		}
	}
	return len(to)
}

func (s fieldSet) child(next step) (fieldSet, bool) {
	if next.item == nil {
		child, found := s["f:"+next.field]
		return child, found
	}
	for key, child := range s {
		if itemKey, keyed := strings.CutPrefix(key, "k:"); keyed && identifies(itemKey, next.item) {
			return child, true
		}
	}
	return nil, false
}

// identifies reports whether an item has a key's values. Some lists, such as ports, are not keyed by name.
func identifies(itemKey string, item jsonObject) bool {
	var key jsonObject
	if json.Unmarshal([]byte(itemKey), &key) != nil {
		return false
	}
	for field, value := range key {
		if fmt.Sprint(item[field]) != fmt.Sprint(value) {
			return false
		}
	}
	return true
}

func managerNames(entries []managedFields) []string {
	names := lists.Map(entries, func(entry managedFields) string { return safetext.Clean(entry.Manager) })
	return slices.Compact(slices.Sorted(slices.Values(names)))
}
