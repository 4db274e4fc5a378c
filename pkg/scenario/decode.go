package scenario

import (
	"cmp"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// This file decodes the YAML tree by hand. The library stops at some mistakes,
// and does not keep the line numbers that later checks need.

// maxValues bounds what aliases can expand to.
const maxValues = 200_000

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

func resolve(node *yaml.Node) *yaml.Node {
	for node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	return node
}

func yamlName(field reflect.StructField) string {
	name, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
	return name
}

func (c *checker) mismatch(node *yaml.Node, at path, want string) {
	got := map[yaml.Kind]string{yaml.SequenceNode: "a list", yaml.MappingNode: "a mapping"}[node.Kind]
	name := at[strings.LastIndex(string(at), ".")+1:]
	c.reportLine(node.Line, "%s must be %s, not %s", cmp.Or(name, "the file"), want, cmp.Or(got, strconv.Quote(node.Value)))
	c.malformed = append(c.malformed, at)
}

// exceedsLimit counts one more value.
func (c *checker) exceedsLimit() bool {
	c.values++
	if c.values > maxValues {
		c.reportLine(0, "the file expands to more than %d values", maxValues)
	}
	return c.values > maxValues
}

func (c *checker) decodeValue(node *yaml.Node, into reflect.Value, at path, choices []string) {
	if c.exceedsLimit() {
		return
	}
	if node = resolve(node); isNull(node) && into.Kind() != reflect.String {
		return
	}
	switch into.Kind() {
	case reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		c.decodeValue(node, into.Elem(), at, choices)
	case reflect.Struct:
		c.decodeStruct(node, into, at)
	case reflect.Map:
		into.Set(reflect.MakeMap(into.Type()))
		for _, entry := range c.entries(node, at) {
			value := reflect.New(into.Type().Elem()).Elem()
			c.lines[at.field(entry.key.Value)] = entry.key.Line
			c.decodeValue(entry.value, value, at.field(entry.key.Value), nil)
			into.SetMapIndex(reflect.ValueOf(entry.key.Value), value)
		}
	case reflect.Slice:
		c.decodeSlice(node, into, at, choices)
	default:
		c.decodeScalar(node, into, at, choices)
	}
}

func (c *checker) decodeSlice(node *yaml.Node, into reflect.Value, at path, choices []string) {
	items := node.Content
	if _, takesOne := into.Addr().Interface().(yaml.Unmarshaler); takesOne && node.Kind == yaml.ScalarNode {
		items = []*yaml.Node{node}
	} else if node.Kind != yaml.SequenceNode {
		c.mismatch(node, at, "a list")
		return
	}
	into.Set(reflect.MakeSlice(into.Type(), len(items), len(items)))
	for i, item := range items {
		c.lines[at.index(i)] = item.Line
		c.decodeValue(item, into.Index(i), at.index(i), choices)
	}
}

func (c *checker) decodeScalar(node *yaml.Node, into reflect.Value, at path, choices []string) {
	switch {
	case into.Type() == reflect.TypeFor[time.Duration]():
		duration, err := time.ParseDuration(node.Value)
		if err != nil || duration < 0 {
			c.mismatch(node, at, "a time with a unit, such as 30s or 48h")
			return
		}
		into.SetInt(int64(duration))
	case into.Kind() == reflect.Int:
		number, err := strconv.Atoi(node.Value)
		if err != nil || number < 0 {
			c.mismatch(node, at, "a whole number, 0 or more")
			return
		}
		into.SetInt(int64(number))
	case into.Kind() == reflect.Bool:
		if node.Decode(into.Addr().Interface()) != nil {
			c.mismatch(node, at, "true or false")
		}
	case node.Kind != yaml.ScalarNode:
		c.mismatch(node, at, "text")
	case choices != nil && !slices.Contains(choices, node.Value):
		c.reportLine(node.Line, "unknown value %q%s", node.Value, suggest(node.Value, choices))
		c.malformed = append(c.malformed, at)
	default:
		// The text as written: 1.30 must not become 1.3.
		into.SetString(node.Value)
	}
}

type entry struct{ key, value *yaml.Node }

// entries returns a mapping's own entries, followed by those that it merges in with <<.
func (c *checker) entries(node *yaml.Node, at path) []entry {
	if node.Kind != yaml.MappingNode {
		c.mismatch(node, at, "a mapping")
		return nil
	}
	if c.exceedsLimit() {
		return nil
	}
	var own, merged []entry
	has := func(key *yaml.Node) bool {
		return slices.ContainsFunc(own, func(e entry) bool { return e.key.Value == key.Value })
	}
	for pair := range slices.Chunk(node.Content, 2) {
		switch key, value := pair[0], pair[1]; {
		case key.ShortTag() == "!!merge":
			merged = append(merged, c.entries(resolve(value), at)...)
		case has(key):
			c.reportLine(key.Line, "%q is given twice", key.Value)
		default:
			own = append(own, entry{key, value})
		}
	}
	for _, e := range merged {
		if !has(e.key) {
			own = append(own, e)
		}
	}
	return own
}

func (c *checker) decodeStruct(node *yaml.Node, into reflect.Value, at path) {
	var names []string
	fields := map[string]reflect.StructField{}
	for _, field := range reflect.VisibleFields(into.Type()) {
		if name := yamlName(field); name != "" && name != "-" {
			names = append(names, name)
			fields[name] = field
		}
	}
	given := map[string]bool{}
	for _, e := range c.entries(node, at) {
		name := e.key.Value
		field, known := fields[name]
		if !known {
			c.reportLine(e.key.Line, "unknown field %q%s", name, suggest(name, names))
			c.malformed = append(c.malformed, at)
			continue
		}
		if isNull(resolve(e.value)) {
			continue
		}
		given[name] = true
		var choices []string
		if tag := field.Tag.Get("oneOf"); tag != "" {
			choices = strings.Split(tag, ",")
		}
		c.lines[at.field(name)] = e.key.Line
		c.decodeValue(e.value, into.FieldByIndex(field.Index), at.field(name), choices)
	}
	for _, name := range names {
		if fields[name].Tag.Get("required") != "" && !given[name] {
			c.report(at, "the field %q is missing", name)
			c.malformed = append(c.malformed, at.field(name))
		}
	}
}
