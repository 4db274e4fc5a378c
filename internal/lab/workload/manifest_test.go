package workload

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestImages(t *testing.T) {
	refs, err := Images(`---
# only a comment
---
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Pod, spec: {initContainers: [{image: init}], containers: [{image: app}]}}
  - {apiVersion: v1, kind: ConfigMap, data: {image: none, url: "{{address db}}"}}
---
apiVersion: batch/v1
kind: CronJob
spec: {jobTemplate: {spec: {template: {spec: {containers: [{image: job}, {image: app}]}}}}}
`)
	require.NoError(t, err)
	assert.Equal(t, []string{"init", "app", "job"}, refs)

	for _, text := range []string{"", "words", "a: [", "name: no-kind"} {
		_, err := Images(text)
		assert.Error(t, err, text)
	}
}

func TestTheCauseOfABadManifestIsNamed(t *testing.T) {
	const pod = "apiVersion: v1\nkind: Pod\n"
	for text, want := range map[string]string{
		"```yaml\n" + pod + "```\n":                    "line 1: not valid YAML: this line is a Markdown code fence",
		pod + "---\n" + pod + "metadata:\n\tname: a\n": "line 7: not valid YAML: this line is indented with a tab",
		pod + "metadata:\n\u00a0\u00a0name: a\n":       "line 4: not valid YAML: this line has a no-break",
		"apiVersion:\u00a0v1\nkind: Pod\n":             "line 1: not valid YAML: this line has a no-break",
		pod + "---\napiVersion: v1\n":                  "object 2 has no kind",
		"# caf\xe9\n" + pod:                            "not UTF-8 text",
	} {
		_, err := Images(text)
		assert.ErrorContains(t, err, want)
	}
	_, err := Images(`{"apiVersion":"v1","kind":"Pod"}{"apiVersion":"v1","kind":"Pod"}`)
	assert.NoError(t, err)
}
