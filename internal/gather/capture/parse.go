package capture

import (
	"crypto/x509"
	"encoding/base64"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/gather/files/transcript"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/pkg/evidence"
)

type line = transcript.Line

// keptCounters are the few of the kernel's hundreds that tell why packets were lost.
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
	for _, l := range lines {
		host.Modules = append(host.Modules, path.Base(l.Text))
	}
}

// longNames are those that the kernel cuts to 15 characters.
var longNames = map[string]string{"systemd-network": "systemd-networkd", "systemd-resolve": "systemd-resolved"}

func readDaemons(host *evidence.Host, lines []line) {
	for _, l := range lines {
		name := l.Text
		if long, isCut := longNames[name]; isCut {
			name = long
		}
		if !slices.Contains(host.Daemons, name) {
			host.Daemons = append(host.Daemons, name)
		}
	}
}

func readCNIPlugins(host *evidence.Host, lines []line) {
	for _, l := range lines {
		host.CNIPlugins = append(host.CNIPlugins, l.Text)
	}
}

func readCNIConfigs(host *evidence.Host, lines []line) {
	for _, l := range lines {
		key, value, _ := strings.Cut(l.Text, " ")
		if key == "file" {
			host.CNIConfigs = append(host.CNIConfigs, evidence.CNIConfig{Source: l.Source, Path: value})
		}
		if len(host.CNIConfigs) == 0 {
			continue
		}
		switch config := &host.CNIConfigs[len(host.CNIConfigs)-1]; {
		case key == "type":
			config.Plugins = append(config.Plugins, value)
		case key == "name" && config.Name == "":
			config.Name = value
		case key == "cniVersion" && config.Version == "":
			config.Version = value
		}
	}
}

func readResolvers(host *evidence.Host, lines []line) {
	for _, l := range lines {
		key, values := l.Fields[0], l.Fields[1:]
		if key == "file" {
			host.Resolvers = append(host.Resolvers, evidence.Resolver{Source: l.Source, Path: strings.Join(values, " ")})
		}
		if len(host.Resolvers) == 0 || len(values) == 0 {
			continue
		}
		switch resolver := &host.Resolvers[len(host.Resolvers)-1]; key {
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
}

// readConfig reads the plain form that the script gives to config.yaml.
func readConfig(host *evidence.Host, lines []line) {
	key := ""
	for _, l := range lines {
		value, isItem := strings.CutPrefix(l.Text, "  - ")
		if l.Text[0] == '#' {
			continue
		} else if !isItem {
			key, value, _ = strings.Cut(l.Text, ":")
		}
		if value = strings.TrimSpace(value); value != "" {
			host.Config = append(host.Config, evidence.HostValue{Source: l.Source, Name: key, Value: safetext.Clean(value)})
		}
	}
}

func readCertificates(host *evidence.Host, lines []line) {
	for _, l := range lines {
		file, certificate := parseCertificate(l)
		if certificate == nil {
			continue
		}
		names := certificate.DNSNames
		for _, address := range certificate.IPAddresses {
			names = append(names, address.String())
		}
		host.Certificates = append(host.Certificates, evidence.Certificate{
			Source: l.Source, Path: file, NotBefore: certificate.NotBefore, NotAfter: certificate.NotAfter, Names: names,
		})
	}
}

// kubeletName gives the name of the Node from its kubelet's certificate. The host's name may differ.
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
