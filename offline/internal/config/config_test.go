package config

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type start struct {
	role  Role
	args  []string
	env   map[string]string
	files map[string]string
}

func (s start) load(t *testing.T) (Config, error) {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "config.yaml.d"), 0o700))
	for name, content := range s.files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return Load(s.role, s.args, func(name string) string {
		if name == "K3S_CONFIG_FILE" {
			return filepath.Join(dir, "config.yaml")
		}
		return s.env[name]
	})
}

func file(content string) map[string]string { return map[string]string{"config.yaml": content} }

var agentEnv = map[string]string{"K3S_URL": "https://server:6443", "K3S_TOKEN": "secret"}

func TestDefaultsAreThoseOfK3s(t *testing.T) {
	config, err := start{role: Server}.load(t)
	require.NoError(t, err)
	assert.Equal(t, "10.42.0.0/16", Commas(config.Cluster.PodCIDRs))
	assert.Equal(t, "10.43.0.0/16", Commas(config.Cluster.ServiceCIDRs))
	assert.Equal(t, "10.43.0.10", Commas(config.Cluster.DNS))
	assert.Equal(t, "vxlan", config.Cluster.FlannelBackend)
	assert.Equal(t, os.FileMode(0o600), config.ControlPlane.KubeconfigMode)
}

func TestMergeRules(t *testing.T) {
	config, err := start{
		role: Server,
		env:  map[string]string{"K3S_NODE_NAME": "from-env", "K3S_TOKEN": "from-env"},
		files: map[string]string{
			"config.yaml":               "cluster-cidr: 10.1.0.0/16\nnode-label: [a=1]\nnode-name: From-File\ncluster-domain: file\ndisable-agent: true",
			"config.yaml.d/20-b.yaml":   "cluster-cidr: 10.3.0.0/16\nwrite-kubeconfig-mode: 0644",
			"config.yaml.d/10-a.yaml":   "cluster-cidr: 10.2.0.0/16\nnode-label+: b=2\ndisable-kube-proxy: true",
			"config.yaml.d/15-nil.yaml": "# nothing",
			"config.yaml.d/30.yaml.bak": "not: read",
		},
		args: []string{"--node-label", "c=3", "--cluster-domain=flag", "--disable-agent=false", "--kubelet-arg=eviction-hard=a<1,b<2"},
	}.load(t)
	require.NoError(t, err)
	assert.Equal(t, "10.3.0.0/16", Commas(config.Cluster.PodCIDRs), "the last file replaces a list")
	assert.Equal(t, []string{"a=1", "b=2", "c=3"}, config.Node.Labels, "key+ and flags add to a list")
	assert.Equal(t, "flag", config.Cluster.Domain)
	assert.Equal(t, "from-file", config.Node.Name)
	assert.Equal(t, "from-env", config.Token)
	assert.Equal(t, []string{"eviction-hard=a<1,b<2"}, config.Node.KubeletArgs)
	assert.Equal(t, os.FileMode(0o644), config.ControlPlane.KubeconfigMode)
	assert.False(t, config.ControlPlane.DisableAgent)
	assert.True(t, config.Cluster.DisableKubeProxy)
}

func TestNodeArgsIncludeFilesAndMaskTheToken(t *testing.T) {
	config, err := start{
		role: Server, files: file("token: secret\ncluster-cidr: 10.1.0.0/16,fd00::/56"),
		args: []string{"--disable=coredns", "--disable-network-policy", "-t", "secret"},
	}.load(t)
	require.NoError(t, err)
	assert.Equal(t, []string{
		"server", "--token", "********", "--cluster-cidr", "10.1.0.0/16,fd00::/56",
		"--disable", "coredns", "--disable-network-policy", "--token", "********",
	}, config.Node.Args)
	assert.Len(t, config.Cluster.PodCIDRs, 2)
	assert.Equal(t, []string{"servicelb", "traefik", "local-storage", "metrics-server", "helm-controller", "cloud-controller"},
		config.ControlPlane.MissingAddOns)
}

func TestARangeInAFlagJoinsTheOneInAFile(t *testing.T) {
	config, err := start{role: Server, files: file("cluster-cidr: 10.1.0.0/16"), args: []string{"--cluster-cidr=10.2.0.0/16"}}.load(t)
	require.NoError(t, err)
	assert.Equal(t, "10.1.0.0/16,10.2.0.0/16", Commas(config.Cluster.PodCIDRs))
}

func TestAnEmptyFlagUndoesTheServerForAReset(t *testing.T) {
	config, err := start{
		role: Server, env: agentEnv, files: file("server: https://other:6443"), args: []string{"--cluster-reset", "--server="},
	}.load(t)
	require.NoError(t, err)
	assert.True(t, config.ControlPlane.ClusterReset)
	assert.Empty(t, config.Server)
}

func TestAgentSkipsAServersKeys(t *testing.T) {
	config, err := start{role: Agent, env: agentEnv, files: file("cluster-cidr: 10.1.0.0/16\npause-image: p:1")}.load(t)
	require.NoError(t, err)
	assert.Equal(t, []string{"agent", "--pause-image", "p:1"}, config.Node.Args)
	assert.Equal(t, "server:6443", config.Server)
}

func TestBadInputNamesItsCause(t *testing.T) {
	for want, given := range map[string]start{
		"does not know the flag --docker":          {role: Server, args: []string{"--docker"}},
		`line 2: the offline launcher does not`:    {role: Server, files: file("token: x\nclusterCIDR: x")},
		"--token needs a value":                    {role: Server, args: []string{"--token"}},
		`unexpected argument "extra"`:              {role: Server, args: []string{"extra"}},
		"expected keys with values":                {role: Server, files: file("- a")},
		"tls-san: expected a value or a list":      {role: Server, files: file("tls-san: {a: b}")},
		`host-gw, not "wireguard-native"`:          {role: Server, files: file("flannel-backend: wireguard-native")},
		`service-cidr: netip.ParsePrefix("10.43")`: {role: Server, files: file("service-cidr: 10.43")},
		"IPv4 range first, not fd00::/56":          {role: Server, files: file("cluster-cidr: fd00::/56")},
		`"maybe" is neither true nor false`:        {role: Server, files: file("disable-agent: maybe")},
		`"rw" is not an octal file mode`:           {role: Server, files: file("write-kubeconfig-mode: rw")},
		"--cluster-cidr is for servers only":       {role: Agent, env: agentEnv, args: []string{"--cluster-cidr=10.1.0.0/16"}},
		"node-ip: ":                                {role: Agent, env: agentEnv, args: []string{"--node-ip=host"}},
		"needs token":                              {role: Agent, args: []string{"--server=https://server:6443"}},
		"needs an https URL":                       {role: Agent, args: []string{"--token=x", "--server=server"}},
	} {
		t.Run(want, func(t *testing.T) {
			_, err := given.load(t)
			assert.ErrorContains(t, err, want)
		})
	}
}

func TestUserArgsReplaceTheLaunchersFlags(t *testing.T) {
	flags := Flags{"qps": "200", "b": "1", "a": "2"}
	assert.Equal(t, []string{"--a=2", "--b=1", "--qps=500", "--gate=x=y", "--bare"}, flags.With([]string{"--qps=500", "gate=x=y", "bare"}))
	assert.Equal(t, "200", flags["qps"])
}

func TestServersMustAgreeOnRangesButNotOnArguments(t *testing.T) {
	first, err := start{role: Server, files: file("cluster-init: true")}.load(t)
	require.NoError(t, err)
	for content, want := range map[string][]string{
		"kube-controller-manager-arg: node-cidr-mask-size=25": nil,
		"cluster-cidr: 10.40.0.0/14":                          {"cluster-cidr"},
		"service-cidr: 10.50.0.0/16":                          {"cluster-dns", "service-cidr"},
	} {
		joiner, err := start{role: Server, env: agentEnv, files: file(content)}.load(t)
		require.NoError(t, err)
		assert.Equal(t, want, joiner.Cluster.Differences(first.Cluster), content)
	}
}
