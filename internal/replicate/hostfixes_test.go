package replicate

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

func TestACandidateFixKeepsTheRestOfTheFirewall(t *testing.T) {
	const (
		nodes       = "{{address server-0}}/24"
		sshOnly     = "*filter\n:INPUT DROP [9:90]\n:KUBE-FIREWALL - [0:0]\n-A INPUT -p tcp -m tcp --dport 22 -j ACCEPT\n"
		allowMail   = "-A OUTPUT -p tcp -m tcp --dport 25 -j ACCEPT\n"
		openTunnel  = "iptables -w -I INPUT -p udp -s " + nodes + " --dport 8472 -j ACCEPT"
		inNFT       = `nft "insert rule inet filter forward %s counter accept"`
		fromAndToIn = inNFT + "\n" + inNFT
	)
	for name, c := range map[string]struct {
		source   production
		fix      scenario.Name
		commands string
	}{
		"a policy that closes the tunnel": {cutOffBy(sshOnly + allowMail + "COMMIT"), "open-port", openTunnel},
		"a policy that closes the kubelet": {
			production{state: sshOnly + "-A INPUT -p udp -j ACCEPT\nCOMMIT", fails: evidence.SweepKubelet},
			"open-port",
			"iptables -w -I INPUT -p tcp -s " + nodes + " --dport 10250 -j ACCEPT\n" +
				"iptables -w -I INPUT -p tcp -s 10.42.0.0/16 --dport 10250 -j ACCEPT",
		},
		"a drop in the chain of network policies": {
			cutOffBy("*filter\n-A INPUT -p tcp -m tcp --dport 23 -j DROP\n-A FORWARD -p tcp -m tcp --dport 25 -j DROP\n" +
				"-A FORWARD -i flannel.1 -j DROP\nCOMMIT"),
			"remove-rule", "iptables -w -D FORWARD -i flannel.1 -j DROP",
		},
		"a chain that INPUT calls too": {
			cutOffBy("*filter\n:deny - [0:0]\n-A INPUT -p tcp -m tcp --dport 23 -j deny\n-A FORWARD -j deny\n-A deny -j DROP\nCOMMIT"),
			"exempt-pods", "iptables -w -I copied_1 -s 10.42.0.0/16 -j RETURN\niptables -w -I copied_1 -d 10.42.0.0/16 -j RETURN",
		},
		"a chain that only FORWARD calls": {
			cutOffBy("*filter\n:DOCKER-USER - [0:0]\n-A FORWARD -j DOCKER-USER\n-A DOCKER-USER -i flannel.1 -j DROP\nCOMMIT"),
			"remove-rule", "iptables -w -D DOCKER-USER -i flannel.1 -j DROP",
		},
		"the last rule of an nft chain": {
			cutOffBy(nftChain("inet filter", "forward", "reject")),
			"accept-cluster-traffic", fmt.Sprintf(fromAndToIn, "ip saddr 10.42.0.0/16", "ip daddr 10.42.0.0/16"),
		},
		"an nft rule for one port": {
			cutOffBy(nftChain("inet filter", "forward", "tcp dport 8080 drop")),
			"accept-cluster-traffic",
			fmt.Sprintf(fromAndToIn, "ip saddr 10.42.0.0/16 meta l4proto tcp th dport 8080", "ip daddr 10.42.0.0/16 meta l4proto tcp th dport 8080"),
		},
		"two faults": {
			cutOffBy(sshOnly + "-A FORWARD -j REJECT\nCOMMIT"), "mend-hosts", openTunnel + "\niptables -w -D FORWARD -j REJECT",
		},
	} {
		t.Run(name, func(t *testing.T) {
			ev := c.source.evidence(t)
			for i := range ev.Sweep {
				if result := &ev.Sweep[i]; result.Check == evidence.SweepKubelet {
					result.From, result.To, result.Part = result.To, result.From, evidence.SweepKubeletPort
				}
			}
			s, _ := build(t, ev, Options{})
			require.Len(t, s.Fixes, 1)
			assert.Equal(t, c.fix, s.Fixes[0].Name)
			require.Len(t, s.Fixes[0].Steps, 1)
			now, atBoot, _ := strings.Cut(s.Fixes[0].Steps[0].Exec.Script, "cat >>/etc/boot.d/firewall <<'END'\n")
			assert.ElementsMatch(t, strings.Split(c.commands+"\n", "\n"), strings.Split(now, "\n"))
			assert.Equal(t, now+"END\n", atBoot)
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
	const opened = "iptables -w -I INPUT -p tcp -s {{address server-0}}/24 --dport 6443 -j ACCEPT"
	for allowed, isOpened := range map[string]bool{"-p tcp -m tcp --dport 6443": false, "-p tcp -m tcp --dport 9345": true} {
		rules := "*filter\n-A INPUT " + allowed + " -j ACCEPT\n-A INPUT -p udp -m udp --dport 8472 -j DROP\n-A INPUT -j DROP\nCOMMIT"
		s, _ := build(t, withStates(t, []string{rules}, [2]int{0, 1}), Options{})
		require.Equal(t, scenario.Targets{scenario.Server}, s.Break[0].Exec.Node)
		assert.Equal(t, isOpened, strings.Contains(s.Break[0].Exec.Script, opened), s.Break[0].Exec.Script)
		assert.Equal(t, isOpened, strings.Contains(fmt.Sprint(s.Replica.Differences), "reach the API"))
	}
}

func TestTheAcceptOfTranslatedConnectionsIsCopied(t *testing.T) {
	s, _ := build(t, cutOffBy(nftChain("inet filter", "forward", "ct status dnat accept\n\t\treject")).evidence(t), Options{})
	assert.Contains(t, s.Break[0].Exec.Script, "add rule inet filter forward ct status dnat counter accept\n")
}
