// Package layout names the paths and ports inside a node. Those that scenarios touch are k3s's own.
package layout

import (
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// Paths that k3s uses too.
const (
	ConfigFile       = "/etc/rancher/k3s/config.yaml"
	AdminKubeconfig  = "/etc/rancher/k3s/k3s.yaml"
	NodePassword     = "/etc/rancher/node/password"
	ServerDir        = "/var/lib/rancher/k3s/server"
	AgentDir         = "/var/lib/rancher/k3s/agent"
	ImagesDir        = AgentDir + "/images"
	FlannelNetConf   = AgentDir + "/etc/flannel/net-conf.json"
	CNIConfDir       = AgentDir + "/etc/cni/net.d"
	SubnetFile       = "/run/flannel/subnet.env"
	ContainerdState  = "/run/k3s/containerd"
	ContainerdSocket = ContainerdState + "/containerd.sock"
)

// CNIBinDir lies outside the volumes, so that Docker need not copy it for every node.
const CNIBinDir = "/opt/cni/bin"

// VersionFile holds the version of Kubernetes. It lies among the programs, so that it is replaced with them.
const VersionFile = "/bin/.kubernetes-version"

// A server's one port for nodes, and where its API server listens.
const (
	APIPort  = "6443"
	LocalAPI = "127.0.0.1:" + APIPort
)

// The annotations by which k3s ties a server's Node to its etcd member.
const (
	EtcdNameAnnotation    = "etcd.k3s.cattle.io/node-name"
	EtcdAddressAnnotation = "etcd.k3s.cattle.io/node-address"
)

// WriteFile replaces a file atomically and creates its folder.
func WriteFile(path string, data []byte, mode os.FileMode) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return renameio.WriteFile(path, data, mode, renameio.WithTempDir(dir), renameio.WithStaticPermissions(mode))
}

// WritePrivate writes files, given by path, that only root may read.
func WritePrivate(files map[string][]byte) error {
	for path, data := range files {
		if err := WriteFile(path, data, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// ReadOrCreate returns a private file's content, and generates it if the file does not exist.
func ReadOrCreate(path string, generate func() ([]byte, error)) ([]byte, error) {
	data, err := os.ReadFile(path)
	if !os.IsNotExist(err) {
		return data, err
	}
	if data, err = generate(); err != nil {
		return nil, err
	}
	return data, WriteFile(path, data, 0o600)
}
