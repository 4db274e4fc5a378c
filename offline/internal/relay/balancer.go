package relay

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/connrotation"

	"github.com/k3repro/k3repro/offline/internal/layout"
	"github.com/k3repro/k3repro/offline/internal/modelled"
)

const (
	dialTimeout    = 2 * time.Second
	healthInterval = time.Second
)

// Balancer gives an agent one server at a time, and moves to another when that one stops answering.
type Balancer struct {
	configured, cacheFile string
	// connections are those to the active server.
	connections *connrotation.ConnectionTracker

	mu      sync.Mutex
	active  string
	learned []string
}

// cache lets an agent restart after the server that it was configured with has died.
type cache struct{ ServerAddresses []string }

// NewBalancer starts with the configured host:port, and the servers that an earlier run learned.
func NewBalancer(configured, cacheFile string) *Balancer {
	var earlier cache
	if data, err := os.ReadFile(cacheFile); err == nil {
		_ = json.Unmarshal(data, &earlier) // A damaged cache is learned anew.
	}
	return &Balancer{
		configured: configured, cacheFile: cacheFile, connections: connrotation.NewConnectionTracker(),
		active: configured, learned: earlier.ServerAddresses,
	}
}

// Learn replaces the list of servers. The configured one always stays.
func (b *Balancer) Learn(servers []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(servers) == 0 || slices.Equal(servers, b.learned) {
		return
	}
	b.learned = servers
	data, err := json.Marshal(cache{servers})
	if err := errors.Join(err, layout.WriteFile(b.cacheFile, data, 0o600)); err != nil {
		slog.Warn("Could not save the list of servers", "error", err)
	}
}

// candidates has the active server first.
func (b *Balancer) candidates() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	servers := []string{b.active}
	for _, server := range append(slices.Clone(b.learned), b.configured) {
		if !slices.Contains(servers, server) {
			servers = append(servers, server)
		}
	}
	return servers
}

// Dial connects to the first server that answers, whatever address is asked for.
func (b *Balancer) Dial(ctx context.Context, _, _ string) (net.Conn, error) {
	var failures error
	for _, server := range b.candidates() {
		conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", server)
		if err == nil {
			b.activate(server)
			return b.connections.Track(conn), nil
		}
		failures = errors.Join(failures, err)
	}
	return nil, failures
}

// activate ends the connections to the server before, which would hang if its power was cut.
func (b *Balancer) activate(server string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.active != server {
		modelled.Note("an agent's move to another server", "from", b.active, "to", server)
		b.active = server
		b.connections.CloseAll()
	}
}

// Serve passes the listener's connections on, until ctx ends.
func (b *Balancer) Serve(ctx context.Context, listener net.Listener) error {
	go wait.UntilWithContext(ctx, b.checkHealth, healthInterval)
	return serve(ctx, listener, func(client net.Conn) {
		server, err := b.Dial(ctx, "", "")
		if err != nil {
			_ = client.Close()
			return
		}
		pipe(client, server)
	})
}

func (b *Balancer) checkHealth(ctx context.Context) {
	if len(b.candidates()) == 1 {
		return
	}
	if conn, err := b.Dial(ctx, "", ""); err == nil {
		_ = conn.Close()
	}
}
