package controlplane

import (
	"crypto/rand"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/offline/internal/config"
	"github.com/k3repro/k3repro/offline/internal/layout"
	"github.com/k3repro/k3repro/offline/internal/pki"
)

const (
	tlsDir               = layout.ServerDir + "/tls"
	authorityPath        = tlsDir + "/ca"
	authorityCert        = authorityPath + ".crt"
	servingCert          = tlsDir + "/serving-kube-apiserver.crt"
	kubeletClientCert    = tlsDir + "/client-kube-apiserver.crt"
	apiServerKey         = tlsDir + "/kube-apiserver.key"
	serviceAccountKey    = tlsDir + "/service.key"
	controllerKubeconfig = layout.ServerDir + "/cred/controller.kubeconfig"
	schedulerKubeconfig  = layout.ServerDir + "/cred/scheduler.kubeconfig"

	mastersGroup = "system:masters"
)

// KeepToken stores the join token where k3s does. Given none, it returns the stored one or makes one.
func KeepToken(token string) (string, error) {
	const path = layout.ServerDir + "/token"
	if token == "" {
		stored, err := layout.ReadOrCreate(path, func() ([]byte, error) { return []byte(rand.Text()), nil })
		if err != nil {
			return "", err
		}
		if token = strings.TrimSpace(string(stored)); token == "" {
			return "", errors.New(path + " is empty")
		}
	}
	line := []byte(token + "\n")
	return token, layout.WritePrivate(map[string][]byte{path: line, layout.ServerDir + "/node-token": line})
}

// writeCredentials keeps the keys of the first boot and signs anew, because the node's address can change.
func writeCredentials(cfg config.Config) (*pki.Authority, error) {
	authority, authorityErr := pki.LoadOrCreateAuthority(authorityPath)
	key, keyErr := pki.LoadOrCreateKey(apiServerKey)
	_, accountErr := pki.LoadOrCreateKey(serviceAccountKey)
	hostname, hostErr := os.Hostname()
	if err := errors.Join(authorityErr, keyErr, accountErr, hostErr); err != nil {
		return nil, err
	}

	kubeconfig := func(keyName, user string, groups ...string) ([]byte, error) {
		key, err := pki.LoadOrCreateKey(tlsDir + "/" + keyName)
		if err != nil {
			return nil, err
		}
		cert, err := authority.SignClient(key.Public(), user, groups...)
		if err != nil {
			return nil, err
		}
		return pki.Kubeconfig("https://"+layout.LocalAPI, authority.PEM, cert, key)
	}
	files := map[string][]byte{}
	var errs [4]error
	files[servingCert], errs[0] = authority.SignServing(key.Public(), servingHosts(cfg, hostname))
	files[kubeletClientCert], errs[1] = authority.SignClient(key.Public(), "system:apiserver", mastersGroup)
	// One identity for all controllers spares the boot some forty service accounts and their tokens.
	files[controllerKubeconfig], errs[2] = kubeconfig("client-controller.key", "system:kube-controller-manager", mastersGroup)
	files[schedulerKubeconfig], errs[3] = kubeconfig("client-scheduler.key", "system:kube-scheduler")
	admin, adminErr := kubeconfig("client-admin.key", "system:admin", mastersGroup)
	if err := errors.Join(append(errs[:], adminErr)...); err != nil {
		return nil, err
	}

	for _, path := range []string{layout.AdminKubeconfig, cfg.ControlPlane.KubeconfigOutput} {
		if path == "" {
			continue
		}
		if err := layout.WriteFile(path, admin, cfg.ControlPlane.KubeconfigMode); err != nil {
			return nil, err
		}
	}
	return authority, layout.WritePrivate(files)
}

func servingHosts(cfg config.Config, hostname string) []string {
	hosts := []string{
		"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc." + cfg.Cluster.Domain,
		"localhost", "127.0.0.1", "::1", "0.0.0.0", hostname, cfg.Node.Name,
	}
	for _, services := range cfg.Cluster.ServiceCIDRs {
		hosts = append(hosts, services.Addr().Next().String())
	}
	return slices.Concat(hosts, config.Strings(cfg.Node.IPs), config.Strings(cfg.Node.ExternalIPs), cfg.ControlPlane.TLSSANs)
}
