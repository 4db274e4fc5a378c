package pki

import (
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

// Kubeconfig returns a kubeconfig with the PEM certificates and the key embedded.
func Kubeconfig(serverURL string, authority, cert []byte, key Key) ([]byte, error) {
	// k3d looks up the cluster, user and context by this name.
	const name = "default"
	return clientcmd.Write(api.Config{
		Clusters:       map[string]*api.Cluster{name: {Server: serverURL, CertificateAuthorityData: authority}},
		AuthInfos:      map[string]*api.AuthInfo{name: {ClientCertificateData: cert, ClientKeyData: key.PEM}},
		Contexts:       map[string]*api.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
}
