package cluster

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/pkg/scenario"
)

func TestServerConfigAfterChanges(t *testing.T) {
	config := nodeConfig{}.
		with(scenario.Network{ClusterCIDR: "10.42.0.0/22", NodeMask: 25},
			scenario.Config{"kube-controller-manager-arg": {"a=1"}, "tls-san": {"one"}, "write-kubeconfig-mode": {"0644"}, "debug": {"true"}}, nil).
		with(scenario.Network{ClusterCIDR: "10.40.0.0/14"}, scenario.Config{"tls-san+": {"two"}}, []string{"debug"})
	text, err := config.render(scenario.Server, Server, []string{"coredns"})
	require.NoError(t, err)
	assert.YAMLEq(t, `
node-name: server-0
pause-image: k3repro/pause:1
cluster-cidr: 10.40.0.0/14
disable: [servicelb, traefik, local-storage, metrics-server]
disable-network-policy: true
kube-controller-manager-arg: [node-cidr-mask-size=25, a=1]
kubelet-arg: ["eviction-hard=imagefs.available<100Mi,nodefs.available<100Mi", image-gc-high-threshold=100]
tls-san: [one, two]
write-kubeconfig-mode: "0644"
`, string(text))
}

func TestDualStackUsesAMaskFlagForEachFamily(t *testing.T) {
	assert.Equal(t, scenario.List{"node-cidr-mask-size-ipv4=25", "node-cidr-mask-size-ipv6=60"},
		maskArguments(scenario.Network{ClusterCIDR: "10.42.0.0/16,fd00::/56", NodeMask: 25, NodeMaskIPv6: 60}))
}
