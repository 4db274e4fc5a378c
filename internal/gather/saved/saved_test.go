package saved

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/pkg/evidence"
)

func TestLoadGivesWhatWasSaved(t *testing.T) {
	saved := &evidence.Evidence{
		Complete: []evidence.List{evidence.NodeList},
		Nodes:    []evidence.Node{{Name: "a", PodCIDRs: []netip.Prefix{netip.MustParsePrefix("10.42.0.0/24")}}},
	}
	path := filepath.Join(t.TempDir(), "broken.evidence.json")
	require.NoError(t, Save(path, saved))

	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	loaded, err := Load(file)
	require.NoError(t, err)
	assert.Equal(t, saved, loaded)
}

func TestLoadNamesWhatIsWrong(t *testing.T) {
	for text, want := range map[string]string{
		`{"kind":"k3repro.Evidence","formatVersion":2,"nodes":7}`: "format version 2",
		`{"kind":"k3repro.Evidence","formatVersion":1,"nodes":[`:  "damaged",
		`{"kind":"List"}`: "not saved evidence",
	} {
		_, err := Load(strings.NewReader(text))
		assert.ErrorContains(t, err, want)
	}
}

func TestAFileThatListsNoSignsHasThoseOfTheFirstRelease(t *testing.T) {
	ev, err := Load(strings.NewReader(`{"kind":"k3repro.Evidence","formatVersion":1,"inputs":[{"name":"a.log","lines":9}]}`))
	require.NoError(t, err)
	assert.True(t, ev.WasSought(evidence.Sign{ID: "node-list-refused", Phrases: []string{"cannot read all nodes"}}))
	assert.False(t, ev.WasSought(evidence.Sign{ID: "node-list-refused", Phrases: []string{"reworded"}}))
	assert.False(t, ev.WasSought(evidence.Sign{ID: "newer", Phrases: []string{"disk full"}}))
}
