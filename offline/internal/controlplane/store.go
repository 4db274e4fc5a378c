package controlplane

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/k3repro/k3repro/offline/internal/config"
	"github.com/k3repro/k3repro/offline/internal/datastore"
	"github.com/k3repro/k3repro/offline/internal/join"
	"github.com/k3repro/k3repro/offline/internal/layout"
	"github.com/k3repro/k3repro/offline/internal/modelled"
	"github.com/k3repro/k3repro/offline/internal/process"
)

// sharedFiles are the same on every server of a cluster.
var sharedFiles = []string{
	authorityCert, authorityPath + ".key", serviceAccountKey, datastore.AuthorityPath + ".crt", datastore.AuthorityPath + ".key",
}

// startStore chooses as k3s does: a member stays one, else server joins a cluster, else cluster-init founds one.
// There is no member where k3s would use SQLite.
func startStore(ctx context.Context, group *process.Group, cfg config.Config) (*datastore.Member, error) {
	joins := cfg.Server != "" && !datastore.HasData()
	if !joins && !cfg.ControlPlane.ClusterInit && datastore.MemberName() == "" {
		return nil, datastore.StartAlone(ctx, group)
	}
	var peerURL string
	if joins {
		var err error
		if peerURL, err = bootstrap(ctx, cfg); err != nil {
			return nil, err
		}
	}
	member, err := datastore.NewMember(cfg)
	if err != nil {
		return nil, err
	}
	if joins {
		return member, member.Join(ctx, group, peerURL)
	}
	return member, member.Start(ctx, group)
}

// bootstrap takes the cluster's keys from the server that is named, and returns the URL of its etcd.
// Only here are servers' settings compared, as in k3s: a member's restart is never checked.
func bootstrap(ctx context.Context, cfg config.Config) (string, error) {
	client, err := join.NewClient(cfg.Server, cfg.Token, (&net.Dialer{Timeout: requestTimeout}).DialContext)
	if err != nil {
		return "", err
	}
	peer, err := client.Bootstrap(ctx)
	if err != nil {
		return "", err
	}
	modelled.Note("the check of a joining server's settings", "against", cfg.Server)
	if keys := cfg.Cluster.Differences(peer.Cluster); keys != nil {
		return "", fmt.Errorf("this server cannot join %s, which has another %s", cfg.Server, strings.Join(keys, " and "))
	}
	files := map[string][]byte{}
	for _, path := range sharedFiles {
		files[path] = peer.Files[path]
	}
	return peer.EtcdURL, layout.WritePrivate(files)
}

// offerOf is what a joining server gets. It is nil if no server can join.
func offerOf(member *datastore.Member, cfg config.Config) (offer *join.Bootstrap, err error) {
	if member == nil {
		return nil, nil
	}
	offer = &join.Bootstrap{Cluster: cfg.Cluster, EtcdURL: member.ClientURL(), Files: map[string][]byte{}}
	for _, path := range sharedFiles {
		if offer.Files[path], err = os.ReadFile(path); err != nil {
			return nil, err
		}
	}
	return offer, nil
}

// Reset leaves this server as the only member of its etcd cluster.
func Reset(ctx context.Context, group *process.Group, cfg config.Config) error {
	if cfg.Server != "" {
		return errors.New("cluster-reset is for a server that names no other: remove the key server first")
	}
	member, err := datastore.NewMember(cfg)
	if err != nil {
		return err
	}
	return member.Reset(ctx, group)
}
