package replicate

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/namemap"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// mostUnknown limits the unknown addresses that are noted, since a file may hold a long block list.
const mostUnknown = 100

var comparesHostName = regexp.MustCompile(`inventory_hostname\s*([=!]=|(not )?in\b)|[=!]=\s*inventory_hostname`)

// noteAddresses notes the addresses in a text that the lab lacks, with their lines if file is given.
func (c *Carrier) noteAddresses(file, text string) {
	for i, line := range strings.Split(text, "\n") {
		if strings.HasPrefix(strings.TrimSpace(line), "#") {
			continue
		}
		c.refuseUplink(line)
		for _, word := range ipv4Text.FindAllString(line, -1) {
			place := word
			if file != "" {
				place += fmt.Sprintf(" (%s, line %d)", file, i+1)
			}
			c.noteAddress(word, line, place)
		}
	}
}

// noteAddress also maps a network so that it holds the lab's nodes only if it holds production's.
func (c *Carrier) noteAddress(word, line, place string) {
	span, isRange := parseRange(word)
	if !isRange || strings.HasPrefix(word, "255.") {
		return
	}
	prefix, _ := span.Prefix()
	nodeRange, ranges := rangesOf(c.scenario.Cluster)
	entry := lists.Find(c.names.Entries, func(e namemap.Entry) bool { return e.Real == word || e.Real == formatRange(span) })
	// A network such as 10.0.0.0/8 is meant for the nodes too, unless it is the cluster's new range.
	isClusterRange := slices.ContainsFunc(ranges, func(own netip.Prefix) bool {
		isNewRange := own.Overlaps(prefix) && strings.Contains(strings.ToLower(line), "cidr")
		return isNewRange || capacity.Contains(own, prefix)
	})
	isNetwork, holdsPods := span.From() != span.To(), slices.ContainsFunc(ranges, prefix.Overlaps)
	holdsNodes := isNetwork && holdsAll(prefix, c.names.NodeAddresses)
	holdsOnlyLabNodes := prefix.Overlaps(nodeRange) && len(c.names.NodeAddresses) > 0 && !holdsNodes
	switch {
	case entry != nil && isNetwork:
		c.names.Add(namemap.Network, word, entry.Alias) // It may be written with host bits.
	case entry != nil && comparesHostName.MatchString(line):
		c.refuse("%s is not a name in the lab's inventory; compare it with ansible_host", place)
	case entry != nil:
	case isNetwork && !holdsNodes && c.holdsCopiedNode(prefix):
		c.refuse("%s holds only some of the nodes, and the lab's nodes share one network; "+
			"name each node's address, or a network that holds them all", place)
	case holdsOnlyLabNodes && !holdsPods:
		c.names.Add(kindOfRange(span), word, unusedLike(isNetwork, len(c.names.Entries)))
	case holdsOnlyLabNodes && !isClusterRange:
		c.refuse("%s holds the lab's nodes, and not production's; name the pod range itself", place)
	case capacity.Contains(prefix, nodeRange):
	case holdsNodes && !holdsPods:
		c.names.Add(namemap.Network, word, labNetwork)
	case len(c.unknown) >= mostUnknown:
	case holdsNodes, !isClusterRange:
		c.unknown = lists.AppendNew(c.unknown, place)
	}
}

// rangesOf returns the range of a cluster's machines, and its pod, service and universal ranges.
func rangesOf(cluster scenario.Cluster) (nodeRange netip.Prefix, ranges []netip.Prefix) {
	nodeRange, _ = netip.ParsePrefix(cmp.Or(string(cluster.NodeRange), defaultNodeRange.String()))
	cidrs := cmp.Or(cluster.ClusterCIDR, k3s.ClusterCIDR) + "," + cmp.Or(cluster.ServiceCIDR, k3s.ServiceCIDR)
	for cidr := range strings.SplitSeq(string(cidrs), ",") {
		if prefix, err := netip.ParsePrefix(cidr); err == nil {
			ranges = append(ranges, prefix)
		}
	}
	return nodeRange, append(ranges, universalRanges...)
}

// refuseUplink refuses a line that names an uplink which only some of the nodes have. In the lab, it would match on all.
func (c *Carrier) refuseUplink(line string) {
	if len(c.uplinks) < 2 {
		return
	}
	isApart := func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '.' }
	for word := range strings.FieldsFuncSeq(line, isApart) {
		if slices.Contains(c.uplinks, word) {
			c.refuse("it names %s, but the nodes' uplinks are %s, and all have one name in the lab; "+
				"leave the device out, or read it from `ip route show default`", word, say.List(c.uplinks))
		}
	}
}

// unusedLike returns a reserved address or network, which is not among the replica's placeholders.
func unusedLike(isNetwork bool, number int) string {
	unused := fmt.Sprintf("248.%d.%d.0", byte(number>>8), byte(number))
	if isNetwork {
		unused += "/24"
	}
	return unused
}

// holdsCopiedNode reports whether a network holds a node that has a machine in the lab.
func (c *Carrier) holdsCopiedNode(network netip.Prefix) bool {
	return slices.ContainsFunc(c.names.Entries, func(e namemap.Entry) bool {
		address, _ := netip.ParseAddr(e.Real) // No network holds the zero address.
		return strings.HasPrefix(e.Alias, "{{") && network.Contains(address)
	})
}

// TakeProblems returns what was found since the last call: a warning about unknown addresses, and an error if the fix cannot
// be rehearsed.
func (c *Carrier) TakeProblems(fix scenario.Name) (warning string, err error) {
	if len(c.unknown) > 0 {
		warning = fmt.Sprintf("The fix %s names %s, which the lab's machines do not have.", fix, say.List(say.Names(c.unknown)))
		if !c.hasMap && c.scenario.Replica != nil {
			warning += " To carry production's addresses into the lab, give --map to replicate and to run."
		}
	}
	err = errors.Join(lists.Map(c.refusals, func(refusal error) error { return fmt.Errorf("the fix %s: %w", fix, refusal) })...)
	c.unknown, c.refusals = nil, nil
	return warning, err
}
