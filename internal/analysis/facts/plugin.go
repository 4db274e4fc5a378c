package facts

import (
	"slices"

	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

// Plugin is the kind of network plugin that a cluster runs.
type Plugin int

// The kinds of plugin.
const (
	UnknownPlugin Plugin = iota
	// Flannel includes Canal.
	Flannel
	// OtherPlugin usually takes pods' addresses from its own pools, and ignores podCIDRs.
	OtherPlugin
)

var (
	flannelAtWork = evidence.Sign{ID: "flannel-at-work", Phrases: []string{
		"Starting flannel with backend", "flannel.alpha.coreos.com/", "kube-flannel", "flannel.1", "FLANNEL_NETWORK",
		`type="flannel"`, "flannel/subnet.env", "pod cidr not assigned", "wait for PodCIDR assignment", "Starting kube subnet manager",
	}}
	otherPluginAtWork = evidence.Sign{ID: "other-plugin-at-work", Phrases: []string{
		"calico", "Calico", "CALICO_IPV4POOL", "ipv4-ippool", "kind: IPPool", "cilium", "Cilium", "weave-net", "aws-node", `type="aws-cni"`,
		"flannel-backend=none", "flannel-backend: none", "flannel-backend none", "flannel-backend' 'none", `flannel-backend","none`,
	}}

	// PluginSigns are the signs that PluginOf reads.
	PluginSigns = []evidence.Sign{flannelAtWork, otherPluginAtWork}

	otherPluginPods    = []string{"calico-", "cilium-", "weave-net-", "aws-node-", "antrea-", "kube-ovn-", "ovnkube-", "azure-cns-"}
	otherPluginDevices = []string{"cali", "tunl0", "vxlan.calico", "cilium_", "weave"}
)

// PluginOf prefers current state to old messages. Canal shows both flannel and Calico, so flannel is tested first at each step.
func PluginOf(ev *evidence.Evidence) Plugin {
	hasOtherAnnotation := slices.ContainsFunc(ev.Nodes, func(n evidence.Node) bool { return n.OtherCNI != "" })
	switch index := message.NewIndex(ev); {
	case slices.ContainsFunc(ev.Pods, IsFlannelPod):
		return Flannel
	case configuredBackend(ev) == "none":
		return OtherPlugin
	case slices.ContainsFunc(ev.Nodes, func(n evidence.Node) bool { return n.Flannel != nil }):
		if flannelWasReplaced(ev) {
			return OtherPlugin
		}
		return Flannel
	case hasOtherAnnotation && Live(ev):
		return OtherPlugin
	case configuredBackend(ev) != "" || showsFlannel(ev) || index.Seen(flannelAtWork):
		return Flannel
	case hasOtherAnnotation, hasDevice(ev, otherPluginDevices...), slices.ContainsFunc(ev.Pods, IsOtherPluginPod),
		index.Seen(otherPluginAtWork):
		return OtherPlugin
	// flannel's chains outlast a change of plugin, until the next boot.
	case hasFlannelChain(ev):
		return Flannel
	}
	return UnknownPlugin
}

// flannelWasReplaced reports whether another plugin runs and only annotations are left of flannel. Nothing ever removes those.
func flannelWasReplaced(ev *evidence.Evidence) bool {
	return Complete(ev, evidence.PodList) && configuredBackend(ev) == "" && !showsFlannel(ev) &&
		slices.ContainsFunc(ev.Pods, func(pod evidence.Pod) bool { return pod.Ready && IsOtherPluginPod(pod) })
}

// IsOtherPluginPod reports whether a pod belongs to a network plugin other than flannel.
func IsOtherPluginPod(pod evidence.Pod) bool { return HasPrefix(pod.Name, otherPluginPods...) }

// NoCNIConfig reports whether a host's captures show no CNI config that names the plugin, or with "" none at all.
func NoCNIConfig(host *evidence.Host, plugin string) bool {
	names := func(config evidence.CNIConfig) bool { return plugin == "" || slices.Contains(config.Plugins, plugin) }
	return !host.CapturedAt.IsZero() && !slices.ContainsFunc(host.CNIConfigs, names)
}

// IsFlannelPod reports whether a pod runs flannel.
func IsFlannelPod(pod evidence.Pod) bool {
	return HasPrefix(pod.Name, "kube-flannel", "flannel-", "canal-", "rke2-canal-")
}

// Backend returns flannel's backend, or "" if it was not seen.
func Backend(ev *evidence.Evidence) string {
	for _, node := range ev.Nodes {
		if flannel := node.Flannel; flannel != nil && flannel.Backend != "" {
			return flannel.Backend
		}
	}
	return configuredBackend(ev)
}

func configuredBackend(ev *evidence.Evidence) string {
	for _, s := range slices.Backward(ev.Settings) {
		if s.FlannelBackend != "" {
			return s.FlannelBackend
		}
	}
	return ""
}

func showsFlannel(ev *evidence.Evidence) bool {
	return ev.FlannelStore != nil || hasDevice(ev, "flannel") ||
		slices.ContainsFunc(ev.Settings, func(s evidence.Setting) bool { return s.Origin == evidence.FromFlannel }) ||
		slices.ContainsFunc(ev.Hosts, func(h evidence.Host) bool { return h.SubnetEnv != nil && !h.SubnetEnv.Missing })
}

func hasFlannelChain(ev *evidence.Evidence) bool {
	isFlannels := func(chain evidence.Chain) bool {
		return HasPrefix(chain.Name, "FLANNEL-") || chain.Table == "ip flannel-ipv4" ||
			slices.ContainsFunc(chain.Rules, func(rule evidence.Rule) bool { return HasPrefix(rule.Target, "FLANNEL-") })
	}
	return slices.ContainsFunc(ev.Hosts, func(h evidence.Host) bool { return slices.ContainsFunc(Chains(&h), isFlannels) })
}

// hasDevice counts only devices in use: the kernel makes a bare tunl0 whenever ipip is loaded.
func hasDevice(ev *evidence.Evidence, prefixes ...string) bool {
	return slices.ContainsFunc(ev.Hosts, func(h evidence.Host) bool {
		return slices.ContainsFunc(h.Routes, func(r evidence.Route) bool { return HasPrefix(r.Device, prefixes...) }) ||
			slices.ContainsFunc(h.Interfaces, func(i evidence.Interface) bool {
				return len(i.Addresses) > 0 && HasPrefix(i.Name, prefixes...)
			})
	})
}
