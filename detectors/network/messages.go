package network

import (
	"net/netip"
	"slices"
	"time"

	"github.com/k3repro/k3repro/detectors/internal/logs"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const (
	// settling is how long a healthy node, or CoreDNS, may log failed connections after it starts.
	settling = 2 * time.Minute
)

var (
	// stopped ends a fault whose clients retry all the time.
	stopped = rule.SilentFor(5 * time.Minute)

	// The defaults of k3s, kubeadm with flannel, Kubespray and MicroK8s.
	usualPodRanges     = prefixes("10.42.0.0/16", "10.244.0.0/16", "10.233.64.0/18")
	usualServiceRanges = prefixes("10.43.0.0/16", "10.96.0.0/12", "10.233.0.0/18", "10.152.183.0/24")
)

func prefixes(texts ...string) []netip.Prefix {
	parsed := make([]netip.Prefix, len(texts))
	for i, text := range texts {
		parsed[i] = netip.MustParsePrefix(text)
	}
	return parsed
}

var rangesOf = rule.Once(func(f *rule.Facts) capacity.Ranges { return capacity.RangesOf(f.Evidence) })

func isPodAddress(f *rule.Facts, text string) bool {
	var stated []netip.Prefix
	for _, pool := range rangesOf(f).Pools {
		stated = append(stated, pool.Range)
	}
	return inRanges(f, text, stated, usualPodRanges)
}

func isServiceAddress(f *rule.Facts, text string) bool {
	return inRanges(f, text, rangesOf(f).Services, usualServiceRanges)
}

// inRanges is false of a node's own address, which an overlap may put in a range.
func inRanges(f *rule.Facts, text string, stated, usual []netip.Prefix) bool {
	if len(stated) == 0 {
		stated = usual
	}
	address, err := netip.ParseAddr(text)
	return err == nil && slices.ContainsFunc(stated, func(r netip.Prefix) bool { return r.Contains(address) }) &&
		!slices.ContainsFunc(f.Nodes, func(node evidence.Node) bool { return slices.Contains(node.InternalIPs, address) })
}

// persists tells a message that went on from one that any start or upgrade gives for a moment.
// A rule that uses it has facts.NodeUp among its Context.
func persists(f *rule.Facts, msg detector.Message) bool {
	const fewest = 3
	// A long log of a healthy node gathers a few, far apart.
	isRare := len(msg.Recent) >= fewest && msg.Last.Sub(msg.Recent[len(msg.Recent)-fewest]) > fewest*fullSync
	if msg.Count >= fewest && span(msg) >= settling && !isRare {
		return true
	}
	return logs.IsExcerpt(f, msg) && !slices.ContainsFunc(f.Find(facts.NodeUp), func(start detector.Message) bool {
		return !msg.Last.IsZero() && msg.Last.Sub(start.Last).Abs() < settling
	})
}

func span(msg detector.Message) time.Duration {
	if e := msg.Event; e != nil && e.FirstAge != nil && e.LastAge != nil {
		return *e.FirstAge - *e.LastAge
	}
	if msg.First.IsZero() {
		return 0
	}
	return msg.Last.Sub(msg.First)
}

// beside reports whether the same node or input shows one of the signs.
func beside(f *rule.Facts, msg detector.Message, signs ...evidence.Sign) bool {
	return slices.ContainsFunc(f.Find(signs...), func(other detector.Message) bool {
		return other.Origin() == msg.Origin() || other.Quote.Source.Name == msg.Quote.Source.Name && (other.Node == "" || msg.Node == "")
	})
}

func isOneOf(value string, values ...string) bool { return slices.Contains(values, value) }

// podRangeOf gives the IPv4 pod range, or a word to fill in.
func podRangeOf(f *rule.Facts) string {
	for _, pool := range rangesOf(f).Pools {
		if pool.Range.Addr().Is4() {
			return pool.Range.String()
		}
	}
	return "POD_NETWORK"
}
