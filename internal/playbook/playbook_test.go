package playbook

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyWhatThePlaybookUsesIsRead(t *testing.T) {
	const main = `
- hosts: agent
  vars_files: [../shared.yml]
  vars: {ansible_ssh_private_key_file: deploy.pem, ssh_key: keys/prod.pem, ssh_public_key: keys/prod.pub, my_inventory: inventory.yml}
  roles: [firewall, {role: beside}]
  tasks:
    - name: Unlike inventory.yml
      template: src=a.j2 dest=/etc/a
    - copy: {src: "{{ playbook_dir }}/conf/b", dest: /etc/b}
    - copy: {content: "{{ lookup('file', '.ssh/id_rsa') }}", dest: /etc/c}
    - shell: cd .. && cat ./ansible.cfg
    - include_tasks: more.yml
`
	used := []string{
		"ops/a.j2", "ops/keys/prod.pub", "ops/c.txt", "ops/conf/b", "ops/group_vars/all.yml", "ops/more.yml", "ops/roles/base/tasks/main.yml",
		"ops/roles/firewall/meta/main.yml", "ops/templates/t.j2", "roles/beside/tasks/main.yml", "shared.yml",
	}
	unused := []string{
		"ops/inventory.yml", "ops/hosts", "ops/ansible.cfg", "ops/deploy.pem", "ops/.ssh/id_rsa",
		"ops/roles/other/tasks/main.yml", "ops/keys/prod.pem",
	}
	fsys := fstest.MapFS{}
	for _, name := range slices.Concat(used, unused) {
		fsys[name] = &fstest.MapFile{}
	}
	fsys["ops/more.yml"].Data = []byte(`- debug: {var: "{{ lookup('file', 'c.txt') }}"}`)
	fsys["ops/roles/firewall/meta/main.yml"].Data = []byte("dependencies: [base]")

	files, err := Gather(fsys, "ops/fix.yml", []byte(main))
	require.NoError(t, err)
	assert.ElementsMatch(t, append(used, "ops/fix.yml"), slices.Collect(maps.Keys(files)))
}

func TestAKeyOrAnInventoryIsNotTakenWithItsFolder(t *testing.T) {
	const main = `
- hosts: agent
  vars_files: ["inventory/{{ env }}/vars.yml"]
  vars: {ansible_ssh_private_key_file: "{{ playbook_dir }}/files/deploy.pem"}
  tasks:
    - authorized_key: {user: root, key: "{{ lookup('file', 'keys/' + item + '.pub') }}"}
    - copy: {src: "conf/{{ item }}", dest: /etc/}
    - copy: src=sites/{{ env }}/manifests dest=/etc
      with_fileglob: "rules/{{ env }}/deny-*.nft"
`
	used := []string{"ops/fix.yml", "ops/inventory/prod/vars.yml", "ops/keys/ann.pub", "ops/files/tls.key", "ops/conf/a.conf"}
	used = append(used, "ops/sites/prod/manifests/web.yaml", "ops/rules/prod/deny-web.nft")
	fsys := fstest.MapFS{}
	for _, name := range append(used, "ops/inventory/prod/hosts.yml", "ops/keys/ann", "ops/files/deploy.pem", "ops/conf/id_ed25519") {
		fsys[name] = &fstest.MapFile{Data: []byte("text")}
	}
	files, err := Gather(fsys, "ops/fix.yml", []byte(main))
	require.NoError(t, err)
	assert.ElementsMatch(t, used, slices.Collect(maps.Keys(files)))
	assert.Equal(t, "text", string(files["ops/files/tls.key"]))
}

func TestFilesThatCannotBeTakenAreNamed(t *testing.T) {
	_, err := Gather(fstest.MapFS{"ops/files/big": {Data: make([]byte, maxBytes+1)}}, "ops/fix.yml", nil)
	assert.ErrorContains(t, err, "with ops/files/big, its roles and files exceed the limit")

	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "ops"), 0o700))
	require.NoError(t, os.Symlink(t.TempDir(), filepath.Join(dir, "ops", "files")))
	root, err := os.OpenRoot(dir)
	require.NoError(t, err)
	defer root.Close()
	_, err = Gather(root.FS(), "ops/fix.yml", nil)
	assert.ErrorContains(t, err, "the link ops/files is broken, or leads out")
}

func TestAPlayMustReachTheLabsHosts(t *testing.T) {
	inLab := strings.NewReplacer("worker-7", "agent-0").Replace
	for _, hosts := range []string{"worker-7", "all", "k3s_cluster:!server", "[server, agent-1]", "server[0]", `"{{ target }}"`, "agent*"} {
		assert.NoError(t, Check("p.yml", []byte("- hosts: "+hosts), inLab), hosts)
	}
	assert.NoError(t, Check("p.yml", []byte("- ansible.builtin.import_playbook: a.yml"), inLab))
	assert.EqualError(t, Check("p.yml", []byte("- name: a\n  hosts: server,workers"), inLab),
		`p.yml:2: the lab has no host or group "workers"; its groups are server, agent and k3s_cluster`)
	assert.ErrorContains(t, Check("p.yml", []byte("- reboot: all"), inLab), "p.yml:1: this list is neither a playbook nor a fix file")
}

func TestCommandsKeepTheirLines(t *testing.T) {
	const tasks = "- ansible.builtin.shell: |\n    tool {{ a | default('b') }}\n- command:\n    cmd: other\n- service: {name: k3s}\n" +
		"- copy: src=a.sh dest=/opt/{{ b }}/a.sh\n- debug: {msg: a}\n"
	want := []Command{{2, "tool ${x}\n"}, {4, "other"}, {5, "systemctl restart k3s"}, {6, "touch /opt/${x}/a.sh"}}
	assert.Equal(t, want, Commands("main.yml", []byte(tasks)))
	assert.Empty(t, Commands("ingress.yaml", []byte("backend: {service: {name: web}}")), "a manifest has no tasks")
}
