package trial

import (
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/k3repro/k3repro/internal/lab/stock"
)

var (
	// manifest matches one YAML document of Kubernetes, also inside a script. It ends at the first line that is no key or list entry.
	manifest = regexp.MustCompile(`(?m)^[ \t]*(apiVersion|kind|metadata):.*(\n[ \t]*(- .*|[\w./"-]+:.*)?$)*`)
	// kubectlCommand matches one command of kubectl, with its continued lines.
	kubectlCommand = regexp.MustCompile(`\bkubectl\b(\\\n|[^;&|\n])*`)
	// flagWithValue matches a flag and its value, which is not the name of the command's object.
	flagWithValue = regexp.MustCompile(`(^|\s)((-n|--namespace|--image|--replicas)\s+|-[\w-]+=)\S+`)
	capital       = regexp.MustCompile(`[A-Z]`)
)

// namedObject is an object's name, with the names of all objects of its kind.
type namedObject struct {
	name        string
	namesOfKind []string
}

// getsDefault reports whether a text sets one of the object's fields to its default: in a manifest, a flag or a patch, through a
// variable, or with sed.
func (o namedObject) getsDefault(text string, reset stock.Reset) bool {
	own := removeMatches(removeMatches(text, manifest, o.isNotDeclaredBy), kubectlCommand, o.isNotMeantBy)
	value := regexp.QuoteMeta(reset.Default)
	wholeValue := value + `([^\w%]|$)`
	// A field such as targetPort is also spelled as the flag --target-port.
	field := `(?i)\b` + capital.ReplaceAllString(regexp.QuoteMeta(reset.Field), "-?$0")
	assigned := regexp.MustCompile(field + `\W+(value\W+)?` + wholeValue)
	substituted := regexp.MustCompile(`\b` + regexp.QuoteMeta(reset.Old) + `[/|#]` + value + `[/|#]`)
	variables := regexp.MustCompile(field+`\W*?(?:\$\{?|\{\{ *)(\w+)`).FindAllStringSubmatch(own, -1)
	return assigned.MatchString(own) || substituted.MatchString(own) || slices.ContainsFunc(variables, func(variable []string) bool {
		return regexp.MustCompile(`(^|[\s;{,\[])` + variable[1] + `(=|:-|: *)["']?` + wholeValue).MatchString(text)
	})
}

// isNotDeclaredBy reports whether a manifest has another name. A name that comes from a variable could be the object's.
func (o namedObject) isNotDeclaredBy(document string) bool {
	var declared struct{ Metadata struct{ Name string } }
	err := yaml.Unmarshal([]byte(document), &declared)
	return err == nil && declared.Metadata.Name != o.name && len(validation.IsDNS1123Subdomain(declared.Metadata.Name)) == 0
}

// isNotMeantBy reports whether a kubectl command names only other objects of the kind.
func (o namedObject) isNotMeantBy(command string) bool {
	operands := flagWithValue.ReplaceAllString(command, "")
	words := nameWord.FindAllString(operands, -1)
	namesOne := slices.ContainsFunc(words, func(word string) bool { return slices.Contains(o.namesOfKind, word) })
	return namesOne && !slices.Contains(words, o.name) && !strings.Contains(operands, "$")
}

func removeMatches(text string, pattern *regexp.Regexp, isUnwanted func(match string) bool) string {
	return pattern.ReplaceAllStringFunc(text, func(match string) string {
		if isUnwanted(match) {
			return ""
		}
		return match
	})
}
