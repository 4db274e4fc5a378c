package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/result"
)

const (
	subnetsInRow = 32
	// If more rows than these are all in one state, they are drawn as one bar. So a range of any size fits on the page.
	maxRowsOfNodes = 16
	maxEmptyRows   = 2
	maxLargeCells  = 16
	maxLooseNodes  = 2 * subnetsInRow
)

var subnetStates = []struct {
	state     result.SubnetState
	one, many string
}{
	{result.SubnetLive, "held by a live node", "held by live nodes"},
	{result.SubnetDead, "held by a dead node", "held by dead nodes"},
	{result.SubnetFree, "free", "free"},
	{result.SubnetService, "in the service range", "in the service range"},
}

type legendEntry struct {
	// Kind is a subnet state, "waiting" or "outside".
	Kind, Text string
}

func legendOf(m result.AddressMap) []legendEntry {
	subnets := map[result.SubnetState]int{}
	for _, run := range m.Runs {
		subnets[run.State] += run.Count
	}
	var legend []legendEntry
	for _, s := range subnetStates {
		if subnets[s.state] > 0 || s.state == result.SubnetFree {
			legend = append(legend, legendEntry{string(s.state), counted(subnets[s.state], s.one, s.many)})
		}
	}
	if len(m.Waiting) > 0 {
		legend = append(legend, legendEntry{"waiting", counted(len(m.Waiting), "node has", "nodes have") + " no subnet"})
	}
	if len(m.Outside) > 0 {
		legend = append(legend, legendEntry{"outside", counted(len(m.Outside), "node is", "nodes are") + " outside the range"})
	}
	return legend
}

func (s scenarioView) Subnets() []fact {
	return labelled("Subnets when diagnosed", lists.Map(s.Addresses, describeAddresses))
}

func (f fixView) Subnets() []fact {
	return labelled("Subnets afterwards", lists.Map(f.Addresses, describeAddresses))
}

func describeAddresses(m result.AddressMap) string {
	parts := lists.Map(legendOf(m), func(entry legendEntry) string { return entry.Text })
	return fmt.Sprintf("%s in /%ds: %s", m.Range, m.NodeMask, strings.Join(parts, ", "))
}

// addressPanel shows the pod ranges at one moment.
type addressPanel struct {
	Title string
	// Fix is nil before any fix.
	Fix   *fixView
	Grids []addressGrid
}

type addressGrid struct {
	result.AddressMap
	Rows   []addressRow
	Legend []legendEntry
}

// Large reports whether there are so few cells that each can show its name.
func (g addressGrid) Large() bool {
	return !slices.ContainsFunc(g.Rows, func(row addressRow) bool { return len(row.Cells) > maxLargeCells || row.Bar != nil })
}

// addressRow has cells, or one bar in place of many rows.
type addressRow struct {
	Label string
	// Loose marks a row of nodes that have no subnet in the range.
	Loose bool
	Cells []addressCell
	Bar   *legendEntry
}

type addressCell struct {
	Kind, Title string
	// Name is shown when the cells are large.
	Name string
}

// addressPanels shows the ranges before, and after each fix that changed them.
type addressPanels struct {
	Panels    []addressPanel
	Unchanged []string
}

// AddressPanels has no panels if no pod range was seen.
func (s scenarioView) AddressPanels() addressPanels {
	var all addressPanels
	if len(s.Addresses) > 0 {
		all.Panels = append(all.Panels, addressPanel{"When diagnosed", nil, lists.Map(s.Addresses, gridOf)})
	}
	for _, f := range s.Fixes {
		switch {
		case len(f.Addresses) == 0:
		case slices.EqualFunc(f.Addresses, s.Addresses, sameUse):
			all.Unchanged = append(all.Unchanged, f.Name)
		default:
			all.Panels = append(all.Panels, addressPanel{"After " + f.Name, &f, lists.Map(f.Addresses, gridOf)})
		}
	}
	return all
}

// sameUse ignores which node holds which subnet: that differs from one cluster to the next.
func sameUse(a, b result.AddressMap) bool { return describeAddresses(a) == describeAddresses(b) }

func gridOf(m result.AddressMap) addressGrid {
	return addressGrid{m, slices.Concat(subnetRows(m), looseRows("waiting", m.Waiting), looseRows("outside", m.Outside)), legendOf(m)}
}

func subnetRows(m result.AddressMap) []addressRow {
	pool := capacity.Pool{Range: m.Range, NodeMask: m.NodeMask}
	if pool.Validate() != nil {
		return nil
	}
	var rows []addressRow
	// The subnet at index is in runs[0], at the offset skip.
	for index, skip, runs := 0, 0, m.Runs; len(runs) > 0; {
		if skip >= runs[0].Count {
			skip, runs = skip-runs[0].Count, runs[1:]
			continue
		}
		subnet, run, step := pool.Subnet(index), runs[0], 1
		if index%subnetsInRow == 0 {
			rows = append(rows, addressRow{Label: subnet.Addr().String()})
			step = max(1, barLength(runs, skip))
		}
		if row := &rows[len(rows)-1]; step > 1 {
			row.Bar = &legendEntry{string(run.State), fmt.Sprintf("%d %s", step, run.State)}
		} else {
			title := strings.TrimSpace(fmt.Sprintf("%s %s %s", subnet, run.State, run.Node))
			row.Cells = append(row.Cells, addressCell{string(run.State), title, cmp.Or(run.Node, string(run.State))})
		}
		index, skip = index+step, skip+step
	}
	return rows
}

// barLength is how many subnets from here on to draw as one bar, or 0.
func barLength(runs []result.SubnetRun, skip int) int {
	state, alike := runs[0].State, -skip
	for _, run := range runs {
		if run.State != state {
			break
		}
		alike += run.Count
	}
	maxRows := maxEmptyRows
	if state == result.SubnetLive || state == result.SubnetDead {
		maxRows = maxRowsOfNodes
	}
	if alike/subnetsInRow <= maxRows {
		return 0
	}
	return alike - alike%subnetsInRow
}

// looseRows draws the nodes that have no subnet in the range.
func looseRows(kind string, nodes []string) []addressRow {
	if len(nodes) > maxLooseNodes {
		return []addressRow{{Label: kind, Loose: true, Bar: &legendEntry{kind, fmt.Sprintf("%d nodes", len(nodes))}}}
	}
	var rows []addressRow
	for chunk := range slices.Chunk(nodes, subnetsInRow) {
		cells := lists.Map(chunk, func(node string) addressCell { return addressCell{kind, node, node} })
		rows = append(rows, addressRow{Label: kind, Loose: true, Cells: cells})
	}
	return rows
}

func counted(n int, one, many string) string { return fmt.Sprint(n, " ", say.Agree(n, one, many)) }
