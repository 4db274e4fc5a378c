package sweep

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// These checks start in a host's network, and need no privileges there.

const (
	etcdLabel             = "node-role.kubernetes.io/etcd"
	etcdAddressAnnotation = "etcd.k3s.cattle.io/node-address"
	// StandingHostPort is the hostPort of the lab's standing pods. It lies above the NodePorts and Linux's ephemeral ports.
	StandingHostPort = 61000
	// A new pod's hostPort is picked from the ports above that.
	firstHostPort, lastHostPort = StandingHostPort + 1, 65535
)

func (n *node) runsEtcd() bool { return n.object != nil && n.object.Labels[etcdLabel] == "true" }

// ownAddress is the node's first internal address. It is empty if there is none.
func (n *node) ownAddress() string {
	if n.object != nil {
		for _, address := range n.object.Status.Addresses {
			if address.Type == corev1.NodeInternalIP {
				return address.Address
			}
		}
	}
	return ""
}

func (n *node) etcdAddress() string {
	if address, err := netip.ParseAddr(n.object.Annotations[etcdAddressAnnotation]); err == nil {
		return address.String()
	}
	return n.ownAddress()
}

func (s *Sweep) otherEtcdMembers(n *node) []*node {
	if !n.runsEtcd() {
		return nil
	}
	return lists.Filter(s.nodes, func(other *node) bool { return other != n && other.runsEtcd() })
}

func etcdPeers(e ends) plan {
	if !IsReady(e.to.object) {
		return decide(notChecked("%s", e.to.newPod.blocked.detail))
	}
	return run("connect_all", e.to.etcdAddress(), strconv.Itoa(k3s.EtcdClientPort), strconv.Itoa(k3s.EtcdPeerPort))
}

// clientAddress passes the addresses with which a node may replace a client's: the node's own, flannel's and the bridge's.
func clientAddress(e ends) plan {
	if e.nodePort.missing.isSet() {
		return decide(e.nodePort.missing)
	}
	return e.atNodeAddress(func(address string) plan {
		command := []string{"client_address", urlOf(address, e.nodePort.port()), e.receiver.Name, address}
		for _, text := range e.to.object.Spec.PodCIDRs {
			if subnet, err := netip.ParsePrefix(text); err == nil {
				command = append(command, subnet.Addr().String(), subnet.Addr().Next().String())
			}
		}
		return run(command...)
	})
}

// hostPortEnds includes another node only in the lab. A user's network may block this port between nodes on purpose.
func (s *Sweep) hostPortEnds(n *node) []*node {
	if !s.options.Strict {
		return []*node{n}
	}
	return s.itselfAndNext(n)
}

func hostPort(e ends) plan { return reachHostPort(e, e.hostPort) }

func reachHostPort(e ends, port int32) plan {
	if missing := e.noHostPort(e.to); missing.isSet() {
		return decide(missing)
	}
	return run("reach", urlOf(e.to.ownAddress(), port), e.receiver.Name)
}

// itselfIfStanding returns nothing on a user's cluster, where every pod of the sweep is new.
func (s *Sweep) itselfIfStanding(n *node) []*node {
	if !s.options.Standing {
		return nil
	}
	return s.itself(n)
}

// runningPodsHostPort fails after a flush of the nat table. A new pod does not show that, because it gets new rules.
func runningPodsHostPort(e ends) plan { return reachHostPort(e, StandingHostPort) }

// noHostPort returns the reason why a node's new pod has no hostPort, if there is one.
func (s *Sweep) noHostPort(n *node) outcome {
	switch {
	case !s.wants(evidence.SweepHostPort):
		return optional("it was not asked for")
	case n.hostRefused:
		return optional("%s", n.hostPod.blocked.detail)
	case n.ownAddress() == "":
		return optional("%s has no internal address", n.name)
	case n.hostPortTaken:
		return notChecked("the port %d, which was picked at random, is in use on %s", s.hostPort, n.name)
	case s.hostPortRefused.isSet() || s.options.Strict || s.usesHostPorts[n.name]:
		return s.hostPortRefused
	}
	return optional("no pod on %s has a hostPort", n.name)
}

// dryRunHostPort asks whether the cluster admits a pod with a hostPort. If it refused the real pods, no other check could run.
func (s *Sweep) dryRunHostPort(ctx context.Context) error {
	i := slices.IndexFunc(s.nodes, func(n *node) bool { return !n.newPod.blocked.isSet() && !s.noHostPort(n).isSet() })
	if i < 0 || s.options.Standing {
		return nil
	}
	_, err := request(ctx, func(ctx context.Context) (*corev1.Pod, error) {
		dryRun := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
		return s.client.CoreV1().Pods(s.namespace).Create(ctx, s.boundPod(s.nodes[i].newPod), dryRun)
	})
	if isRefusal(err) {
		s.hostPortRefused = optional("%s", describeRefusal("a pod with a hostPort", err.Error()))
		return nil
	}
	if isAPIError(err) {
		return nil // The real pods will get the same error, and report it.
	}
	return err
}

// findHostPortUsers notes the nodes on which one of the user's pods has a hostPort. Only those are tested on a user's cluster,
// because a node's first hostPort makes the portmap plugin add firewall chains and set route_localnet, and it never undoes that.
func (s *Sweep) findHostPortUsers(ctx context.Context) error {
	if s.options.Strict || !s.wants(evidence.SweepHostPort) {
		return nil
	}
	s.usesHostPorts = map[string]bool{}
	unfinished := metav1.ListOptions{FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"}
	err := EachListed(ctx, unfinished, s.client.CoreV1().Pods(metav1.NamespaceAll).List, func(pod *corev1.Pod) {
		if hasSandbox := pod.Status.PodIP != ""; hasSandbox && hasHostPort(pod) {
			s.usesHostPorts[pod.Spec.NodeName] = true
		}
	})
	if isAPIError(err) {
		s.hostPortRefused = podListError(err)
	} else if err != nil {
		return fmt.Errorf("listing pods: %w", err)
	}
	return nil
}

func hasHostPort(pod *corev1.Pod) bool {
	return !pod.Spec.HostNetwork && pod.Labels[groupLabel] == "" && slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
		return slices.ContainsFunc(c.Ports, func(port corev1.ContainerPort) bool { return port.HostPort != 0 })
	})
}
