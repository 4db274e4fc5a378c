package trial

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/sweep"
)

// listRules prints some rules twice, because nft also lists the tables of iptables. Their ports are still tested once.
const listRules = "iptables-save; nft --stateless list ruleset 2>/dev/null || true"

var (
	// destinationPorts matches a list of ports as iptables or nft prints it. For a range, both ends are tested.
	destinationPorts = regexp.MustCompile(`(?:--(?:d?ports?)|\bdport) (\{[^}]*\}|[\d,:-]+)`)
	portNumber       = regexp.MustCompile(`\d+`)
	// ignoredRule matches the rules that accept a port, and the rules that the cluster itself manages.
	ignoredRule = regexp.MustCompile(`(?i)\b(accept|return|notrack)\b|\b(KUBE|CNI|FLANNEL)-`)
)

// firewalls holds the text of each live node's rules, by node. It is empty for a node that cannot be read.
type firewalls map[string]string

func (t *trial) readFirewalls(ctx context.Context) firewalls {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	nodes := t.cluster.LiveNodes()
	printed := make([]string, len(nodes))
	var reads sync.WaitGroup
	for i, node := range nodes {
		if node.Up() {
			// The error is ignored, because a node that cannot be read fails the sweep.
			reads.Go(func() { printed[i], _ = node.Exec(ctx, nil, cluster.Script(listRules)...) })
		}
	}
	reads.Wait()
	all := firewalls{}
	for i, node := range nodes {
		all[string(node.Name)] = printed[i]
	}
	return all
}

// portRules returns the rules that may block a port.
func (f firewalls) portRules() (rules []string) {
	for _, node := range slices.Sorted(maps.Keys(f)) {
		rules = append(rules, rulesOnPorts(f[node])...)
	}
	return rules
}

func rulesOnPorts(printed string) (rules []string) {
	inIgnoredChain := false
	for line := range strings.Lines(printed) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "chain ") || line == "}" {
			inIgnoredChain = ignoredRule.MatchString(line)
		}
		if !inIgnoredChain && destinationPorts.MatchString(line) && !ignoredRule.MatchString(line) {
			rules = append(rules, line)
		}
	}
	return rules
}

// newPorts returns the ports of the rules that were not there before.
func newPorts(before, now []string) (ports []sweep.Port) {
	for _, rule := range now {
		if slices.Contains(before, rule) {
			continue
		}
		for _, protocol := range []corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolUDP} {
			if !strings.Contains(rule, strings.ToLower(string(protocol))) {
				continue
			}
			for _, text := range portNumber.FindAllString(destinationPorts.FindStringSubmatch(rule)[1], -1) {
				number, _ := strconv.ParseUint(text, 10, 16) // The kernel accepts only valid ports.
				ports = append(ports, sweep.Port{Protocol: protocol, Number: int32(number)})
			}
		}
	}
	return ports
}
