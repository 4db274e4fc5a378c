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

	"github.com/k3repro/k3repro/pkg/evidence"
)

// peersEachWay keeps the work linear, and still tells a bad node from a bad pair.
const peersEachWay = 2

// ErrNoNodes means that the selector left nothing to try.
var ErrNoNodes = errors.New("no node matches the selector")

// node is one end of an attempt.
type node struct {
	name string
	// index is its place among the nodes that are tried.
	index  int
	object *corev1.Node
	// fresh is the new pod, which sends and receives. standing is its neighbour. host is in the node's own network.
	fresh, standing, host *group
	// notRoot says why the host pod has no privileges. hostRefused is set if the cluster's rules allow no host pod at all.
	notRoot     outcome
	hostRefused bool
	// hostPortTaken is set if something there answers on the sweep's hostPort already.
	hostPortTaken bool
	// exec is how the last Try fared at running a command there.
	exec    outcome
	service service
	// forwardingOff names the setting that was found to be 0.
	forwardingOff string
	// api is set on a server, which need not be a Node.
	api netip.AddrPort
}

func (n *node) key() string { return strconv.Itoa(n.index) }

// service is one that the sweep made, or why it could not.
type service struct {
	object  *corev1.Service
	missing outcome
}

func (s *Sweep) findNodes(ctx context.Context) error {
	selector, err := labels.Parse(s.options.Selector)
	if err != nil {
		return err
	}
	err = eachListed(ctx, metav1.ListOptions{}, s.client.CoreV1().Nodes().List, func(object *corev1.Node) {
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
		s.nameGroups(n)
		n.fresh.barred, n.host.barred = s.obstacles(n)
		if n.standing.barred = n.fresh.barred; !s.options.Hosts {
			// The host pod would only read whether a new pod may be started.
			n.notRoot = optional("it needs --hosts")
			n.host.bar(n.fresh.barred)
		}
		s.nodes = append(s.nodes, n)
	}
	if s.options.Hosts && s.wants(evidence.SweepNodeToAPI, evidence.SweepAnonymousAccess) {
		return s.findServers(ctx)
	}
	return nil
}

// eachListed calls each for every object of a list, which it reads in pages.
func eachListed[Item runtime.Object, List runtime.Object](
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

// obstacles are those that the Node itself shows. A kubelet that is alive runs a host's pod even when it is not Ready.
func (s *Sweep) obstacles(n *node) (toPods, toHostPod outcome) {
	if n.object == nil {
		toPods = s.declined("%s is not registered", n.name)
		return toPods, toPods
	}
	switch ready, system := readiness(n.object), n.object.Status.NodeInfo.OperatingSystem; {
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

func readiness(object *corev1.Node) corev1.NodeCondition {
	for _, condition := range object.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition
		}
	}
	return corev1.NodeCondition{}
}

func isReady(object *corev1.Node) bool {
	return object != nil && readiness(object).Status == corev1.ConditionTrue
}

// findServers reads the addresses that k3s's agents also learn their servers from.
func (s *Sweep) findServers(ctx context.Context) error {
	slice, err := request(ctx, func(ctx context.Context) (*discoveryv1.EndpointSlice, error) {
		return s.client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Get(ctx, "kubernetes", metav1.GetOptions{})
	})
	if err != nil && !answered(err) {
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

// address is the one that metrics-server would choose, in the family of the pod that asks.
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
		// Kubernetes' own taints say that the node is unwell, not that it is reserved. A cordoned node is the one under suspicion.
		taints = slices.DeleteFunc(slices.Clone(n.object.Spec.Taints), func(taint corev1.Taint) bool {
			return strings.HasPrefix(taint.Key, "node.kubernetes.io/")
		})
		taints = append(taints, corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	}
	var tolerations []corev1.Toleration
	for _, taint := range taints {
		tolerations = append(tolerations, corev1.Toleration{Key: taint.Key, Value: taint.Value, Effect: taint.Effect})
	}
	return tolerations
}

// IsShortOfRoom reports whether a node has so few addresses or places for pods that one which is still ending may keep out the next.
func (s *Sweep) IsShortOfRoom() bool {
	const ample, ampleBits = 64, 6
	return slices.ContainsFunc(s.nodes, func(n *node) bool {
		if n.object == nil {
			return false
		}
		subnet, err := netip.ParsePrefix(n.object.Spec.PodCIDR)
		return err == nil && subnet.Addr().BitLen()-subnet.Bits() < ampleBits || n.object.Status.Allocatable.Pods().Value() < ample
	})
}

// peers are the nearest nodes both ways round the ring of names, so each pair is tried in both directions.
// A lone node is its own peer.
func (s *Sweep) peers(n *node) []*node {
	var peers []*node
	for step := -peersEachWay; step <= peersEachWay; step++ {
		peer := s.nodes[(n.index+step+peersEachWay*len(s.nodes))%len(s.nodes)]
		if (peer != n || len(s.nodes) == 1) && !slices.Contains(peers, peer) {
			peers = append(peers, peer)
		}
	}
	slices.SortFunc(peers, func(a, b *node) int { return a.index - b.index })
	return peers
}

func (*Sweep) itself(n *node) []*node { return []*node{n} }

// next is the peer that follows in the ring, for a check that each node needs to send and to receive only once.
func (s *Sweep) next(n *node) []*node { return []*node{s.nodes[(n.index+1)%len(s.nodes)]} }

// nextOther has none for a lone node.
func (s *Sweep) nextOther(n *node) []*node {
	return slices.DeleteFunc(s.next(n), func(peer *node) bool { return peer == n })
}

func (s *Sweep) itselfAndPeers(n *node) []*node {
	return slices.Compact(append([]*node{n}, s.peers(n)...))
}

// trafficEnds add another node where a selector has left only one, so that the traffic between nodes is reported as untried.
func (s *Sweep) trafficEnds(n *node) []*node {
	other := slices.IndexFunc(s.registered, func(object corev1.Node) bool { return object.Name != n.name })
	if len(s.nodes) > 1 || other < 0 || s.options.Selector == "" {
		return s.itselfAndPeers(n)
	}
	left := &node{name: s.registered[other].Name}
	left.fresh = &group{node: left, barred: notChecked("traffic between nodes needs two selected nodes")}
	return []*node{n, left}
}

// forwardingPeers are those that must pass the forwarded NodePort on.
func (s *Sweep) forwardingPeers(n *node) []*node {
	return slices.DeleteFunc(s.peers(n), func(peer *node) bool { return s.backend == nil || peer == s.backend })
}

// apiServers has one with no address if none is known, so that the check is still reported.
func (s *Sweep) apiServers(*node) []*node {
	if len(s.servers) == 0 {
		return []*node{{}}
	}
	return s.servers
}
