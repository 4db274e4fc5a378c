package replicate

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/detectors"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

func TestACandidateFixKeepsTheRestOfTheFirewall(t *testing.T) {
	const (
		sshOnly    = "*filter\n:INPUT DROP [9:90]\n:KUBE-FIREWALL - [0:0]\n-A INPUT -p tcp -m multiport --dports 22,10250 -j ACCEPT\n"
		openTunnel = "iptables -w -t filter -I INPUT -p udp --dport 8472 -s {{address server-0}} -j ACCEPT\n" +
			"iptables -w -t filter -I INPUT -p udp --dport 8472 -s {{address agent-0}} -j ACCEPT\n"
	)
	for name, c := range map[string]struct {
		state    string
		fix      scenario.Name
		commands string
	}{
		"a policy that closes the tunnel": {sshOnly + "COMMIT", "open-port", openTunnel},
		"a drop in the chain of network policies": {
			"*filter\n-A FORWARD -p tcp -m tcp --dport 25 -j DROP\n-A FORWARD -i flannel.1 -j DROP\nCOMMIT",
			"remove-rule", "iptables -w -D FORWARD -i flannel.1 -j DROP\n",
		},
		"a chain that INPUT calls too": {
			"*filter\n:deny - [0:0]\n-A INPUT -p tcp -m tcp --dport 23 -j deny\n-A FORWARD -j deny\n-A deny -j DROP\nCOMMIT",
			"exempt-pods", "iptables -w -I deny -s {{address pod-network}} -j RETURN\n" +
				"iptables -w -I deny -d {{address pod-network}} -j RETURN\n",
		},
		"the last rule of an nft chain": {
			nftChain("inet hunter2", "forward", "reject"), "accept-cluster-traffic",
			"nft insert rule inet copied_1 forward ip saddr 10.42.0.0/16 accept\n" +
				"nft insert rule inet copied_1 forward ip daddr 10.42.0.0/16 accept\n",
		},
		"a ban of one node": {
			"*filter\n:f2b-sshd - [0:0]\n-A INPUT -j f2b-sshd\n-A f2b-sshd -s 203.0.113.11/32 -j REJECT\nCOMMIT",
			"remove-rule", "iptables -w -t filter -D f2b-sshd -s {{address agent-0}} -j REJECT\n",
		},
		"a ban in nft": {
			nftChain("inet filter", "input", "ip saddr { 203.0.113.11, 198.51.100.1 } drop"),
			"accept-cluster-traffic", "nft insert rule inet filter input ip saddr {{address node-network}} accept\n",
		},
		"two faults": {sshOnly + "-A FORWARD -j REJECT\nCOMMIT", "mend-hosts", openTunnel + "iptables -w -D FORWARD -j REJECT\n"},
	} {
		t.Run(name, func(t *testing.T) {
			s, _ := build(t, cutOffBy(c.state).evidence(t), Options{})
			require.Len(t, s.Fixes, 1)
			assert.Equal(t, c.fix, s.Fixes[0].Name)
			require.Len(t, s.Fixes[0].Steps, 1)
			step := s.Fixes[0].Steps[0].Exec
			assert.ElementsMatch(t, strings.Split(c.commands, "\n"), strings.Split(step.Script, "\n"))
			assert.Greater(t, step.AtBoot, s.Break[0].Exec.AtBoot, "at boot it must run after the rules are loaded")
		})
	}
}

func TestARoutesMTUOutlastsAReboot(t *testing.T) {
	route := "203.0.113.11 dev hunter2eth scope link mtu lock 1300\n"
	s, _ := build(t, production{state: route, fails: evidence.SweepLargePackets}.evidence(t), Options{})
	require.Len(t, s.Break, 1)
	assert.Equal(t, "ip route replace {{address agent-0}} dev eth0 mtu lock 1300\n", s.Break[0].Exec.Script)
	assert.EqualValues(t, "route-mtu-0", s.Break[0].Exec.AtBoot)
	assert.EqualValues(t, "undo-host-state", s.Fixes[0].Name)
	assert.Equal(t, "ip route del {{address agent-0}} dev eth0\nrm /etc/boot.d/route-mtu-0\n", s.Fixes[0].Steps[0].Exec.Script)
}

func TestTheLabOpensOnlyThePortThatNodesJoinOn(t *testing.T) {
	const opened = "iptables -w -t filter -I INPUT -p tcp --dport 6443 -s {{address node-network}} -j ACCEPT"
	for allowed, isOpened := range map[string]bool{"-p tcp -m tcp --dport 6443": false, "-p tcp -m tcp --dport 9345": true} {
		rules := "*filter\n-A INPUT " + allowed + " -j ACCEPT\n-A INPUT -p udp -m udp --dport 8472 -j DROP\n-A INPUT -j DROP\nCOMMIT"
		s, _ := build(t, withStates(t, []string{rules}, [2]int{0, 1}), Options{})
		require.Equal(t, scenario.Targets{scenario.Server}, s.Break[0].Exec.Node)
		assert.Equal(t, isOpened, strings.Contains(s.Break[0].Exec.Script, opened), s.Break[0].Exec.Script)
		assert.Equal(t, isOpened, strings.Contains(fmt.Sprint(s.Replica.Differences), "reach the API"))
	}
}

func TestTheAdviceOfAReplicaIsProductionsWithTheLabsNames(t *testing.T) {
	const forward = "*filter\n:FORWARD ACCEPT [9:90]\n-A FORWARD -p tcp -m tcp --dport 25 -j DROP\n-A FORWARD -j REJECT\nCOMMIT"
	inLab := strings.NewReplacer(
		"203.0.113.10/32", "{{address server-0}}", "203.0.113.11/32", "{{address agent-0}}",
		"/etc/hunter2.rules", savedRules, "hunter2", "copied_2",
	)
	for _, host := range []managed{
		ufwHost, firewalldHost, nftablesHost, savedRulesHost,
		{evidence.IPTablesService, forward, []string{"/etc/hunter2.rules", forward}},
	} {
		ev := host.evidence(t)
		diagnosis, err := detector.Diagnose(ev, detectors.All())
		require.NoError(t, err)
		advised := strings.Join(diagnosis.Findings[0].Fixes[0].Scripts[0].Commands, "\n") + "\n"
		s, _ := build(t, ev, Options{})
		assert.Equal(t, inLab.Replace(advised), s.Fixes[0].Steps[0].Exec.Script, host.name)
	}
}

func TestAZoneThatTheLabLacksGetsPlainRules(t *testing.T) {
	host := firewalldHost.with("ip saddr 203.0.113.10 tcp dport 10250 accept", "")
	host.files = []string{firewalldConf, "DefaultZone=public"}
	s, replica := build(t, host.evidence(t), Options{})
	assert.EqualValues(t, "open-port", s.Fixes[0].Name)
	assert.NotContains(t, string(replica.YAML), "hunter2")
}
