// Package network holds the detectors of pod traffic, the overlay, host firewalls, CNI and DNS.
package network

import (
	"embed"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/pkg/detector"
)

// The detectors that those here name.
const (
	podTrafficFailing      detector.ID = "pod-traffic-failing"
	serviceUnreachable     detector.ID = "service-unreachable"
	dnsFailing             detector.ID = "dns-failing"
	forwardDropped         detector.ID = "forward-dropped"
	mtuMismatch            detector.ID = "mtu-mismatch"
	checksumOffload        detector.ID = "checksum-offload"
	overlayStateLost       detector.ID = "overlay-state-lost"
	hostNetworkManager     detector.ID = "host-network-manager"
	noDefaultRoute         detector.ID = "no-default-route"
	iptablesBroken         detector.ID = "iptables-broken"
	cniConfigBroken        detector.ID = "cni-config-broken"
	vpnConflict            detector.ID = "vpn-conflict"
	packetLoss             detector.ID = "packet-loss"
	apiAddressWrong        detector.ID = "api-address-wrong"
	dnsLoop                detector.ID = "dns-loop"
	dnsUpstreamUnreachable detector.ID = "dns-upstream-unreachable"
	policyBlocks           detector.ID = "network-policy-blocks"
	dnsSearchDomain        detector.ID = "dns-search-domain"

	vxlanBlocked      detector.ID = "vxlan-blocked"
	staleNodeAddress  detector.ID = "stale-node-address"
	staleCNIBridge    detector.ID = "stale-cni-bridge"
	cidrMismatch      detector.ID = "cidr-mismatch"
	cidrOverlap       detector.ID = "cidr-overlap"
	missingSubnetEnv  detector.ID = "missing-subnet-env"
	podCIDRUnassigned detector.ID = "podcidr-unassigned"
)

//go:embed docs
var docs embed.FS

// Detectors returns the causes, then the symptoms.
func Detectors() []detector.Detector {
	return rule.BuildAll(docs,
		vpn, vxlan, forwarding, mtu, checksums, overlay, networkManager, defaultRoute, iptables, hostPorts, cni, loop, upstream, searchDomain,
		kubelet, apiAddress, policies, loss, podTraffic, services, names,
	)
}
