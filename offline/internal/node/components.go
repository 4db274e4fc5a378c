package node

import (
	"fmt"
	"strings"

	"github.com/k3repro/k3repro/offline/internal/config"
	"github.com/k3repro/k3repro/offline/internal/layout"
	"github.com/k3repro/k3repro/offline/internal/process"
)

const kubeletConfig = layout.AgentDir + "/etc/kubelet.yaml"

// Timing is left at the kubelet's defaults, as in k3s. Nothing is evicted or collected for disk space:
// the disk is the host's, and a removed image cannot be pulled again. A negative OOM score needs CAP_SYS_RESOURCE.
const kubeletTemplate = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  anonymous: {enabled: false}
  webhook: {enabled: true}
  x509: {clientCAFile: %q}
authorization: {mode: Webhook}
tlsCertFile: %q
tlsPrivateKeyFile: %q
containerRuntimeEndpoint: %q
clusterDomain: %q
clusterDNS: ["%s"]
cgroupDriver: cgroupfs
failSwapOn: false
serializeImagePulls: false
oomScoreAdj: 0
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: "0%%", imagefs.available: "0%%"}
`

func writeKubeletConfig(cluster config.Cluster) error {
	return layout.WriteFile(kubeletConfig, fmt.Appendf(nil, kubeletTemplate,
		authorityCert, kubeletServingCert, nodeKey, "unix://"+layout.ContainerdSocket,
		cluster.Domain, strings.Join(config.Strings(cluster.DNS), `", "`)), 0o600)
}

func kubelet(node config.Node) process.Component {
	flags := config.Flags{
		"config":            kubeletConfig,
		"hostname-override": node.Name,
		"kubeconfig":        kubeletKubeconfig,
		"node-ip":           config.Commas(node.IPs),
	}
	if node.ResolvConf != "" {
		flags["resolv-conf"] = node.ResolvConf
	}
	if len(node.Labels) > 0 {
		flags["node-labels"] = strings.Join(node.Labels, ",")
	}
	if len(node.Taints) > 0 {
		flags["register-with-taints"] = strings.Join(node.Taints, ",")
	}
	return process.Component{Program: "kubelet", Args: flags.With(node.KubeletArgs)}
}

func kubeProxy(node config.Node, cluster config.Cluster) process.Component {
	return process.Component{Program: "kube-proxy", Args: config.Flags{
		"cluster-cidr":      config.Commas(cluster.PodCIDRs),
		"hostname-override": node.Name,
		"kubeconfig":        kubeProxyKubeconfig,
		"proxy-mode":        "iptables",
		// Zeros leave alone what a container may not change.
		"conntrack-max-per-core":            "0",
		"conntrack-tcp-timeout-close-wait":  "0s",
		"conntrack-tcp-timeout-established": "0s",
		"oom-score-adj":                     "0",
	}.With(node.KubeProxyArgs)}
}
