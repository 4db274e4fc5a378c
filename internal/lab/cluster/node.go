package cluster

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"io"
	"net"
	"path/filepath"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/go-connections/nat"
	k3d "github.com/k3d-io/k3d/v5/pkg/types"

	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const apiPort nat.Port = k3d.DefaultAPIPort + "/tcp"

func (c *Cluster) agentConfig() *nodeConfig {
	return nodeConfig{}.with(scenario.Network{}, c.options.Spec.AgentConfig, nil)
}

// newNode adds a node in place of any machine of that name. The version defaults to that of the first server, which may have
// been upgraded.
func (c *Cluster) newNode(name scenario.Target, role Role, version scenario.Version, config *nodeConfig) *Machine {
	if servers := c.Servers(); len(servers) > 0 {
		version = cmp.Or(version, servers[0].version)
	}
	m := &Machine{Name: name, Role: role, kind: kindOf(c.options.Spec.NodeKind), version: cmp.Or(version, c.options.Spec.Version)}
	m.config.Store(config)
	return c.add(m)
}

// createNode creates and starts a node, which joins through server unless it is that server. It uses k3d's node calls. k3d's
// cluster calls pause for a second, need a tools image, and do not notice that k3s has died.
func (c *Cluster) createNode(ctx context.Context, m, server *Machine) error {
	image, err := m.kind.image(ctx, c.options, m.version)
	if err != nil {
		return MachineError{err}
	}
	c.noteImage("node", image)
	c.noteImage(string(scenario.ProbeImage), c.options.Archive.Busybox)
	keys := m.config.Load().allKeys(m.Name, m.Role, c.options.Spec.Addons)
	node := c.k3dNode(m, server, image)
	node.Args = takeArguments(keys, c.options.Spec.InUnit)
	files, err := c.bootFiles(ctx, m, server, keys)
	if err != nil {
		return machineError("cannot gather the files of %s: %w", m.Name, err)
	}
	creating, cancel := uninterruptible(ctx)
	defer cancel()
	variables := []string{"K3S_TOKEN=" + c.token}
	if m.Role == Agent {
		variables = append(variables, "K3S_URL="+server.url())
	}
	filesOfKind, err := m.kind.create(creating, node, variables)
	if err != nil {
		return machineError("cannot create %s: %w", m.Name, err)
	}
	for path, content := range filesOfKind {
		files[path] = readerOf(content)
	}
	if m.joinsByScript {
		delete(files, firstBootFile)
	}
	if err := m.copyFiles(ctx, files); err != nil {
		return machineError("cannot write the files of %s: %w", m.Name, err)
	}
	return c.powerOn(ctx, m)
}

// url uses a server's address. That needs no DNS, and k3s's certificate holds the address but not the container's name.
func (m *Machine) url() string {
	return "https://" + net.JoinHostPort(m.Address.String(), k3d.DefaultAPIPort)
}

func (c *Cluster) k3dNode(m, server *Machine, image string) *k3d.Node {
	node := &k3d.Node{
		Name:          m.Container,
		Role:          k3d.Role(m.Role),
		Image:         image,
		Networks:      []string{c.networkName()},
		IP:            k3d.NodeIP{IP: m.Address, Static: true},
		RuntimeLabels: c.labels(),
		K3dEntrypoint: true,
	}
	node.RuntimeLabels[k3d.LabelClusterName] = c.Name
	node.RuntimeLabels[k3d.LabelClusterURL] = server.url()
	node.RuntimeLabels[k3d.LabelNetwork] = c.networkName()
	if m.Role == Agent {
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

func readerOf(content []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(content), 0, int64(len(content)))
}

// bootFiles are the configuration and the images to import, by path.
func (c *Cluster) bootFiles(ctx context.Context, m, server *Machine, keys scenario.Config) (map[string]*io.SectionReader, error) {
	imagesDir := m.kind.packaged(k3s.ImagesDir + "/")
	files := map[string]*io.SectionReader{
		imagesDir + "k3repro.tar":    c.options.Archive.Reader(),
		"/bin/k3d-entrypoint-dns.sh": readerOf(c.resolverScript()),
		"/bin/k3d-entrypoint-tmp.sh": readerOf([]byte(clearTmp)),
	}

	switch {
	case m.Role == Server && m != server:
		keys["server"] = scenario.List{server.url()}
	case m.Role == Server && len(c.Servers()) > 1:
		keys["cluster-init"] = scenario.List{"true"}
	}
	config, err := renderConfig(keys)
	if err != nil {
		return nil, err
	}
	files[k3s.ConfigFile] = readerOf(config)
	// Without these keys a node would pull images. They are in a drop-in file, to survive a fix that rewrites config.yaml.
	own := nodeConfig{}.allKeys(m.Name, m.Role, c.options.Spec.Addons)
	dropIn, err := renderConfig(scenario.Config{"pause-image": keys["pause-image"], "disable+": own["disable"]})
	if err != nil {
		return nil, err
	}
	files[m.kind.packaged(k3s.DropInDir+"/00-k3repro.yaml")] = readerOf(dropIn)

	if keys["server"] != nil || keys["cluster-init"] != nil {
		etcdctl, err := c.options.Images.Etcdctl(ctx)
		if err != nil {
			return nil, err
		}
		files["/bin/etcdctl"] = etcdctl.Reader()
	}
	if c.deploysDNS() {
		image, err := c.options.Images.CoreDNSArchive(ctx)
		if err != nil {
			return nil, err
		}
		files[imagesDir+"k3repro-dns.tar"] = image.Reader()
	}
	if c.deploysDNS() && m.Role == Server {
		manifest, err := c.renderDNS()
		if err != nil {
			return nil, err
		}
		files[m.kind.packaged(DNSManifestPath)] = readerOf(manifest)
	}
	return files, nil
}

// copyFiles also works on a container that is not running.
func (m *Machine) copyFiles(ctx context.Context, files map[string]*io.SectionReader) error {
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() { writer.CloseWithError(writeTar(writer, files)) }()
	return m.docker.CopyToContainer(ctx, m.Container, "/", reader, container.CopyToContainerOptions{})
}

func writeTar(w io.Writer, files map[string]*io.SectionReader) error {
	archive := tar.NewWriter(w)
	for path, content := range files {
		header := &tar.Header{Name: strings.TrimPrefix(path, "/"), Mode: 0o644, Size: content.Size()}
		if strings.Contains(path, "bin/") || filepath.Dir(path)+"/" == hostScripts {
			header.Mode = 0o755
		}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.Copy(archive, content); err != nil {
			return err
		}
	}
	return archive.Close()
}
