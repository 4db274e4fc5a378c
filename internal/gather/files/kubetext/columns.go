package kubetext

import (
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/gather/files/transcript"
	"github.com/k3repro/k3repro/internal/gather/objects"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// readCustomColumns reads nodes printed with -o custom-columns or jsonpath.
func (p *Parser) readCustomColumns(line transcript.Line) bool {
	if p.isNodeHeader() {
		return p.readUnderHeader(line)
	}
	return p.t.Command.Mentions("spec.podCIDR") && p.readPodCIDRs(line)
}

// isNodeHeader reports whether the header is one of custom columns for nodes. It rules out kubectl's built-in tables, and
// tables of other objects with ranges, such as Calico's pools.
func (p *Parser) isNodeHeader() bool {
	has := func(column string) bool { return slices.Contains(p.header, column) }
	if p.header == nil || slices.ContainsFunc([]string{"NAMESPACE", "AGE", "SELECTOR", "NAT", "CREATED"}, has) {
		return false
	}
	resources := p.t.Command.Operands("get")
	getsNodes := len(resources) > 0 && slices.Contains([]string{"no", "node", "nodes"}, resources[0])
	return getsNodes || slices.ContainsFunc(p.header, func(column string) bool { return strings.Contains(column, "CIDR") })
}

func (p *Parser) readUnderHeader(line transcript.Line) bool {
	cells := joinBracketed(line.Fields)
	if len(cells) != len(p.header) || !isName(cells[0]) {
		return false
	}
	node := evidence.Node{Source: line.Source, Name: strings.Clone(cells[0])}
	understood := false
	for i, cell := range cells[1:] {
		column, addresses := strings.ToUpper(p.header[i+1]), objects.Addresses(cell)
		readiness, isStatus := parseNodeStatus(cell)
		switch {
		case strings.Contains(column, "CIDR"):
			if ranges := objects.Prefixes(cell); len(ranges) > len(node.PodCIDRs) {
				node.PodCIDRs = ranges
			}
			node.PodCIDRsSeen = node.PodCIDRs != nil || cell == "<none>"
			understood = understood || node.PodCIDRsSeen
		case isVersion(cell):
			node.KubeletVersion, understood = strings.Clone(cell), true
		case isStatus:
			node.Readiness = readiness
		case column == "READY":
			node.Readiness = objects.ReadinessOf[cell]
		case addresses == nil:
		case strings.Contains(column, "PUBLIC") || strings.Contains(column, "FLANNEL"):
			node.Flannel, understood = &evidence.FlannelNode{PublicIP: addresses[0]}, true
		case strings.Contains(column, "EXTERNAL"):
			node.ExternalIPs, understood = addresses, true
		default:
			node.InternalIPs, understood = addresses, true
		}
	}
	if understood {
		p.t.Evidence.Nodes, p.listed.nodes = append(p.t.Evidence.Nodes, node), true
	}
	return understood
}

// joinBracketed makes one cell of a list that kubectl prints as [a b].
func joinBracketed(fields []string) []string {
	var cells []string
	open := false
	for _, field := range fields {
		if open {
			cells[len(cells)-1] += " " + field
		} else {
			cells = append(cells, field)
		}
		open = (open || field[0] == '[') && !strings.HasSuffix(field, "]")
	}
	return cells
}

// readPodCIDRs reads a node's name with its ranges, or many ranges with no names.
func (p *Parser) readPodCIDRs(line transcript.Line) bool {
	ranges, items := objects.Prefixes(line.Text), objects.SplitList(line.Text)
	name := strings.TrimRight(line.Fields[0], ":,")
	var nodes []evidence.Node
	switch {
	case !slices.ContainsFunc(items, func(item string) bool { return objects.Prefixes(item) == nil }):
		// A range that comes twice belongs to two nodes.
		for _, item := range items {
			nodes = append(nodes, evidence.Node{PodCIDRs: objects.Prefixes(item)})
		}
	case !isName(name):
	case len(ranges) > 0 && len(ranges) <= 2 && len(line.Fields) <= 4,
		len(line.Fields) == 2 && line.Fields[1] == "<none>",
		// jsonpath prints nothing for a missing range, but a lone word may be prose.
		len(line.Fields) == 1 && p.t.Command.Mentions("metadata.name") && strings.ContainsAny(name, "-0123456789"):
		nodes = append(nodes, evidence.Node{Name: strings.Clone(name), PodCIDRs: ranges})
	}
	for _, node := range nodes {
		node.Source, node.PodCIDRsSeen = line.Source, true
		p.t.Evidence.Nodes = append(p.t.Evidence.Nodes, node)
	}
	return nodes != nil
}
