package objects

import (
	"cmp"
	"encoding/json"
	"net/netip"
	"strings"

	"github.com/k3repro/k3repro/pkg/evidence"
)

type condition struct {
	Type          string    `json:"type"`
	Status        text      `json:"status"`
	Reason        string    `json:"reason"`
	Message       text      `json:"message"`
	Changed       timestamp `json:"lastTransitionTime"`
	LastHeartbeat timestamp `json:"lastHeartbeatTime"`
}

func (c condition) is(status string) bool { return strings.EqualFold(string(c.Status), status) }

// ReadinessOf has the meaning of each status of a Ready condition.
var ReadinessOf = map[string]evidence.Readiness{"True": evidence.Ready, "False": evidence.NotReady, "Unknown": evidence.Unreachable}

type node struct {
	header
	Spec *struct {
		PodCIDR  text     `json:"podCIDR"`
		PodCIDRs textList `json:"podCIDRs"`
		Taints   []struct {
			Key    text   `json:"key"`
			Value  text   `json:"value"`
			Effect string `json:"effect"`
		} `json:"taints"`
	} `json:"spec"`
	Status struct {
		Conditions []condition `json:"conditions"`
		Addresses  []struct {
			Type    string `json:"type"`
			Address text   `json:"address"`
		} `json:"addresses"`
		Capacity struct {
			Pods text `json:"pods"`
		} `json:"capacity"`
		Allocatable struct {
			Pods text `json:"pods"`
		} `json:"allocatable"`
		NodeInfo struct {
			KubeletVersion string `json:"kubeletVersion"`
		} `json:"nodeInfo"`
	} `json:"status"`
}

func (n node) addTo(ev *evidence.Evidence, source evidence.Source, _ string) {
	out := evidence.Node{
		Source:         source,
		Name:           string(n.Metadata.Name),
		Created:        n.Metadata.Created.Time,
		KubeletVersion: n.Status.NodeInfo.KubeletVersion,
		MaxPods:        podCount(string(cmp.Or(n.Status.Allocatable.Pods, n.Status.Capacity.Pods))),
	}
	if hostname := n.Metadata.Labels["kubernetes.io/hostname"]; hostname != n.Metadata.Name {
		out.Hostname = string(hostname)
	}
	for _, role := range []string{"control-plane", "controlplane", "master", "etcd"} {
		if value, ok := n.Metadata.Labels["node-role.kubernetes.io/"+role]; ok && value != "false" {
			out.Server = true
		}
	}
	n.readSpec(&out)
	n.readStatus(&out)

	annotations := make(map[string]string, len(n.Metadata.Annotations))
	for key, value := range n.Metadata.Annotations {
		annotations[key] = string(value)
	}
	AnnotateNode(ev, &out, annotations)
	ev.Nodes = append(ev.Nodes, out)
}

func (n node) readSpec(out *evidence.Node) {
	if n.Spec == nil {
		return
	}
	out.PodCIDRs = Prefixes(append([]string{string(n.Spec.PodCIDR)}, n.Spec.PodCIDRs...)...)
	// An obfuscated range is unknown. It must not look as if the node had none.
	hasNone := n.Spec.PodCIDR == "" && len(n.Spec.PodCIDRs) == 0
	out.PodCIDRsSeen = hasNone || len(out.PodCIDRs) > 0
	for _, taint := range n.Spec.Taints {
		written := string(taint.Key)
		if taint.Value != "" {
			written += "=" + string(taint.Value)
		}
		out.Taints = append(out.Taints, written+":"+taint.Effect)
	}
}

func (n node) readStatus(out *evidence.Node) {
	for _, address := range n.Status.Addresses {
		switch address.Type {
		case "InternalIP":
			out.InternalIPs = append(out.InternalIPs, Addresses(string(address.Address))...)
		case "ExternalIP":
			out.ExternalIPs = append(out.ExternalIPs, Addresses(string(address.Address))...)
		}
	}
	for _, c := range n.Status.Conditions {
		switch c.Type {
		case "NetworkUnavailable":
			out.OtherCNI = pluginByConditionReason[c.Reason]
		case "Ready":
			out.ReadinessSince, out.LastHeartbeat, out.ReadinessMessage = c.Changed.Time, c.LastHeartbeat.Time, string(c.Message)
			for status, readiness := range ReadinessOf {
				if c.is(status) {
					out.Readiness = readiness
				}
			}
		}
	}
}

// podCount reads a quantity, in which 1000 is written 1k.
func podCount(quantity string) int {
	if thousands, ok := strings.CutSuffix(quantity, "k"); ok {
		return 1000 * number(thousands)
	}
	return number(quantity)
}

var pluginByConditionReason = map[string]string{"CalicoIsUp": "calico", "CiliumIsUp": "cilium", "WeaveIsUp": "weave"}

var pluginAnnotations = []struct{ prefix, plugin string }{
	{"projectcalico.org/", "calico"},
	{"io.cilium.", "cilium"},
	{"network.cilium.io/", "cilium"},
	{"ovn.kubernetes.io/", "kube-ovn"},
	{"k8s.ovn.org/", "ovn-kubernetes"},
	{"node.antrea.io/", "antrea"},
}

// AnnotateNode fills in what a node's annotations say, and adds the settings
// of its k3s flags to ev. The node's Source and Name must be set.
func AnnotateNode(ev *evidence.Evidence, node *evidence.Node, annotations map[string]string) {
	node.Flannel = flannelLease(annotations)
	node.OtherCNI = cmp.Or(node.OtherCNI, otherPlugin(annotations))
	readK3sArgs(ev, node, annotations)
}

func otherPlugin(annotations map[string]string) string {
	for _, known := range pluginAnnotations {
		for key := range annotations {
			if strings.HasPrefix(key, known.prefix) {
				return known.plugin
			}
		}
	}
	return ""
}

// flannelLease returns nil if there is only public-ip-overwrite, which k3s writes before flannel has a lease.
func flannelLease(annotations map[string]string) *evidence.FlannelNode {
	get := func(name string) string { return annotations["flannel.alpha.coreos.com/"+name] }
	if get("backend-type") == "" && get("public-ip") == "" && get("backend-data") == "" {
		return nil
	}
	lease := &evidence.FlannelNode{Backend: get("backend-type")}
	lease.PublicIP, _ = netip.ParseAddr(cmp.Or(get("public-ip"), get("public-ipv6")))
	lease.PublicIPOverwrite, _ = netip.ParseAddr(get("public-ip-overwrite"))
	var data struct{ VtepMAC string }
	if json.Unmarshal([]byte(get("backend-data")), &data) == nil {
		lease.VtepMAC = data.VtepMAC
	}
	return lease
}
