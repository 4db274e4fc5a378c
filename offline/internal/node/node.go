// Package node starts what every node runs: containerd, the kubelet, kube-proxy, flannel and network policy.
package node

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"log/slog"
	"net"
	"slices"
	"strings"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/k3repro/k3repro/offline/internal/config"
	"github.com/k3repro/k3repro/offline/internal/join"
	"github.com/k3repro/k3repro/offline/internal/layout"
	"github.com/k3repro/k3repro/offline/internal/netpol"
	"github.com/k3repro/k3repro/offline/internal/pki"
	"github.com/k3repro/k3repro/offline/internal/process"
	"github.com/k3repro/k3repro/offline/internal/relay"
)

const (
	authorityCert       = layout.AgentDir + "/server-ca.crt"
	nodeKey             = layout.AgentDir + "/node.key"
	kubeletServingCert  = layout.AgentDir + "/serving-kubelet.crt"
	kubeletKubeconfig   = layout.AgentDir + "/kubelet.kubeconfig"
	kubeProxyKubeconfig = layout.AgentDir + "/kubeproxy.kubeconfig"
	networkKubeconfig   = layout.AgentDir + "/network.kubeconfig"
)

// Start joins the server and adds the node's components to the group.
func Start(ctx context.Context, group *process.Group, cfg config.Config) error {
	prepareHost()
	// The runtime needs nothing from the server, so it starts while the server boots.
	if err := startContainerd(ctx, group, cfg.Node.PauseImage); err != nil {
		return err
	}
	importImages(ctx, layout.ImagesDir, cfg.Role)
	// A server's API server has 127.0.0.1 to itself, and its launcher answers on every other address.
	joinAt, api, dial := "127.0.0.2:"+layout.APIPort, layout.LocalAPI, new(net.Dialer).DialContext
	var balancer *relay.Balancer
	if cfg.Role == config.Agent {
		var err error
		if balancer, err = startBalancer(ctx, group, cfg.Server); err != nil {
			return err
		}
		joinAt, api, dial = cfg.Server, balancerAddress, balancer.Dial
	}
	joiner, err := join.NewClient(joinAt, cfg.Token, dial)
	if err != nil {
		return err
	}
	cluster, err := joinServer(ctx, joiner, cfg, api)
	if err != nil {
		return err
	}
	if err := errors.Join(writeNetConf(cluster), writeKubeletConfig(cluster)); err != nil {
		return err
	}
	client, err := networkClient()
	if err != nil {
		return err
	}
	self := registration{cfg.Node.Name, client.CoreV1().Nodes()}
	if balancer != nil {
		go followServers(ctx, client, balancer)
	}

	group.Start(kubelet(cfg.Node))
	group.Go(func(ctx context.Context) error { return runFlannel(ctx, self, cfg.Node) })
	if err := self.annotate(ctx, cfg); err != nil {
		return err
	}
	// Started before its Node exists, kube-proxy would back off for seconds.
	if !cluster.DisableKubeProxy {
		group.Start(kubeProxy(cfg.Node, cluster))
	}
	if !cluster.DisableNetworkPolicy {
		group.Go(func(ctx context.Context) error {
			netpol.Run(ctx, client, cfg.Node.Name, cluster.ServiceCIDRs[0])
			return nil
		})
	}
	return nil
}

// joinServer waits for the server, writes the node's credentials and returns the cluster's settings.
func joinServer(ctx context.Context, client *join.Client, cfg config.Config, api string) (config.Cluster, error) {
	password, passwordErr := layout.ReadOrCreate(layout.NodePassword, func() ([]byte, error) { return []byte(rand.Text() + "\n"), nil })
	key, keyErr := pki.LoadOrCreateKey(nodeKey)
	if err := errors.Join(passwordErr, keyErr); err != nil {
		return config.Cluster{}, err
	}
	publicKey, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return config.Cluster{}, err
	}
	grant, err := client.Join(ctx, join.Request{
		Name:      cfg.Node.Name,
		Password:  strings.TrimSpace(string(password)),
		IPs:       slices.Concat(cfg.Node.IPs, cfg.Node.ExternalIPs),
		PublicKey: publicKey,
	})
	if err != nil {
		return config.Cluster{}, err
	}
	slog.Info("Joined the server", "node", cfg.Node.Name, "clusterCIDR", config.Commas(grant.Cluster.PodCIDRs))

	files := map[string][]byte{authorityCert: grant.Authority, kubeletServingCert: grant.KubeletServing}
	for path, cert := range map[string][]byte{
		kubeletKubeconfig: grant.KubeletClient, kubeProxyKubeconfig: grant.KubeProxy, networkKubeconfig: grant.Network,
	} {
		if files[path], err = pki.Kubeconfig("https://"+api, grant.Authority, cert, key); err != nil {
			return config.Cluster{}, err
		}
	}
	return grant.Cluster, layout.WritePrivate(files)
}

func networkClient() (kubernetes.Interface, error) {
	rest, err := clientcmd.BuildConfigFromFlags("", networkKubeconfig)
	if err != nil {
		return nil, err
	}
	return kubernetes.NewForConfig(rest)
}
