package pki

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"
)

func newAuthority(t *testing.T, dir string) (*Authority, Key) {
	t.Helper()
	authority, err := LoadOrCreateAuthority(filepath.Join(dir, "ca"))
	require.NoError(t, err)
	key, err := LoadOrCreateKey(filepath.Join(dir, "leaf.key"))
	require.NoError(t, err)
	return authority, key
}

func verify(t *testing.T, authority, cert, key []byte, usage x509.ExtKeyUsage, host string) (*x509.Certificate, error) {
	t.Helper()
	pair, err := tls.X509KeyPair(cert, key)
	require.NoError(t, err)
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(authority))
	_, err = pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host, KeyUsages: []x509.ExtKeyUsage{usage}})
	return pair.Leaf, err
}

func TestAuthorityLastsAcrossStartsAndBelongsToOneCluster(t *testing.T) {
	dir := t.TempDir()
	first, _ := newAuthority(t, dir)
	restarted, key := newAuthority(t, dir)
	other, _ := newAuthority(t, t.TempDir())
	cert, err := restarted.SignClient(key.Public(), "user")
	require.NoError(t, err)

	_, err = verify(t, first.PEM, cert, key.PEM, x509.ExtKeyUsageClientAuth, "")
	require.NoError(t, err)
	_, err = verify(t, other.PEM, cert, key.PEM, x509.ExtKeyUsageClientAuth, "")
	require.Error(t, err)
	info, err := os.Stat(filepath.Join(dir, "ca.key"))
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode())
}

func TestServingCertificateIsForItsHostsOnly(t *testing.T) {
	authority, key := newAuthority(t, t.TempDir())
	cert, err := authority.SignServing(key.Public(), []string{"server-0", "0.0.0.0", "::1"})
	require.NoError(t, err)
	for host, valid := range map[string]bool{"server-0": true, "0.0.0.0": true, "::1": true, "server-1": false, "10.0.0.1": false} {
		_, err := verify(t, authority.PEM, cert, key.PEM, x509.ExtKeyUsageServerAuth, host)
		assert.Equal(t, valid, err == nil, host)
	}
	_, err = verify(t, authority.PEM, cert, key.PEM, x509.ExtKeyUsageClientAuth, "")
	assert.Error(t, err, "it must not work as a client's")
}

func TestKubeconfigCarriesTheIdentity(t *testing.T) {
	authority, key := newAuthority(t, t.TempDir())
	cert, err := authority.SignClient(key.Public(), "system:admin", "system:masters")
	require.NoError(t, err)
	kubeconfig, err := Kubeconfig("https://127.0.0.1:6443", authority.PEM, cert, key)
	require.NoError(t, err)
	rest, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	require.NoError(t, err)

	leaf, err := verify(t, rest.CAData, rest.CertData, rest.KeyData, x509.ExtKeyUsageClientAuth, "")
	require.NoError(t, err)
	assert.Equal(t, "CN=system:admin,O=system:masters", leaf.Subject.String())
	assert.Equal(t, "https://127.0.0.1:6443", rest.Host)
}

func TestDamagedKeyIsReportedAndKept(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ca.key")
	require.NoError(t, os.WriteFile(path, []byte("damaged"), 0o600))
	_, err := LoadOrCreateKey(path)
	require.ErrorContains(t, err, path)
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, "damaged", string(content))
}
