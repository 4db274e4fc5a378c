package join

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3repro/k3repro/offline/internal/config"
	"github.com/k3repro/k3repro/offline/internal/pki"
)

const token = "the-token"

type memorySecrets struct {
	sync.Mutex
	stored  map[string]*corev1.Secret
	outages int
}

func (m *memorySecrets) Create(_ context.Context, secret *corev1.Secret, _ metav1.CreateOptions) (*corev1.Secret, error) {
	m.Lock()
	defer m.Unlock()
	m.stored[secret.Name] = secret
	return secret, nil
}

func (m *memorySecrets) Get(_ context.Context, name string, _ metav1.GetOptions) (*corev1.Secret, error) {
	m.Lock()
	defer m.Unlock()
	if m.outages > 0 {
		m.outages--
		return nil, errors.New("the API is away")
	}
	if secret, found := m.stored[name]; found {
		return secret, nil
	}
	return nil, apierrors.NewNotFound(corev1.Resource("secrets"), name)
}

func (m *memorySecrets) Delete(_ context.Context, name string, _ metav1.DeleteOptions) error {
	m.Lock()
	defer m.Unlock()
	delete(m.stored, name)
	return nil
}

type fixture struct {
	server  Server
	address string
	key     pki.Key
	request Request
}

func serve(t *testing.T, outages int) fixture {
	t.Helper()
	authority, err := pki.LoadOrCreateAuthority(filepath.Join(t.TempDir(), "ca"))
	require.NoError(t, err)
	key, err := pki.LoadOrCreateKey(filepath.Join(t.TempDir(), "node.key"))
	require.NoError(t, err)
	publicKey, err := x509.MarshalPKIXPublicKey(key.Public())
	require.NoError(t, err)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)

	server := Server{
		Token: token, Authority: authority,
		Cluster:   config.Cluster{PodCIDRs: []netip.Prefix{netip.MustParsePrefix("10.42.0.0/22")}, FlannelBackend: "host-gw"},
		Passwords: Passwords{&memorySecrets{stored: map[string]*corev1.Secret{}, outages: outages}},
	}
	served := make(chan error)
	go func() { served <- server.Serve(t.Context(), listener) }()
	t.Cleanup(func() { assert.NoError(t, <-served) })
	return fixture{server, listener.Addr().String(), key, Request{
		Name: "agent-0", Password: "first", IPs: []netip.Addr{netip.MustParseAddr("172.18.0.3")}, PublicKey: publicKey,
	}}
}

func (f fixture) client(t *testing.T, token string) *Client {
	t.Helper()
	client, err := NewClient(f.address, token, new(net.Dialer).DialContext)
	require.NoError(t, err)
	return client
}

func TestJoinWaitsOutAnOutageAndGrantsTheNodesIdentities(t *testing.T) {
	f := serve(t, 2)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	grant, err := f.client(t, token).Join(ctx, f.request)
	require.NoError(t, err)

	leaf := func(cert []byte) *x509.Certificate {
		pair, err := tls.X509KeyPair(cert, f.key.PEM)
		require.NoError(t, err)
		return pair.Leaf
	}
	assert.Equal(t, f.server.Cluster, grant.Cluster)
	assert.Equal(t, f.server.Authority.PEM, grant.Authority)
	assert.Equal(t, "CN=system:node:agent-0,O=system:nodes", leaf(grant.KubeletClient).Subject.String())
	assert.Equal(t, "CN=system:kube-proxy", leaf(grant.KubeProxy).Subject.String())
	assert.Equal(t, "CN="+NetworkUser, leaf(grant.Network).Subject.String())
	assert.NoError(t, leaf(grant.KubeletServing).VerifyHostname("172.18.0.3"))
}

func TestEachEndChecksTheOthersToken(t *testing.T) {
	f := serve(t, 0)
	stranger := f.client(t, "another")
	_, err := stranger.ask(t.Context(), nodePath, f.request)
	require.ErrorContains(t, err, "the server holds a different token")

	right, err := tokenTLS(token)
	require.NoError(t, err)
	stranger.http.Transport.(*http.Transport).TLSClientConfig.RootCAs = right.RootCAs
	_, err = stranger.ask(t.Context(), nodePath, f.request)
	assert.Error(t, err, "trusting the server is not enough")
}

func TestNameKeepsItsPasswordUntilForgotten(t *testing.T) {
	f := serve(t, 0)
	client := f.client(t, token)
	for range 2 {
		_, err := client.ask(t.Context(), nodePath, f.request)
		require.NoError(t, err)
	}

	f.request.Password = "second"
	_, err := client.ask(t.Context(), nodePath, f.request)
	require.ErrorIs(t, err, errRefused)
	require.ErrorContains(t, err, "the name agent-0 is taken")

	require.NoError(t, f.server.Passwords.Forget(t.Context(), "agent-0"))
	_, err = client.ask(t.Context(), nodePath, f.request)
	assert.NoError(t, err)
}

func TestBadRequestsAreRefused(t *testing.T) {
	f := serve(t, 0)
	for want, spoil := range map[string]func(*Request){
		`node name "a/b"`:   func(r *Request) { r.Name = "a/b" },
		"password is empty": func(r *Request) { r.Password = "" },
		"public key":        func(r *Request) { r.PublicKey = nil },
	} {
		request := f.request
		spoil(&request)
		_, err := f.client(t, token).ask(t.Context(), nodePath, request)
		require.ErrorIs(t, err, errRefused)
		assert.ErrorContains(t, err, want)
	}
}

func TestNoServerJoinsOneWithoutEtcdMembers(t *testing.T) {
	_, err := serve(t, 0).client(t, token).ask(t.Context(), serverPath, Request{})
	require.ErrorIs(t, err, errRefused)
	assert.ErrorContains(t, err, "cluster-init")
}
