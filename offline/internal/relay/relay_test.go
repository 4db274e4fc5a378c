package relay

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func says(text string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) })
}

func TestFrontSortsConnectionsByTheNameThatTheyAskFor(t *testing.T) {
	api := httptest.NewTLSServer(says("api"))
	defer api.Close()
	joins := httptest.NewUnstartedServer(says("join"))
	require.NoError(t, joins.Listener.Close())
	joins.Listener = newFront(t.Context(), listen(t), api.Listener.Addr().String(), "join.example.com")
	joins.StartTLS()
	defer joins.Close()

	trusted := api.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs
	for name, want := range map[string]string{"join.example.com": "join", "example.com": "api", "": "api"} {
		client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{ServerName: name, RootCAs: trusted}}}
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, joins.URL, nil)
		require.NoError(t, err)
		response, err := client.Do(request)
		require.NoError(t, err)
		answer, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Equal(t, want, string(answer), name)
	}
}

func TestBalancerStaysWithAServerUntilItFailsAndRemembersTheOthers(t *testing.T) {
	first, second := listen(t), listen(t)
	cacheFile := filepath.Join(t.TempDir(), "servers.json")
	dial := func(b *Balancer) net.Conn {
		conn, err := b.Dial(t.Context(), "", "")
		require.NoError(t, err)
		return conn
	}
	balancer := NewBalancer(first.Addr().String(), cacheFile)
	balancer.Learn([]string{second.Addr().String(), first.Addr().String()})
	held := dial(balancer)
	assert.Equal(t, first.Addr(), held.RemoteAddr())

	require.NoError(t, first.Close())
	balancer.checkHealth(t.Context())
	_, err := held.Write([]byte("x"))
	require.ErrorIs(t, err, net.ErrClosed)
	assert.Equal(t, second.Addr(), dial(balancer).RemoteAddr())
	assert.Equal(t, second.Addr(), dial(NewBalancer(first.Addr().String(), cacheFile)).RemoteAddr(), "after a restart")

	require.NoError(t, second.Close())
	_, err = balancer.Dial(t.Context(), "", "")
	assert.ErrorContains(t, err, first.Addr().String())
}
