package cluster

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"time"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/k3repro/k3repro/internal/lab/poll"
)

const (
	healthPause = time.Second
	healthLimit = 2 * time.Second
)

// Servers are the cluster's servers, stopped ones too.
func (c *Cluster) Servers() []*Machine {
	return slices.DeleteFunc(c.Machines(), func(m *Machine) bool { return m.Role != Server })
}

// AnsweringServer is the server that the API is reached through. While none answers, it is one that is up, if any is.
func (c *Cluster) AnsweringServer() *Machine {
	servers := c.Servers()
	if api := c.API(); api != nil {
		servers = slices.Insert(servers, 0, api.current.Load())
	}
	return servers[max(0, slices.IndexFunc(servers, (*Machine).Up))]
}

// watchServers moves off a server that still accepts connections but no longer serves, as one without a quorum does.
func (c *Cluster) watchServers(ctx context.Context) {
	poll.Every(ctx, healthPause, func() {
		if api := c.API(); api != nil {
			api.choose(ctx, nil)
		}
	})
}

// leave moves the API off a server that is about to go, as a careful operator does.
func (c *Cluster) leave(ctx context.Context, m *Machine) {
	if api := c.API(); api != nil && api.current.Load() == m {
		api.choose(ctx, m)
	}
}

// Reconnect closes the open connections, so that the next request makes a new one.
func (a *API) Reconnect() { a.connections.CloseAll() }

// choose stays with the current server while it is ready, else takes the first that is. It reports whether any was.
func (a *API) choose(ctx context.Context, except *Machine) bool {
	current := a.current.Load()
	others := slices.DeleteFunc(a.servers(), func(m *Machine) bool { return m == current })
	for _, server := range append([]*Machine{current}, others...) {
		if server == except || !server.Up() || a.ready(ctx, server, healthLimit) != nil {
			continue
		}
		if server != current && a.current.CompareAndSwap(current, server) {
			a.connections.CloseAll()
		}
		return true
	}
	return false
}

func (a *API) ready(ctx context.Context, server *Machine, limit time.Duration) error {
	client, err := a.clientOf(server)
	if err != nil {
		return err
	}
	return client.Get().AbsPath("/readyz").MaxRetries(0).Timeout(limit).Do(ctx).Error()
}

func (a *API) awaitReady(ctx context.Context, server *Machine, limit time.Duration) error {
	poll.Announce(ctx, "the API server of "+string(server.Name))
	if err := poll.Until(ctx, limit, func(ctx context.Context) error { return a.ready(ctx, server, requestLimit) }); err != nil {
		return fmt.Errorf("the API server of %s is not ready %w; its log ends:%s", server.Name, err, server.Log.Tail())
	}
	return nil
}

func (a *API) clientOf(server *Machine) (rest.Interface, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.direct[server] == nil {
		config := rest.CopyConfig(a.Config)
		config.WrapTransport = nil
		config.Dial = func(ctx context.Context, _, _ string) (net.Conn, error) { return a.dial(ctx, *server.published.Load()) }
		client, err := discovery.NewDiscoveryClientForConfig(config)
		if err != nil {
			return nil, err
		}
		a.direct[server] = client.RESTClient()
	}
	return a.direct[server], nil
}

// failover repeats a read that lost its connection, so that the API counts as up while any server answers.
type failover struct {
	api  *API
	next http.RoundTripper
}

func (f failover) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := f.next.RoundTrip(request)
	if err != nil && f.api.choose(request.Context(), nil) && request.Method == http.MethodGet {
		return f.next.RoundTrip(request)
	}
	return response, err
}

// WrappedRoundTripper lets client-go find the transport beneath.
func (f failover) WrappedRoundTripper() http.RoundTripper { return f.next }
