package connection

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"

	"github.com/k3repro/k3repro/internal/sweep"
)

// api holds the objects that a path needs. It only lists, and reads no Secret.
type api struct {
	client   kubernetes.Interface
	services []corev1.Service
	nodes    []corev1.Node
	// namespaces is nil if they cannot be listed.
	namespaces map[string]corev1.Namespace
	// policies and unreadPolicies are by namespace.
	policies       map[string][]networkingv1.NetworkPolicy
	unreadPolicies map[string]error
	// nameServer is a pod of the cluster's DNS, if one was found.
	nameServer *corev1.Pod
}

// list reads in pages, so that a large cluster's API server is not asked for much at once.
func list[Item any, List runtime.Object](
	ctx context.Context, what string, options metav1.ListOptions, page func(context.Context, metav1.ListOptions) (List, error),
) (items []Item, err error) {
	err = sweep.EachListed(ctx, options, page, func(object runtime.Object) { items = append(items, *any(object).(*Item)) })
	if err != nil {
		return nil, fmt.Errorf("listing %s: %w", what, err)
	}
	return items, nil
}

func readAPI(ctx context.Context, client kubernetes.Interface) (*api, error) {
	a := &api{client: client, policies: map[string][]networkingv1.NetworkPolicy{}, unreadPolicies: map[string]error{}}
	core, all := client.CoreV1(), metav1.ListOptions{}
	var err error
	if a.services, err = list[corev1.Service](ctx, "Services", all, core.Services("").List); err != nil {
		return nil, err
	}
	if a.nodes, err = list[corev1.Node](ctx, "nodes", all, core.Nodes().List); err != nil {
		return nil, err
	}
	// The next two lists are optional. If one fails, the hops that need it are reported as not checked.
	if namespaces, err := list[corev1.Namespace](ctx, "namespaces", all, core.Namespaces().List); err == nil {
		a.namespaces = map[string]corev1.Namespace{}
		for _, namespace := range namespaces {
			a.namespaces[namespace.Name] = namespace
		}
	}
	if servers, _ := a.pods(ctx, metav1.NamespaceSystem, metav1.ListOptions{LabelSelector: "k8s-app=kube-dns"}); len(servers) > 0 {
		a.nameServer = &servers[0]
		a.readPolicies(ctx, metav1.NamespaceSystem)
	}
	return a, nil
}

// pods leaves out the pods that have ended, because other pods may have their addresses now.
func (a *api) pods(ctx context.Context, namespace string, options metav1.ListOptions) ([]corev1.Pod, error) {
	pods, err := list[corev1.Pod](ctx, "pods", options, a.client.CoreV1().Pods(namespace).List)
	return slices.DeleteFunc(pods, func(pod corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	}), err
}

func (a *api) readPolicies(ctx context.Context, namespace string) {
	if _, isRead := a.policies[namespace]; !isRead {
		page, all := a.client.NetworkingV1().NetworkPolicies(namespace).List, metav1.ListOptions{}
		a.policies[namespace], a.unreadPolicies[namespace] = list[networkingv1.NetworkPolicy](ctx, "NetworkPolicies", all, page)
	}
}

func (a *api) nodeAt(address string) string {
	for _, node := range a.nodes {
		if slices.ContainsFunc(node.Status.Addresses, func(own corev1.NodeAddress) bool { return own.Address == address }) {
			return node.Name
		}
	}
	return ""
}
