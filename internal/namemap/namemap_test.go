package namemap_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/internal/namemap"
)

func example() *namemap.Map {
	m := &namemap.Map{}
	m.Add(namemap.Node, "agent-0", "agent-1")
	m.Add(namemap.Node, "agent-1", "agent-0")
	m.Add(namemap.Address, "10.0.0.1", "{{address server-0}}")
	m.Add(namemap.Address, "10.0.0.9", "240.0.0.9")
	m.Add(namemap.Network, "10.0.0.1/24", "240.1.0.0/24")
	m.Add(namemap.Device, "ens3", "eth0")
	return m
}

func TestWholeNamesAreReplacedBothWays(t *testing.T) {
	for text, want := range map[string]string{
		"drain agent-0, then agent-1.":                "drain agent-1, then agent-0.",
		"agent-10 my-agent-1 agent-1-old":             "agent-10 my-agent-1 agent-1-old",
		"https://10.0.0.1:6443 10.0.0.1/32":           "https://{{address server-0}}:6443 {{address server-0}}/32",
		"10.0.0.10 110.0.0.1 10.0.0.1.5":              "10.0.0.10 110.0.0.1 10.0.0.1.5",
		"10.0.0.1/24 10.0.0.9-10.0.0.9":               "240.1.0.0/24 240.0.0.9-240.0.0.9",
		"net.ipv4.conf.ens3.rp_filter ens33 ens3.100": "net.ipv4.conf.eth0.rp_filter ens33 ens3.100",
	} {
		assert.Equal(t, want, example().ToAliases().Replace(text))
		assert.Equal(t, text, example().ToReal().Replace(want))
	}
}

func TestTheFileIsPrivateAndReplacesOnlyAMap(t *testing.T) {
	path := filepath.Join(t.TempDir(), "map.json")
	require.NoError(t, os.WriteFile(path, nil, 0o644))
	require.NoError(t, (&namemap.Map{}).Write(path, namemap.Redact))
	require.NoError(t, example().Write(path, namemap.Redact))
	info, err := os.Stat(path)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode())
	read, err := namemap.Read(path, namemap.Redact)
	require.NoError(t, err)
	assert.Equal(t, example().Entries, read.Entries)

	const evidence = `{"formatVersion": 1, "nodes": []}`
	require.NoError(t, os.WriteFile(path, []byte(evidence), 0o644))
	assert.ErrorContains(t, example().Write(path, namemap.Redact), "is not a map")
	kept, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.JSONEq(t, evidence, string(kept))
}

func TestABadFileNamesItsFault(t *testing.T) {
	for content, want := range map[string]string{
		"": "is not a map",
		"\ufeff" + `{"formatVersion": 2, "names": []}`:   "format 2",
		`{"formatVersion": 1, "names": [{"real": "a"}]}`: "name 1 needs both",
	} {
		path := filepath.Join(t.TempDir(), "map.json")
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		_, err := namemap.Read(path, namemap.Redact)
		assert.ErrorContains(t, err, want)
	}
}

func TestOneCommandsMapIsNotTheOthers(t *testing.T) {
	for owner, other := range map[namemap.Command]namemap.Command{namemap.Redact: namemap.Replicate, namemap.Replicate: namemap.Redact} {
		path := filepath.Join(t.TempDir(), "map.json")
		require.NoError(t, example().Write(path, owner))
		require.ErrorContains(t, (&namemap.Map{}).Write(path, other), "its own file")
		_, err := namemap.Read(path, other)
		require.ErrorContains(t, err, "its own file")
		kept, err := namemap.Read(path, owner)
		require.NoError(t, err)
		assert.Equal(t, example().Entries, kept.Entries)
	}
}
