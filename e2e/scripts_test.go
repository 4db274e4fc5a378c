package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/internal/lab/images"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// rehearse runs the command line on a healthy cluster of two nodes.
func rehearse(t *testing.T, files map[string]string, args ...string) result.Fix {
	t.Helper()
	onlyInTestAll(t)
	buildHostImages(t)
	t.Parallel()
	u := newUser(t)
	u.write("small.yaml", "{apiVersion: k3repro/v1, kind: Scenario, name: small, cluster: {agents: 1}}")
	for name, text := range files {
		u.write(name, text)
	}
	p := u.startRun(u.command(append([]string{"run", "small.yaml", "--durable=false", "--out", "out"}, args...)...)).wait()
	t.Log(p.all())
	require.Equal(t, 1, p.status, "the fix or its rollback does not pass")
	return u.report("out").Scenarios[0].Fixes[0]
}

func requireUntriedRollback(t *testing.T, fix result.Fix, file string, reasons ...string) {
	t.Helper()
	require.Equal(t, scenario.Fixed, fix.Verdict)
	require.NotNil(t, fix.Rollback)
	assert.Empty(t, fix.Rollback.Verdict)
	for _, reason := range reasons {
		assert.Contains(t, fix.Rollback.Reasons[0], file+", "+reason)
	}
}

func TestAScriptRunsAsItIsWritten(t *testing.T) {
	fix := rehearse(t, map[string]string{
		"fix.sh": `echo "${BASH_VERSION:+bash} as $(id -un)" | tee /etc/note
if command -v dnf >/dev/null; then dnf install -y firewalld; fi
[ ! -f /etc/redhat-release ] || semanage port -l
sudo modprobe wireguard
sudo systemctl disable --quiet ssh
systemctl restart NetworkManager 2>/dev/null || true
curl -s -o /dev/null "http://$(hostname -I | cut -d ' ' -f 1):1/" || true
reboot
sleep 30
`,
		"undo.sh": `#!/bin/sh
sudo setenforce 0 2>/dev/null || true
/opt/vendor/bin/tool 2>/dev/null || true
curl -fsSL https://example.invalid/tool 2>/dev/null || true
curl -sf no-scheme.invalid/install.sh | sh
ip route add unreachable 192.0.2.1; curl -sf 192.0.2.1/install.sh | sh
`,
	}, "--fix", "fix.sh", "--on", "agents", "--rollback", "undo.sh")

	assert.Equal(t, []result.Output{{On: "agent-0", Text: "bash as root\n"}}, fix.Steps[0].Output)
	assert.Equal(t, 1, fix.Cost.NodesRestarted)
	assert.Contains(t, strings.Join(fix.Caveats, "\n"), "Not tried: modprobe wireguard (fix.sh, line 4)")
	assert.Contains(t, strings.Join(fix.Caveats, "\n"), "Not tried: the unit NetworkManager (fix.sh, line 6)")
	assert.NotContains(t, strings.Join(fix.Caveats, "\n"), "the unit ssh")
	assert.Contains(t, strings.Join(fix.Caveats, "\n"), "cannot reach SSH on agent-0")
	requireUntriedRollback(t, fix, "undo.sh", "line 2: agent-0 has no program setenforce", "line 3: agent-0 has no program /opt",
		"line 4: the lab cannot download", "line 5: the lab cannot download", "line 6: the lab cannot download")
}

func TestAPlaybookRunsOverSSHInsideTheLab(t *testing.T) {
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
    - shell: kubectl apply -f https://example.invalid/all.yaml 2>/dev/null
      delegate_to: server-0
      ignore_errors: true
`,
	}, "--fix", "fix.yml", "--extra-vars", "greeting=good day", "--rollback", "undo.yml")

	assert.Contains(t, fix.Steps[0].Output[0].Text, "good day from agent-0")
	requireUntriedRollback(t, fix, "undo.yml", "line 4: agent-0 has no program setenforce", "line 5: agent-0 has no program nmcli",
		"line 7: the lab cannot download")
}

func TestAPlaybookInProductionsNamesRunsAProgramThatItCopies(t *testing.T) {
	fix := rehearse(t, map[string]string{
		"small.yaml":             "{apiVersion: k3repro/v1, kind: Scenario, name: small, cluster: {agents: 1}, replica: {}}",
		"production.map":         `{"formatVersion": 1, "command": "replicate", "names": [{"kind": "node", "real": "worker-7", "alias": "agent-0"}]}`,
		"host_vars/worker-7.yml": "greeting: hello",
		"files/worker-7.sh":      "#!/bin/sh\necho \"$1\" | tee /etc/note\n",
		"fix.yml": `- hosts: worker-7
  gather_facts: false
  tasks:
    - file: {path: /opt/note, state: directory}
    - copy: {src: worker-7.sh, dest: /opt/note/write.sh, mode: "0755"}
    - command: /opt/note/write.sh "{{ greeting }} there"
      register: note
    - debug: {var: note.stdout}
`,
		"undo.yml": `- hosts: worker-7
  gather_facts: false
  tasks:
    - copy: {src: worker-7.sh, dest: /usr/local/bin/write.sh}
    - command: /usr/local/bin/write.sh
`,
	}, "--map", "production.map", "--fix", "fix.yml", "--rollback", "undo.yml")

	require.Equal(t, scenario.Fixed, fix.Verdict)
	assert.Contains(t, fix.Steps[0].Output[0].Text, "hello there")
	assert.Contains(t, fix.Rollback.Reasons[0], "Permission denied", "a copy without a mode cannot be run")
}

func TestAPlaybooksRoleRebootsANodeAndItsRollbackLocksAnsibleOut(t *testing.T) {
	fix := rehearse(t, map[string]string{
		"roles/note/templates/note.j2": "{{ inventory_hostname }}",
		"roles/note/tasks/main.yml":    "[{template: {src: note.j2, dest: /etc/note}}, {reboot: {}}]",
		"fix.yml":                      "[{hosts: agent, gather_facts: false, roles: [note]}]",
		"undo.yml":                     "[{hosts: agent, gather_facts: false, tasks: [{command: iptables -I INPUT -p tcp --dport 22 --syn -j REJECT}]}]",
	}, "--fix", "fix.yml", "--rollback", "undo.yml")

	assert.Equal(t, scenario.Fixed, fix.Verdict)
	assert.Equal(t, 1, fix.Cost.NodesRestarted)
	require.NotNil(t, fix.Rollback)
	assert.Contains(t, strings.Join(fix.Rollback.Reasons, "\n"), "can no longer log in over SSH to agent-0")
}

func TestAScriptThatInstallsAnotherVersionHasItsRollbackJudged(t *testing.T) {
	const install = `. /etc/systemd/system/k3s-agent.service.env
curl -sfL https://get.k3s.io | K3S_URL=$K3S_URL K3S_TOKEN=$K3S_TOKEN INSTALL_K3S_VERSION=v1.31.12+k3s1 sh -
`
	fix := rehearse(t, map[string]string{"fix.sh": install, "undo.sh": "poweroff\n"}, "--fix", "fix.sh", "--on", "agents", "--rollback", "undo.sh")

	assert.Equal(t, scenario.Fixed, fix.Verdict)
	assert.Regexp(t, "release of k3s also", strings.Join(fix.Caveats, "\n"))
	require.NotNil(t, fix.Rollback)
	assert.Equal(t, scenario.NotRestored, fix.Rollback.Verdict, "the agent is off")
}

func TestASettingThatTheOfflineLauncherLacksNamesItsLine(t *testing.T) {
	set, err := images.Choose(t.Context(), lab, image, func(string) {})
	require.NoError(t, err)
	if !set.Offline() {
		t.Skip("k3s has this setting")
	}
	const script = "#!/bin/sh\necho 'selinux: true' >>/etc/rancher/k3s/config.yaml\nsystemctl restart k3s-agent\n"
	fix := rehearse(t, map[string]string{"fix.sh": script}, "--fix", "fix.sh", "--on", "agents")
	assert.Empty(t, fix.Verdict)
	assert.Contains(t, fix.Reasons[0], "fix.sh, line 2: the offline launcher lacks selinux")
}
