package datastore

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/k3repro/k3repro/offline/internal/config"
	"github.com/k3repro/k3repro/offline/internal/layout"
	"github.com/k3repro/k3repro/offline/internal/modelled"
	"github.com/k3repro/k3repro/offline/internal/process"
)

const (
	clientPort, peerPort = 2379, 2380
	localURL             = "https://127.0.0.1:2379"
	requestTimeout       = 5 * time.Second
	// nameSuffixLength covers the dash and the eight digits that follow the node's name in a member's.
	nameSuffixLength = 9
)

// Member is this server's part in the etcd cluster.
type Member struct {
	name    string
	address netip.Addr
	args    []string
	tls     *tls.Config
	local   *clientv3.Client
}

// NewMember prepares a member's name and credentials. One that was removed from its cluster starts afresh.
func NewMember(cfg config.Config) (*Member, error) {
	if exists(tombstone) {
		slog.Info("This server was removed from etcd, so its data is set aside")
		if err := os.Rename(dataDir, fmt.Sprintf("%s-old-%d", dataDir, time.Now().Unix())); err != nil {
			return nil, err
		}
	}
	if err := os.MkdirAll(dataDir, 0o700); err != nil {
		return nil, err
	}
	name, err := layout.ReadOrCreate(nameFile, func() ([]byte, error) { return fmt.Appendf(nil, "%s-%.4x", cfg.Node.Name, rand.Text()), nil })
	if err != nil {
		return nil, err
	}
	m := &Member{name: string(name), address: cfg.Node.IPs[0], args: cfg.ControlPlane.EtcdArgs}
	if m.tls, err = writeCredentials(m.address); err != nil {
		return nil, err
	}
	m.local, err = m.connect(localURL)
	return m, err
}

// ClientURL is where other servers reach this member.
func (m *Member) ClientURL() string {
	return "https://" + netip.AddrPortFrom(m.address, clientPort).String()
}

func (m *Member) peerURL() string {
	return "https://" + netip.AddrPortFrom(m.address, peerPort).String()
}

func (m *Member) connect(url string) (*clientv3.Client, error) {
	// By default, a client that came a moment before etcd would wait a second or more.
	eager := grpc.WithConnectParams(grpc.ConnectParams{
		Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.2, MaxDelay: time.Second},
		MinConnectTimeout: requestTimeout,
	})
	return clientv3.New(clientv3.Config{Endpoints: []string{url}, TLS: m.tls, Logger: zap.NewNop(), DialOptions: []grpc.DialOption{eager}})
}

// Start runs the member on the data that it has, or founds a cluster. It returns once there is a quorum.
func (m *Member) Start(ctx context.Context, group *process.Group) error {
	if err := os.RemoveAll(resetFlag); err != nil {
		return err
	}
	group.Start(m.component(nil))
	return retry(ctx, "etcd", func(ctx context.Context) error {
		if err := m.checkMembership(ctx, false); err != nil {
			return err
		}
		return m.reclaimSpace(ctx)
	})
}

// Join enters the cluster of another server as a learner, and returns once this member votes.
func (m *Member) Join(ctx context.Context, group *process.Group, url string) error {
	peer, err := m.connect(url)
	if err != nil {
		return err
	}
	defer peer.Close()
	var members []*etcdserverpb.Member
	err = retry(ctx, "a place among etcd's members", func(ctx context.Context) (err error) {
		members, err = m.enrol(ctx, peer)
		return err
	})
	if err != nil {
		return err
	}
	var id uint64
	var initial []string
	for _, member := range members {
		if m.is(member) {
			id, member.Name = member.ID, m.name
		}
		initial = append(initial, member.Name+"="+member.PeerURLs[0])
	}
	group.Start(m.component(config.Flags{"initial-cluster": strings.Join(initial, ","), "initial-cluster-state": "existing"}))
	return retry(ctx, "this member's promotion", func(ctx context.Context) error {
		if _, err := peer.MemberPromote(ctx, id); err != nil && !errors.Is(err, rpctypes.ErrMemberNotLearner) {
			return err
		}
		return m.checkMembership(ctx, false)
	})
}

// enrol returns the members with this one among them.
func (m *Member) enrol(ctx context.Context, peer *clientv3.Client) ([]*etcdserverpb.Member, error) {
	list, err := peer.MemberList(ctx)
	if err != nil {
		return nil, err
	}
	for _, member := range list.Members {
		if member.Name != m.name && nodeOf(member.Name) == nodeOf(m.name) {
			return nil, fmt.Errorf("the member %s has this node's name; delete its Node first", member.Name)
		}
	}
	if slices.ContainsFunc(list.Members, m.is) {
		return list.Members, nil
	}
	added, err := peer.MemberAddAsLearner(ctx, []string{m.peerURL()})
	if err != nil {
		return nil, err
	}
	return added.Members, nil
}

// is goes by address too, since a member has no name until it has started.
func (m *Member) is(member *etcdserverpb.Member) bool {
	return slices.Contains(member.PeerURLs, m.peerURL()) && (member.Name == m.name || member.Name == "")
}

func nodeOf(member string) string { return member[:max(0, len(member)-nameSuffixLength)] }

// checkMembership fails without a quorum, and while the cluster knows this member by another address.
// A reset takes the new address, and so does a lone datastore that turns into a member.
func (m *Member) checkMembership(ctx context.Context, reset bool) error {
	if _, err := m.local.Get(ctx, "health"); err != nil {
		return err
	}
	list, err := m.local.MemberList(ctx)
	if err != nil || slices.ContainsFunc(list.Members, m.is) {
		return err
	}
	if first := list.Members[0]; reset || slices.Contains(first.PeerURLs, lonePeerURL) {
		_, err := m.local.MemberUpdate(ctx, first.ID, []string{m.peerURL()})
		return err
	}
	return fmt.Errorf("etcd has no member %s at %s", m.name, m.peerURL())
}

// reclaimSpace defragments, and disarms this member's alarm for space, as k3s does at each start. It compacts nothing.
func (m *Member) reclaimSpace(ctx context.Context) error {
	if _, err := m.local.Defragment(ctx, localURL); err != nil {
		return err
	}
	own, err := m.local.Status(ctx, localURL)
	if err != nil {
		return err
	}
	list, err := m.local.AlarmList(ctx)
	if err != nil {
		return err
	}
	for _, alarm := range list.Alarms {
		if alarm.MemberID == own.Header.MemberId && alarm.Alarm == etcdserverpb.AlarmType_NOSPACE {
			modelled.Note("the disarming of etcd's alarm for space at a start")
			_, err = m.local.AlarmDisarm(ctx, (*clientv3.AlarmMember)(alarm))
		}
	}
	return err
}

// Reset makes this member the only one, on the data that it has.
func (m *Member) Reset(ctx context.Context, group *process.Group) error {
	if exists(resetFlag) {
		return errors.New("the members have been reset already; start once without cluster-reset")
	}
	modelled.Note("the reset of etcd's members")
	group.Start(m.component(config.Flags{"force-new-cluster": "true"}))
	if err := retry(ctx, "etcd", func(ctx context.Context) error { return m.checkMembership(ctx, true) }); err != nil {
		return err
	}
	return layout.WriteFile(resetFlag, nil, 0o600)
}

// Remove takes another member out of the cluster, which needs a quorum.
func (m *Member) Remove(ctx context.Context, name string) error {
	if name == m.name {
		return nil // The others see to it.
	}
	return retry(ctx, "the removal of the member "+name, func(ctx context.Context) error {
		list, err := m.local.MemberList(ctx)
		if err != nil {
			return err
		}
		for _, member := range list.Members {
			if member.Name == name {
				modelled.Note("the removal of a deleted server's etcd member", "member", name)
				_, err = m.local.MemberRemove(ctx, member.ID)
			}
		}
		return err
	})
}

func (m *Member) component(first config.Flags) process.Component {
	flags := config.Flags{
		"name":                        m.name,
		"listen-client-urls":          localURL + "," + m.ClientURL() + ",unix://" + socketName,
		"advertise-client-urls":       m.ClientURL(),
		"listen-peer-urls":            m.peerURL(),
		"initial-advertise-peer-urls": m.peerURL(),
		"initial-cluster":             m.name + "=" + m.peerURL(),
		"heartbeat-interval":          "250",
		"election-timeout":            "2500",
		"pre-vote":                    "true", // The default since etcd 3.5, which k3s has.
	}
	for _, side := range []string{"", "peer-"} {
		flags[side+"cert-file"], flags[side+"key-file"] = memberCert, memberKey
		flags[side+"trusted-ca-file"], flags[side+"client-cert-auth"] = authorityCert, "true"
	}
	maps.Copy(flags, first)
	component := etcd(flags, m.args)
	// etcd ends by itself with status 0 only when it has been removed from its cluster.
	component.OnSuccess = func() error { return layout.WriteFile(tombstone, nil, 0o600) }
	return component
}

func retry(ctx context.Context, what string, try func(context.Context) error) error {
	return process.Retry(ctx, what, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		return try(ctx)
	})
}
