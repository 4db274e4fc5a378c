// Package harmless lists messages that look alarming but mean no fault.
package harmless

import (
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Message is one kind of harmless message.
type Message struct {
	Sign evidence.Sign
	// Why is a sentence that says why it does no harm, and when it would.
	Why string
}

// row's id is saved in evidence, so it never changes.
func row(id evidence.SignID, why string, phrases ...string) Message {
	return Message{Sign: evidence.Sign{ID: "harmless-" + id, Phrases: phrases}, Why: why}
}

// Messages are named when a diagnosis finds no fault.
var Messages = []Message{
	// DNS.
	row("coredns-import", "CoreDNS looks for the optional coredns-custom ConfigMap, and there is none.",
		"No files matching import glob pattern"),
	row("coredns-waiting", "CoreDNS logs this a few times as it starts. It matters only if it continues.",
		`Still waiting on: "kubernetes"`),
	row("nameserver-limit", "The node lists more than three name servers, and pods use the first three.",
		"Nameserver limits exceeded", "Nameserver limits were exceeded"),
	row("loopback-resolver", "Pods cannot reach the host's own resolver, so k3s gives them 8.8.8.8. It matters only if that is blocked.",
		"Host resolv.conf includes loopback or multicast nameservers"),
	row("busybox-nslookup", "busybox's nslookup after 1.28 ignores the search list. Ask for kubernetes.default.svc.cluster.local.",
		"Can't find kubernetes.default: No answer", "server can't find kubernetes.default: NXDOMAIN"),

	// The pod network.
	row("flannel-rules", "flannel puts its rules back, as it does once at each start.",
		"Some iptables rules are missing; deleting and recreating rules"),
	row("flannel-first-start", "flannel has no subnet from an earlier start.", "no subnet found for key: FLANNEL_"),
	row("legacy-tables", "Both iptables backends are loaded. It matters only if both hold KUBE- chains.", "iptables-legacy tables present"),
	row("bundled-iptables", "k3s uses its own copy of iptables.", "Host iptables-save/iptables-restore tools not found"),
	row("userspace-rule", "An old kube-proxy cleans up after a mode that was never used.", "Error removing userspace rule"),
	row("no-ip-family", "kube-proxy leaves out an address family that is switched off.", "No iptables support for family"),
	row("no-cloud-setup", "nm-cloud-setup is not installed, which is what k3s wants.",
		"Failed to get unit file state for nm-cloud-setup.service"),
	row("bridge-port", "The kernel logs this for every pod that starts.", "entered blocking state", "entered promiscuous mode"),

	// Nodes and servers.
	row("short-token", "A token without the K10 prefix still works, but does not let the node verify its server.",
		"the token does not include a CA hash"),
	row("module-or-sysctl", "k3s tries this, and continues without it. It matters only if a later error names the same module or setting.",
		"Failed to load kernel module", "Failed to set sysctl"),
	row("joining-certificate", "Each node causes this once as it joins. It matters only if it continues.",
		"remote error: tls: bad certificate"),
	row("not-ready-yet", "k3s says this at every start, until the API is ready. It matters only if it continues.",
		"Waiting to retrieve kube-proxy configuration"),
	row("etcd-learner", "Servers join etcd one at a time, and the others wait. It matters only if it continues.",
		"too many learner members", "can only promote a learner member"),
	row("system-cas", "Rancher's system agent falls back to the system's certificate authorities.", "removing CA data and trying again"),
	row("fleet-registration", "Fleet's agent registers at its first start.", "Cannot find fleet-agent secret, running registration"),
	row("image-stats", "The kubelet asks for the size of the image disk before it is known, once at each start.",
		"invalid capacity 0 on image filesystem"),
	row("container-gone", "The kubelet asks about a container that has just been removed.", "an error occurred when try to find container"),
	row("watch-compacted", "A watch has fallen behind the datastore's history, and its client lists the objects again.",
		"required revision has been compacted"),
	row("write-conflict", "Two writers changed an object at once, and the later one tries again.",
		"the object has been modified; please apply your changes to the latest version"),
}

// Signs are for the readers to look for.
func Signs() []evidence.Sign {
	return lists.Map(Messages, func(m Message) evidence.Sign { return m.Sign })
}
