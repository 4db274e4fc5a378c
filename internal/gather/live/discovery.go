package live

import (
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/version"

	"github.com/k3repro/k3repro/pkg/evidence"
)

const storageV1 = "storage.k8s.io/v1"

var errNoDiscovery = errors.New("the server's list of its APIs is empty or contradicts itself")

func (c *client) readVersion(ctx context.Context, ev *evidence.Evidence) error {
	info, err := decode[version.Info](ctx, c.request("/version"), smallTimeout)
	switch {
	case apierrors.IsForbidden(err):
		ev.AddGap("the API server's version", reason(err))
	case err != nil:
		return err
	case info.GitVersion == "":
		return errors.New("it does not answer as a Kubernetes API server")
	default:
		ev.Versions = append(ev.Versions, evidence.Version{
			Source: evidence.Source{Name: "/version"}, Component: evidence.APIServer, Version: info.GitVersion,
		})
	}
	return nil
}

func (c *client) readCSINodeAPI(ctx context.Context, ev *evidence.Evidence) error {
	served, err := c.servesCSINodes(ctx)
	switch {
	case err == nil:
		ev.APIs = append(ev.APIs, evidence.API{GroupVersion: storageV1, Resource: "csinodes", Served: served})
	case refused(err), errors.Is(err, errNoDiscovery):
		ev.AddGap("whether "+storageV1+" has csinodes", reason(err))
	default:
		return err
	}
	return nil
}

// servesCSINodes returns false only if the server lists its APIs and csinodes is not among them. A 404 alone may come from a
// proxy, or from a server that is starting.
func (c *client) servesCSINodes(ctx context.Context) (bool, error) {
	resources, err := decode[metav1.APIResourceList](ctx, c.request("/apis", storageV1), smallTimeout)
	if apierrors.IsNotFound(err) {
		return false, c.confirmNoStorageV1(ctx)
	}
	if err == nil && (resources.GroupVersion != storageV1 || len(resources.APIResources) == 0) {
		err = errNoDiscovery
	}
	return slices.ContainsFunc(resources.APIResources, func(r metav1.APIResource) bool { return r.Name == "csinodes" }), err
}

func (c *client) confirmNoStorageV1(ctx context.Context) error {
	list, err := decode[metav1.APIGroupList](ctx, c.request("/apis"), smallTimeout)
	if err != nil {
		return err
	}
	listed := slices.ContainsFunc(list.Groups, func(group metav1.APIGroup) bool {
		return slices.ContainsFunc(group.Versions, func(v metav1.GroupVersionForDiscovery) bool { return v.GroupVersion == storageV1 })
	})
	if listed || len(list.Groups) == 0 {
		return errNoDiscovery
	}
	return nil
}
