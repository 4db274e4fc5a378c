// Package connection follows one pod's TCP connection, hop by hop, and names what stops it.
//
// Find reads the API. Try makes the connection from the pod's network, if the hosts can be reached. Explain judges each hop.
package connection

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/k3repro/k3repro/pkg/evidence"
)

const (
	// maxNodes is the largest number of nodes for which the sweep tests every pair.
	maxNodes = 5
	// maxBackends bounds the connections to one Service's endpoints.
	maxBackends = 64
)

// Question names the connection.
type Question struct {
	Namespace, Pod string
	// Host is a name in lower case, or an address.
	Host string
	Port int32
}

// Parse reads the values of --from and --to.
func Parse(from, to string) (Question, error) {
	var q Question
	var failures []error
	q.Namespace, q.Pod, _ = strings.Cut(from, "/")
	if len(validation.IsDNS1123Label(q.Namespace))+len(validation.IsDNS1123Subdomain(q.Pod)) > 0 {
		failures = append(failures, fmt.Errorf("--from: %q is not a NAMESPACE/POD such as default/web-0", from))
	}
	host, port, ok := SplitHostPort(to)
	q.Host, q.Port = strings.ToLower(host), port
	if !ok {
		failures = append(failures, fmt.Errorf("--to: %q is not a HOST:PORT such as db.prod:5432 or 10.43.0.1:443", to))
	}
	return q, errors.Join(failures...)
}

// SplitHostPort accepts a domain name or an address, with a port that is not 0.
func SplitHostPort(text string) (host string, port int32, ok bool) {
	host, portText, _ := net.SplitHostPort(text)
	number, portErr := strconv.ParseUint(portText, 10, 16)
	address, addressErr := netip.ParseAddr(host)
	isAddress := addressErr == nil && address.Zone() == ""
	hostIsValid := isAddress || IsDomainName(host)
	return host, int32(number), hostIsValid && portErr == nil && number > 0
}

// IsDomainName is false for an address, and for anything else that has only digits and dots.
func IsDomainName(text string) bool {
	name := strings.ToLower(strings.TrimSuffix(text, "."))
	return len(validation.IsDNS1123Subdomain(name)) == 0 && strings.Trim(text, "0123456789.") != ""
}

// Path holds what is known about the connection.
type Path struct {
	Question
	api    *api
	source *corev1.Pod
	// name is the result of the DNS lookup. It is empty if Host is an address.
	name evidence.Hop
	// isResolved is set when the pod's own name server has answered.
	isResolved bool
	destination
	// untried says why no connection was made.
	untried string
}

// destination is the Service and the backends that the host and port lead to.
type destination struct {
	// frontend is the Service's address. It is not valid if the pod connects straight to a backend.
	frontend   netip.AddrPort
	atFrontend attempt
	service    *corev1.Service
	// atService and atEndpoints are empty for a step that the connection does not take.
	atService, atEndpoints evidence.Hop
	// targetPort is the Service's targetPort: a number or a name.
	targetPort string
	backends   []*backend
}

// backend is a pod, a node or an outside host that should take the connection.
type backend struct {
	// address has port 0 if the pod lacks the Service's named target port.
	address netip.AddrPort
	pod     *corev1.Pod
	node    string
	attempt attempt
	// listeners are read only where the connection fails. unread says why they were not.
	listeners []netip.AddrPort
	unread    string
}

func (b *backend) String() string {
	switch {
	case b.pod != nil:
		return "pod " + b.pod.Namespace + "/" + b.pod.Name
	case b.node != "":
		return "node " + b.node
	}
	return b.address.Addr().String()
}

// hasPodNetwork is false for a node, an outside host, and a pod in its host's network.
func hasPodNetwork(pod *corev1.Pod) bool { return pod != nil && !pod.Spec.HostNetwork }

// attempt is the result of a connection or a lookup. The zero value means that none was made.
type attempt struct {
	status evidence.SweepStatus
	detail string
}

func (a attempt) passed() bool { return a.status == evidence.SweepPassed }

func (a attempt) failed() bool { return a.status == evidence.SweepFailed }

// Nodes names the pod's node, and the first few of those at the other end.
func (p *Path) Nodes() []string {
	nodes := []string{p.source.Spec.NodeName}
	for _, b := range p.backends {
		if b.node != "" && !slices.Contains(nodes, b.node) && len(nodes) < maxNodes {
			nodes = append(nodes, b.node)
		}
	}
	return nodes
}

// addressOf returns the pod's address in the IP family of like, or else its first address.
func addressOf(pod *corev1.Pod, like netip.Addr) netip.Addr {
	for _, ip := range pod.Status.PodIPs {
		if address, err := netip.ParseAddr(ip.IP); err == nil && like.IsValid() && address.Is4() == like.Is4() {
			return address
		}
	}
	address, _ := netip.ParseAddr(pod.Status.PodIP) // A pod without one gives an address that matches nothing.
	return address
}

func declaredPorts(pod *corev1.Pod) (ports []corev1.ContainerPort) {
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		ports = append(ports, container.Ports...)
	}
	return ports
}

func podRef(pod *corev1.Pod) evidence.Ref {
	return evidence.Ref{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name}
}

// passed, notChecked and failed leave the Kind of a hop to Explain.
func passed(format string, args ...any) evidence.Hop {
	return evidence.Hop{Status: evidence.SweepPassed, Detail: fmt.Sprintf(format, args...)}
}

func notChecked(format string, args ...any) evidence.Hop {
	return evidence.Hop{Status: evidence.SweepNotChecked, Detail: fmt.Sprintf(format, args...)}
}

// failed takes the objects that block the connection, if they are known.
func failed(objects []evidence.Ref, format string, args ...any) evidence.Hop {
	return evidence.Hop{Status: evidence.SweepFailed, Objects: objects, Detail: fmt.Sprintf(format, args...)}
}
