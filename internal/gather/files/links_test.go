package files

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLinksThatLeaveAnInputAreNamed(t *testing.T) {
	root := folder(t, file{"outside.log", unassigned}, file{"logs/inside.log", unassigned})
	logs := filepath.Join(root, "logs")
	links := map[string]string{"again.log": "inside.log", "far.log": "../outside.log"}
	var asTar, asZip bytes.Buffer
	tarWriter, zipWriter := tar.NewWriter(&asTar), zip.NewWriter(&asZip)
	for name, target := range links {
		require.NoError(t, os.Symlink(target, filepath.Join(logs, name)))
	}
	require.NoError(t, tarWriter.AddFS(os.DirFS(logs)))
	links["inside.log"] = unassigned
	for name, content := range links {
		header := &zip.FileHeader{Name: name}
		if content != unassigned {
			header.SetMode(os.ModeSymlink)
		}
		member, err := zipWriter.CreateHeader(header)
		require.NoError(t, err)
		_, err = member.Write([]byte(content))
		require.NoError(t, err)
	}
	require.NoError(t, tarWriter.Close())
	require.NoError(t, zipWriter.Close())
	archives := folder(t, file{"tar", asTar.String()}, file{"zip", asZip.String()})

	for _, path := range []string{logs, filepath.Join(archives, "tar"), filepath.Join(archives, "zip")} {
		ev, err := readPath(t, path)
		require.NoError(t, err)
		assert.Equal(t, 1, only(t, ev.Sightings).Count, path)
		assert.Contains(t, only(t, ev.Gaps).What, "far.log")
		assert.Contains(t, only(t, ev.Gaps).Reason, "1 link was not followed")
	}

	require.NoError(t, os.Remove(filepath.Join(logs, "inside.log")))
	_, err := readPath(t, logs)
	assert.ErrorContains(t, err, "2 links were not followed")
	ev, err := readPath(t, filepath.Join(logs, "far.log"))
	require.NoError(t, err)
	assert.Len(t, ev.Sightings, 1)
}
