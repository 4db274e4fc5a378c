package objects

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/k3repro/k3repro/pkg/evidence"
)

var imageVersion = regexp.MustCompile(`:(v\d+\.\d+\.\d+)[^/]*$`)

// addControlPlane reads the static pods of kubeadm, RKE2 and the like. Pods
// outside kube-system may be another cluster's hosted control plane.
func (p pod) addControlPlane(ev *evidence.Evidence, source evidence.Source) {
	if p.Metadata.Namespace != "kube-system" {
		return
	}
	node := string(p.Spec.NodeName)
	for _, c := range p.Spec.Containers {
		switch c.Name {
		case "kube-apiserver":
			if match := imageVersion.FindStringSubmatch(c.Image); match != nil {
				ev.Versions = append(ev.Versions, evidence.Version{Source: source, Component: evidence.APIServer, Node: node, Version: match[1]})
			}
		case "kube-controller-manager":
			// Some installers wrap the command in sh -c.
			var words []string
			for _, arg := range slices.Concat(c.Command, c.Args) {
				words = append(words, strings.Fields(string(arg))...)
			}
			flags := ParseFlags(words)
			delete(flags, "c")
			if len(flags) == 0 {
				continue
			}
			setting := evidence.Setting{
				Source: source, Origin: evidence.FromControllerManager, Node: node,
				ClusterCIDRs: Prefixes(flags.Last("cluster-cidr")),
				ServiceCIDRs: Prefixes(flags.Last("service-cluster-ip-range")),
			}
			ReadAllocator(&setting, flags)
			addAllocatorDefaults(&setting, false)
			ev.Settings = append(ev.Settings, setting)
		}
	}
}

// ReadAllocator copies the controller manager's flags for allocating node subnets into a setting. Other fields stay as they are.
func ReadAllocator(setting *evidence.Setting, flags Flags) {
	for _, name := range []string{"node-cidr-mask-size", "node-cidr-mask-size-ipv4", "node-cidr-mask-size-ipv6"} {
		switch mask := number(flags.Last(name)); {
		case mask <= 0 || mask > 128:
		case mask > 32 || strings.HasSuffix(name, "6"):
			setting.NodeMaskIPv6 = mask
		default:
			setting.NodeMaskIPv4 = mask
		}
	}
	if allocates, err := strconv.ParseBool(flags.Last("allocate-node-cidrs")); err == nil {
		setting.AllocatesNodeCIDRs = &allocates
	}
}

func addAllocatorDefaults(setting *evidence.Setting, allocates bool) {
	if setting.AllocatesNodeCIDRs == nil {
		setting.AllocatesNodeCIDRs = &allocates
	}
	if !*setting.AllocatesNodeCIDRs {
		return
	}
	for _, cidr := range setting.ClusterCIDRs {
		if cidr.Addr().Is4() {
			setting.NodeMaskIPv4 = cmp.Or(setting.NodeMaskIPv4, 24)
		} else {
			setting.NodeMaskIPv6 = cmp.Or(setting.NodeMaskIPv6, 64)
		}
	}
}
