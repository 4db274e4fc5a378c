// Package datastore runs etcd: alone on a unix socket, where k3s would use SQLite, or as a member of the servers' cluster.
package datastore

import (
	"context"
	"maps"
	"os"
	"runtime"

	"github.com/k3repro/k3repro/offline/internal/config"
	"github.com/k3repro/k3repro/offline/internal/layout"
	"github.com/k3repro/k3repro/offline/internal/process"
)

// These are k3s's paths.
const (
	dbDir     = layout.ServerDir + "/db"
	dataDir   = dbDir + "/etcd"
	nameFile  = dataDir + "/name"
	tombstone = dataDir + "/tombstone"
	resetFlag = dbDir + "/reset-flag"
)

// etcd 3.4 wants host:port even in a unix URL, and makes a socket of that name in its working directory.
const (
	socketName  = "client:0"
	socket      = dbDir + "/" + socketName
	lonePeerURL = "unix://peer:0"
)

// URL is where a server's API server reaches its own etcd. Over TLS, etcd 3.4 would take a much slower path.
const URL = "unix://" + socket

// HasData is false on a new server, on one that was wiped, and on one that was removed from its cluster.
func HasData() bool { return exists(dataDir+"/member/wal") && !exists(tombstone) }

// MemberName is empty unless this server is a member of an etcd cluster.
func MemberName() string {
	name, _ := os.ReadFile(nameFile)
	return string(name)
}

// StartAlone returns once etcd listens.
func StartAlone(ctx context.Context, group *process.Group) error {
	if err := os.MkdirAll(dbDir, 0o700); err != nil {
		return err
	}
	group.Start(etcd(config.Flags{
		"listen-client-urls":          "unix://" + socketName,
		"advertise-client-urls":       "unix://" + socketName,
		"listen-peer-urls":            lonePeerURL,
		"initial-advertise-peer-urls": lonePeerURL,
		"initial-cluster":             "default=" + lonePeerURL,
		"heartbeat-interval":          "40", // A lone member still waits out an election at each start.
		"election-timeout":            "200",
		"log-level":                   "error",
	}, nil))
	return process.WaitForSocket(ctx, socket)
}

func etcd(own config.Flags, userArgs []string) process.Component {
	_ = os.Remove(socket) // An etcd that was killed leaves it, and the next could not bind.
	flags := config.Flags{"data-dir": dataDir, "enable-grpc-gateway": "false", "unsafe-no-fsync": "true", "logger": "zap"}
	maps.Copy(flags, own)
	component := process.Component{Program: "etcd", Dir: dbDir, Stateful: true, Args: flags.With(userArgs)}
	if runtime.GOARCH != "amd64" {
		component.Env = []string{"ETCD_UNSUPPORTED_ARCH=" + runtime.GOARCH}
	}
	return component
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
