package cli

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLintNamesAFixFilesDuplicateKey(t *testing.T) {
	fix := saveDiagnoseInput(t, "fix.yaml", `apiVersion: k3repro/v1
kind: Fix
name: my-fix
summary: Reboot
steps: [{reboot: all}]
steps: [{reboot: all}]
`)
	var out bytes.Buffer
	assert.Equal(t, int(exitBadInput), Main(t.Context(), []string{"lint", fix}, nil, &out, &out))
	assert.Regexp(t, `fix.yaml:6: .*steps`, out.String())
}
