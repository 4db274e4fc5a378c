// Package playbook reads an Ansible playbook and gathers the files that it needs, without running Ansible.
package playbook

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/k3repro/k3repro/internal/text/yamlslip"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// The groups of the lab's inventory, which are k3s-ansible's.
const (
	Servers = "server"
	Agents  = "agent"
	Cluster = "k3s_cluster"
)

// Check finds the mistakes that would stop a playbook from running on the lab's inventory. Its error is scenario.Problems.
// inLabWords translates the names in a play's hosts.
func Check(file string, data []byte, inLabWords func(string) string) error {
	documents, slip := yamlslip.Parse(data)
	if slip != nil {
		return scenario.Problems{{File: file, Line: slip.Line, Message: slip.Message}}
	}
	if len(documents) != 1 || documents[0].Kind != yaml.SequenceNode || len(documents[0].Content) == 0 {
		return scenario.Problems{{File: file, Message: "a playbook is one list of plays"}}
	}
	var problems scenario.Problems
	report := func(at *yaml.Node, format string, args ...any) {
		problems = append(problems, scenario.Problem{File: file, Line: at.Line, Message: fmt.Sprintf(format, args...)})
	}
	for _, play := range documents[0].Content {
		switch hosts := valueOf(play, "hosts"); {
		case hosts == nil && valueOf(play, "import_playbook") == nil && valueOf(play, "<<") == nil:
			report(play, "this list is neither a playbook nor a fix file: "+
				"a play needs the field hosts, and a fix file needs kind: Fix and the field steps")
		case hosts != nil && !makesGroups.Match(data):
			for _, name := range unknownHosts(hosts, inLabWords) {
				report(hosts, "the lab has no host or group %q; its groups are %s, %s and %s", name, Servers, Agents, Cluster)
			}
		}
	}
	if problems == nil {
		return nil
	}
	return problems
}

var (
	makesGroups = regexp.MustCompile(`\b(add_host|group_by):`)
	plainName   = regexp.MustCompile(`^[\w.-]+$`)
	nodeName    = regexp.MustCompile(`^(server|agent)-\d+$`)
	knownHosts  = []string{Servers, Agents, Cluster, "all", "ungrouped", "localhost", "127.0.0.1"}
)

// unknownHosts are the plain names in a play's hosts that the inventory lacks. Patterns are left to Ansible.
func unknownHosts(hosts *yaml.Node, inLabWords func(string) string) (names []string) {
	for _, node := range append([]*yaml.Node{hosts}, hosts.Content...) {
		if strings.ContainsAny(node.Value, "{[") {
			continue
		}
		for _, name := range strings.FieldsFunc(node.Value, func(r rune) bool { return strings.ContainsRune(",: &!", r) }) {
			if plainName.MatchString(name) && !nodeName.MatchString(inLabWords(name)) && !slices.Contains(knownHosts, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// shortName is a module's or keyword's name without its collection.
func shortName(key string) string { return key[strings.LastIndex(key, ".")+1:] }

func valueOf(mapping *yaml.Node, key string) *yaml.Node {
	for i := 0; mapping.Kind == yaml.MappingNode && i < len(mapping.Content); i += 2 {
		if shortName(mapping.Content[i].Value) == key {
			return mapping.Content[i+1]
		}
	}
	return nil
}

// eachValue visits every value of a YAML file, with its nearest key. It skips files of other types.
func eachValue(file string, data []byte, visit func(key string, value *yaml.Node)) {
	if !slices.Contains([]string{".yml", ".yaml", ".json", ""}, path.Ext(file)) {
		return
	}
	var walk func(key string, node *yaml.Node)
	walk = func(key string, node *yaml.Node) {
		visit(key, node)
		for i, child := range node.Content {
			if node.Kind != yaml.MappingNode {
				walk(key, child)
			} else if i%2 == 1 {
				walk(shortName(node.Content[i-1].Value), child)
			}
		}
	}
	documents, _ := yamlslip.Parse(data) // Ansible reports the mistakes of the files that it uses.
	for _, document := range documents {
		walk("", document)
	}
}

var jinja = regexp.MustCompile(`(?s)\{\{.*?\}\}|\{%.*?%\}`)

// Command is the text that a shell, command or raw task runs. Each Jinja expression is replaced by a shell variable.
type Command struct {
	// Line is that of the text's first line.
	Line int
	Text string
}

// likeCommands gives, for some modules, the command that is most like the module, and the argument that it takes.
var likeCommands = map[string]struct{ command, argument string }{
	"stat": {"test -e", "path"},
	"file": {"touch", "path"}, "copy": {"touch", "dest"}, "template": {"touch", "dest"}, "unarchive": {"touch", "dest"},
	"service": {"systemctl restart", "name"}, "systemd": {"systemctl restart", "name"},
}

// argumentOf returns a module's argument, which is a key or is written as KEY=VALUE. It returns "" if there is none.
func argumentOf(arguments *yaml.Node, name string) string {
	if value := valueOf(arguments, name); value != nil {
		return jinja.ReplaceAllLiteralString(value.Value, "${x}")
	}
	for pair := range strings.FieldsSeq(jinja.ReplaceAllLiteralString(arguments.Value, "${x}")) {
		if value, isIt := strings.CutPrefix(pair, name+"="); isIt {
			return value
		}
	}
	return ""
}

// Commands returns the commands of the tasks in one of a playbook's files. It includes those of likeCommands.
func Commands(file string, data []byte) (commands []Command) {
	if documents, _ := yamlslip.Parse(data); len(documents) == 0 || documents[0].Kind != yaml.SequenceNode {
		return nil // Only a list holds tasks.
	}
	eachValue(file, data, func(key string, value *yaml.Node) {
		if like, isLike := likeCommands[key]; isLike && argumentOf(value, like.argument) != "" {
			commands = append(commands, Command{value.Line, like.command + " " + argumentOf(value, like.argument)})
		}
		if key != "shell" && key != "command" && key != "raw" {
			return
		}
		if cmd := valueOf(value, "cmd"); cmd != nil {
			value = cmd
		}
		if value.Kind == yaml.ScalarNode {
			command := Command{value.Line, jinja.ReplaceAllLiteralString(value.Value, "${x}")}
			if value.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 {
				command.Line++
			}
			commands = append(commands, command)
		}
	})
	return commands
}
