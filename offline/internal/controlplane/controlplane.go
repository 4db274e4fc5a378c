// Package controlplane starts etcd, the API server, the controller manager and the scheduler, and admits nodes.
package controlplane

import (
	"context"
	"log/slog"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	rbacv1 "k8s.io/client-go/applyconfigurations/rbac/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/k3repro/k3repro/offline/internal/config"
	"github.com/k3repro/k3repro/offline/internal/datastore"
	"github.com/k3repro/k3repro/offline/internal/join"
	"github.com/k3repro/k3repro/offline/internal/layout"
	"github.com/k3repro/k3repro/offline/internal/process"
	"github.com/k3repro/k3repro/offline/internal/relay"
)

const requestTimeout = 5 * time.Second

// Start adds the control plane to the group, and returns once nodes can join.
func Start(ctx context.Context, group *process.Group, cfg config.Config) error {
	if missing := cfg.ControlPlane.MissingAddOns; len(missing) > 0 {
		slog.Info("The offline image has no packaged add-ons, so these will not run", "addOns", strings.Join(missing, ","))
	}
	member, err := startStore(ctx, group, cfg)
	if err != nil {
		return err
	}
	authority, err := writeCredentials(cfg)
	if err != nil {
		return err
	}
	client, err := adminClient()
	if err != nil {
		return err
	}

	group.Start(apiServer(cfg))
	if err := waitUntilReady(ctx, client); err != nil {
		return err
	}
	electLeaders := member != nil
	group.Start(controllerManager(cfg, electLeaders))
	group.Start(scheduler(cfg, electLeaders))
	if err := process.Retry(ctx, "the nodes' role", func(ctx context.Context) error { return applyNetworkRole(ctx, client) }); err != nil {
		return err
	}

	offer, err := offerOf(member, cfg)
	if err != nil {
		return err
	}
	listener, err := relay.ListenInFront(ctx, layout.LocalAPI, join.PeerName)
	if err != nil {
		return err
	}
	passwords := join.Passwords{Secrets: client.CoreV1().Secrets(metav1.NamespaceSystem)}
	server := join.Server{Token: cfg.Token, Authority: authority, Cluster: cfg.Cluster, Passwords: passwords, Bootstrap: offer}
	group.Go(func(ctx context.Context) error { return server.Serve(ctx, listener) })
	go forgetDeletedNodes(ctx, client, passwords, member)
	go deployManifests(ctx, client, cfg)

	slog.Info("The control plane is ready; the line that k3d waits for is: k3s is up and running")
	return nil
}

func adminClient() (*kubernetes.Clientset, error) {
	rest, err := clientcmd.BuildConfigFromFlags("", layout.AdminKubeconfig)
	if err != nil {
		return nil, err
	}
	rest.QPS = -1
	rest.ContentType = runtime.ContentTypeProtobuf
	return kubernetes.NewForConfig(rest)
}

func waitUntilReady(ctx context.Context, client *kubernetes.Clientset) error {
	return process.Retry(ctx, "the API server", func(ctx context.Context) error {
		return client.RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Timeout(requestTimeout).Do(ctx).Error()
	})
}

func applyNetworkRole(ctx context.Context, client *kubernetes.Clientset) error {
	const rbacGroup = "rbac.authorization.k8s.io"
	options := metav1.ApplyOptions{FieldManager: "k3repro-launcher", Force: true}
	role := rbacv1.ClusterRole(join.NetworkUser).WithRules(
		rbacv1.PolicyRule().WithAPIGroups("").WithResources("nodes").WithVerbs("get", "list", "watch"),
		rbacv1.PolicyRule().WithAPIGroups("").WithResources("nodes/status").WithVerbs("patch"),
		rbacv1.PolicyRule().WithAPIGroups("", "networking.k8s.io").WithResources("pods", "namespaces", "networkpolicies").WithVerbs("list", "watch"),
		rbacv1.PolicyRule().WithAPIGroups("discovery.k8s.io").WithResources("endpointslices").WithVerbs("list", "watch"),
	)
	if _, err := client.RbacV1().ClusterRoles().Apply(ctx, role, options); err != nil {
		return err
	}
	binding := rbacv1.ClusterRoleBinding(join.NetworkUser).
		WithRoleRef(rbacv1.RoleRef().WithAPIGroup(rbacGroup).WithKind("ClusterRole").WithName(join.NetworkUser)).
		WithSubjects(rbacv1.Subject().WithAPIGroup(rbacGroup).WithKind("User").WithName(join.NetworkUser))
	_, err := client.RbacV1().ClusterRoleBindings().Apply(ctx, binding, options)
	return err
}

// forgetDeletedNodes drops the password of each, and the etcd member of a server.
func forgetDeletedNodes(ctx context.Context, client *kubernetes.Clientset, passwords join.Passwords, member *datastore.Member) {
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client.CoreV1().RESTClient(), "nodes", "", fields.Everything()),
		ObjectType:    &corev1.Node{},
		Handler: cache.ResourceEventHandlerFuncs{DeleteFunc: func(deleted any) {
			if missed, ok := deleted.(cache.DeletedFinalStateUnknown); ok {
				deleted = missed.Obj
			}
			node, ok := deleted.(*corev1.Node)
			if !ok {
				return
			}
			// These fail only at shutdown.
			_ = process.Retry(ctx, "the removal of a node password", func(ctx context.Context) error { return passwords.Forget(ctx, node.Name) })
			if name := node.Annotations[layout.EtcdNameAnnotation]; name != "" && member != nil {
				go func() { _ = member.Remove(ctx, name) }()
			}
		}},
	})
	informer.RunWithContext(ctx)
}
