package objects

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/pkg/evidence"
)

func readK3sArgs(ev *evidence.Evidence, node *evidence.Node, annotations map[string]string) {
	args, whole := decodeArgs(annotations["k3s.io/node-args"])
	if len(args) == 0 {
		return
	}
	if whole {
		node.K3sArgs = maskSecrets(args)
	}
	flags := ParseFlags(args)
	setting := evidence.Setting{
		Source:          node.Source,
		Origin:          evidence.FromK3sAgent,
		Node:            node.Name,
		NodeIPs:         Addresses(append(flags["node-ip"], flags["i"]...)...),
		NodeExternalIPs: Addresses(flags["node-external-ip"]...),
	}
	if args[0] != "server" {
		ev.Settings = append(ev.Settings, setting)
		return
	}

	node.Server = true
	setting.Origin = evidence.FromK3sServer
	// A truncated annotation may hide a flag, so no defaults are assumed.
	if whole {
		own := append(Addresses(annotations["k3s.io/internal-ip"]), setting.NodeIPs...)
		addServerDefaults(flags, len(own) > 0 && own[0].Is6())
	}
	setting.ClusterCIDRs = Prefixes(flags["cluster-cidr"]...)
	setting.ServiceCIDRs = Prefixes(flags["service-cidr"]...)
	setting.FlannelBackend, _, _ = strings.Cut(flags.Last("flannel-backend"), "=")
	if whole && setting.FlannelBackend == "vxlan" && flags.Last("flannel-conf") == "" {
		setting.FlannelPort = k3s.VXLANPort
	}
	controller := flags.PassedOn("kube-controller-manager-arg")
	if !flags.On("disable-controller-manager") {
		ReadAllocator(&setting, controller)
		if whole {
			addAllocatorDefaults(&setting, true)
		}
	}
	ev.Settings = append(ev.Settings, setting)

	// These flags override k3s's ranges only for the allocator. Flannel still uses k3s's.
	if pods, services := controller.Last("cluster-cidr"), controller.Last("service-cluster-ip-range"); pods != "" || services != "" {
		ev.Settings = append(ev.Settings, evidence.Setting{
			Source: node.Source, Origin: evidence.FromControllerManager, Node: node.Name,
			ClusterCIDRs: Prefixes(cmp.Or(pods, strings.Join(flags["cluster-cidr"], ","))),
			ServiceCIDRs: Prefixes(cmp.Or(services, strings.Join(flags["service-cidr"], ","))),
			NodeMaskIPv4: setting.NodeMaskIPv4, NodeMaskIPv6: setting.NodeMaskIPv6, AllocatesNodeCIDRs: setting.AllocatesNodeCIDRs,
		})
	}
}

// decodeArgs decodes a JSON array, or the start of one that kubectl describe has truncated.
func decodeArgs(annotation string) (args []string, whole bool) {
	decoder := json.NewDecoder(strings.NewReader(annotation))
	if token, err := decoder.Token(); err != nil || token != json.Delim('[') {
		return nil, false
	}
	for {
		token, _ := decoder.Token() // After an error it is nil.
		switch arg, isString := token.(string); {
		case isString:
			args = append(args, arg)
		case token == json.Delim(']'):
			return args, true
		case len(args) > 0 && isFlag(args[len(args)-1]):
			// The last flag may have lost its value.
			return args[:len(args)-1], false
		default:
			return args, false
		}
	}
}

// addServerDefaults adds k3s's defaults. k3s takes the ranges' address family from the node's first address.
func addServerDefaults(flags Flags, ipv6 bool) {
	defaults := map[string]string{"cluster-cidr": k3s.ClusterCIDR, "service-cidr": k3s.ServiceCIDR, "flannel-backend": "vxlan"}
	if ipv6 {
		defaults["cluster-cidr"], defaults["service-cidr"] = "fd00:42::/56", "fd00:43::/112"
	}
	if flags.On("no-flannel") {
		defaults["flannel-backend"] = "none"
	}
	if flags.Last("flannel-conf") != "" {
		delete(defaults, "flannel-backend")
	}
	for name, value := range defaults {
		if flags.Last(name) == "" {
			flags[name] = []string{value}
		}
	}
}
