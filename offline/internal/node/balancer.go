package node

import (
	"context"
	"net"
	"slices"
	"strconv"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/k3repro/k3repro/offline/internal/layout"
	"github.com/k3repro/k3repro/offline/internal/process"
	"github.com/k3repro/k3repro/offline/internal/relay"
)

// These are k3s's.
const (
	balancerAddress = "127.0.0.1:6444"
	balancerCache   = layout.AgentDir + "/etc/k3s-agent-load-balancer.json"
)

func startBalancer(ctx context.Context, group *process.Group, server string) (*relay.Balancer, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", balancerAddress)
	if err != nil {
		return nil, err
	}
	balancer := relay.NewBalancer(server, balancerCache)
	group.Go(func(ctx context.Context) error { return balancer.Serve(ctx, listener) })
	return balancer, nil
}

// followServers tells the balancer the endpoints of the Service "kubernetes".
func followServers(ctx context.Context, client kubernetes.Interface, balancer *relay.Balancer) {
	learn := func(object any) {
		if slice, ok := object.(*discoveryv1.EndpointSlice); ok {
			balancer.Learn(serversIn(slice))
		}
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client.DiscoveryV1().RESTClient(),
			"endpointslices", metav1.NamespaceDefault, fields.OneTermEqualSelector("metadata.name", "kubernetes")),
		ObjectType: &discoveryv1.EndpointSlice{},
		Handler:    cache.ResourceEventHandlerFuncs{AddFunc: learn, UpdateFunc: func(_, object any) { learn(object) }},
	})
	informer.RunWithContext(ctx)
}

func serversIn(slice *discoveryv1.EndpointSlice) []string {
	var servers []string
	for _, endpoint := range slice.Endpoints {
		for _, port := range slice.Ports {
			servers = append(servers, net.JoinHostPort(endpoint.Addresses[0], strconv.Itoa(int(*port.Port))))
		}
	}
	slices.Sort(servers)
	return servers
}
