package replicate

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/k3repro/k3repro/internal/analysis/distro"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/gather/objects"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

var versionPattern = regexp.MustCompile(`^v?1\.(\d{1,3})(\.\d{1,3})?(?:[+-](k3s\d{1,2})\b)?`)

// release returns a version without its vendor's suffix. It is empty for text that is not a version.
func release(version string) (clean scenario.Version, minor int) {
	match := versionPattern.FindStringSubmatch(version)
	if match == nil {
		return "", 0
	}
	minor, _ = strconv.Atoi(match[1])
	if match[2] == "" {
		return scenario.Version("1." + match[1]), minor
	}
	return scenario.Version(strings.TrimSuffix("v1."+match[1]+match[2]+"+"+match[3], "+")), minor
}

// versions returns the versions of the servers, with the API server's first, and those of all the kubelets.
func versions(ev *evidence.Evidence) (servers, kubelets []string) {
	for _, v := range slices.Backward(ev.Versions) {
		if v.Component == evidence.APIServer {
			servers = append(servers, v.Version)
		} else {
			kubelets = append(kubelets, v.Version)
		}
	}
	for _, node := range ev.Nodes {
		if node.Server {
			servers = append(servers, node.KubeletVersion)
		}
		kubelets = append(kubelets, node.KubeletVersion)
	}
	return lists.Filter(servers, versionPattern.MatchString), lists.Filter(kubelets, versionPattern.MatchString)
}

// copyCluster copies everything except the ranges and the nodes.
func (b *builder) copyCluster() {
	b.noteDistribution()
	b.copyVersion()
	b.copyBackend()
	b.copyFlags()
}

func (b *builder) noteDistribution() {
	if !distro.Of(b.ev).IsK3s() {
		b.differ("The source is not k3s, but the replica is. A fix's commands must be adapted for the source.")
	}
}

func (b *builder) copyVersion() {
	servers, kubelets := versions(b.ev)
	all := slices.Concat(servers, kubelets)
	if len(all) == 0 {
		b.assume("No version was seen, so the replica runs the default version.")
		return
	}
	version, minor := release(all[0])
	b.scenario.Cluster.Version = version
	if len(servers) == 0 {
		b.assume("No server's version was seen. The replica runs %s, the version of another node.", version)
	}
	if slices.ContainsFunc(all, func(other string) bool { _, otherMinor := release(other); return otherMinor != minor }) {
		b.differ("The source's nodes run several minor versions. All the replica's nodes run %s.", version)
	}
}

var backends = map[string]string{
	"vxlan": "vxlan", "host-gw": "host-gw", "wireguard": "wireguard-native", "wireguard-native": "wireguard-native",
}

func (b *builder) copyBackend() {
	name := facts.Backend(b.ev)
	otherPlugin := slices.ContainsFunc(b.ev.Nodes, func(n evidence.Node) bool { return n.OtherCNI != "" })
	b.scenario.Cluster.FlannelBackend = backends[name]
	switch {
	case facts.PluginOf(b.ev) == facts.OtherPlugin, name == "" && otherPlugin:
		b.scenario.Cluster.FlannelBackend = ""
		b.differ("The source's network plugin is not flannel, and may ignore podCIDRs. The replica runs flannel with vxlan.")
	case name == "":
		b.assume("flannel's backend is vxlan, the default.")
	case backends[name] == "":
		b.differ("k3s no longer has the source's flannel backend. The replica uses vxlan.")
	case otherPlugin:
		b.differ("The source runs another network plugin beside flannel. The replica runs flannel alone.")
	}
}

// copiedFlags change how pods are addressed or reached. Each is copied if its value matches.
var copiedFlags = map[string]*regexp.Regexp{
	"kubelet-arg=max-pods":      regexp.MustCompile(`^\d{1,5}$`),
	"kube-proxy-arg=proxy-mode": regexp.MustCompile(`^(iptables|ipvs|nftables)$`),
	"egress-selector-mode":      regexp.MustCompile(`^(disabled|agent|pod|cluster)$`),
	"flannel-ipv6-masq":         regexp.MustCompile(`^true$`),
}

var (
	// flagsInFields are copied into the scenario's own fields, such as the ranges and the backend.
	flagsInFields = regexp.MustCompile(`^(cluster-cidr|service-cidr|flannel-backend|disable|disable-network-policy|` +
		`kube-controller-manager-arg=node-cidr-mask-size(-ipv[46])?)$`)
	// pathFlags change the path of pod traffic, but name things that only the source has.
	pathFlags = setOf(`flannel-iface flannel-external-ip flannel-conf flannel-cni-conf node-external-ip vpn-auth vpn-auth-file
		disable-kube-proxy kube-controller-manager-arg=cluster-cidr kube-proxy-arg=cluster-cidr`)
	flagName = regexp.MustCompile(`^[a-z][a-z0-9-]{0,50}(=[a-z][a-z0-9-]{0,50})?$`)
)

// flagsOf returns a node's flags. One that k3s passes on is named like kubelet-arg=max-pods.
func flagsOf(node evidence.Node) objects.Flags {
	parsed, flags := objects.ParseFlags(node.K3sArgs), objects.Flags{}
	for name, values := range parsed {
		if !strings.HasSuffix(name, "-arg") {
			flags[name] = values
			continue
		}
		for inner, values := range parsed.PassedOn(name) {
			flags[name+"="+inner] = values
		}
	}
	return flags
}

func (b *builder) copyFlags() {
	cluster := &b.scenario.Cluster
	// left are the flags that are set and not copied.
	left := objects.Flags{}
	var server, agent objects.Flags
	for _, node := range b.ev.Nodes {
		if len(node.K3sArgs) == 0 {
			continue
		}
		flags := flagsOf(node)
		maps.Copy(left, flags)
		if node.Server && server == nil {
			server = flags
		} else if !node.Server && agent == nil {
			agent = flags
		}
	}
	copyConfig(&cluster.ServerConfig, server, left)
	copyConfig(&cluster.AgentConfig, agent, left)
	if server.On("disable-network-policy") || lacksPolicyChains(b.ev) {
		addConfig(&cluster.ServerConfig, "disable-network-policy", "true")
	}

	var onPath, others []string
	for _, name := range slices.Sorted(maps.Keys(left)) {
		switch {
		case pathFlags[name]:
			onPath = append(onPath, name)
		case flagName.MatchString(name) && !flagsInFields.MatchString(name):
			others = append(others, name)
		}
	}
	if len(onPath) > 0 {
		b.differ("The source sets flags that affect pod traffic and are not copied: %s.", strings.Join(onPath, ", "))
	}
	if len(others) > 0 {
		b.omit("These k3s flags: %s.", strings.Join(others, ", "))
	}
	disabled := strings.Split(strings.Join(server["disable"], ","), ",")
	running := slices.DeleteFunc(scenario.PackagedAddons(), func(addon string) bool { return slices.Contains(disabled, addon) })
	if server != nil && len(running) > 0 {
		b.omit("These add-ons, which cluster.addons turns on: %s.", strings.Join(running, ", "))
	}
}

// lacksPolicyChains reports whether the hosts show kube-proxy's chains, and none of k3s's network policy controller.
// In the replica, that controller would accept pods' packets ahead of the copied rules.
func lacksPolicyChains(ev *evidence.Evidence) bool {
	seen := map[string]bool{}
	for _, host := range ev.Hosts {
		if host.Firewall != nil {
			for _, chain := range host.Firewall.Chains {
				seen[chain.Name] = true
			}
		}
	}
	return seen["KUBE-FORWARD"] && !seen["KUBE-ROUTER-FORWARD"]
}

func copyConfig(config *scenario.Config, flags, left objects.Flags) {
	for name, allowed := range copiedFlags {
		if allowed.MatchString(flags.Last(name)) {
			key, value, _ := strings.Cut(name+"="+flags.Last(name), "=")
			addConfig(config, key, value)
			delete(left, name)
		}
	}
}

func addConfig(config *scenario.Config, key string, values ...string) {
	if *config == nil {
		*config = scenario.Config{}
	}
	(*config)[key] = append((*config)[key], values...)
}
