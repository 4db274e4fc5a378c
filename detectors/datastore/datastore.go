// Package datastore holds the detectors of etcd, and of the SQL databases that k3s can use instead.
package datastore

import (
	"embed"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/pkg/detector"
)

//go:embed docs
var docs embed.FS

// Detectors gives them all.
func Detectors() []detector.Detector {
	return rule.BuildAll(docs,
		quorumLost, peerUnreachable, spaceExceeded, datastoreSlow, databaseUnreachable,
	)
}
