package cli

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/pkg/result"
)

const ownScript = "#!/bin/sh\n# {{address agent-0}} stays\nufw allow 8472/udp\n\n"

var ownFiles = map[string]string{
	"Open VXLAN.sh": ownScript,
	"fix.sh":        ownScript,
	"bare":          "ufw allow 8472/udp",
	"play.yaml":     "---\n# A comment\n- hosts: agent\n  tasks: []\n",
	"workers.yml":   "- hosts: workers\n",
	"crlf.sh":       "#!/bin/sh\r\nls\r\n",
	"bom.sh":        "\xef\xbb\xbf#!/bin/sh\nls\n",
	"utf16.sh":      "\xff\xfel\x00s\x00",
	"open.sh":       "ls\nif true; then\n",
	"calls.sh":      "\"$(dirname \"$0\")/fix.sh\"\necho done\n",
	"empty.sh":      "#!/bin/sh\n",
	"large.sh":      strings.Repeat("ls\n", 1<<19),
	"steps.yaml":    "apiVersion: k3repro/v1\nkind: Fix\nname: f\nsteps:\n  - script: {node: all, file: absent.sh}\n",
}

func TestAScriptOrPlaybookThatCannotRunIsRefusedFirst(t *testing.T) {
	for args, want := range map[string]string{
		"--fix crlf.sh":                               "crlf.sh:1: the line has a Windows ending (CRLF)",
		"--fix bom.sh":                                "bom.sh starts with a byte order mark",
		"--fix utf16.sh":                              "utf16.sh starts with a byte order mark",
		"--fix open.sh":                               "open.sh:2:",
		"--fix empty.sh":                              "empty.sh holds no command",
		"--fix calls.sh":                              "calls.sh uses fix.sh, which lies beside it",
		"--fix large.sh":                              "larger than 1 MiB",
		"--fix workers.yml":                           `workers.yml:1: the lab has no host or group "workers"`,
		"--fix steps.yaml":                            "steps.yaml:5: open absent.sh: no such file",
		"--fix fix.sh --node-kind plain":              "fix.sh needs host nodes",
		"--fix fix.sh --node-kind vm":                 "must be plain or host",
		"--fix fix.sh --on agnets":                    `unknown node "agnets"`,
		"--fix fix.sh --rollback steps.yaml":          "steps.yaml is neither a script nor a playbook",
		"--fix fix.sh --extra-vars a=1":               "--extra-vars needs a playbook",
		"--fix play.yaml --on agents":                 "--on needs a script",
		"--fix play.yaml --extra-vars @vars.yml":      "takes KEY=VALUE",
		"--fix play.yaml --extra-vars ansible_host=a": "the lab's own nodes only",
		"--rollback fix.sh":                           "--rollback needs a script or a playbook",
	} {
		t.Run(args, func(t *testing.T) {
			status, _, stderr := withDeadEngine(t, ownFiles, strings.Fields("run vxlan-blocked "+args)...)
			assert.Equal(t, 2, status)
			assert.Contains(t, stderr, want)
			assert.NoDirExists(t, "out")
		})
	}
}

func TestACopyOfABuiltInScenarioFindsItsScripts(t *testing.T) {
	_, copied, _ := withDeadEngine(t, nil, "show", "ufw-enabled")
	status, stdout, stderr := withDeadEngine(t, map[string]string{"mine.yaml": copied}, "lint", "mine.yaml")
	assert.Zero(t, status, stderr)
	assert.Equal(t, "mine.yaml: ok\n", stdout)
}

func TestAScriptOrPlaybookIsPlannedAsItWasGiven(t *testing.T) {
	withDeadEngine(t, ownFiles, "run", "vxlan-blocked", "--out", "out", "--fix", "Open VXLAN.sh", "--fix", "play.yaml",
		"--on", "agents,server-0", "--rollback", "bare", "--extra-vars", "a=1 b='x y'")
	data, err := os.ReadFile("out/report.json")
	require.NoError(t, err)
	var report result.Report
	require.NoError(t, json.Unmarshal(data, &report))
	script, playbook := report.Scenarios[0].Fixes[0], report.Scenarios[0].Fixes[1]

	assert.Equal(t, "open-vxlan", script.Name)
	assert.Equal(t, "Run Open VXLAN.sh on each agent, then server-0:", script.Steps[0].Summary)
	assert.Equal(t, ownScript, script.Steps[0].Actions[0].Script)
	assert.Equal(t, "Run bare on each agent, then server-0:", script.RollbackSteps[0].Summary)
	assert.Equal(t, `ansible-playbook -i INVENTORY --extra-vars a=1 --extra-vars '{"b":"x y"}' play.yaml`,
		playbook.Steps[0].Actions[0].Script)
}
