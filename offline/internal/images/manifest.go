package images

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"

	"github.com/k3repro/k3repro/offline/internal/layout"
)

const (
	manifestName  = "manifest.json"
	formatVersion = 1
)

// archiveName matches only files of ours, since the folder may be one that the user chose.
var archiveName = regexp.MustCompile(`^offline-.+-[0-9a-f]{12}\.tar$`)

// manifest tells k3repro which archives hold the offline images.
type manifest struct {
	FormatVersion int                  `json:"formatVersion"`
	Architecture  string               `json:"architecture"`
	Nodes         map[string]nodeEntry `json:"nodes"` // by Kubernetes minor version
	Probe         entry                `json:"probe"`
	Flannel       entry                `json:"flannel"`
	Etcd          entry                `json:"etcd"`
	CoreDNS       entry                `json:"coredns"`
}

type entry struct {
	Ref     string `json:"ref"`
	Archive string `json:"archive"`
}

// nodeEntry says what the image's launcher accepts, so that a run can refuse the rest before it boots anything.
type nodeEntry struct {
	entry
	ConfigKeys      []string `json:"configKeys"`
	FlannelBackends []string `json:"flannelBackends"`
}

// readManifest returns a manifest with the node images of earlier builds that are still usable.
func readManifest(dir string) (*manifest, error) {
	fresh := &manifest{FormatVersion: formatVersion, Architecture: runtime.GOARCH, Nodes: map[string]nodeEntry{}}
	data, err := os.ReadFile(filepath.Join(dir, manifestName))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	// This is a cache: a manifest that is damaged or of another kind is replaced.
	var earlier manifest
	usable := json.Unmarshal(data, &earlier) == nil && earlier.FormatVersion == formatVersion && earlier.Architecture == runtime.GOARCH
	for minor, node := range earlier.Nodes {
		// An image that lists no keys has the first release's launcher, which cannot join as the lab asks.
		if usable && node.existsIn(dir) && node.ConfigKeys != nil {
			fresh.Nodes[minor] = node
		}
	}
	return fresh, nil
}

func (e entry) existsIn(dir string) bool {
	info, err := os.Stat(filepath.Join(dir, e.Archive))
	return err == nil && info.Mode().IsRegular()
}

// publish replaces the manifest, and only then removes the archives that it no longer names.
func (m *manifest) publish(dir string) error {
	data, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	if err := layout.WriteFile(filepath.Join(dir, manifestName), append(data, '\n'), 0o644); err != nil {
		return err
	}
	current := map[string]bool{m.Probe.Archive: true, m.Flannel.Archive: true, m.Etcd.Archive: true, m.CoreDNS.Archive: true}
	for _, node := range m.Nodes {
		current[node.Archive] = true
	}
	files, err := os.ReadDir(dir)
	for _, file := range files {
		if archiveName.MatchString(file.Name()) && !current[file.Name()] {
			err = errors.Join(err, os.Remove(filepath.Join(dir, file.Name())))
		}
	}
	return err
}
