package cluster

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"io"
	"strings"
	"sync"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/go-connections/nat"
	k3dclient "github.com/k3d-io/k3d/v5/pkg/client"
	"github.com/k3d-io/k3d/v5/pkg/runtimes"
	k3d "github.com/k3d-io/k3d/v5/pkg/types"
	"github.com/k3d-io/k3d/v5/pkg/types/fixes"

	"github.com/k3repro/k3repro/pkg/scenario"
)

//go:embed supervisor.sh
var supervisor []byte

const apiPort nat.Port = k3d.DefaultAPIPort + "/tcp"

// k3dFixes fills k3d's unlocked cache once, before nodes are made in parallel.
var k3dFixes = sync.OnceValue(func() map[fixes.K3DFixEnv]bool {
	enabled, _ := fixes.GetFixes(runtimes.Docker)
	return enabled
})

func (c *Cluster) newServer(network scenario.Network, keys scenario.Config) *Machine {
	m := &Machine{Name: scenario.Server, Role: Server, version: c.options.Spec.Version}
	m.config.Store(nodeConfig{}.with(network, keys, nil))
	return c.add(m)
}

func (c *Cluster) newAgent(name scenario.Target, version scenario.Version, keys scenario.Config) *Machine {
	m := &Machine{Name: name, Role: Agent, version: cmp.Or(version, c.options.Spec.Version)}
	m.config.Store(nodeConfig{}.with(scenario.Network{}, c.options.Spec.AgentConfig, nil).with(scenario.Network{}, keys, nil))
	return c.add(m)
}

// createNode makes and starts a node with k3d's node calls. Its cluster calls
// pause for a second, need a tools image, and cannot notice that k3s has died.
func (c *Cluster) createNode(ctx context.Context, m *Machine) error {
	image, err := c.options.Images.Node(ctx, m.version, c.options.ExactVersions)
	if err != nil {
		return MachineError{err}
	}
	c.noteImage("node", image)
	c.noteImage(string(scenario.ProbeImage), c.options.Archive.Busybox)
	enabledFixes := k3dFixes()
	creating, cancel := toCompletion(ctx)
	defer cancel()
	if err := k3dclient.NodeCreate(creating, runtimes.Docker, c.k3dNode(m, image), k3d.NodeCreateOpts{}); err != nil {
		return machineError("cannot create %s: %w", m.Name, err)
	}
	if err := c.copyBootFiles(ctx, m, enabledFixes); err != nil {
		return machineError("cannot write the files of %s: %w", m.Name, err)
	}
	return c.powerOn(ctx, m)
}

func (c *Cluster) k3dNode(m *Machine, image string) *k3d.Node {
	serverURL := "https://" + c.server().Container + ":" + k3d.DefaultAPIPort
	node := &k3d.Node{
		Name:          m.Container,
		Role:          k3d.Role(m.Role),
		Image:         image,
		Env:           []string{"K3S_TOKEN=" + c.token},
		Networks:      []string{c.networkName()},
		IP:            k3d.NodeIP{IP: m.Address, Static: true},
		RuntimeLabels: c.labels(),
		K3dEntrypoint: true,
	}
	node.RuntimeLabels[k3d.LabelClusterName] = c.Name
	node.RuntimeLabels[k3d.LabelClusterURL] = serverURL
	node.RuntimeLabels[k3d.LabelNetwork] = c.networkName()
	if m.Role == Agent {
		node.Env = append(node.Env, "K3S_URL="+serverURL)
		return node
	}
	// With no port named, the engine picks a free one, so runs cannot collide.
	binding := nat.PortBinding{HostIP: "127.0.0.1"}
	if c.options.Engine.RemoteHost() != "" {
		binding.HostIP = "0.0.0.0"
	}
	node.Ports = nat.PortMap{apiPort: {binding}}
	node.ServerOpts.KubeAPI = &k3d.ExposureOpts{Host: c.apiHost(), PortMapping: nat.PortMapping{Port: apiPort, Binding: binding}}
	return node
}

// copyBootFiles writes the supervisor, k3d's fixes, the configuration and the images to import.
func (c *Cluster) copyBootFiles(ctx context.Context, m *Machine, enabledFixes map[fixes.K3DFixEnv]bool) error {
	config, err := m.config.Load().render(m.Name, m.Role, c.options.Spec.Addons)
	if err != nil {
		return err
	}
	files := map[string][]byte{"/bin/k3d-entrypoint.sh": supervisor, configPath: config}
	if enabledFixes[fixes.EnvFixCgroupV2] {
		files["/bin/k3d-entrypoint-cgroupv2.sh"] = fixes.CgroupV2Entrypoint
	}
	if enabledFixes[fixes.EnvFixMounts] {
		files["/bin/k3d-entrypoint-mounts.sh"] = fixes.MountsEntrypoint
	}
	if enabledFixes[fixes.EnvFixDNS] {
		files["/bin/k3d-entrypoint-dns.sh"] = bytes.ReplaceAll(fixes.DNSMagicEntrypoint, []byte("GATEWAY_IP"), []byte(c.gateway().String()))
	}

	reader, writer := io.Pipe()
	defer reader.Close()
	go func() {
		archive := tar.NewWriter(writer)
		add := func(path string, size int64, content io.Reader) error {
			if err := archive.WriteHeader(&tar.Header{Name: strings.TrimPrefix(path, "/"), Mode: 0o755, Size: size}); err != nil {
				return err
			}
			_, err := io.Copy(archive, content)
			return err
		}
		err := add("/var/lib/rancher/k3s/agent/images/k3repro.tar", c.options.Archive.Size, c.options.Archive.Reader())
		for path, content := range files {
			err = cmp.Or(err, add(path, int64(len(content)), bytes.NewReader(content)))
		}
		writer.CloseWithError(cmp.Or(err, archive.Close()))
	}()
	return m.docker.CopyToContainer(ctx, m.Container, "/", reader, container.CopyToContainerOptions{})
}
