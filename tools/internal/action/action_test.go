// Package action tests the main step of the GitHub action.
package action

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestScriptsAndPlaybooksReachTheCommandAsText(t *testing.T) {
	dir := t.TempDir()
	printArguments := filepath.Join(dir, "k3repro")
	require.NoError(t, os.WriteFile(printArguments, []byte("#!/bin/sh\nprintf '%s\\n' \"$@\"\n"), 0o700))
	step := exec.CommandContext(t.Context(), "../../../.github/run-scenarios.sh")
	step.Env = append(os.Environ(),
		"RUNNER_TEMP="+dir, "GITHUB_OUTPUT="+filepath.Join(dir, "output"), "BINARY="+printArguments,
		"IMAGE=k3s", "DURABLE=true", "REPEAT=1", "SHARD=", "WORKLOADS=", "NODE_KIND=host",
		"SCENARIOS=ufw-enabled\n", "FIXES=open ports.sh\n\nfix.yml\n", "NODES=agents", "ROLLBACK=undo.sh", "EXTRA_VARS=note=$(id) *\nport=8472")
	printed, err := step.Output()
	require.NoError(t, err)

	arguments := strings.Split(strings.TrimSpace(string(printed)), "\n")
	assert.Equal(t, []string{
		"--durable=true", "--repeat=1", "--fix=open ports.sh", "--fix=fix.yml", "--on=agents", "--rollback=undo.sh",
		"--extra-vars=note=$(id) *", "--extra-vars=port=8472", "--node-kind=host", "--", "ufw-enabled",
	}, arguments[3:])
}
