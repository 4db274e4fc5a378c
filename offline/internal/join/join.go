// Package join is how a node gets its certificates and the cluster's settings from the server, once at each start.
package join

import (
	"crypto/ed25519"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"math/big"
	"net/netip"
	"time"

	"github.com/k3repro/k3repro/offline/internal/config"
)

// NetworkUser is the Kubernetes user of flannel and of the launcher on every node.
// A kubelet's own identity may not list other nodes.
const NetworkUser = "k3repro:node-network"

// PeerName is the name that a joining node asks for in TLS, which tells it from a client of the API.
const PeerName = "join.k3repro.invalid"

const (
	nodePath       = "/v1/join"
	serverPath     = "/v1/bootstrap"
	maxBodyBytes   = 64 << 10
	keyIterations  = 4096
	requestTimeout = 10 * time.Second
)

// Request is what a node says of itself.
type Request struct {
	Name      string       `json:"name"`
	Password  string       `json:"password"`
	IPs       []netip.Addr `json:"ips"`
	PublicKey []byte       `json:"publicKey"` // PKIX, DER
}

// Grant is the server's answer. The certificates are PEM, and all are for the request's key.
type Grant struct {
	Cluster        config.Cluster `json:"cluster"`
	Authority      []byte         `json:"authority"`
	KubeletClient  []byte         `json:"kubeletClient"`
	KubeletServing []byte         `json:"kubeletServing"`
	KubeProxy      []byte         `json:"kubeProxy"`
	Network        []byte         `json:"network"`
}

// Bootstrap is what a server needs to join the others.
type Bootstrap struct {
	Cluster config.Cluster `json:"cluster"`
	EtcdURL string         `json:"etcdURL"`
	// Files are the cluster's keys, by path.
	Files map[string][]byte `json:"files"`
}

// tokenTLS derives one self-signed certificate from the token. Both ends present it and trust nothing else,
// so each proves that it holds the token, and the token itself is never sent.
func tokenTLS(token string) (*tls.Config, error) {
	seed, err := pbkdf2.Key(sha256.New, token, []byte(PeerName), keyIterations, ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	key := ed25519.NewKeyFromSeed(seed)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1),
		Subject:      pkix.Name{CommonName: PeerName},
		DNSNames:     []string{PeerName},
		NotBefore:    time.Unix(0, 0),
		NotAfter:     time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC),
		ExtKeyUsage:  []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	trusted := x509.NewCertPool()
	trusted.AddCert(cert)
	return &tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}},
		ServerName:   PeerName,
		RootCAs:      trusted,
		ClientCAs:    trusted,
		ClientAuth:   tls.RequireAndVerifyClientCert,
	}, nil
}
