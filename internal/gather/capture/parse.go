package capture

import (
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"net"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/gather/files/transcript"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/pkg/evidence"
)

type line = transcript.Line

// keptCounters are the kernel's counters that show why packets were lost.
var keptCounters = []string{
	"IpInHdrErrors", "IpInAddrErrors", "IpOutNoRoutes", "IpFragFails", "TcpInCsumErrors", "TcpExtIPReversePathFilter",
	"UdpInDatagrams", "UdpNoPorts", "UdpInErrors", "UdpInCsumErrors",
}

// readCounters reads pairs of lines: the names of a protocol's counters, then their values.
func readCounters(host *evidence.Host, lines []line) {
	for i := 1; i < len(lines); i += 2 {
		names, values := lines[i-1].Fields, lines[i].Fields
		for j := 1; j < min(len(names), len(values)); j++ {
			if name := strings.TrimSuffix(names[0], ":") + names[j]; slices.Contains(keptCounters, name) {
				host.Counters = append(host.Counters, evidence.HostValue{Source: lines[i].Source, Name: name, Value: values[j]})
			}
		}
	}
}

func readKernel(host *evidence.Host, lines []line) {
	for _, l := range lines {
		host.Kernel = safetext.Clean(l.Fields[0])
	}
}

func readModules(host *evidence.Host, lines []line) {
	host.Modules = lists.Map(lines, func(l line) string { return path.Base(l.Text) })
}

// longNames restores the program names that the kernel cuts to 15 characters.
var longNames = map[string]string{"systemd-network": "systemd-networkd", "systemd-resolve": "systemd-resolved"}

func readDaemons(host *evidence.Host, lines []line) {
	host.Daemons = lists.Unique(lists.Map(lines, func(l line) string { return cmp.Or(longNames[l.Text], l.Text) }))
}

func readCNIPlugins(host *evidence.Host, lines []line) {
	host.CNIPlugins = lists.Map(lines, func(l line) string { return l.Text })
}

// record is a line of the form "KEYWORD NAME", and the lines after it.
type record struct {
	source evidence.Source
	name   string
	body   []line
}

func records(keyword string, lines []line) (all []record) {
	for _, l := range lines {
		if name, starts := strings.CutPrefix(l.Text, keyword+" "); starts {
			all = append(all, record{source: l.Source, name: safetext.Clean(name)})
		} else if last := len(all) - 1; last >= 0 {
			all[last].body = append(all[last].body, l)
		}
	}
	return all
}

func readCNIConfigs(host *evidence.Host, lines []line) {
	for _, file := range records("file", lines) {
		config := evidence.CNIConfig{Source: file.source, Path: file.name}
		for _, l := range file.body {
			switch key, value, _ := strings.Cut(l.Text, " "); key {
			case "type":
				config.Plugins = append(config.Plugins, value)
			case "name":
				config.Name = cmp.Or(config.Name, value)
			case "cniVersion":
				config.Version = cmp.Or(config.Version, value)
			}
		}
		host.CNIConfigs = append(host.CNIConfigs, config)
	}
}

func readResolvers(host *evidence.Host, lines []line) {
	for _, file := range records("file", lines) {
		resolver := evidence.Resolver{Source: file.source, Path: file.name}
		for _, l := range lists.Filter(file.body, hasValue) {
			switch values := l.Fields[1:]; l.Fields[0] {
			case "nameserver":
				if address, err := netip.ParseAddr(values[0]); err == nil {
					resolver.Nameservers = append(resolver.Nameservers, address)
				}
			case "search", "domain":
				resolver.Search = values
			case "options":
				resolver.Options = append(resolver.Options, values...)
			}
		}
		host.Resolvers = append(host.Resolvers, resolver)
	}
}

func hasValue(l line) bool { return len(l.Fields) > 1 }

// readConfig reads config.yaml as masked_config prints it.
func readConfig(host *evidence.Host, lines []line) {
	key := ""
	for _, l := range lines {
		if l.Text[0] == '#' {
			continue
		}
		value, isItem := strings.CutPrefix(l.Text, "  - ")
		if !isItem {
			key, value, _ = strings.Cut(l.Text, ":")
		}
		if value = strings.TrimSpace(value); value != "" {
			host.Config = append(host.Config, setting(l, key, value))
		}
	}
}

// setting separates a masked token from the hash that the script prints after it.
func setting(l line, name, value string) evidence.HostValue {
	value, hash, _ := strings.Cut(safetext.Clean(value), " ca=")
	return evidence.HostValue{Source: l.Source, Name: name, Value: value, CAHash: hash}
}

// hashDigits is how much of a CA's hash the script prints for a token.
const hashDigits = 12

// readServerCAs reads the output of sha256sum.
func readServerCAs(host *evidence.Host, lines []line) {
	for _, l := range lines {
		if hash, file, _ := strings.Cut(safetext.Clean(l.Text), "  "); len(hash) == hex.EncodedLen(sha256.Size) {
			host.ServerCAs = append(host.ServerCAs, evidence.HostValue{Source: l.Source, Name: file, CAHash: hash[:hashDigits]})
		}
	}
}

func readCertificates(host *evidence.Host, lines []line) {
	for _, l := range lines {
		file, certificate := parseCertificate(l)
		if certificate == nil {
			continue
		}
		names := slices.Concat(certificate.DNSNames, lists.Map(certificate.IPAddresses, net.IP.String))
		host.Certificates = append(host.Certificates, evidence.Certificate{
			Source: l.Source, Path: file, NotBefore: certificate.NotBefore, NotAfter: certificate.NotAfter, Names: names,
		})
	}
}

// kubeletName returns the Node's name from its kubelet's certificate. The host name may be different.
func kubeletName(lines []line) string {
	for _, l := range lines {
		if file, certificate := parseCertificate(l); certificate != nil && path.Base(file) == "client-kubelet.crt" {
			if name, isNode := strings.CutPrefix(certificate.Subject.CommonName, "system:node:"); isNode {
				return name
			}
		}
	}
	return ""
}

func parseCertificate(l line) (file string, certificate *x509.Certificate) {
	last := len(l.Fields) - 1
	if encoded, err := base64.StdEncoding.DecodeString(l.Fields[last]); err == nil {
		certificate, _ = x509.ParseCertificate(encoded)
	}
	return strings.Join(l.Fields[:last], " "), certificate
}
