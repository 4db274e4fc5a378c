// Package addresses holds the detectors of pod ranges, node subnets, pod addresses and nodes' addresses.
package addresses

import (
	"embed"
	"net/netip"
	"slices"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

//go:embed docs
var docs embed.FS

// Detectors returns them all.
func Detectors() []detector.Detector {
	return rule.BuildAll(docs,
		cidrExhaustion, cidrHeadroom, podCIDRUnassigned, missingSubnetEnv, leaseExhaustion, cidrMismatch, cidrOverlap,
		podIPExhaustion, staleBridge, staleNodeAddress, addressOutsideRange,
	)
}

// addressIn and prefixIn return the zero value for a field that is missing or malformed. It contains and overlaps nothing.
func addressIn(msg message.Message) netip.Addr {
	address, _ := netip.ParseAddr(msg.Fields["address"])
	return address
}

func prefixIn(msg message.Message, field string) netip.Prefix {
	prefix, _ := netip.ParsePrefix(msg.Fields[field])
	return prefix
}

func isIPv4(prefix netip.Prefix) bool { return prefix.Addr().Is4() }

func anyContains(prefixes []netip.Prefix, address netip.Addr) bool {
	return slices.ContainsFunc(prefixes, func(prefix netip.Prefix) bool { return prefix.Contains(address) })
}

var flannelStarted = []rule.Ending{rule.After(facts.FlannelUp)}

var rangesOf = rule.Once(func(f *rule.Facts) capacity.Ranges { return capacity.RangesOf(f.Evidence) })

// eachNode reports whether the finding has nodes, and all are known and pass a test.
func eachNode(m rule.Match, test func(*evidence.Node) bool) bool {
	return len(m.Nodes) > 0 && !slices.ContainsFunc(m.Nodes, func(name string) bool {
		return m.Facts.Node(name) == nil || !test(m.Facts.Node(name))
	})
}
