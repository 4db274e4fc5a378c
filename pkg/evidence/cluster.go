package evidence

import (
	"net/netip"
	"strconv"
	"time"
)

// Setting is the network configuration that one place states. Places can
// disagree, so each is kept.
type Setting struct {
	Source Source        `json:"source"`
	Origin SettingOrigin `json:"origin"`
	// Node is the node whose configuration this is, if any.
	Node         string         `json:"node,omitempty"`
	ClusterCIDRs []netip.Prefix `json:"clusterCIDRs,omitempty"`
	ServiceCIDRs []netip.Prefix `json:"serviceCIDRs,omitempty"`
	NodeMaskIPv4 int            `json:"nodeMaskIPv4,omitempty"`
	NodeMaskIPv6 int            `json:"nodeMaskIPv6,omitempty"`
	// AllocatesNodeCIDRs is the controller manager's --allocate-node-cidrs.
	AllocatesNodeCIDRs *bool        `json:"allocatesNodeCIDRs,omitempty"`
	FlannelBackend     string       `json:"flannelBackend,omitempty"`
	FlannelPort        int          `json:"flannelPort,omitempty"`
	NodeIPs            []netip.Addr `json:"nodeIPs,omitempty"`
	NodeExternalIPs    []netip.Addr `json:"nodeExternalIPs,omitempty"`
}

// SettingOrigin is the kind of place that a Setting comes from.
type SettingOrigin string

// The origins of settings.
const (
	// FromUser is a flag of k3repro, and overrides the rest.
	FromUser SettingOrigin = "user"
	// FromK3sServer is a server's node-args annotation, with k3s's defaults filled in.
	FromK3sServer SettingOrigin = "k3s-server"
	// FromK3sAgent is an agent's node-args annotation.
	FromK3sAgent SettingOrigin = "k3s-agent"
	// FromK3sConfig is a config.yaml. Flags may add to it, so it has no defaults.
	FromK3sConfig         SettingOrigin = "k3s-config"
	FromKubeadm           SettingOrigin = "kubeadm"
	FromControllerManager SettingOrigin = "controller-manager"
	FromKubeProxy         SettingOrigin = "kube-proxy"
	// FromFlannel is flannel's net-conf.json, as a file or a ConfigMap.
	FromFlannel SettingOrigin = "flannel"
)

// Version is the version of one program, other than a Node's kubelet.
type Version struct {
	Source    Source    `json:"source"`
	Component Component `json:"component"`
	Node      string    `json:"node,omitempty"`
	Version   string    `json:"version"`
}

// Component is a program that has a Version.
type Component string

// The components whose versions are read.
const (
	APIServer Component = "apiserver"
	Kubelet   Component = "kubelet"
	Kubeadm   Component = "kubeadm"
	K3s       Component = "k3s"
)

// API says whether the server serves a resource.
type API struct {
	GroupVersion string `json:"groupVersion"`
	Resource     string `json:"resource"`
	Served       bool   `json:"served"`
}

// Readiness is a Ready condition. The zero value means that it was not seen.
type Readiness string

// The states of a Ready condition.
const (
	Ready    Readiness = "Ready"
	NotReady Readiness = "NotReady"
	// Unreachable is Ready=Unknown: the kubelet has stopped reporting.
	Unreachable Readiness = "Unknown"
)

// Node is a Kubernetes Node.
type Node struct {
	Source  Source    `json:"source"`
	Name    string    `json:"name"`
	Created time.Time `json:"created,omitzero"`
	Server  bool      `json:"server,omitempty"`
	// PodCIDRsSeen distinguishes a node with no podCIDR from a table with no such column.
	PodCIDRsSeen bool           `json:"podCIDRsSeen,omitempty"`
	PodCIDRs     []netip.Prefix `json:"podCIDRs,omitempty"`
	Readiness    Readiness      `json:"readiness,omitempty"`
	// ReadinessSince is when Readiness last changed.
	ReadinessSince   time.Time    `json:"readinessSince,omitzero"`
	ReadinessMessage string       `json:"readinessMessage,omitempty"`
	LastHeartbeat    time.Time    `json:"lastHeartbeat,omitzero"`
	KubeletVersion   string       `json:"kubeletVersion,omitempty"`
	InternalIPs      []netip.Addr `json:"internalIPs,omitempty"`
	ExternalIPs      []netip.Addr `json:"externalIPs,omitempty"`
	MaxPods          int          `json:"maxPods,omitempty"`
	Taints           []string     `json:"taints,omitempty"`
	// Hostname is the kubernetes.io/hostname label, where it differs from Name.
	Hostname string `json:"hostname,omitempty"`
	// LocalVolumes are the PersistentVolumes that are tied to this node.
	LocalVolumes []string `json:"localVolumes,omitempty"`
	// K3sArgs is the k3s.io/node-args annotation.
	K3sArgs []string     `json:"k3sArgs,omitempty"`
	Flannel *FlannelNode `json:"flannel,omitempty"`
	// OtherCNI names a network plugin other than flannel that annotated the node.
	OtherCNI string `json:"otherCNI,omitempty"`
}

// LocalVolume is a PersistentVolume that only one host can mount.
type LocalVolume struct {
	Name     string `json:"name"`
	Hostname string `json:"hostname"`
}

// FlannelNode is what flannel wrote on a Node when it took its lease.
type FlannelNode struct {
	Backend           string     `json:"backend,omitempty"`
	PublicIP          netip.Addr `json:"publicIP,omitzero"`
	PublicIPOverwrite netip.Addr `json:"publicIPOverwrite,omitzero"`
	VtepMAC           string     `json:"vtepMAC,omitempty"`
}

// Pod is a Kubernetes Pod.
type Pod struct {
	Source    Source    `json:"source"`
	Namespace string    `json:"namespace,omitempty"`
	Name      string    `json:"name"`
	UID       string    `json:"uid,omitempty"`
	Node      string    `json:"node,omitempty"`
	Owner     Ref       `json:"owner,omitzero"`
	Created   time.Time `json:"created,omitzero"`
	// Age is set instead of Created by tables.
	Age time.Duration `json:"age,omitempty"`
	// Status is kubectl's STATUS column: Running, ContainerCreating, CrashLoopBackOff.
	Status string `json:"status,omitempty"`
	// Message is why a container waits.
	Message     string       `json:"message,omitempty"`
	Ready       bool         `json:"ready,omitempty"`
	Restarts    int          `json:"restarts,omitempty"`
	HostNetwork bool         `json:"hostNetwork,omitempty"`
	IPs         []netip.Addr `json:"ips,omitempty"`
	// HostPorts are the ports that its node must forward to it over IPv4. Evidence from earlier releases lacks them.
	HostPorts []Port `json:"hostPorts,omitempty"`
	// RunningSince is when its newest running container started.
	RunningSince time.Time `json:"runningSince,omitzero"`
	// ManagementURL is the CATTLE_SERVER of a Rancher agent.
	ManagementURL string `json:"managementURL,omitempty"`
}

// Ref refers to the pod.
func (p *Pod) Ref() Ref { return Ref{Kind: "Pod", Namespace: p.Namespace, Name: p.Name} }

// Port is a port with its protocol.
type Port struct {
	Number int `json:"number"`
	// Protocol is tcp, udp or sctp.
	Protocol string `json:"protocol"`
}

func (p Port) String() string { return strconv.Itoa(p.Number) + "/" + p.Protocol }

// Service is a Kubernetes Service.
type Service struct {
	Source     Source       `json:"source"`
	Namespace  string       `json:"namespace,omitempty"`
	Name       string       `json:"name"`
	ClusterIPs []netip.Addr `json:"clusterIPs,omitempty"`
}

// Event is a Kubernetes Event. An Event stays after its fault has ended.
type Event struct {
	Source  Source `json:"source"`
	Object  Ref    `json:"object,omitzero"`
	UID     string `json:"uid,omitempty"` // of the object
	Node    string `json:"node,omitempty"`
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message"`
	// Count is at least 1.
	Count int       `json:"count"`
	First time.Time `json:"first,omitzero"`
	Last  time.Time `json:"last,omitzero"`
	// FirstAge and LastAge are set instead of First and Last by tables and describe.
	FirstAge *time.Duration `json:"firstAge,omitempty"`
	LastAge  *time.Duration `json:"lastAge,omitempty"`
}
