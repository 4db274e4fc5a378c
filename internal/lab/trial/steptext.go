package trial

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/k3repro/k3repro/internal/lab/stock"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

var (
	// removes matches the words by which a step asks for an object's removal.
	removes = regexp.MustCompile(`\b(delete|absent|uninstall|disable)\b`)
	// writes matches a command or an Ansible module that makes a lasting change.
	writes = regexp.MustCompile(`\b(sed|tee|cp|mv|ln|chmod|ip6?tables|nft|ufw|firewall-cmd|firewalld|sysctl|ethtool|` +
		`apply|patch|replace|lineinfile|blockinfile|copy|template)\b|>+ *["']?/(etc|var/lib|usr)/`)
	// readOnlyText matches a comment, or a command that removes nothing and whose output no other command reads.
	readOnlyText = regexp.MustCompile(`(?m)(^|\s)#.*$|(^|[;&])\s*(sudo )?(k3s )?` +
		`(echo|printf|kubectl\b[^;&|\n]*\s(get|describe|rollout|wait|logs))\b[^;&|>\n]*($|[;&])`)
	// filter matches a command or an expression that takes something out of a manifest.
	filter = regexp.MustCompile(`\bdel\([^)]*|\bgrep +-\w*v\w* +(-\w+ +)*('[^']*'|"[^"]*"|\S+)|` +
		`/[^/\n]+/(,[^d\n]*|,/[^/\n]+/)? *d\b|\bremove\b[^}\n]*|[\w./-]+"?: *null`)
	// manifestPath matches the path that kubectl is given with -f or -k.
	manifestPath = regexp.MustCompile(`\s-[fk][\s="']*(/[\w./-]+)`)
	// nameWord matches a word that can be an object's name.
	nameWord = regexp.MustCompile(`[\w.:-]*\w`)
)

// stepText is what can be inferred about a step from its text.
type stepText struct {
	// active is the text without comments and without commands that only read.
	active string
	// filters are the parts that take something out of a manifest.
	filters         []string
	words           map[string]bool
	removes, writes bool
	// isOneCommand is set if the text is the arguments of one kubectl command.
	isOneCommand bool
}

func textsOf(steps []scenario.Step) (all []stepText) {
	for _, step := range steps {
		text := textOf(step)
		active, words := readOnlyText.ReplaceAllString(text, "\n"), map[string]bool{}
		for _, word := range nameWord.FindAllString(active, -1) {
			words[word] = true
		}
		all = append(all, stepText{
			active: active, filters: filter.FindAllString(active, -1), words: words,
			removes: removes.MatchString(text), writes: step.Configure != nil || writes.MatchString(text), isOneCommand: step.Kubectl != nil,
		})
	}
	return all
}

func textOf(step scenario.Step) string {
	switch {
	case step.Exec != nil:
		return step.Exec.Script + strings.Join(step.Exec.Command, " ")
	case step.Apply != "":
		return "apply\n" + step.Apply
	case step.Kubectl != nil:
		return strings.Join(step.Kubectl, "\n")
	case step.Script != nil:
		return step.Script.Text
	case step.Playbook != nil:
		return fmt.Sprintf("%s %v", slices.Collect(maps.Values(step.Playbook.Files)), step.Playbook.ExtraVars)
	}
	text, _ := yaml.Marshal(step) // This cannot fail, because the step was read from YAML.
	return string(text)
}

// drops reports whether the step removes a setting on purpose, or asks for its default, itself or in a file that it names.
func (s stepText) drops(setting stock.Setting, object namedObject, before stock.Stock) bool {
	switch {
	case s.filtersOut(setting):
		return true
	case setting.Reset == nil, s.isOneCommand && object.isNotMeantBy(s.active):
		return false
	}
	return object.getsDefault(s.active+s.filesIn(before), *setting.Reset)
}

// filesIn returns the text of the files that the step names, or whose folder it gives to kubectl.
func (s stepText) filesIn(held stock.Stock) string {
	var text strings.Builder
	given := manifestPath.FindAllStringSubmatch(s.active, -1)
	for key, item := range held.Items {
		isItsFolder := func(match []string) bool { return path.Clean(match[1]) == path.Dir(key.Name) }
		if key.Kind == result.FileChange && (s.words[path.Base(key.Name)] || slices.ContainsFunc(given, isItsFolder)) {
			text.WriteString("\n---\n" + readOnlyText.ReplaceAllString(item.Text, "\n"))
		}
	}
	return text.String()
}

// filtersOut reports whether the step takes a setting out of a manifest on purpose.
func (s stepText) filtersOut(setting stock.Setting) bool {
	return slices.ContainsFunc(setting.Terms, func(term string) bool {
		asWord := regexp.MustCompile(`(^|\W)` + regexp.QuoteMeta(term) + `(\W|$)`)
		return term != "" && slices.ContainsFunc(s.filters, asWord.MatchString)
	})
}
