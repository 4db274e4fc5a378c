package files

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheLastStartOfACrashLoopGivesTheSettings(t *testing.T) {
	start := func(cidr string) string {
		return `Mar 01 10:00:00 w1 k3s[7]: time="2025-03-01T10:00:00Z" level=info msg="Running kube-proxy --cluster-cidr=` + cidr + "\"\n" +
			`Mar 01 10:00:00 w1 k3s[7]: I0301 10:00:00.000001       7 server.go:1] "Started"` + "\n"
	}
	first, other := strings.Repeat(start("10.42.0.0/16"), pastedLines), strings.Repeat(start("10.52.0.0/16"), 10)
	for want, log := range map[string]string{"10.42.0.0/16": first + other + first, "10.52.0.0/16": first + other + first + other} {
		reader := New(nil)
		require.NoError(t, reader.ReadGiven(t.Context(), Origin{Name: "journal"}, strings.NewReader(log)))
		settings := reader.Evidence().Settings
		require.Len(t, settings, 1)
		assert.Equal(t, []netip.Prefix{netip.MustParsePrefix(want)}, settings[0].ClusterCIDRs)
	}
}
