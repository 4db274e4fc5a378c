package sweep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// peersEachWay keeps the work linear in the number of nodes, and is enough to distinguish a bad node from a bad pair.
const peersEachWay = 2

// ErrNoNodes means that Options.Selector matches no node.
var ErrNoNodes = errors.New("no node matches the selector")

// node is one end of an attempt.
type node struct {
	name string
	// index is the node's position in Sweep.nodes.
	index  int
	object *corev1.Node
	// newPod sends and receives. standingPod is a second pod on the node. hostPod is in the node's own network.
	newPod, standingPod, hostPod *group
	// unprivileged says why the host pod has no privileges. hostRefused is set if the cluster admits no host pod at all.
	unprivileged outcome
	hostRefused  bool
	// hostPortTaken is set if something on the node already listens on the sweep's hostPort.
	hostPortTaken bool
	// exec is the outcome of the last attempt to run a command on the node.
	exec    outcome
	service service
	// forwardingOff names the setting that was found to be 0.
	forwardingOff string
	// api is set on a server, which need not be a Node.
	api netip.AddrPort
}

func (n *node) kubeletPort() int32 { return n.object.Status.DaemonEndpoints.KubeletEndpoint.Port }

func (n *node) key() string { return strconv.Itoa(n.index) }

// service is a Service that the sweep created, or the reason why it is missing.
type service struct {
	object  *corev1.Service
	missing outcome
}

// port returns the NodePort that the API assigned.
func (s service) port() int32 { return s.object.Spec.Ports[0].NodePort }

func (s *Sweep) findNodes(ctx context.Context) error {
	selector, err := labels.Parse(s.options.Selector)
	if err != nil {
		return err
	}
	err = EachListed(ctx, metav1.ListOptions{}, s.client.CoreV1().Nodes().List, func(object *corev1.Node) {
		s.registered = append(s.registered, *object)
	})
	if err != nil {
		return fmt.Errorf("listing nodes: %w", err)
	}
	names, byName := slices.Clone(s.options.Nodes), map[string]*corev1.Node{}
	for i, object := range s.registered {
		byName[object.Name] = &s.registered[i]
		if len(s.options.Nodes) == 0 && selector.Matches(labels.Set(object.Labels)) {
			names = append(names, object.Name)
		}
	}
	if len(names) == 0 && !selector.Empty() {
		return ErrNoNodes
	}
	slices.Sort(names)
	for i, name := range slices.Compact(names) {
		n := &node{name: name, index: i, object: byName[name]}
		s.addGroups(n)
		n.newPod.blocked, n.hostPod.blocked = s.obstacles(n)
		if n.standingPod.blocked = n.newPod.blocked; !s.options.Hosts {
			// Without Hosts, the host pod only reads ip_forward before a new pod starts.
			n.unprivileged = optional("it needs --hosts")
			n.hostPod.block(n.newPod.blocked)
		}
		s.nodes = append(s.nodes, n)
	}
	if s.options.Hosts && s.wants(evidence.SweepNodeToAPI, evidence.SweepAnonymousAccess) {
		return s.findServers(ctx)
	}
	return nil
}

// EachListed calls each for every object of a list, which it reads in pages.
func EachListed[Item runtime.Object, List runtime.Object](
	ctx context.Context, options metav1.ListOptions, list func(context.Context, metav1.ListOptions) (List, error), each func(Item),
) error {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return request(ctx, func(ctx context.Context) (List, error) { return list(ctx, options) })
	})
	pages.PageBufferSize = 1
	return pages.EachListItem(ctx, options, func(object runtime.Object) error {
		each(object.(Item))
		return nil
	})
}

// obstacles returns the reasons in the Node's status why its pods cannot run. A live kubelet runs a host pod even when it is NotReady.
func (s *Sweep) obstacles(n *node) (toPods, toHostPod outcome) {
	if n.object == nil {
		toPods = s.declined("%s is not registered", n.name)
		return toPods, toPods
	}
	switch ready, system := ReadyCondition(n.object), n.object.Status.NodeInfo.OperatingSystem; {
	case system != "" && system != "linux":
		toPods = notChecked("%s runs %s", n.name, system)
		return toPods, toPods
	case ready.Status == corev1.ConditionFalse:
		return s.declined("%s is NotReady: %s", n.name, ready.Message), outcome{}
	case ready.Status != corev1.ConditionTrue:
		toPods = s.declined("%s is NotReady: its kubelet does not report", n.name)
		return toPods, toPods
	}
	return outcome{}, outcome{}
}

// ReadyCondition returns a Node's Ready condition. It returns the zero value if there is none, or if the Node is nil.
func ReadyCondition(object *corev1.Node) corev1.NodeCondition {
	if object == nil {
		return corev1.NodeCondition{}
	}
	for _, condition := range object.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition
		}
	}
	return corev1.NodeCondition{}
}

// IsReady reports whether a Node exists and is Ready.
func IsReady(object *corev1.Node) bool { return ReadyCondition(object).Status == corev1.ConditionTrue }

// findServers reads the servers' addresses from the EndpointSlice default/kubernetes, which has the addresses that k3s's agents use.
func (s *Sweep) findServers(ctx context.Context) error {
	slice, err := request(ctx, func(ctx context.Context) (*discoveryv1.EndpointSlice, error) {
		return s.client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Get(ctx, "kubernetes", metav1.GetOptions{})
	})
	if err != nil && !isAPIError(err) {
		return fmt.Errorf("reading the servers' addresses: %w", err)
	}
	if err == nil && len(slice.Ports) > 0 && slice.Ports[0].Port != nil {
		for _, endpoint := range slice.Endpoints {
			if address, err := netip.ParseAddr(endpoint.Addresses[0]); err == nil {
				api := netip.AddrPortFrom(address, uint16(*slice.Ports[0].Port))
				s.servers = append(s.servers, &node{name: cmp.Or(s.nodeAt(address), address.String()), api: api})
			}
		}
	}
	return nil
}

func (s *Sweep) nodeAt(address netip.Addr) string {
	for _, object := range s.registered {
		if slices.ContainsFunc(object.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Address == address.String() }) {
			return object.Name
		}
	}
	return ""
}

// address returns the node's address in the sender's IP family. Like metrics-server, it prefers the internal one.
func (n *node) address(from netip.Addr) (netip.Addr, bool) {
	for _, kind := range []corev1.NodeAddressType{corev1.NodeInternalIP, corev1.NodeExternalIP} {
		for _, candidate := range n.object.Status.Addresses {
			if address, err := netip.ParseAddr(candidate.Address); err == nil && candidate.Type == kind && address.Is4() == from.Is4() {
				return address, true
			}
		}
	}
	return netip.Addr{}, false
}

func (s *Sweep) tolerations(n *node) []corev1.Toleration {
	taints := s.options.Taints[n.name]
	if !s.options.Strict {
		// Kubernetes' own taints mean that the node is unhealthy, so they are not tolerated.
		// The exception is a cordon: users often cordon the node that they want to test.
		taints = lists.Filter(n.object.Spec.Taints, func(t corev1.Taint) bool { return !strings.HasPrefix(t.Key, "node.kubernetes.io/") })
		taints = append(taints, corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	}
	return lists.Map(taints, func(taint corev1.Taint) corev1.Toleration {
		return corev1.Toleration{Key: taint.Key, Value: taint.Value, Effect: taint.Effect}
	})
}

// IsShortOfRoom reports whether some node has so few addresses or pod slots that a terminating pod could block a new one.
func (s *Sweep) IsShortOfRoom() bool {
	const ample, ampleBits = 64, 6
	return slices.ContainsFunc(s.nodes, func(n *node) bool {
		if n.object == nil {
			return false
		}
		subnet, err := netip.ParsePrefix(n.object.Spec.PodCIDR)
		hasSmallSubnet := err == nil && subnet.Addr().BitLen()-subnet.Bits() < ampleBits
		return hasSmallSubnet || n.object.Status.Allocatable.Pods().Value() < ample
	})
}

// peers returns a node's nearest neighbours on both sides in the ring of sorted names, so each pair is tested in both directions.
// In a cluster of one node, the node is its own peer.
func (s *Sweep) peers(n *node) []*node {
	var peers []*node
	for step := -peersEachWay; step <= peersEachWay; step++ {
		peer := s.nodes[(n.index+step+peersEachWay*len(s.nodes))%len(s.nodes)]
		isPeer := peer != n || len(s.nodes) == 1
		if isPeer && !slices.Contains(peers, peer) {
			peers = append(peers, peer)
		}
	}
	slices.SortFunc(peers, func(a, b *node) int { return a.index - b.index })
	return peers
}

func (*Sweep) itself(n *node) []*node { return []*node{n} }

// next returns the following node in the ring. With it, each node sends once and receives once.
func (s *Sweep) next(n *node) []*node { return []*node{s.nodes[(n.index+1)%len(s.nodes)]} }

// nextOther is like next, but returns nothing if there is only one node.
func (s *Sweep) nextOther(n *node) []*node {
	return slices.DeleteFunc(s.next(n), func(peer *node) bool { return peer == n })
}

func (s *Sweep) itselfAndNext(n *node) []*node {
	return slices.Compact(append([]*node{n}, s.next(n)...))
}

func (s *Sweep) itselfAndPeers(n *node) []*node {
	return slices.Compact(append([]*node{n}, s.peers(n)...))
}

// trafficEnds returns the receivers of pod-traffic. If the selector matches only one of several nodes,
// it adds an untested node, so that traffic between nodes is reported as not checked.
func (s *Sweep) trafficEnds(n *node) []*node {
	other := slices.IndexFunc(s.registered, func(object corev1.Node) bool { return object.Name != n.name })
	if len(s.nodes) > 1 || other < 0 || s.options.Selector == "" {
		return s.itselfAndPeers(n)
	}
	left := &node{name: s.registered[other].Name}
	left.newPod = &group{node: left, blocked: notChecked("traffic between nodes needs two selected nodes")}
	return []*node{n, left}
}

// forwardingPeers returns the peers that must forward the NodePort's traffic to the backend.
func (s *Sweep) forwardingPeers(n *node) []*node {
	return slices.DeleteFunc(s.peers(n), func(peer *node) bool { return s.backend == nil || peer == s.backend })
}

// apiServers returns a placeholder if no server is known, so that the check still appears in the results.
func (s *Sweep) apiServers(*node) []*node {
	if len(s.servers) == 0 {
		return []*node{{}}
	}
	return s.servers
}
