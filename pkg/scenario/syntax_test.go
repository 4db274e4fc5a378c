package scenario

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheCauseOfBadYAMLIsNamed(t *testing.T) {
	const head = "apiVersion: k3repro/v1\nkind: Scenario\n"
	for file, want := range map[string]string{
		"```yaml\n" + head + "```\n":      "f:1: not valid YAML: this line is a Markdown code fence",
		head + "```\n":                    "f:3: not valid YAML: this line is a Markdown code fence",
		head + "cluster:\n\tagents: 1\n":  "f:4: not valid YAML: this line is indented with a tab",
		head + "summary: DNS: it fails\n": `f:3: not valid YAML: a value that holds ": " must be in quotes`,
		head + "summary: `ip` fails\n":    "f:3: not valid YAML: a value that starts with",
		"name:\u00a0a\nsummary: b\n":      "f:1: not valid YAML: this line has a no-break",
		head + "summary: [a\n":            "not valid YAML: did not find expected",
		"# caf\xe9\n" + head:              "the file is not UTF-8 text",
		"k\x00i\x00n\x00d\x00":            "the file is not UTF-8 text",
		"kind: Fixx\n":                    `f:1: unknown kind "Fixx"; the choices are Scenario and Fix`,
		"kind: Fix\n":                     `f:1: the kind is "Fix", but a Scenario is needed here`,
	} {
		_, err := Parse("f", []byte(file), nil)
		assert.ErrorContains(t, err, want)
	}
}
