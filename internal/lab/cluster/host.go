package cluster

import (
	"context"
	"fmt"
	"io"
	"log"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"
	"github.com/testcontainers/testcontainers-go"

	"github.com/k3repro/k3repro/pkg/scenario"
)

// AddHost starts a side service on the cluster's network.
func (c *Cluster) AddHost(ctx context.Context, service scenario.AddHost) error {
	image, err := c.options.Images.Host(ctx, service.Image)
	if err != nil {
		return MachineError{err}
	}
	c.noteImage(string(service.Image), image)
	if err := c.checkTestcontainersEngine(ctx); err != nil {
		return MachineError{err}
	}
	m := c.add(&Machine{Name: scenario.Target(service.Name), Role: Host, Service: service})
	// With no port named, testcontainers publishes all that the image exposes, on every address.
	var ports []string
	if service.Image == scenario.EtcdImage {
		ports = []string{"127.0.0.1::2379/tcp"}
	}
	creating, cancel := toCompletion(ctx)
	defer cancel()
	_, err = testcontainers.GenericContainer(creating, testcontainers.GenericContainerRequest{
		Logger: log.New(io.Discard, "", 0),
		ContainerRequest: testcontainers.ContainerRequest{
			Name:           m.Container,
			Image:          image,
			Entrypoint:     service.Command,
			ExposedPorts:   ports,
			Labels:         c.labels(),
			Networks:       []string{c.networkName()},
			NetworkAliases: map[string][]string{c.networkName(): {string(m.Name)}},
			ConfigModifier: func(config *container.Config) { config.Hostname = string(m.Name) },
			HostConfigModifier: func(config *container.HostConfig) {
				config.NetworkMode = container.NetworkMode(c.networkName())
				// flannel makes devices and writes sysctls.
				config.Privileged = service.Image == scenario.FlannelImage
				config.Tmpfs = map[string]string{"/run": ""}
			},
			EndpointSettingsModifier: func(settings map[string]*network.EndpointSettings) {
				settings[c.networkName()].IPAMConfig = &network.EndpointIPAMConfig{IPv4Address: m.Address.String()}
			},
		},
	})
	if err != nil {
		return machineError("cannot create %s: %w", m.Name, err)
	}
	return c.powerOn(ctx, m)
}

// checkTestcontainersEngine guards against its properties file, which outranks DOCKER_HOST.
func (c *Cluster) checkTestcontainersEngine(ctx context.Context) error {
	docker, err := testcontainers.NewDockerClientWithOpts(ctx)
	if err != nil {
		return err
	}
	defer docker.Close()
	// Its own Info is cached for the life of the process.
	info, err := docker.Client.Info(ctx)
	if err != nil {
		return err
	}
	if info.ID != c.options.Engine.Info.ID {
		return fmt.Errorf("testcontainers is set to use another engine, %s: set DOCKER_HOST, and remove tc.host from ~/.testcontainers.properties", docker.DaemonHost())
	}
	return nil
}
