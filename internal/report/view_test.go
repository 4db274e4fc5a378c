package report

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/pkg/result"
)

func describeRows(rows []addressRow) []string {
	var lines []string
	for _, row := range rows {
		if row.Bar != nil {
			lines = append(lines, row.Label+" "+row.Bar.Text)
		} else {
			lines = append(lines, fmt.Sprintf("%s %d cells", row.Label, len(row.Cells)))
		}
	}
	return lines
}

func TestAHugeRangeIsDrawnInAFewRows(t *testing.T) {
	grid := gridOf(result.AddressMap{
		Range: netip.MustParsePrefix("10.0.0.0/8"), NodeMask: 24, Waiting: make([]string, 2000),
		Runs: []result.SubnetRun{
			{Count: 2700, State: result.SubnetLive},
			{Count: 1, State: result.SubnetDead, Node: "gone"},
			{Count: 8307, State: result.SubnetFree},
			{Count: 256, State: result.SubnetService},
			{Count: 54272, State: result.SubnetFree},
		},
	})
	assert.Equal(t, []string{
		"10.0.0.0 2688 live", "10.10.128.0 32 cells", "10.10.160.0 8288 free", "10.43.0.0 256 service", "10.44.0.0 54272 free",
		"waiting 2000 nodes",
	}, describeRows(grid.Rows))
	assert.Equal(t, "10.10.140.0/24 dead gone", grid.Rows[1].Cells[12].Title)
	assert.False(t, grid.Large())
}

func TestOnlyFixesThatChangedTheAddressesGetAPanel(t *testing.T) {
	all := viewOf(sample(t)).Scenarios[0].AddressPanels()
	assert.Equal(t, []string{"restart-agent"}, all.Unchanged)
	require.Len(t, all.Panels, 5)
	assert.Equal(t, "After move-range", all.Panels[3].Title)
	assert.Equal(t,
		"10.42.0.0/15 in /24s: 236 held by live nodes, 20 held by dead nodes, 0 free, 256 in the service range, 14 nodes have no subnet",
		describeAddresses(all.Panels[1].Grids[0].AddressMap))
}

func TestGapsLieBeneathTheStagesOfTheirOwnCluster(t *testing.T) {
	const longest = 122.0
	lanes := viewOf(sample(t)).Scenarios[0].Timeline().Lanes
	require.Len(t, lanes, 5)
	widen := lanes[1]
	require.Len(t, widen.APIDown, 1)
	require.Len(t, widen.Traffic, 1)
	assert.InDelta(t, 100*41/longest, widen.Stages[3].Left, 0.01)
	assert.InDelta(t, 100*42/longest, widen.APIDown[0].Left, 0.01)
	assert.InDelta(t, 100*2.5/longest, widen.Traffic[0].Width, 0.01)
}

func TestEachVerdictCarriesItsOwnClustersCaveats(t *testing.T) {
	s := scenarioViewOf(result.Scenario{
		Offline: true, Caveats: []string{"3 real nodes"}, Reason: "the disk is full",
		Fixes: []result.Fix{{Caveats: []string{"4 real nodes"}}, {Reasons: []string{"the disk is full"}}},
	})
	assert.Equal(t, []caveat{{2, offlineCaveat}, {3, "4 real nodes"}}, s.Fixes[0].Caveats)
	assert.Equal(t, []caveat{{1, "3 real nodes"}, {2, offlineCaveat}}, s.Fixes[1].Caveats)
	assert.Empty(t, s.Fixes[1].Notes(), "the scenario's reason is not repeated")
}
