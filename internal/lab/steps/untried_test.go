package steps

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/pkg/scenario"
)

func watchedOnAgent(sources ...source) watched {
	return watched{cluster.Job{Machine: &cluster.Machine{Name: "agent-0"}}, sources}
}

func TestWhatWasNotTriedIsNamedWithItsLine(t *testing.T) {
	w := watchedOnAgent(shellSource("fix.sh", 0, `#!/bin/sh
# setenforce, wireguard and vm.swappiness come below.
echo "calling setenforce"
sudo setenforce 0 || true
modprobe overlay
modprobe wireguard
echo 0 >/proc/sys/vm/swappiness
curl -fsSL "https://example.com/$version" | sh
k3s secrets-encrypt rotate
`))
	var record Record
	reasons := record.classify(w, []cluster.Untried{
		{Kind: cluster.UntriedProgram, What: "setenforce"},
		{Kind: cluster.UntriedModule, What: "modprobe wireguard"},
		{Kind: cluster.UntriedSysctl, What: "vm.swappiness=0"},
		{Kind: cluster.UntriedDownload, What: "https://example.com/v1"},
		{Kind: cluster.UntriedFeature, What: "k3s secrets-encrypt"},
	})
	assert.Equal(t, []string{
		"fix.sh, line 4: agent-0 has no program setenforce",
		"fix.sh, line 8: the lab cannot download anything but k3s (https://example.com/v1)",
		"fix.sh, line 9: the offline launcher lacks k3s secrets-encrypt; try it with --image k3s",
	}, reasons)
	assert.ErrorIs(t, notTried(reasons), ErrNotTried)
	require.Len(t, record.Caveats, 2, "Debian's own sysctl is left out")
	assert.Contains(t, record.Caveats[0], "modprobe wireguard (fix.sh, line 6)")
	assert.Contains(t, record.Caveats[1], "vm.swappiness=0 (fix.sh, line 7)")
}

func TestOnlyAShellsOwnComplaintNamesAMissingProgram(t *testing.T) {
	w := watchedOnAgent(shellSource("fix.sh", 0, "./helper.sh\necho >/etc/absent/file\n"))
	assert.Equal(t, []string{"a", "b", "c", "d", "./helper.sh"}, w.missingPrograms(`/var/tmp/fix.sh: line 3: a: command not found
/var/tmp/fix.sh: 4: b: not found
sudo: c: command not found
sh: d: not found
fix.sh: line 1: ./helper.sh: No such file or directory
fix.sh: line 2: /etc/absent/file: No such file or directory
fix.sh: line 5: type: e: not found
ctr: f: not found
Error from server (NotFound): nodes "g" not found
`))
}

func TestAFailedLookupCountsOnlyIfTheJobNamesItsHost(t *testing.T) {
	for text, isNamed := range map[string]bool{
		"kubectl apply -f https://example.com/all.yaml 2>/dev/null": true,
		"curl -sfL example.com | sh":                                true,
		"HOST=Example.com":                                          true,
		"git clone git@example.com:ops/fixes":                       true,
		"sync # See https://example.com/issues/1":                   false,
		"kubectl label node a role.example.com/b=":                  false,
		"curl https://example.com.svc https://example.company":      false,
	} {
		assert.Equal(t, isNamed, watchedOnAgent(shellSource("fix.sh", 0, text)).names("example.com", ""), text)
	}
	assert.True(t, watchedOnAgent().names("example.com", "wget: bad address 'example.com'"))
}

func TestATaskThatTheLabCannotRunIsNamedInItsOwnFile(t *testing.T) {
	book := scenario.Playbook{File: "deploy/fix.yml", Main: "deploy/fix.yml"}
	assert.Equal(t, []string{
		"deploy/fix.yml, line 4: agent-0 has no program nmcli",
		"roles/net/tasks/main.yml, line 1: the lab cannot download anything but k3s (apt: No package matching 'tailscale' is available)",
	}, untriedTasks(book, `{"place": "deploy/fix.yml:4", "host": "agent-0", "module": "nmcli", `+
		`"message": "Failed to find required executable \"nmcli\" in paths: /bin"}
{"place": "roles/net/tasks/main.yml:1", "host": "agent-0", "module": "apt", "message": "No package matching 'tailscale' is available"}
{"place": "deploy/fix.yml:9", "host": "agent-0", "module": "command", "message": "ping: Network is unreachable"}
`))
}

func TestOutputIsBoundedAndMaskedBeforeItIsCut(t *testing.T) {
	var record Record
	steps := make([]scenario.Step, 2)
	out := record.outputOf(&steps[1], "agent-0")
	for range 1000 {
		_, _ = out.Write([]byte(strings.Repeat("line\n", 1000)))
	}
	// The cut falls between the name and its value.
	_, _ = out.Write([]byte("K3S_TOKEN=s3cretT0kenValue\n" + strings.Repeat("\n", keptOutput-len("s3cretT0kenValue\n"))))

	got := record.Output(steps)
	assert.Empty(t, got[0])
	require.Len(t, got[1], 1)
	assert.True(t, got[1][0].Cut)
	assert.Len(t, got[1][0].Text, keptOutput)
	assert.NotContains(t, got[1][0].Text, "T0kenValue")
	assert.Less(t, len(out.end), 3*maskedOutput)
}
