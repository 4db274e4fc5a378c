package sweep

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/pkg/evidence"
)

func TestTheScriptsFailuresCanBeRead(t *testing.T) {
	t.Parallel()
	// failure runs a function of the script, after stubs have replaced what would use the network.
	failure := func(stubs, command string) evidence.SweepResult {
		shell := exec.CommandContext(t.Context(), "sh")
		shell.Stdin = strings.NewReader(Script + "usleep() { :; }\n" + stubs + "\nattempt 0 " + command + "\n")
		output, err := shell.Output()
		require.NoError(t, err)
		line := ReadLine(string(output))
		require.Equal(t, LineFailed, line.Status, line.Detail)
		return evidence.SweepResult{Detail: line.Detail}
	}
	const (
		silence    = `timeout() { return 143; }`
		closedPort = `fetch() { reply=5432; [ "$1" = url/ports ]; }`
		losses     = `ping() { :; }; count_echoes() { sent=2000 answered=1500; }`
		wildcard   = `lookup() { echo "$2"; }; search_domains() { echo svc.cluster.local; echo corp.test; }`
	)
	assert.True(t, evidence.TimedOut(failure(silence, "connect host 80").Detail))
	assert.Equal(t, "[2379/tcp 2380/tcp]", fmt.Sprint(failure(silence, "connect_all host 2379 2380").BlockedPorts()))
	assert.Equal(t, "[5432/tcp]", fmt.Sprint(failure(closedPort, "ports url host").BlockedPorts()))
	assert.InDelta(t, 0.25, failure(losses, "burst url pod host").LostShare(), 0)
	assert.Equal(t, "corp.test", failure(wildcard, "outside_name name label").CapturingDomain())
	assert.True(t, failure(`nslookup() { echo "** server can't find name: NXDOMAIN"; }`, "outside_name name label").NoSuchName())
	assert.True(t, failure(`is_blocked() { false; }`, "policy").ForbiddenPassed())
	assert.True(t, failure(`is_blocked() { control=refused; }`, "policy").AllowedFailed())
}
