package stock

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"
	"sigs.k8s.io/yaml"

	"github.com/k3repro/k3repro/pkg/result"
)

const (
	requestLimit  = 15 * time.Second
	listsInFlight = 4
	// maxValueSize is the largest ConfigMap value that is compared line by line.
	maxValueSize = 16 << 10
)

// ignoredResources are written by controllers.
var ignoredResources = []string{
	"events", "events.events.k8s.io", "endpoints", "endpointslices.discovery.k8s.io", "leases.coordination.k8s.io",
	"replicasets.apps", "controllerrevisions.apps", "certificatesigningrequests.certificates.k8s.io",
	"csinodes.storage.k8s.io", "csistoragecapacities.storage.k8s.io", "volumeattachments.storage.k8s.io",
	"ipaddresses.networking.k8s.io", "addons.k3s.cattle.io", "etcdsnapshotfiles.k3s.cattle.io",
}

var (
	// autoCreatedObject matches the objects that Kubernetes, k3s and the lab's probes write and remove by themselves.
	autoCreatedObject = regexp.MustCompile(`^(` + strings.Join([]string{
		`ConfigMap [^/]+/kube-root-ca\.crt`,
		`ConfigMap kube-system/(extension-apiserver-authentication|kube-apiserver-legacy-.*)`,
		`ConfigMap kube-system/(k3s-etcd-snapshots|cluster-dns|chart-content-.*)`,
		`Secret kube-system/(.*\.node-password\.k3s|k3s-serving|chart-values-.*)`,
		`ServiceAccount ([^/]+/default|kube-system/(.*-controller|.*-garbage-collector|.*-publisher|.*-cleaner|svclb))`,
		`(Deployment|Service) k3repro/(pod|host)-.*`,
		`DaemonSet kube-system/svclb-.*`,
		`(Namespace |\w+ )k3repro-check-.*`,
	}, "|") + `)$`)
	// autoCreatedLabels mark further objects of that kind.
	autoCreatedLabels = []string{"k3repro.io/sweep", "kube-aggregator.kubernetes.io/automanaged"}
	// expendable matches objects that end by themselves, or whose loss the probes would show.
	expendable = regexp.MustCompile(`^((Node|Job|FlowSchema|PriorityLevelConfiguration|ServiceCIDR) |` +
		`Secret [^/]+/(bootstrap-token-|sh\.helm\.release\.))`)
	// bookkeeping matches the labels and annotations that components maintain. It includes the last applied configuration,
	// which would repeat a Secret's data.
	bookkeeping = regexp.MustCompile(`^(` + strings.Join([]string{
		`kubectl\.kubernetes\.io/last-applied-configuration`, `deployment\.kubernetes\.io/`, `deprecated\.daemonset\.`,
		`objectset\.rio\.cattle\.io/`, `(etcd\.)?k3s\.cattle\.io/`, `k3s\.io/`, `p2p\.k3s\.cattle\.io/`,
		`flannel\.alpha\.coreos\.com/(backend-|kube-subnet-manager|public-ip$|public-ipv6$)`,
		`(node\.alpha|alpha|pv|volumes?|volume\.beta)\.kubernetes\.io/`,
	}, "|") + `)`)
	// systemFolder matches the host paths that pods mount for other reasons than to keep data.
	systemFolder = regexp.MustCompile(`^/((bin|boot|dev|etc|lib|lib64|proc|run|sbin|sys|tmp|usr|opt/cni|` +
		`var/(run|log|tmp|lib/(cni|k3repro|kubelet|rancher)))(/|$)|(var(/lib)?)?$)`)
)

func (s Stock) readObjects(ctx context.Context, config *rest.Config) error {
	if config == nil {
		return errors.New("it does not answer")
	}
	config = rest.CopyConfig(config)
	config.Timeout, config.QPS = requestLimit, -1
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return err
	}
	defer utilnet.CloseIdleConnectionsFor(httpClient.Transport)
	discoverer, discoveryErr := discovery.NewDiscoveryClientForConfigAndClient(config, httpClient)
	client, clientErr := dynamic.NewForConfigAndClient(config, httpClient)
	if err := errors.Join(discoveryErr, clientErr); err != nil {
		return err
	}
	resources, err := s.discover(discoverer)
	if err != nil {
		return err
	}

	var mu sync.Mutex
	var lists errgroup.Group
	lists.SetLimit(listsInFlight)
	for _, resource := range resources {
		lists.Go(func() error {
			page := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				return client.Resource(resource).List(ctx, options)
			}
			err := pager.New(page).EachListItem(ctx, metav1.ListOptions{}, func(listed runtime.Object) error {
				mu.Lock()
				defer mu.Unlock()
				return s.addObject(listed.(*unstructured.Unstructured))
			})
			mu.Lock()
			defer mu.Unlock()
			return s.tolerateFailure(resource.Group, cmp.Or(context.Cause(ctx), err))
		})
	}
	return lists.Wait()
}

// discover returns the resources that can be deleted, and so can be lost.
func (s Stock) discover(client *discovery.DiscoveryClient) ([]schema.GroupVersionResource, error) {
	served, err := client.ServerPreferredResources()
	failures, isPartial := discovery.GroupDiscoveryFailedErrorGroups(err)
	if err != nil && !isPartial {
		return nil, err
	}
	for version, failure := range failures {
		if err := s.tolerateFailure(version.Group, failure); err != nil {
			return nil, err
		}
	}
	all, err := discovery.GroupVersionResources(discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "delete"}}, served))
	maps.DeleteFunc(all, func(resource schema.GroupVersionResource, _ struct{}) bool {
		return slices.Contains(ignoredResources, resource.GroupResource().String())
	})
	return slices.Collect(maps.Keys(all)), err
}

// tolerateFailure marks an API group as not read if it is served by a pod, which may be down. For a built-in group it returns
// the error.
func (s Stock) tolerateFailure(group string, err error) error {
	isKubernetesGroup := strings.HasSuffix(group, ".k8s.io") && !strings.Contains(group, "metrics")
	isBuiltIn := !strings.Contains(group, ".") || isKubernetesGroup
	if err == nil || isBuiltIn || errors.Is(err, context.Canceled) {
		return err
	}
	s.unreadGroups[group] = true
	return nil
}

// addPod records the labels of a pod that a network policy can isolate. It leaves out those that differ between two revisions.
func (s Stock) addPod(pod *unstructured.Unstructured) {
	phase, _, _ := unstructured.NestedString(pod.Object, "status", "phase")
	usesHostNetwork, _, _ := unstructured.NestedBool(pod.Object, "spec", "hostNetwork")
	hasEnded := phase == string(corev1.PodSucceeded) || phase == string(corev1.PodFailed) || pod.GetDeletionTimestamp() != nil
	if usesHostNetwork || hasEnded {
		return
	}
	labels := pod.GetLabels()
	for _, label := range []string{"pod-template-hash", "pod-template-generation", "controller-revision-hash"} {
		delete(labels, label)
	}
	s.Pods[pod.GetNamespace()] = append(s.Pods[pod.GetNamespace()], labels)
}

func (s Stock) addObject(object *unstructured.Unstructured) error {
	if object.GetKind() == "Pod" {
		s.addPod(object)
		return nil
	}
	name := object.GetKind() + " " + path.Join(object.GetNamespace(), object.GetName())
	labels, annotations := object.GetLabels(), object.GetAnnotations()
	hasAutoLabel := slices.ContainsFunc(autoCreatedLabels, func(label string) bool { return labels[label] != "" })
	isTerminating := object.GetDeletionTimestamp() != nil
	if hasAutoLabel || isTerminating || metav1.GetControllerOfNoCopy(object) != nil || autoCreatedObject.MatchString(name) {
		return nil
	}
	item := Item{Secret: object.GetKind() == "Secret", Object: Object{
		Group: object.GroupVersionKind().Group, Kind: object.GetKind(), Namespace: object.GetNamespace(), Name: object.GetName(),
		UID: object.GetUID(), Release: annotations["meta.helm.sh/release-name"], Written: object.GetCreationTimestamp().Time,
	}}
	isRecreatedAtStart := labels["kubernetes.io/bootstrapping"] != "" || annotations["objectset.rio.cattle.io/owner-name"] != ""
	item.Object.Expendable = isRecreatedAtStart || expendable.MatchString(name)
	for _, writer := range object.GetManagedFields() {
		if writer.Time != nil && writer.Time.After(item.Object.Written) {
			item.Object.Written = writer.Time.Time
		}
	}
	s.noteVolumes(object.Object["spec"])
	s.noteNodePorts(object)
	text, err := yaml.Marshal(declared(object, name))
	item.Text = string(text)
	s.Items[Key{result.ObjectChange, API, name}] = item
	return err
}

// declared returns the fields of an object that its owner sets. It modifies the object.
func declared(object *unstructured.Unstructured, name string) map[string]any {
	fields := object.Object
	if object.GetKind() == "Node" {
		fields["kubeletVersion"], _, _ = unstructured.NestedString(fields, "status", "nodeInfo", "kubeletVersion")
		dropHealthTaints(fields)
		unstructured.RemoveNestedField(fields, "spec", "podCIDRs")
	}
	if name == "ConfigMap kube-system/coredns" {
		unstructured.RemoveNestedField(fields, "data", "NodeHosts")
	}
	for field, values := range map[string]map[string]string{"labels": object.GetLabels(), "annotations": object.GetAnnotations()} {
		if maps.DeleteFunc(values, func(key, _ string) bool { return bookkeeping.MatchString(key) }); len(values) > 0 {
			fields[field] = values
		}
	}
	for _, field := range []string{"data", "binaryData"} {
		values, _ := fields[field].(map[string]any)
		for key, value := range values {
			if text, _ := value.(string); field == "binaryData" || len(text) > maxValueSize {
				values[key] = fingerprint([]byte(text))
			}
		}
	}
	// A controller fills in the rules of an aggregated role, and the claim of a volume.
	if fields["aggregationRule"] != nil {
		delete(fields, "rules")
	}
	unstructured.RemoveNestedField(fields, "spec", "claimRef")
	for _, field := range []string{"apiVersion", "kind", "metadata", "status"} {
		delete(fields, field)
	}
	return fields
}

func fingerprint(data []byte) string {
	return fmt.Sprintf("%d bytes, checksum %.4x", len(data), sha256.Sum256(data))
}

// dropHealthTaints removes the taints that Kubernetes sets for a node's conditions.
func dropHealthTaints(node map[string]any) {
	taints, _, _ := unstructured.NestedSlice(node, "spec", "taints")
	taints = slices.DeleteFunc(taints, func(taint any) bool {
		fields, _ := taint.(map[string]any)
		key, _ := fields["key"].(string)
		return strings.HasPrefix(key, "node.kubernetes.io/") || strings.HasPrefix(key, "node.cloudprovider.kubernetes.io/")
	})
	if unstructured.RemoveNestedField(node, "spec", "taints"); len(taints) > 0 {
		_ = unstructured.SetNestedSlice(node, taints, "spec", "taints") // This cannot fail, because they were read from the same field.
	}
}

// noteVolumes finds the hostPath and local volumes of a PersistentVolume or a pod template.
func (s Stock) noteVolumes(value any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			s.noteVolumes(item)
		}
	case map[string]any:
		for key, field := range value {
			s.noteVolumes(field)
			source, _ := field.(map[string]any)
			folder, _ := source["path"].(string)
			isOnNode := key == "hostPath" || key == "local"
			if folder = path.Clean(folder); isOnNode && path.IsAbs(folder) && !systemFolder.MatchString(folder) {
				s.volumes[folder] = true
			}
		}
	}
}

func (s Stock) noteNodePorts(object *unstructured.Unstructured) {
	if object.GetKind() != "Service" {
		return
	}
	ports, _, _ := unstructured.NestedSlice(object.Object, "spec", "ports")
	for _, port := range ports {
		fields, _ := port.(map[string]any)
		protocol, _ := fields["protocol"].(string)
		if number, isSet := fields["nodePort"].(int64); isSet {
			s.Ports[Port{API, strings.ToLower(protocol), int(number)}] = true
		}
	}
}
