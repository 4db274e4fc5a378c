package safetext

import (
	"regexp"
	"slices"
	"sort"
	"strings"
)

var (
	// A patch or an item of a SecretList has no kind, so the last kind that the text mentions is used.
	kindMention = regexp.MustCompile(`(?i)\bkind\W{1,6}\w+|\bpatch\b[^{]{1,200}?\b(?:secret|configmap|cm)s?\b`)
	secretType  = regexp.MustCompile(`^(?:Opaque$|(?:bootstrap\.)?kubernetes\.io/)`)
	dataPath    = regexp.MustCompile(`^/(?:data|stringData)(?:/|$)`)

	// YAML's anchors and tags stand before a value. The group is an anchor's name.
	properties  = regexp.MustCompile(`^\s*(?:(?:&([\w-]+)|!![a-z]+)(?:\s+|$))*`)
	blockHeader = regexp.MustCompile(`^[|>][-+0-9]*[ \t]*(?:#.*)?\r?(?:\n\s*|$)`)
	comment     = regexp.MustCompile(`[ \t]+#.*$`)
	// The group is the value of a field that is commented out.
	commentedField   = regexp.MustCompile(`(?m)(?:^|[ \t])#+[ \t]*[\w.-]+(?::[ \t]+|=)(\S[^\r\n]*)`)
	indentedComments = regexp.MustCompile(`^(?:\s*\n[ \t]+#.*)*`)
	// Among a chart's secrets, these keys and values say how or where secrets are kept.
	describingKey = regexp.MustCompile(`(?i)(?:name|namespace|type|kind|provider|backend|source|mode|path|file|dir|ref|class|user|host|url)$` +
		`|^existing`)
	objectName = regexp.MustCompile(`^(?:[a-z]+(?:[-./][a-z0-9]+)+|\d{1,5}[smh]?)$`)
	variable   = regexp.MustCompile(`^(?:\$[A-Z_][A-Z0-9_]*|\$\{\w+\}|\$\(.*\)|\{\{.*\}\}|<[\w -]+>)$`)
)

// document is a text with the mappings that it holds.
type document struct {
	text     string
	mappings []*mapping
	anchors  map[string]span
	// mentions are the matches of kindMention, after an empty one. They are found when first needed.
	mentions [][]int
}

// findInObjects finds secrets by where they stand: all the data of a Secret, a field with
// a secret's name, and the value of an environment variable with such a name.
func findInObjects(text string) (spans []span) {
	d := document{text: text, mappings: outline(text), anchors: map[string]span{}}
	for _, m := range d.mappings {
		for _, f := range m.fields {
			if value := f.value.in(text); strings.HasPrefix(value, "&") {
				d.anchors[properties.FindStringSubmatch(value)[1]] = f.value
			}
		}
	}
	for _, m := range d.mappings {
		for _, f := range m.fields {
			spans = append(spans, d.secretsOf(m, f)...)
		}
	}
	return spans
}

func (d *document) secretsOf(m *mapping, f field) []span {
	name := f.key
	switch f.key {
	case "stringData":
		return d.dataIn(f.value)
	case "secrets", "passwords", "tokens", "credentials":
		if spans := d.listedIn(f.value); spans != nil {
			return spans
		}
	case "data":
		if d.isSecretObject(m) {
			return d.dataIn(f.value)
		}
	case "value":
		if dataPath.MatchString(d.get(m, "path")) && d.isSecretObject(m) {
			return append(d.dataIn(f.value), d.scalar(f.value))
		}
		name = d.get(m, "name")
	}
	if secrecyOf(name) == notSecret {
		return nil
	}
	if value := d.scalar(f.value); isSecret(name, value.in(d.text)) {
		return []span{value}
	}
	return nil
}

func (d *document) isSecretObject(m *mapping) bool {
	if kind := d.get(m, "kind"); kind != "" {
		return strings.TrimRight(kind, `"'`) == "Secret"
	}
	if d.mentions == nil {
		d.mentions = append([][]int{{0, 0}}, kindMention.FindAllStringIndex(d.text, -1)...)
	}
	last := d.mentions[sort.Search(len(d.mentions), func(i int) bool { return d.mentions[i][1] > m.start })-1]
	return secretType.MatchString(d.get(m, "type")) || strings.Contains(strings.ToLower(group(last, 0).in(d.text)), "secret")
}

func (d *document) get(m *mapping, key string) string {
	// Real objects have few top-level fields. The limit keeps a huge mapping from taking quadratic time.
	const most = 32
	fields := m.fields[:min(len(m.fields), most)]
	if i := slices.IndexFunc(fields, func(f field) bool { return f.key == key }); i >= 0 {
		return d.scalar(fields[i].value).in(d.text)
	}
	return ""
}

// dataIn returns every value of a Secret's data. A variable that a script fills in is no secret.
func (d *document) dataIn(value span) (spans []span) {
	data := d.mappingAt(d.resolve(value))
	if data == nil {
		return nil
	}
	for _, f := range data.fields {
		secret := d.scalar(f.value)
		if secret.start == secret.end && d.mappingAt(d.resolve(f.value)) != nil {
			secret = d.resolve(f.value)
		}
		if !variable.MatchString(secret.in(d.text)) {
			spans = append(spans, secret)
		}
	}
	value.end = matchAt(indentedComments, d.text, value.end).end
	for _, match := range commentedField.FindAllStringSubmatchIndex(value.in(d.text), -1) {
		spans = append(spans, span{value.start + match[2], value.start + match[3]})
	}
	return spans
}

// listedIn returns the values of a mapping of secrets, as in a Helm chart. A list is skipped, since it holds the names of
// Secrets.
func (d *document) listedIn(value span) (spans []span) {
	value = d.resolve(value)
	listed := d.mappingAt(value)
	if listed == nil || strings.IndexAny(value.in(d.text), "-[") == 0 {
		return nil
	}
	for _, f := range listed.fields {
		secret := d.scalar(f.value)
		if text := secret.in(d.text); !describingKey.MatchString(f.key) && !objectName.MatchString(text) && isSecret("secret", text) {
			spans = append(spans, secret)
		}
	}
	return spans
}

// mappingAt returns the first mapping that starts within a value, or nil.
func (d *document) mappingAt(value span) *mapping {
	i := sort.Search(len(d.mappings), func(i int) bool { return d.mappings[i].start >= value.start })
	if i < len(d.mappings) && d.mappings[i].start < value.end && len(d.mappings[i].fields) > 0 {
		return d.mappings[i]
	}
	return nil
}

// resolve follows an alias, and leaves out an anchor or a tag.
func (d *document) resolve(value span) span {
	if name, isAlias := strings.CutPrefix(value.in(d.text), "*"); isAlias {
		if anchored, isKnown := d.anchors[strings.TrimSpace(name)]; isKnown {
			value = anchored
		}
	}
	value.start += len(properties.FindString(value.in(d.text)))
	return value
}

// scalar returns a value without its quotes and its comment. It is empty for a mapping or a list.
func (d *document) scalar(written span) span {
	value := d.resolve(written)
	text := value.in(d.text)
	onNextLine := strings.Contains(properties.FindString(written.in(d.text)), "\n") || value.end != written.end
	firstLine, _, _ := strings.Cut(text, "\n")
	startsCollection := strings.HasPrefix(text, "- ") || blockKey.MatchString(strings.TrimSpace(firstLine))
	switch header := blockHeader.FindString(text); {
	case text == "", strings.ContainsAny(text[:1], "{[#"), onNextLine && startsCollection:
		return span{value.start, value.start}
	case header != "":
		return span{value.start + len(header), value.end}
	case text[0] == '"' || text[0] == '\'':
		content, _ := quoted(text)
		return span{value.start + content.start, value.start + content.end}
	default:
		return span{value.start, value.start + len(strings.TrimRight(comment.ReplaceAllString(text, ""), ", \t\r"))}
	}
}
