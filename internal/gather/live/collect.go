package live

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/k3repro/k3repro/internal/gather/merge"
	"github.com/k3repro/k3repro/internal/gather/objects"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// Options adjust Collect.
type Options struct {
	// Logs select the pods whose logs are fetched.
	Logs []detector.Source
	// ReadLog receives those logs one at a time. Their lines have times, as with kubectl logs --timestamps.
	ReadLog func(ctx context.Context, name, node string, pod evidence.Ref, log io.Reader) error
	// logTimeout replaces defaultLogTimeout in tests.
	logTimeout time.Duration
}

type listing struct {
	resource
	// completes is the list that this one is part of, if any.
	completes evidence.List
}

var listings = []listing{
	{resource{"Node", "/api/v1", "nodes"}, evidence.NodeList},
	{resource{"Pod", "/api/v1", "pods"}, evidence.PodList},
	{resource{"Service", "/api/v1", "services"}, evidence.ServiceList},
	{resource{"Event", "/api/v1", "events"}, evidence.EventList},
	{deployments, evidence.WorkloadList},
	{daemonSets, evidence.WorkloadList},
	{statefulSets, evidence.WorkloadList},
	{resource{"ReplicaSet", "/apis/apps/v1", "replicasets"}, evidence.WorkloadList},
	{resource: resource{"PersistentVolume", "/api/v1", "persistentvolumes"}},
}

// configMaps are fetched by name, so that the role need not open all the others.
var configMaps = []struct{ namespace, name string }{
	{"kube-system", "kubeadm-config"},
	{"kube-system", "kube-proxy"},
	{"kube-flannel", "kube-flannel-cfg"},
	{"kube-system", "kube-flannel-cfg"},
	{"kube-system", "canal-config"},
	{"kube-system", "rke2-canal-config"},
}

// part is what one concurrent request adds to the evidence.
type part struct {
	evidence.Evidence
	logPods []logPod
	// refusal is why a list was not read to its end.
	refusal error
}

// Collect reads a cluster once. A request that the server refuses becomes a Gap. It fails if the server cannot be reached,
// stops answering, or refuses the lists of nodes, pods and events.
func Collect(ctx context.Context, config *rest.Config, options Options) (*evidence.Evidence, error) {
	c, err := newClient(config)
	if err != nil {
		return nil, err
	}
	defer c.close()

	// The time is that of the start, so that a slow collection never makes a new object look stuck.
	ev := &evidence.Evidence{
		CollectedAt: time.Now().UTC(),
		Inputs:      []evidence.Input{{Name: "cluster at " + c.host(), Formats: []string{"Kubernetes API"}}},
	}
	logPods, err := c.readObjects(ctx, ev, options.Logs)
	if err != nil {
		return nil, fmt.Errorf("API server %s: %w", c.host(), err)
	}
	c.readLogs(ctx, ev, logPods, options)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return ev, nil
}

func (c *client) readObjects(ctx context.Context, ev *evidence.Evidence, logs []detector.Source) ([]logPod, error) {
	if err := c.readVersion(ctx, ev); err != nil {
		return nil, err
	}
	parts := make([]part, len(listings))
	var settings, apis part
	group, ctx := errgroup.WithContext(ctx)
	for i, l := range listings {
		group.Go(func() error { return c.readList(ctx, l.resource, logs, &parts[i]) })
	}
	group.Go(func() error { return c.readConfigMaps(ctx, &settings.Evidence) })
	group.Go(func() error { return c.readCSINodeAPI(ctx, &apis.Evidence) })
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if err := requireMainList(parts); err != nil {
		return nil, err
	}

	var logPods []logPod
	merged := merge.New()
	merged.Add(ev)
	for _, p := range append(parts, settings, apis) {
		merged.Add(&p.Evidence)
		logPods = append(logPods, p.logPods...)
	}
	*ev = *merged.Evidence()
	ev.Complete = complete(parts)
	return logPods, nil
}

// requireMainList fails if none of nodes, pods and events could be listed. The other lists cannot show a fault by
// themselves, so "nothing found" would mislead.
func requireMainList(parts []part) error {
	var failure error
	for i, l := range listings {
		if !slices.Contains([]evidence.List{evidence.NodeList, evidence.PodList, evidence.EventList}, l.completes) {
			continue
		}
		if parts[i].refusal == nil {
			return nil
		}
		if failure == nil || apierrors.IsForbidden(failure) {
			failure = parts[i].refusal
		}
	}
	if apierrors.IsForbidden(failure) {
		return fmt.Errorf("this account may not list nodes, pods or events (deploy/rbac.yaml has the role): %w", failure)
	}
	return failure
}

// complete returns the lists whose parts were all read without a gap.
func complete(parts []part) []evidence.List {
	whole := lists.Unique(lists.Map(listings, func(l listing) evidence.List { return l.completes }))
	for i, l := range listings {
		if l.completes == "" || len(parts[i].Gaps) > 0 {
			whole = lists.Filter(whole, func(list evidence.List) bool { return list != l.completes })
		}
	}
	return whole
}

func (c *client) readList(ctx context.Context, r resource, logs []detector.Source, into *part) error {
	var unreadable error
	begin := func() { *into, unreadable = part{}, nil }
	_, err := c.list(ctx, r, begin, func(item []byte) {
		if _, err := objects.Add(&into.Evidence, evidence.Source{Name: r.name}, r.kind, item); err != nil {
			unreadable = err
		} else if r.kind == "Pod" && len(into.Pods) > 0 {
			if pod, wanted := newLogPod(into.Pods[len(into.Pods)-1], item, logs); wanted {
				into.logPods = append(into.logPods, pod)
			}
		}
	})
	switch {
	case refused(err):
		into.refusal = err
		into.AddGap(r.name, reason(err))
	case err != nil:
		return err
	case unreadable != nil:
		into.AddGap("some "+r.name, reason(unreadable))
	}
	return nil
}

func (c *client) readConfigMaps(ctx context.Context, ev *evidence.Evidence) error {
	var missed gapList
	for _, m := range configMaps {
		request := c.request("/api/v1").Namespace(m.namespace).Resource("configmaps").Name(m.name)
		name := m.namespace + "/" + m.name
		object, err := decode[json.RawMessage](ctx, request, smallTimeout)
		if err != nil && !refused(err) {
			return err
		}
		if err == nil {
			_, err = objects.Add(ev, evidence.Source{Name: "configmaps/" + name}, "ConfigMap", object)
		}
		if err != nil && !apierrors.IsNotFound(err) {
			missed.add(name, reason(err))
		}
	}
	ev.Gaps = append(ev.Gaps, missed.gaps("ConfigMaps")...)
	return nil
}

// gapList has a Gap for each object that was not read.
type gapList []evidence.Gap

func (g *gapList) add(name, reason string) { *g = append(*g, evidence.Gap{What: name, Reason: reason}) }

// gaps returns one Gap for each reason.
func (g gapList) gaps(noun string) []evidence.Gap {
	const named = 3
	groups := lists.GroupBy(lists.Unique(g), func(gap evidence.Gap) string { return gap.Reason })
	return lists.Map(groups, func(same []evidence.Gap) evidence.Gap {
		names := lists.Map(same, func(gap evidence.Gap) string { return gap.What })
		return evidence.Gap{What: noun + " " + say.ListUpTo(named, names), Reason: same[0].Reason}
	})
}
