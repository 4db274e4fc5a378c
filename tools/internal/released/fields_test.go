package released

import (
	"encoding"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/k3repro/k3repro/internal/report/findings"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// fields lists the path of each field in the files and outputs, by the names that users see.
func fields() []string {
	paths := map[string]bool{}
	addFields(paths, "scenario", "yaml", reflect.TypeFor[scenario.Scenario]())
	addFields(paths, "report", "json", reflect.TypeFor[result.Report]())
	addFields(paths, "evidence", "json", reflect.TypeFor[evidence.Evidence]())
	addFields(paths, "diagnosis", "json", reflect.TypeFor[findings.Report]())
	return slices.Sorted(maps.Keys(paths))
}

func addFields(paths map[string]bool, path, tag string, of reflect.Type, within ...reflect.Type) {
	isScalar := of.Implements(reflect.TypeFor[encoding.TextMarshaler]()) || of.Implements(reflect.TypeFor[json.Marshaler]())
	switch kind := of.Kind(); {
	case kind == reflect.Pointer:
		addFields(paths, path, tag, of.Elem(), within...)
	case !isScalar && (kind == reflect.Slice || kind == reflect.Map):
		addFields(paths, path+"[]", tag, of.Elem(), within...)
	case isScalar || kind != reflect.Struct || slices.Contains(within, of):
		paths[path] = true
	default:
		for field := range of.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get(tag), ",")
			if name != "" {
				name = "." + name
			}
			if field.IsExported() && name != ".-" {
				addFields(paths, path+name, tag, field.Type, append(within, of)...)
			}
		}
	}
}

func TestNoFieldIsLost(t *testing.T) {
	today := fields()
	for _, field := range lines(t, latest+"/fields.txt") {
		assert.True(t, slices.Contains(today, field), "%s is lost", field)
	}
}
