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
