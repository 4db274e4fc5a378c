package datastore

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/netip"

	"github.com/k3repro/k3repro/offline/internal/layout"
	"github.com/k3repro/k3repro/offline/internal/pki"
)

// These are k3s's paths, so that the etcdctl commands of its documentation work.
const (
	tlsDir = layout.ServerDir + "/tls/etcd"
	// AuthorityPath lacks the endings .crt and .key.
	AuthorityPath = tlsDir + "/server-ca"
	authorityCert = AuthorityPath + ".crt"
	memberCert    = tlsDir + "/server-client.crt"
	memberKey     = tlsDir + "/server-client.key"
	clientCert    = tlsDir + "/client.crt"
	clientKey     = tlsDir + "/client.key"
)

// writeCredentials signs anew at each start, and returns what the launcher's own client needs.
func writeCredentials(address netip.Addr) (*tls.Config, error) {
	authority, authorityErr := pki.LoadOrCreateAuthority(AuthorityPath)
	member, memberErr := pki.LoadOrCreateKey(memberKey)
	client, clientErr := pki.LoadOrCreateKey(clientKey)
	if err := errors.Join(authorityErr, memberErr, clientErr); err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	files[memberCert], memberErr = authority.SignPeer(member.Public(), []string{"localhost", "127.0.0.1", address.String()})
	files[clientCert], clientErr = authority.SignClient(client.Public(), "etcd-client")
	pair, pairErr := tls.X509KeyPair(files[clientCert], client.PEM)
	if err := errors.Join(memberErr, clientErr, pairErr); err != nil {
		return nil, err
	}
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(authority.PEM)
	return &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: trusted, Certificates: []tls.Certificate{pair}}, layout.WritePrivate(files)
}
