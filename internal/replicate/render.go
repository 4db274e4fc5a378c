package replicate

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/k3repro/k3repro/internal/text/say"
)

const lineWidth = 100

var sectionComments = map[string]string{
	"replica": "Differences from the source that matter to a fix. Each verdict repeats them, and starts with the warning if there is one.",
	"cluster": "The real nodes. They boot first and take the first subnets, so they swap subnets with the nodes that held those.",
	"setup":   "What exists before the cluster is checked for health.",
	"break":   "What happens to the cluster after that check.",
	"expect":  "The run stops unless the replica shows this.",
	"fixes": "Each verdict is a prediction, which the run tests on a cluster of its own. " +
		"Try your own fix with k3repro run FILE --fix my-fix.yaml.",
}

func (b *builder) render() ([]byte, error) {
	var root yaml.Node
	if err := root.Encode(b.scenario); err != nil {
		return nil, err
	}
	for entry := range slices.Chunk(root.Content, 2) {
		entry[0].HeadComment = comment(sectionComments[entry[0].Value])
	}
	style("", &root)

	var body bytes.Buffer
	encoder := yaml.NewEncoder(&body)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(&root), encoder.Close()); err != nil {
		return nil, err
	}
	header := "# Written by k3repro replicate. It holds no token, host name or public address of the source.\n" +
		noteList("Assumed:", b.replica.Assumed) + noteList("Not copied:", b.notCopied)
	return []byte(header + foldSubnets(body.String())), nil
}

// style puts lists of words on one line, and a comment on each group of stand-ins.
func style(key string, node *yaml.Node) {
	switch node.Kind {
	case yaml.SequenceNode:
		words := key != "differences"
		for _, item := range node.Content {
			words = words && item.Kind == yaml.ScalarNode && !strings.Contains(item.Value, "\n")
			style(key, item)
		}
		if words {
			node.Style = yaml.FlowStyle
		}
	case yaml.MappingNode:
		for entry := range slices.Chunk(node.Content, 2) {
			field, value := entry[0], entry[1]
			if field.Value == "registerNodes" {
				prefix, _, _ := strings.Cut(value.Content[1].Value, "-more")
				node.HeadComment = comment(groupComments[prefix])
			}
			style(field.Value, value)
		}
	default:
	}
}

// foldSubnets breaks the long lists, which the encoder leaves on one line.
func foldSubnets(body string) string {
	var folded strings.Builder
	for line := range strings.Lines(body) {
		indent, list, found := strings.Cut(line, "podCIDRs: [")
		if found && strings.TrimSpace(indent) == "" && len(line) > lineWidth {
			line = indent + "podCIDRs: [\n" + say.Wrap(list, lineWidth, indent+"  ", indent+"  ") + "\n"
		}
		folded.WriteString(line)
	}
	return folded.String()
}

func comment(text string) string { return say.Wrap(text, lineWidth, "# ", "# ") }

func noteList(title string, notes []string) string {
	if len(notes) == 0 {
		return ""
	}
	text := "#\n# " + title + "\n"
	for _, note := range notes {
		text += say.Wrap(note, lineWidth, "#  - ", "#    ") + "\n"
	}
	return text
}
