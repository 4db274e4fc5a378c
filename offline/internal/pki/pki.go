// Package pki makes a cluster's certificate authority, keys, certificates and kubeconfigs.
package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"time"

	"k8s.io/client-go/util/keyutil"

	"github.com/k3repro/k3repro/offline/internal/layout"
)

const (
	lifetime  = 10 * 365 * 24 * time.Hour
	clockSkew = time.Hour
)

// Key is a private key with its PEM form.
type Key struct {
	crypto.Signer
	PEM []byte
}

// LoadOrCreateKey returns the key at path, and makes one if there is none.
func LoadOrCreateKey(path string) (Key, error) {
	data, err := layout.ReadOrCreate(path, keyutil.MakeEllipticPrivateKeyPEM)
	if err != nil {
		return Key{}, err
	}
	key, err := keyutil.ParsePrivateKeyPEM(data)
	if err != nil {
		return Key{}, fmt.Errorf("%s: %w", path, err)
	}
	return Key{key.(crypto.Signer), data}, nil // Every kind of key that keyutil parses can sign.
}

// Authority signs every certificate of one cluster.
type Authority struct {
	PEM  []byte
	cert *x509.Certificate
	key  Key
}

// LoadOrCreateAuthority returns the authority kept in path.crt and path.key, and makes it at first boot.
func LoadOrCreateAuthority(path string) (*Authority, error) {
	key, err := LoadOrCreateKey(path + ".key")
	if err != nil {
		return nil, err
	}
	certPEM, err := layout.ReadOrCreate(path+".crt", func() ([]byte, error) {
		self := &x509.Certificate{
			Subject: pkix.Name{CommonName: "k3repro-offline-ca"},
			IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
		}
		return (&Authority{cert: self, key: key}).sign(self, key.Public())
	})
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(certPEM, key.PEM)
	if err != nil {
		return nil, fmt.Errorf("the certificate authority in %s.crt: %w", path, err)
	}
	return &Authority{PEM: certPEM, cert: pair.Leaf, key: key}, nil
}

// SignClient returns a PEM certificate with which the key's holder is the given Kubernetes user.
func (a *Authority) SignClient(key crypto.PublicKey, user string, groups ...string) ([]byte, error) {
	return a.sign(&x509.Certificate{
		Subject:     pkix.Name{CommonName: user, Organization: groups},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, key)
}

// SignServing returns a PEM certificate for a server with the given names and addresses.
func (a *Authority) SignServing(key crypto.PublicKey, hosts []string) ([]byte, error) {
	return a.signHosts(key, hosts, x509.ExtKeyUsageServerAuth)
}

// SignPeer returns a PEM certificate for a server that also calls others of its kind.
func (a *Authority) SignPeer(key crypto.PublicKey, hosts []string) ([]byte, error) {
	return a.signHosts(key, hosts, x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth)
}

func (a *Authority) signHosts(key crypto.PublicKey, hosts []string, usages ...x509.ExtKeyUsage) ([]byte, error) {
	if len(hosts) == 0 {
		return nil, errors.New("a serving certificate needs a host")
	}
	cert := &x509.Certificate{
		Subject:     pkix.Name{CommonName: hosts[0]},
		ExtKeyUsage: usages,
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			cert.IPAddresses = append(cert.IPAddresses, ip)
		} else {
			cert.DNSNames = append(cert.DNSNames, host)
		}
	}
	return a.sign(cert, key)
}

func (a *Authority) sign(cert *x509.Certificate, key crypto.PublicKey) ([]byte, error) {
	cert.NotBefore, cert.NotAfter = time.Now().Add(-clockSkew), time.Now().Add(lifetime)
	cert.KeyUsage |= x509.KeyUsageDigitalSignature
	der, err := x509.CreateCertificate(rand.Reader, cert, a.cert, key, a.key.Signer)
	if err != nil {
		return nil, fmt.Errorf("signing a certificate for %s: %w", cert.Subject.CommonName, err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), nil
}
