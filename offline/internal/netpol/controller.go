// Package netpol models the network policy controller that k3s embeds, its fork of kube-router 2.5, for IPv4.
// It writes that controller's chains, sets and marks. It logs no refused packets, and leaves other chains' counters alone.
package netpol

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"os/exec"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/k3repro/k3repro/offline/internal/modelled"
	"github.com/k3repro/k3repro/offline/internal/process"
)

const (
	syncPeriod, retryPeriod = 5 * time.Minute, 5 * time.Second
	// restAfterSync lets one sync serve a burst of changes.
	restAfterSync = 100 * time.Millisecond
)

// Run keeps a node's rules until ctx ends, and leaves them in place then, as k3s does.
func Run(ctx context.Context, client kubernetes.Interface, node string, services netip.Prefix) {
	changed := make(chan struct{}, 1)
	core := client.CoreV1().RESTClient()
	pods := follow(ctx, core, "pods", changed, func(old, now *corev1.Pod) bool {
		hasRules := old.Status.PodIP+now.Status.PodIP != "" && !now.Spec.HostNetwork
		return hasRules && (old.Status.Phase != now.Status.Phase || old.Status.PodIP != now.Status.PodIP || !maps.Equal(old.Labels, now.Labels))
	})
	namespaces := follow(ctx, core, "namespaces", changed, func(old, now *corev1.Namespace) bool { return !maps.Equal(old.Labels, now.Labels) })
	policies := follow(ctx, client.NetworkingV1().RESTClient(), "networkpolicies", changed, func(old, now *networkingv1.NetworkPolicy) bool {
		return old.Generation != now.Generation
	})
	noted := map[string]bool{}
	for ctx.Err() == nil {
		wanted := render(cluster{pods: pods(), namespaces: namespaces(), policies: policies()}, node, services)
		next := syncPeriod
		if err := load(ctx, wanted); err != nil && ctx.Err() == nil {
			slog.Error("The model of network policy could not load its rules", "error", err)
			next = retryPeriod
		}
		for mechanism := range wanted.decides {
			if !noted[mechanism] {
				noted[mechanism] = true
				modelled.Note(mechanism)
			}
		}
		time.Sleep(restAfterSync)
		select {
		case <-ctx.Done():
		case <-changed:
		case <-time.After(next):
		}
	}
}

// follow watches one kind. The function that it returns waits for the first list, and gives the present objects.
func follow[T any, P interface {
	*T
	runtime.Object
}](ctx context.Context, client cache.Getter, resource string, changed chan<- struct{}, matters func(old, now P) bool) func() []P {
	signal := func(any) {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	update := func(old, now any) {
		if matters(old.(P), now.(P)) {
			signal(now)
		}
	}
	add := func(object any) { update(P(new(T)), object) }
	source := cache.NewListWatchFromClient(client, resource, metav1.NamespaceAll, fields.Everything())
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc:  untilAnswered[runtime.Object](source.ListWithContext),
			WatchFuncWithContext: untilAnswered[watch.Interface](source.WatchWithContext),
		},
		ObjectType: P(new(T)),
		Handler:    cache.ResourceEventHandlerFuncs{AddFunc: add, UpdateFunc: update, DeleteFunc: signal},
	})
	go informer.RunWithContext(ctx)
	return func() (objects []P) {
		cache.WaitForCacheSync(ctx.Done(), informer.HasSynced)
		for _, object := range store.List() {
			objects = append(objects, object.(P))
		}
		return objects
	}
}

// untilAnswered keeps an informer from backing off for half a minute while a server restarts.
func untilAnswered[T any](call func(context.Context, metav1.ListOptions) (T, error)) func(context.Context, metav1.ListOptions) (T, error) {
	return func(ctx context.Context, options metav1.ListOptions) (result T, err error) {
		_ = process.Retry(ctx, "the API, for network policy", func(ctx context.Context) error { // It leaves the last error in err.
			result, err = call(ctx, options)
			if _, answered := errors.AsType[*apierrors.StatusError](err); answered && !apierrors.IsForbidden(err) {
				return nil
			}
			return err
		})
		return result, err
	}
}

// load changes the filter table in one transaction. A set is named after its members, so it never has to change.
func load(ctx context.Context, wanted *ruleset) error {
	saved, err := run(ctx, "", "iptables-save", "-t", "filter")
	if err != nil {
		return err
	}
	update := wanted.updateOf(saved)
	if update.createSets != "" {
		if _, err := run(ctx, update.createSets, "ipset", "restore", "-exist"); err != nil {
			return err
		}
	}
	if _, err = run(ctx, update.rules, "iptables-restore", "--wait", "--noflush"); err == nil && update.destroySets != "" {
		// The kernel may hold a set for a moment after its last rule has gone. One that stays is unused.
		_, _ = run(ctx, update.destroySets, "ipset", "restore", "-exist")
	}
	return err
}

func run(ctx context.Context, input, program string, args ...string) (string, error) {
	var complaint strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &complaint
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", program, err, strings.TrimSpace(complaint.String()))
	}
	return string(output), nil
}
