package images

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const moduleRoot = "../.."

func TestIdentityFollowsContentOnly(t *testing.T) {
	identify := func(r recipe, path string, changed fstest.MapFile) string {
		module := fstest.MapFS{}
		for _, name := range []string{"go.mod", "go.sum", "cmd/k3s/main.go", "internal/images/pins.go", "internal/layout/layout.go"} {
			module[name] = &fstest.MapFile{}
		}
		module[path] = &changed
		image, err := r.identify(module)
		require.NoError(t, err)
		return image.Ref
	}
	node, edited := nodeRecipe("1.32", "1.32.3"), fstest.MapFile{Data: []byte("edited")}
	original := identify(node, "go.mod", fstest.MapFile{})

	assert.Regexp(t, `^k3repro/offline-node:v1\.32\.3-[0-9a-f]{12}$`, original)
	assert.Equal(t, original, identify(node, "go.mod", fstest.MapFile{ModTime: time.Now()}))
	assert.Equal(t, original, identify(node, "cmd/k3s/main_test.go", edited))
	for _, path := range []string{"go.sum", "cmd/k3s/main.go", "internal/images/pins.go", "internal/node/new.go"} {
		assert.NotEqual(t, original, identify(node, path, edited), path)
	}
	assert.Equal(t, identify(probeRecipe(), "go.mod", fstest.MapFile{}), identify(probeRecipe(), "cmd/k3s/main.go", edited))
}

// buildCached runs Build with every archive in place and no tools on PATH, so it fails if it tries to build.
func buildCached(t *testing.T, dir string, minors ...string) manifest {
	t.Helper()
	t.Setenv("PATH", "")
	recipes, err := recipesFor(minors)
	require.NoError(t, err)
	for _, r := range recipes {
		image, err := r.identify(os.DirFS(moduleRoot))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(dir, image.Archive), nil, 0o600))
	}
	require.NoError(t, Build(t.Context(), Options{Source: moduleRoot, Dir: dir, Kubernetes: minors, Progress: io.Discard}))

	data, err := os.ReadFile(filepath.Join(dir, manifestName))
	require.NoError(t, err)
	var written manifest
	require.NoError(t, json.Unmarshal(data, &written))
	return written
}

func TestBuildKeepsOtherVersionsAndRemovesOnlySupersededArchives(t *testing.T) {
	dir := t.TempDir()
	earlier := buildCached(t, dir, "1.29", "1.30")
	require.NoError(t, os.Remove(filepath.Join(dir, earlier.Nodes["1.29"].Archive)))
	superseded, foreign := filepath.Join(dir, "offline-node-v1.32.3-0123456789ab.tar"), filepath.Join(dir, "offline-notes.tar")
	require.NoError(t, os.WriteFile(superseded, nil, 0o600))
	require.NoError(t, os.WriteFile(foreign, nil, 0o600))

	later := buildCached(t, dir, "1.32")
	assert.Equal(t, earlier.Nodes["1.30"], later.Nodes["1.30"])
	assert.NotContains(t, later.Nodes, "1.29")
	for _, image := range []entry{later.Nodes["1.30"].entry, later.Nodes["1.32"].entry, later.Probe, later.Flannel, later.Etcd, later.CoreDNS} {
		assert.FileExists(t, filepath.Join(dir, image.Archive))
	}
	assert.Contains(t, later.Nodes["1.32"].ConfigKeys, "cluster-init")
	assert.NoFileExists(t, superseded)
	assert.FileExists(t, foreign)
}

func TestDamagedManifestIsReplaced(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, manifestName), []byte("{"), 0o600))
	assert.Contains(t, buildCached(t, dir, "1.32").Nodes, "1.32")
}

func TestBuildNamesWhatIsWrong(t *testing.T) {
	t.Setenv("PATH", "")
	options := Options{Source: moduleRoot, Dir: t.TempDir(), Kubernetes: []string{"1.32"}, Progress: io.Discard}
	require.ErrorContains(t, Build(t.Context(), options), "micromamba is not on PATH")
	assert.NoFileExists(t, filepath.Join(options.Dir, manifestName))

	options.Kubernetes = []string{"1.12"}
	assert.ErrorContains(t, Build(t.Context(), options), `unknown Kubernetes version "1.12"; known: 1.29, `)
}
