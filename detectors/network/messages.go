package network

import (
	"net/netip"
	"slices"
	"time"

	"github.com/k3repro/k3repro/detectors/internal/logs"
	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

// settling is how long a healthy node, or CoreDNS, may log failed connections after it starts.
const settling = 2 * time.Minute

var (
	// stopped ends a fault whose clients retry all the time.
	stopped = rule.SilentFor(5 * time.Minute)

	// The defaults of k3s, kubeadm with flannel, Kubespray and MicroK8s.
	usualPodRanges     = prefixes(k3s.ClusterCIDR, "10.244.0.0/16", "10.233.64.0/18")
	usualServiceRanges = prefixes(k3s.ServiceCIDR, "10.96.0.0/12", "10.233.0.0/18", "10.152.183.0/24")
)

func prefixes(texts ...string) []netip.Prefix { return lists.Map(texts, netip.MustParsePrefix) }

var rangesOf = rule.Once(func(f *rule.Facts) capacity.Ranges { return capacity.RangesOf(f.Evidence) })

func isPodAddress(f *rule.Facts, text string) bool {
	return inRanges(f, text, rangesOf(f).Pods(), usualPodRanges)
}

func isServiceAddress(f *rule.Facts, text string) bool {
	return inRanges(f, text, rangesOf(f).Services, usualServiceRanges)
}

// inRanges is false for a node's own address, which an overlap may put in a range.
func inRanges(f *rule.Facts, text string, stated, usual []netip.Prefix) bool {
	if len(stated) == 0 {
		stated = usual
	}
	address, _ := netip.ParseAddr(text) // No range contains the zero address.
	isInRange := slices.ContainsFunc(stated, func(r netip.Prefix) bool { return r.Contains(address) })
	return isInRange && !slices.ContainsFunc(f.Nodes, func(node evidence.Node) bool { return slices.Contains(node.InternalIPs, address) })
}

// persists distinguishes a lasting message from one that any start or upgrade logs for a moment.
// A rule that uses it must have facts.NodeUp in its Context.
func persists(f *rule.Facts, msg message.Message) bool {
	const fewest = 3
	// A long log of a healthy node has a few such messages, far apart.
	isRare := len(msg.Recent) >= fewest && msg.Last.Sub(msg.Recent[len(msg.Recent)-fewest]) > fewest*fullSync
	if msg.Count >= fewest && msg.Span() >= settling && !isRare {
		return true
	}
	return logs.IsExcerpt(f, msg) && !f.Find(facts.NodeUp).Any(func(start message.Message) bool {
		return !msg.Last.IsZero() && msg.Last.Sub(start.Last).Abs() < settling
	})
}

// inSameLog reports whether the same node or input shows one of the signs.
func inSameLog(f *rule.Facts, msg message.Message, signs ...evidence.Sign) bool {
	return f.Find(signs...).Any(func(other message.Message) bool {
		mayBeSameNode := other.SameInput(msg) && (other.Node == "" || msg.Node == "")
		return other.Origin() == msg.Origin() || mayBeSameNode
	})
}

func isOneOf(value string, values ...string) bool { return slices.Contains(values, value) }

func podRangeOf(f *rule.Facts) string {
	if pods := facts.FirstIPv4Range(rangesOf(f).Pods()); pods.IsValid() {
		return pods.String()
	}
	return "POD_NETWORK"
}

// In a pasted terminal, one line names an address and a later one says that nothing answered.
var (
	addressCalled = evidence.Sign{
		ID:      "address-called",
		Phrases: []string{"curl -", "curl http", "curl 10.", "wget -", "wget http", "wget 10.", "Trying 10.", "Connecting to 10."},
		Details: rule.Details(`(?:Trying |Connecting to |(?:curl|wget) (?:.*?[ /])?)(?P<address>\d+\.\d+\.\d+\.\d+)(?::(?P<port>\d+))?`),
	}
	callTimedOut = evidence.Sign{ID: "call-timed-out", Phrases: []string{"wget: download timed out", "curl: (28) Connection time"}}

	addressPinged = evidence.Sign{
		ID: "address-pinged", Phrases: []string{"ping 10.", "PING "},
		Details: rule.Details(`(?:\bping |PING )(?P<address>\d+\.\d+\.\d+\.\d+)`),
	}
	pingUnrouted = evidence.Sign{ID: "ping-unrouted", Phrases: []string{"Destination Host Unreachable"}}
)

// endsIn reports whether one of the failures comes a few lines after a command, with none of the other signs between them.
func endsIn(f *rule.Facts, command message.Message, failures []evidence.Sign, others ...evidence.Sign) bool {
	const mostLines = 8
	return f.Find(failures...).Any(func(failure message.Message) bool {
		distance := failure.LinesBelow(command)
		isBetween := func(other message.Message) bool {
			return other.LinesBelow(command) > 0 && other.LinesBelow(command) < distance
		}
		return distance > 0 && distance <= mostLines && !f.Find(others...).Any(isBetween)
	})
}

// callUnanswered makes the rule for a curl or wget of one kind of address.
func callUnanswered(from detector.Need, isOfKind func(*rule.Facts, string) bool, says string, causes []rule.Cause) rule.Rule {
	return rule.Rule{
		Reason:  "call-timed-out",
		From:    from,
		Signs:   []evidence.Sign{addressCalled},
		Context: []evidence.Sign{callTimedOut},
		When: func(f *rule.Facts, msg message.Message) bool {
			return isOfKind(f, msg.Fields["address"]) && !isHostDaemonPort(msg.Fields["port"]) &&
				!wasTried(f, msg, evidence.SweepPodTraffic) &&
				endsIn(f, msg, []evidence.Sign{callTimedOut}, addressCalled)
		},
		Passed:   []rule.Ending{stopped},
		Fallback: true,
		Severity: detector.Warning,
		Says:     says,
		Causes:   causes,
	}
}
