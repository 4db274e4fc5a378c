package join

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/k3repro/k3repro/offline/internal/config"
	"github.com/k3repro/k3repro/offline/internal/pki"
)

// Server admits nodes that hold the token.
type Server struct {
	Token     string
	Authority *pki.Authority
	Cluster   config.Cluster
	Passwords Passwords
	// Bootstrap is nil unless the server runs a member of an etcd cluster.
	Bootstrap *Bootstrap
}

// Serve answers on the listener until ctx ends.
func (s Server) Serve(ctx context.Context, listener net.Listener) error {
	tlsConfig, err := tokenTLS(s.Token)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST "+nodePath, s.admitNode)
	mux.HandleFunc("POST "+serverPath, s.admitServer)
	server := &http.Server{Handler: mux, TLSConfig: tlsConfig, ReadHeaderTimeout: requestTimeout}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.ServeTLS(listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serving joins: %w", err)
	}
	return nil
}

func (s Server) admitServer(w http.ResponseWriter, _ *http.Request) {
	if s.Bootstrap == nil {
		http.Error(w, "that server was not started with cluster-init, so no other can join it", http.StatusConflict)
		return
	}
	_ = json.NewEncoder(w).Encode(s.Bootstrap) // A server that misses the answer asks again.
}

func (s Server) admitNode(w http.ResponseWriter, r *http.Request) {
	var request Request
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBodyBytes)).Decode(&request); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	grant, err := s.sign(request)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	switch err := s.Passwords.check(r.Context(), request.Name, request.Password); {
	case errors.Is(err, errWrongPassword):
		slog.Warn("Refused a node", "error", err)
		http.Error(w, err.Error(), http.StatusForbidden)
	case err != nil:
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	default:
		_ = json.NewEncoder(w).Encode(grant) // A node that misses the answer asks again.
	}
}

func (s Server) sign(request Request) (Grant, error) {
	if problems := validation.IsDNS1123Subdomain(request.Name); problems != nil {
		return Grant{}, fmt.Errorf("node name %q: %s", request.Name, strings.Join(problems, "; "))
	}
	if request.Password == "" {
		return Grant{}, errors.New("the node password is empty")
	}
	key, err := x509.ParsePKIXPublicKey(request.PublicKey)
	if err != nil {
		return Grant{}, fmt.Errorf("the node's public key: %w", err)
	}
	grant := Grant{Cluster: s.Cluster, Authority: s.Authority.PEM}
	var errs [4]error
	grant.KubeletClient, errs[0] = s.Authority.SignClient(key, "system:node:"+request.Name, "system:nodes")
	grant.KubeletServing, errs[1] = s.Authority.SignServing(key, append([]string{request.Name}, config.Strings(request.IPs)...))
	grant.KubeProxy, errs[2] = s.Authority.SignClient(key, "system:kube-proxy")
	grant.Network, errs[3] = s.Authority.SignClient(key, NetworkUser)
	return grant, errors.Join(errs[:]...)
}
