package detectors_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/detectors"
	"github.com/k3repro/k3repro/internal/gather/files"
	"github.com/k3repro/k3repro/internal/report/findings"
	"github.com/k3repro/k3repro/pkg/detector"
)

func diagnosisOfPaste(t *testing.T, paste string) detector.Diagnosis {
	reader := files.New(detector.Signs(detectors.All()))
	require.NoError(t, reader.ReadGiven(t.Context(), files.Origin{Name: "paste"}, strings.NewReader(paste)))
	diagnosis, err := detector.Diagnose(reader.Evidence(), detectors.All())
	require.NoError(t, err)
	return diagnosis
}

func printedFor(t *testing.T, paste string) string {
	var printed strings.Builder
	findings.Write(&printed, diagnosisOfPaste(t, paste))
	return printed.String()
}

func TestNodesAreRebootedInTurn(t *testing.T) {
	const refusal = " k3s[7]: iptables v1.8.7 (nf_tables): table `filter' is incompatible, use 'nft' tool.\n"
	printed := printedFor(t, "Mar 01 11:00:30 w1"+refusal+"Mar 01 11:00:30 w2"+refusal)
	for _, words := range []string{"--delete-emptydir-data w1\n", "sudo reboot  # on w1\n", "repeat them for w2", "emptyDir volumes"} {
		assert.Contains(t, printed, words)
	}
}

func TestVXLANAdviceFitsK3d(t *testing.T) {
	const paste = `NAME              STATUS   ROLES    AGE   VERSION
k3d-lab-agent-0   Ready    <none>   1h    v1.31.5+k3s1

Mar 01 11:00:30 k3d-lab-agent-0 kernel: [UFW BLOCK] IN=eth0 OUT= SRC=172.18.0.2 DST=172.18.0.3 LEN=110 PROTO=UDP SPT=4711 DPT=8472 LEN=90
`
	printed := printedFor(t, paste)
	assert.Contains(t, printed, "docker exec k3d-lab-agent-0 sh -c 'tcpdump -ni flannel.1'\n")
	assert.Contains(t, printed, "proto udp  # on the machine that runs Docker")
	assert.Contains(t, printedFor(t, strings.ReplaceAll(paste, "k3d-lab-", "")), "sudo tcpdump -ni flannel.1  # on agent-0")
}
