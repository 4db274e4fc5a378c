package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// rehearse runs the command line on a healthy cluster of two nodes.
func rehearse(t *testing.T, files map[string]string, args ...string) result.Fix {
	t.Helper()
	u := newUser(t)
	u.write("small.yaml", "{apiVersion: k3repro/v1, kind: Scenario, name: small, cluster: {agents: 1}}")
	for name, text := range files {
		u.write(name, text)
	}
	p := u.startRun(u.command(append([]string{"run", "small.yaml", "--durable=false", "--out", "out"}, args...)...)).wait()
	require.Equal(t, 1, p.status, "each has a rollback that the lab cannot run: %s", p.all())
	fix := u.report("out").Scenarios[0].Fixes[0]
	require.Equal(t, scenario.Fixed, fix.Verdict, p.all())
	require.NotNil(t, fix.Rollback)
	assert.Empty(t, fix.Rollback.Verdict)
	return fix
}

func TestAScriptRunsAsItIsWritten(t *testing.T) {
	onlyInTestAll(t)
	t.Parallel()
	fix := rehearse(t, map[string]string{
		"fix.sh": `echo "${BASH_VERSION:+bash} as $(id -un)" | tee /etc/note
if command -v dnf >/dev/null; then dnf install -y firewalld; fi
[ ! -f /etc/redhat-release ] || semanage port -l
sudo modprobe wireguard
sudo systemctl disable --quiet ssh
reboot
sleep 30
`,
		"undo.sh": `#!/bin/sh
sudo setenforce 0 2>/dev/null || true
/opt/vendor/bin/tool 2>/dev/null || true
curl -fsSL https://example.invalid/tool 2>/dev/null || true
`,
	}, "--fix", "fix.sh", "--on", "agents", "--rollback", "undo.sh")

	assert.Equal(t, []result.Output{{On: "agent-0", Text: "bash as root\n"}}, fix.Steps[0].Output)
	assert.Equal(t, 1, fix.Cost.NodesRestarted)
	assert.Contains(t, strings.Join(fix.Caveats, "\n"), "Not tried: modprobe wireguard (fix.sh, line 4)")
	assert.Contains(t, strings.Join(fix.Caveats, "\n"), "cannot reach SSH on agent-0")
	for _, reason := range []string{"line 2: agent-0 has no program setenforce", "line 3: agent-0 has no program /opt", "line 4: the lab cannot download"} {
		assert.Contains(t, fix.Rollback.Reasons[0], "undo.sh, "+reason)
	}
}

func TestAPlaybookRunsOverSSHInsideTheLab(t *testing.T) {
	onlyInTestAll(t)
	t.Parallel()
	fix := rehearse(t, map[string]string{
		"vars.yml": "{ansible_user: ubuntu, ansible_port: 2222}",
		"note.j2":  "{{ greeting }} from {{ inventory_hostname }}",
		"fix.yml": `- hosts: agent
  become: true
  gather_facts: false
  vars_files: [vars.yml]
  tasks:
    - template: {src: note.j2, dest: /etc/note}
    - command: cat /etc/note
      register: note
    - debug: {var: note.stdout}
    - name: The side host has no default route
      delegate_to: localhost
      become: false
      shell: "! cut -f 2 /proc/net/route | grep -x 00000000"
`,
		"undo.yml": `- hosts: agent
  gather_facts: false
  tasks:
    - shell: setenforce 0 2>/dev/null || true
    - nmcli: {conn_name: uplink, type: ethernet, state: present}
      failed_when: false
`,
	}, "--fix", "fix.yml", "--extra-vars", "greeting=good day", "--rollback", "undo.yml")

	assert.Contains(t, fix.Steps[0].Output[0].Text, "good day from agent-0")
	for _, reason := range []string{"line 4: agent-0 has no program setenforce", "line 5: agent-0 has no program nmcli"} {
		assert.Contains(t, fix.Rollback.Reasons[0], "undo.yml, "+reason)
	}
}
