package cli

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func redacted(t *testing.T, stdin string, args ...string) diagnoseResult {
	var stdout, stderr bytes.Buffer
	status := Main(t.Context(), append([]string{"redact"}, args...), strings.NewReader(stdin), &stdout, &stderr)
	return diagnoseResult{exitStatus(status), stdout.String(), stderr.String()}
}

func TestRedactKeepsItsMapPrivateAndUsesItAgain(t *testing.T) {
	t.Chdir(t.TempDir())
	got := redacted(t, "node=zorba at 83.149.7.5\n", "-", "--map", "map.json")
	assert.Equal(t, exitOK, got.status, got.stderr)
	assert.Equal(t, "node=node1 at 198.18.0.5\n", got.stdout)
	info, err := os.Stat("map.json")
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode())
	assert.Equal(t, "node1 is at 198.18.0.6\n", redacted(t, "zorba is at 83.149.7.6\n", "-", "--map", "map.json").stdout)
}

func TestRedactPrintsNothingForBadInput(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("k3s.log", []byte("node=zorba\n"), 0o644))
	require.NoError(t, os.WriteFile("mine.txt", []byte("notes\n"), 0o644))
	require.NoError(t, os.WriteFile("screen.png", []byte("\x89PNG"), 0o644))
	require.NoError(t, os.WriteFile("cut.json", []byte(`{"kind": "k3repro.Evidence", "nodes": [{"name": "zorba`), 0o644))
	for args, says := range map[string]string{
		"":                        "accepts 1 arg",
		"-":                       "k3repro: stdin: it is empty",
		"none.log":                "none.log: no such file",
		"screen.png":              "a picture",
		"cut.json":                "damaged",
		"k3s.log --map=":          "give the name of a file",
		"k3s.log --map=mine.txt":  "is not a map",
		"k3s.log --map=k3s.log":   "is part of the input",
		". --map=map.json":        "is part of the input",
		"k3s.log --map=no/a.json": "cannot write in",
	} {
		got := redacted(t, "", strings.Fields(args)...)
		assert.Equal(t, exitBadInput, got.status, args)
		assert.Contains(t, got.stderr, says, args)
		assert.Empty(t, got.stdout, args)
	}
}
