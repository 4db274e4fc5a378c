package e2e

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/runner"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// Each step fails the run unless the host behaves as a real one does. The cluster must be healthy at the end.
const hostLife = `
apiVersion: k3repro/v1
kind: Scenario
name: host-life
cluster: {agents: 1, nodeKind: host}
break:
  - exec:
      node: agent-0
      script: |
        [ "$(hostname)" = agent-0 ]
        [ -z "$K3S_TOKEN$(find /dev -type b)" ]
        if setpriv --dump | grep 'Capability bounding set' | grep -E 'sys_time|sys_module'; then exit 1; fi
        sudo modprobe br_netfilter
        sudo sysctl -w fs.inotify.max_queued_events=12345 net.core.rmem_max=7500000 net.core.somaxconn=777
        sudo sysctl -w net.ipv4.tcp_mem='1 2 3' net.ipv6.neigh.default.gc_thresh3=9000 net.core.netdev_budget=600
        [ "$(cat /proc/sys/net/ipv4/conf/flannel.1/forwarding)" = 1 ]
        [ "$(sysctl -n fs.inotify.max_queued_events)" = 12345 ]

        . /etc/systemd/system/k3s-agent.service.env
        k3s-agent-uninstall.sh
        if ip link show flannel.1 || [ -e /usr/local/bin/k3s ]; then exit 1; fi
        curl -sfL https://get.k3s.io | K3S_URL=$K3S_URL K3S_TOKEN=$K3S_TOKEN INSTALL_K3S_VERSION=v1.31.12+k3s1 sh -s - --node-label rack=7
        systemctl cat k3s-agent | grep rack=7
        echo 'net.ipv4.tcp_keepalive_time = 123' >/etc/sysctl.d/90-test.conf
  - reboot: agent-0
  - exec:
      node: agent-0
      script: |
        [ "$(sysctl -n net.ipv4.tcp_keepalive_time)" = 123 ]
        [ "$(sysctl -n net.core.somaxconn)" != 777 ]
        [ "$(cat /run/k3repro/real-sysctl/net/ipv4/tcp_keepalive_time)" = 123 ]
        [ "$(journalctl --list-boots --quiet | wc -l)" = 2 ]
  - exec: {node: server-0, script: "timeout 30 sh -c 'until kubectl get node agent-0 | grep v1.31; do sleep 0.5; done'"}
`

func TestAHostIsReinstalledAndRebootedBehindItsFence(t *testing.T) {
	onlyInTestAll(t)
	t.Parallel()
	s, err := scenario.Parse("host-life.yaml", []byte(hostLife), nil)
	require.NoError(t, err)
	got := run(t, s, runner.Options{})
	require.Equal(t, result.Passed, got.Outcome, got.Reason)

	// Where the engine runs in a virtual machine, this machine has no such file.
	ownValue, _ := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
	assert.NotContains(t, string(ownValue), "12345")
}
