package netpol

import (
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const (
	topPrefix, podPrefix, policyPrefix = "KUBE-ROUTER-", "KUBE-POD-FW-", "KUBE-NWPLCY-"
	sourcePrefix, destinationPrefix    = "KUBE-SRC-", "KUBE-DST-"
	defaultChain                       = policyPrefix + "DEFAULT"
	// A policy sets matchedMark. A pod's chain rejects what lacks it, and turns it into allowedMark.
	matchedMark, allowedMark = "0x10000/0x10000", "0x20000/0x20000"
	// sweepLabel is on the policy that every sweep makes, on which no verdict rests unless it fails.
	sweepLabel = "k3repro.io/sweep"
)

var builtinChains = []string{"INPUT", "FORWARD", "OUTPUT"}

type cluster struct {
	pods       []*corev1.Pod
	namespaces []*corev1.Namespace
	policies   []*networkingv1.NetworkPolicy
}

// ruleset is all that the controller owns on one node.
type ruleset struct {
	cluster
	chains, rules []string
	// sets hold, by name, the members as ipset takes them.
	sets map[string][]string
	// decides holds the mechanisms that may decide the fate of real traffic here.
	decides map[string]bool
}

func render(c cluster, node string, services netip.Prefix) *ruleset {
	c.pods = slices.DeleteFunc(slices.Clone(c.pods), func(pod *corev1.Pod) bool {
		address, _ := netip.ParseAddr(pod.Status.PodIP) // A pod may have none yet.
		return !address.Is4() || pod.Spec.HostNetwork || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	})
	r := &ruleset{cluster: c, chains: []string{defaultChain}, sets: map[string][]string{}, decides: map[string]bool{}}
	for _, builtin := range builtinChains {
		r.chains = append(r.chains, topPrefix+builtin)
	}
	r.add(topPrefix+"INPUT", "-d %s -j RETURN", services)
	for _, protocol := range []string{"tcp", "udp"} {
		r.add(topPrefix+"INPUT", "-p %s -m addrtype --dst-type LOCAL -m multiport --dports 30000:32767 -j RETURN", protocol)
	}
	for _, kind := range []string{"echo-request", "destination-unreachable", "time-exceeded"} {
		r.add(defaultChain, "-p icmp --icmp-type %s -j ACCEPT", kind)
	}
	r.add(defaultChain, "-j MARK --set-xmark %s", matchedMark)
	for _, pod := range c.pods {
		if pod.Spec.NodeName == node {
			r.addPod(pod)
		}
	}
	return r
}

func (r *ruleset) add(chain, format string, args ...any) {
	r.rules = append(r.rules, "-A "+chain+" "+fmt.Sprintf(format, args...))
}

func comment(text string) string { return fmt.Sprintf("-m comment --comment %.255q", text) }

func hashed(prefix string, parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "/")))
	return prefix + base32.StdEncoding.EncodeToString(sum[:])[:16]
}

func (r *ruleset) addPod(pod *corev1.Pod) {
	chain, address := hashed(podPrefix, pod.Namespace, pod.Name), pod.Status.PodIP
	about := comment("POD name:" + pod.Name + " namespace: " + pod.Namespace)
	r.chains = append(r.chains, chain)
	for _, builtin := range builtinChains {
		if builtin != "INPUT" {
			r.add(topPrefix+builtin, "-d %s %s -j %s", address, about, chain)
		}
		r.add(topPrefix+builtin, "-s %s %s -j %s", address, about, chain)
	}
	r.add(chain, "-m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT")
	r.add(chain, "-m conntrack --ctstate INVALID -j DROP")
	r.add(chain, "-d %s -m addrtype --src-type LOCAL -j ACCEPT", address)
	for _, d := range []direction{egress, ingress} {
		isolated := false
		for _, policy := range r.policies {
			if slices.Contains(policy.Spec.PolicyTypes, d.kind) && policy.Namespace == pod.Namespace && selects(&policy.Spec.PodSelector, pod.Labels) {
				isolated = true
				r.add(chain, "%s %s %s -j %s", d.ownEnd, address, comment("run through nw policy "+policy.Name), r.policyChain(policy, d))
			}
		}
		if !isolated {
			r.add(chain, "%s %s -j %s", d.ownEnd, address, defaultChain)
		}
	}
	r.add(chain, "%s -m mark ! --mark %s -j REJECT", about, matchedMark)
	r.add(chain, "-j MARK --set-xmark 0x0/0x10000")
	r.add(chain, "-j MARK --set-xmark %s", allowedMark)
}

// direction is one half of a policy.
type direction struct {
	kind networkingv1.PolicyType
	// ownEnd is the option that matches the pod. peerEnd is where a set of peers is looked up.
	ownEnd, peerEnd string
}

var (
	ingress = direction{networkingv1.PolicyTypeIngress, "-d", "src"}
	egress  = direction{networkingv1.PolicyTypeEgress, "-s", "dst"}
)

// policyChain writes the chain for one half of a policy, unless another pod has needed it already.
func (r *ruleset) policyChain(policy *networkingv1.NetworkPolicy, d direction) string {
	chain := hashed(policyPrefix, policy.Namespace, policy.Name, string(d.kind))
	if slices.Contains(r.chains, chain) {
		return chain
	}
	r.chains = append(r.chains, chain)
	if policy.Labels[sweepLabel] == "" {
		r.decides["the enforcement of network policies"] = true
	}
	allow := func(peers []networkingv1.NetworkPolicyPeer, ports []networkingv1.NetworkPolicyPort) {
		for _, peer := range r.peerMatches(policy.Namespace, peers, d) {
			for _, port := range r.portMatches(ports) {
				r.add(chain, "%s%s-j MARK --set-xmark %s", peer, port, matchedMark)
				r.add(chain, "%s%s-m mark --mark %s -j RETURN", peer, port, matchedMark)
			}
		}
	}
	if d == ingress {
		for _, rule := range policy.Spec.Ingress {
			allow(rule.From, rule.Ports)
		}
		return chain
	}
	for _, rule := range policy.Spec.Egress {
		allow(rule.To, rule.Ports)
	}
	return chain
}

// peerMatches are alternatives. No peers means all.
func (r *ruleset) peerMatches(namespace string, peers []networkingv1.NetworkPolicyPeer, d direction) (matches []string) {
	if len(peers) == 0 {
		return []string{""}
	}
	for _, peer := range peers {
		if peer.IPBlock != nil {
			matches = append(matches, r.inSet(blockMembers(peer.IPBlock), d.peerEnd))
			continue
		}
		admitted := map[string]bool{namespace: peer.NamespaceSelector == nil}
		for _, other := range r.namespaces {
			if peer.NamespaceSelector != nil && selects(peer.NamespaceSelector, other.Labels) {
				admitted[other.Name] = true
			}
		}
		var members []string
		for _, pod := range r.pods {
			if admitted[pod.Namespace] && selects(peer.PodSelector, pod.Labels) {
				members = append(members, pod.Status.PodIP)
			}
		}
		matches = append(matches, r.inSet(members, d.peerEnd))
	}
	return matches
}

// blockMembers leans on ipset, where the longest prefix decides. It takes no /0.
func blockMembers(block *networkingv1.IPBlock) (members []string) {
	if prefix, err := netip.ParsePrefix(block.CIDR); err != nil || !prefix.Addr().Is4() {
		return nil
	} else if members = []string{block.CIDR}; prefix.Bits() == 0 {
		members = []string{"0.0.0.0/1", "128.0.0.0/1"}
	}
	for _, except := range block.Except {
		members = append(slices.DeleteFunc(members, func(member string) bool { return member == except }), except+" nomatch")
	}
	return members
}

// portMatches are alternatives. No ports means all. A port's name means, for each receiving pod, its own port of that name.
func (r *ruleset) portMatches(ports []networkingv1.NetworkPolicyPort) (matches []string) {
	if len(ports) == 0 {
		return []string{""}
	}
	for _, port := range ports {
		protocol := "-p " + strings.ToLower(string(*port.Protocol)) // The API server fills it in.
		switch {
		case port.Port == nil:
			matches = append(matches, protocol+" ")
		case port.Port.Type == intstr.String:
			for number, addresses := range r.serving(port.Port.StrVal, *port.Protocol) {
				matches = append(matches, fmt.Sprintf("%s --dport %d %s", protocol, number, r.inSet(addresses, "dst")))
			}
		case port.EndPort != nil:
			matches = append(matches, fmt.Sprintf("%s --dport %d:%d ", protocol, port.Port.IntVal, *port.EndPort))
		default:
			matches = append(matches, fmt.Sprintf("%s --dport %d ", protocol, port.Port.IntVal))
		}
	}
	return matches
}

// serving gives the addresses of the pods that have a port of this name, by its number.
func (r *ruleset) serving(name string, protocol corev1.Protocol) map[int32][]string {
	addresses := map[int32][]string{}
	for _, pod := range r.pods {
		for _, container := range pod.Spec.Containers {
			for _, port := range container.Ports {
				if port.Name == name && port.Protocol == protocol {
					addresses[port.ContainerPort] = append(addresses[port.ContainerPort], pod.Status.PodIP)
				}
			}
		}
	}
	return addresses
}

func (r *ruleset) inSet(members []string, end string) string {
	slices.Sort(members)
	name := hashed(map[string]string{"src": sourcePrefix, "dst": destinationPrefix}[end], members...)
	r.sets[name] = members
	return fmt.Sprintf("-m set --match-set %s %s ", name, end)
}

// selects takes a missing selector for one that selects all, as the pod selector of a peer is.
func selects(selector *metav1.LabelSelector, set labels.Set) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && (selector == nil || parsed.Matches(set))
}
