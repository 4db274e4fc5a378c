// Package config reads the k3s flags, environment and config files that the launcher supports, and refuses the rest.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/k3repro/k3repro/offline/internal/layout"
)

// Role is the k3s subcommand.
type Role string

// The roles.
const (
	Server Role = "server"
	Agent  Role = "agent"
)

// Config is everything that one start of the launcher was told.
type Config struct {
	Role  Role
	Token string
	// Server is the host:port of the server to join. On a server it may be empty.
	Server       string
	Node         Node
	Cluster      Cluster      // servers only
	ControlPlane ControlPlane // servers only
}

// Node holds the settings of any node.
type Node struct {
	Name                       string
	IPs, ExternalIPs           []netip.Addr
	Labels, Taints             []string
	FlannelIface, PauseImage   string
	ResolvConf                 string
	KubeletArgs, KubeProxyArgs []string
	// Args is the command line with the config files spliced in and secrets masked.
	Args []string
}

// Cluster holds the settings that a server hands to each node at its start. IPv4 comes first in every list.
type Cluster struct {
	PodCIDRs             []netip.Prefix `json:"podCIDRs"`
	ServiceCIDRs         []netip.Prefix `json:"serviceCIDRs"`
	DNS                  []netip.Addr   `json:"dns"`
	Domain               string         `json:"domain"`
	FlannelBackend       string         `json:"flannelBackend"`
	DisableKubeProxy     bool           `json:"disableKubeProxy"`
	DisableNetworkPolicy bool           `json:"disableNetworkPolicy"`
}

// Differences are the keys in which two servers disagree, of those that k3s wants alike when one joins the other.
func (c Cluster) Differences(other Cluster) (keys []string) {
	for key, same := range map[string]bool{
		"cluster-cidr":    slices.Equal(c.PodCIDRs, other.PodCIDRs),
		"service-cidr":    slices.Equal(c.ServiceCIDRs, other.ServiceCIDRs),
		"cluster-dns":     slices.Equal(c.DNS, other.DNS),
		"cluster-domain":  c.Domain == other.Domain,
		"flannel-backend": c.FlannelBackend == other.FlannelBackend,

		"disable-network-policy": c.DisableNetworkPolicy == other.DisableNetworkPolicy,
	} {
		if !same {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// ControlPlane holds the settings that stay on the server.
type ControlPlane struct {
	DisableAgent, ClusterInit, ClusterReset             bool
	EtcdArgs                                            []string
	TLSSANs                                             []string
	APIServerArgs, ControllerManagerArgs, SchedulerArgs []string
	KubeconfigOutput                                    string
	KubeconfigMode                                      os.FileMode
	// MissingAddOns are those that k3s would run with these settings. The launcher has none.
	MissingAddOns []string
}

// Load combines the environment, the config files and the flags, in rising precedence.
func Load(role Role, args []string, getenv func(string) string) (Config, error) {
	flags, err := parseFlags(role, args)
	if err != nil {
		return Config{}, err
	}
	files, err := readFiles(role, flags.last("config", cmp.Or(getenv("K3S_CONFIG_FILE"), layout.ConfigFile)))
	if err != nil {
		return Config{}, err
	}
	given := slices.Concat(files, flags)
	all := slices.Concat(fromEnv(getenv), given)

	config := Config{Role: role, Token: all.last("token", "")}
	var urlErr, nodeErr, roleErr error
	config.Server, urlErr = serverAddress(role, all.last("server", ""))
	config.Node, nodeErr = nodeFrom(all)
	config.Node.Args = given.nodeArgs(role)
	if role == Server {
		config.Cluster, config.ControlPlane, roleErr = serverFrom(all)
	} else if config.Token == "" {
		roleErr = errors.New("an agent needs token or K3S_TOKEN")
	}
	return config, errors.Join(urlErr, nodeErr, roleErr)
}

func serverAddress(role Role, text string) (string, error) {
	if role == Server && text == "" {
		return "", nil
	}
	parsed, err := url.Parse(text)
	if err != nil || parsed.Scheme != "https" || parsed.Hostname() == "" {
		return "", fmt.Errorf("joining needs an https URL in server or K3S_URL, not %q", text)
	}
	return net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), "443")), nil
}

func nodeFrom(s settings) (Node, error) {
	hostname, hostErr := os.Hostname()
	ips, ipErr := parseEach(s, "node-ip", netip.ParseAddr)
	externalIPs, externalErr := parseEach(s, "node-external-ip", netip.ParseAddr)
	return Node{
		Name:          strings.ToLower(s.last("node-name", hostname)),
		IPs:           ips,
		ExternalIPs:   externalIPs,
		Labels:        s.all("node-label"),
		Taints:        s.all("node-taint"),
		FlannelIface:  s.last("flannel-iface", ""),
		PauseImage:    s.last("pause-image", "rancher/mirrored-pause:3.6"),
		ResolvConf:    s.last("resolv-conf", ""),
		KubeletArgs:   s.all("kubelet-arg"),
		KubeProxyArgs: s.all("kube-proxy-arg"),
	}, errors.Join(hostErr, ipErr, externalErr)
}

func serverFrom(s settings) (Cluster, ControlPlane, error) {
	on, switchErr := s.switches()
	cluster, clusterErr := clusterFrom(s)
	cluster.DisableKubeProxy, cluster.DisableNetworkPolicy = on["disable-kube-proxy"], on["disable-network-policy"]

	modeText := s.last("write-kubeconfig-mode", "600")
	mode, modeErr := strconv.ParseUint(modeText, 8, 9)
	if modeErr != nil {
		modeErr = fmt.Errorf("write-kubeconfig-mode: %q is not an octal file mode", modeText)
	}

	addOns := []string{
		"coredns", "servicelb", "traefik", "local-storage", "metrics-server", "helm-controller", "cloud-controller",
	}
	return cluster, ControlPlane{
		DisableAgent:          on["disable-agent"],
		ClusterInit:           on["cluster-init"],
		ClusterReset:          on["cluster-reset"],
		EtcdArgs:              s.all("etcd-arg"),
		TLSSANs:               s.all("tls-san"),
		APIServerArgs:         s.all("kube-apiserver-arg"),
		ControllerManagerArgs: s.all("kube-controller-manager-arg"),
		SchedulerArgs:         s.all("kube-scheduler-arg"),
		KubeconfigOutput:      s.last("write-kubeconfig", ""),
		KubeconfigMode:        os.FileMode(mode),
		MissingAddOns: slices.DeleteFunc(addOns, func(name string) bool {
			return on["disable-"+name] || slices.Contains(s.all("disable"), name)
		}),
	}, errors.Join(switchErr, clusterErr, modeErr)
}

func clusterFrom(s settings) (Cluster, error) {
	pods, podErr := ranges(s, "cluster-cidr", "10.42.0.0/16")
	services, serviceErr := ranges(s, "service-cidr", "10.43.0.0/16")
	dns, dnsErr := parseEach(s, "cluster-dns", netip.ParseAddr)
	var backendErr error
	backend := s.last("flannel-backend", "vxlan")
	if !slices.Contains(FlannelBackends, backend) {
		backendErr = fmt.Errorf("flannel-backend: the offline launcher has %s, not %q", strings.Join(FlannelBackends, " and "), backend)
	}
	if err := errors.Join(podErr, serviceErr, dnsErr, backendErr); err != nil {
		return Cluster{}, err
	}

	if dns == nil {
		tenth := services[0].Addr()
		for range 10 {
			tenth = tenth.Next()
		}
		dns = []netip.Addr{tenth}
	}
	return Cluster{
		PodCIDRs: pods, ServiceCIDRs: services, DNS: dns,
		Domain: s.last("cluster-domain", "cluster.local"), FlannelBackend: backend,
	}, nil
}

func ranges(s settings, name, fallback string) ([]netip.Prefix, error) {
	prefixes, err := parseEach(s, name, netip.ParsePrefix, fallback)
	if err != nil {
		return nil, err
	}
	// Like k3s, the launcher passes on any number of ranges. It is Kubernetes that refuses two of one family.
	if !prefixes[0].Addr().Is4() {
		return nil, fmt.Errorf("%s: the offline launcher needs an IPv4 range first, not %s", name, Commas(prefixes))
	}
	for i, prefix := range prefixes {
		prefixes[i] = prefix.Masked()
	}
	return prefixes, nil
}

func parseEach[T any](s settings, name string, parse func(string) (T, error), fallback ...string) ([]T, error) {
	var values []T
	for _, text := range s.all(name, fallback...) {
		value, err := parse(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		values = append(values, value)
	}
	return values, nil
}
