package redact

import (
	"crypto/ed25519"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"math/big"
	"net/netip"
	"regexp"
	"strings"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/namemap"
	"github.com/k3repro/k3repro/internal/text/safetext"
)

// encodedDER matches a certificate as a node's captures hold it. It also matches a key.
var encodedDER = regexp.MustCompile(`^MI[GHI][A-Za-z0-9+/]{100,}=*`)

// certificateAt parses the certificate at the start of a text. For other DER data it returns only the length.
func certificateAt(text string) (*x509.Certificate, int) {
	if !strings.HasPrefix(text, "MI") {
		return nil, 0
	}
	encoded := encodedDER.FindString(text)
	der, _ := base64.StdEncoding.DecodeString(encoded) // What does not decode is no certificate below.
	certificate, _ := x509.ParseCertificate(der)
	return certificate, len(encoded)
}

func (r *redactor) learnCertificate(certificate *x509.Certificate) {
	r.learnText(certificate.Subject.CommonName)
	for _, name := range certificate.DNSNames {
		r.names.learn(namemap.Node, name)
	}
	for _, address := range certificate.IPAddresses {
		r.learnText(address.String())
	}
}

// reissue makes a certificate with the same dates and with aliases for its names. Its key is all zeros, so it is useful only
// for a diagnosis.
func (r *redactor) reissue(certificate *x509.Certificate) string {
	if certificate == nil {
		return safetext.Masked
	}
	reissued := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: r.text(certificate.Subject.CommonName)},
		NotBefore: certificate.NotBefore, NotAfter: certificate.NotAfter, DNSNames: lists.Map(certificate.DNSNames, r.text),
	}
	for _, address := range certificate.IPAddresses {
		if alias, err := netip.ParseAddr(r.text(address.String())); err == nil {
			reissued.IPAddresses = append(reissued.IPAddresses, alias.AsSlice())
		}
	}
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	der, err := x509.CreateCertificate(nil, reissued, reissued, key.Public(), key)
	if err != nil {
		return safetext.Masked
	}
	return base64.StdEncoding.EncodeToString(der)
}
