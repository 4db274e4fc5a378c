package datastore_test

import (
	"compress/gzip"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/detectors"
	"github.com/k3repro/k3repro/internal/gather/files"
	"github.com/k3repro/k3repro/pkg/detector"
)

// The log is that of one of three real etcd members on loopback, while the others were killed and started again.
func TestFindingsComeAndGoWithTheFaultsOfARealEtcd(t *testing.T) {
	file, err := os.Open("testdata/etcd-3.4.16.log.gz")
	require.NoError(t, err)
	defer file.Close()
	unpacked, err := gzip.NewReader(file)
	require.NoError(t, err)
	log, err := io.ReadAll(unpacked)
	require.NoError(t, err)
	lines := strings.SplitAfter(string(log), "\n")

	all := detectors.All()
	for _, moment := range []struct {
		name  string
		lines int
		want  []detector.ID
	}{
		{"started seven seconds before its peers", 74, nil},
		{"one peer killed", 93, []detector.ID{"etcd-peer-unreachable"}},
		{"both peers killed", 150, []detector.ID{"etcd-quorum-lost", "etcd-peer-unreachable"}},
		{"one peer back", 178, []detector.ID{"etcd-peer-unreachable"}},
		{"both peers back", 187, nil},
		{"quota reached", 189, []detector.ID{"etcd-space-exceeded"}},
		{"compacted, defragmented and disarmed", 196, nil},
		{"stopped", 243, nil},
	} {
		t.Run(moment.name, func(t *testing.T) {
			reader := files.New(detector.Signs(all))
			text := strings.NewReader(strings.Join(lines[:moment.lines], ""))
			require.NoError(t, reader.ReadGiven(t.Context(), files.Origin{Name: "etcd.log", Node: "server-0"}, text))
			diagnosis, err := detector.Diagnose(reader.Evidence(), all)
			require.NoError(t, err)
			var alarms []detector.ID
			for _, found := range diagnosis.Findings {
				if found.Severity != detector.Info {
					alarms = append(alarms, found.Detector)
				}
			}
			assert.Equal(t, moment.want, alarms)
		})
	}
}
