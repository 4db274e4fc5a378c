package datastore_test

import (
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"slices"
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
			assert.Equal(t, moment.want, alarmsIn(t, strings.Join(lines[:moment.lines], "")))
		})
	}
}

func TestAWholeLogThatEndsInAnElectionIsNoLostQuorumYet(t *testing.T) {
	line := func(second int, message string) string {
		return fmt.Sprintf(`{"level":"info","ts":"2025-03-04T09:00:%02d.000Z","msg":"%s"}`+"\n", second, message)
	}
	const campaign = "aa11 [logterm: 2, index: 90] sent MsgVote request to bb22 at term 3"
	log := line(0, campaign) + line(1, "raft.node: aa11 elected leader aa11 at term 2") + strings.Repeat(line(2, "compact tree index"), 300)
	log += line(30, campaign) + line(33, campaign)
	assert.Empty(t, alarmsIn(t, log))
	assert.Equal(t, []detector.ID{"etcd-quorum-lost"}, alarmsIn(t, log+line(39, campaign)))
}

func TestATemporaryEtcdIsNeitherARecoveryNorAFault(t *testing.T) {
	line := func(second int, message string) string {
		return fmt.Sprintf(`time="2025-03-04T09:%02d:%02dZ" level=info msg="%s"`+"\n", second/60, second%60, message)
	}
	const (
		campaign = "aa11 is starting a new election at term 3"
		vote     = "aa11 [logterm: 2, index: 90] sent MsgPreVote request to bb22 at term 3"
		elected  = "raft.node: aa11 elected leader aa11 at term 4"
	)
	// restart gives the lines of a start, up to that of the real member.
	restart := func(second int) []string {
		return []string{
			line(second, "Starting temporary etcd to reconcile with datastore"), line(second+1, campaign), line(second+1, elected),
			line(second+1, "ready to serve client requests"), line(second+2, "etcd temporary data store connection OK"),
			line(second+2, "Starting etcd for existing cluster member"),
		}
	}
	healthy := line(0, elected) + strings.Repeat(line(1, "compact tree index"), 300)
	lost := healthy + line(10, campaign) + line(10, vote) + line(20, campaign) + line(20, vote)
	quorumLost := []detector.ID{"etcd-quorum-lost"}

	log := lost
	for _, next := range slices.Concat(restart(30), restart(50)) {
		log += next
		assert.Equal(t, quorumLost, alarmsIn(t, log), "up to %s", next)
	}
	assert.Empty(t, alarmsIn(t, log+line(52, elected)), "the member finds a leader at once")

	log = lost + line(25, elected)
	for _, next := range restart(30) {
		log += next
		assert.Empty(t, alarmsIn(t, log), "a restart after the recovery, up to %s", next)
	}

	log = healthy
	for second := 10; second < 100; second += 10 {
		log += strings.Join(restart(second)[:5], "")
	}
	assert.Empty(t, alarmsIn(t, log), "k3s exits each time before its member starts")
}

func alarmsIn(t *testing.T, log string) []detector.ID {
	t.Helper()
	all := detectors.All()
	reader := files.New(detector.Signs(all))
	require.NoError(t, reader.ReadGiven(t.Context(), files.Origin{Name: "etcd.log", Node: "server-0"}, strings.NewReader(log)))
	diagnosis, err := detector.Diagnose(reader.Evidence(), all)
	require.NoError(t, err)
	var alarms []detector.ID
	for _, found := range diagnosis.Findings {
		if found.Severity != detector.Info {
			alarms = append(alarms, found.Detector)
		}
	}
	return alarms
}
