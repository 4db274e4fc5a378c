package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/client"
	"golang.org/x/sync/errgroup"
)

// Cleaned names the clusters that Clean removed, and those that it left.
type Cleaned struct {
	Removed, Kept, Running []string
}

func (c *Cleaned) add(other Cleaned) {
	c.Removed = append(c.Removed, other.Removed...)
	c.Kept = append(c.Kept, other.Kept...)
	c.Running = append(c.Running, other.Running...)
}

// Clean removes what ended runs left, on the user's engine and on private
// ones. Kept clusters go only on request, and running ones never.
func Clean(ctx context.Context, removeKept bool) (Cleaned, error) {
	cleaned, privateErr := cleanPrivate(ctx, removeKept)
	e := &Engine{}
	if err := e.connect(ctx); err != nil {
		if isNamed(e.Docker) {
			return cleaned, errors.Join(privateErr, err)
		}
		return cleaned, privateErr
	}
	defer e.Docker.Close()
	swept, err := sweep(ctx, e.Docker, removeKept)
	cleaned.add(swept)
	return cleaned, errors.Join(privateErr, err)
}

// sweep goes by networks, since a cluster's network is made first and removed last.
func sweep(ctx context.Context, docker client.APIClient, removeKept bool) (Cleaned, error) {
	var cleaned Cleaned
	registry, err := openRunRegistry()
	if err != nil {
		return cleaned, err
	}
	networks, err := docker.NetworkList(ctx, network.ListOptions{Filters: labelFilter(ownerLabel, registry.owner)})
	if err != nil {
		return cleaned, fmt.Errorf("cannot list networks: %w", err)
	}
	for _, n := range networks {
		cluster := n.Labels[clusterLabel]
		running, err := registry.isRunning(n.Labels[runLabel])
		switch {
		case err != nil:
			return cleaned, err
		case running:
			cleaned.Running = append(cleaned.Running, cluster)
		case n.Labels[keepLabel] == "true" && !removeKept:
			cleaned.Kept = append(cleaned.Kept, cluster)
		default:
			if err := removeCluster(ctx, docker, cluster); err != nil {
				return cleaned, err
			}
			cleaned.Removed = append(cleaned.Removed, cluster)
		}
	}
	slices.Sort(cleaned.Removed)
	return cleaned, nil
}

// Remove deletes a cluster's containers, their volumes and its network.
func (e *Engine) Remove(ctx context.Context, cluster string) error {
	return removeCluster(ctx, e.Docker, cluster)
}

func removeCluster(ctx context.Context, docker client.APIClient, cluster string) error {
	ofCluster := labelFilter(clusterLabel, cluster)
	containers, err := docker.ContainerList(ctx, container.ListOptions{All: true, Filters: ofCluster})
	if err != nil {
		return fmt.Errorf("cannot remove cluster %s: %w", cluster, err)
	}
	var removals errgroup.Group
	for _, c := range containers {
		removals.Go(func() error { return RemoveContainer(ctx, docker, c.ID) })
	}
	if err := removals.Wait(); err != nil {
		return fmt.Errorf("cannot remove cluster %s: %w", cluster, err)
	}
	networks, err := docker.NetworkList(ctx, network.ListOptions{Filters: ofCluster})
	for _, n := range networks {
		if err = docker.NetworkRemove(ctx, n.ID); errdefs.IsNotFound(err) {
			err = nil
		}
	}
	if err != nil {
		return fmt.Errorf("cannot remove the network of cluster %s: %w", cluster, err)
	}
	return nil
}

// RemoveContainer deletes a container and its volumes. k3d's own call only logs a failure.
func RemoveContainer(ctx context.Context, docker client.APIClient, id string) error {
	err := docker.ContainerRemove(ctx, id, container.RemoveOptions{Force: true, RemoveVolumes: true})
	if errdefs.IsConflict(err) {
		// Another process is removing it.
		removed, failed := docker.ContainerWait(ctx, id, container.WaitConditionRemoved)
		select {
		case <-removed:
			return nil
		case err = <-failed:
		}
	}
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}

func labelFilter(label, value string) filters.Args {
	return filters.NewArgs(filters.Arg("label", label+"="+value))
}
