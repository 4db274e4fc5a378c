package replicate

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/internal/namemap"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// managed is a host whose manager drops VXLAN. Its files alternate path and text.
type managed struct {
	name  evidence.ManagerName
	rules string
	files []string
}

func (m managed) evidence(t *testing.T) *evidence.Evidence {
	ev := cutOffBy(m.rules).evidence(t)
	manager := evidence.FirewallManager{Name: m.name, Active: true, Enabled: true}
	for file := range slices.Chunk(m.files, 2) {
		manager.Files = append(manager.Files, evidence.ConfigFile{Path: file[0], Lines: strings.Split(file[1], "\n")})
	}
	for i := range ev.Hosts {
		ev.Hosts[i].Captured = []evidence.Capture{evidence.CaptureManagers}
	}
	ev.Hosts[2].Managers = []evidence.FirewallManager{manager}
	return ev
}

var (
	ufwHost = managed{evidence.UFW, `*filter
:INPUT DROP [9:90]
:KUBE-FIREWALL - [0:0]
:ufw-user-input - [0:0]
:f2b-hunter2 - [0:0]
-A INPUT -p tcp -m tcp --dport 22 -j f2b-hunter2
-A INPUT -j KUBE-FIREWALL
-A INPUT -j ufw-user-input
-A ufw-user-input -p tcp -m multiport --dports 22,10250 -j ACCEPT
-A f2b-hunter2 -s 198.51.100.9/32 -j REJECT
COMMIT`, []string{
		"/etc/default/ufw", "DEFAULT_INPUT_POLICY=\"DROP\"\nIPT_MODULES=\"$(hunter2)\"\nDEFAULT_FORWARD_POLICY=\"`hunter2`\"",
		"/etc/ufw/sysctl.conf", "net/ipv4/ip_forward=1",
		"/etc/ufw/user.rules", `*filter
:ufw-user-input - [0:0]
### tuple ### allow tcp 22,10250 0.0.0.0/0 any 203.0.113.0/24 hunter2 - in_hunter2eth
-A ufw-user-input -i hunter2eth -p tcp -m multiport --dports 22,10250 -s 203.0.113.0/24 -j ACCEPT -m comment --comment 'dapp_hunter2'
### tuple ### deny any any 0.0.0.0/0 any 10.42.7.0/24 in
-A ufw-user-input -s 10.42.7.0/24 -j DROP
COMMIT`,
	}}

	firewalldHost = managed{evidence.Firewalld, `table inet firewalld {
	chain filter_INPUT {
		type filter hook input priority filter + 10; policy accept;
		tcp dport { 22, 10250 } accept
		jump filter_INPUT_ZONES
	}
	chain filter_INPUT_ZONES {
		iifname "hunter2eth" goto filter_IN_hunter2
	}
	chain filter_IN_hunter2 {
		ip saddr 203.0.113.10 tcp dport 10250 accept
		reject with icmpx admin-prohibited
	}
}`, []string{
		"/etc/firewalld/firewalld.conf", "DefaultZone=public",
		"/etc/firewalld/zones/hunter2.xml", `<zone target="%%REJECT%%"><short>hunter2</short><!-- hunter2 -->
<service name="ssh"/><service name="hunter2"/><service name="hunter2-unread"/>
<rule family="ipv4"><source address="203.0.113.10"/><port port="10250" protocol="tcp"/><log prefix="hunter2"/><accept/></rule></zone>`,
		"/etc/firewalld/services/hunter2.xml", `<service><port protocol="tcp" port="9100"/></service>`,
	}}

	nftablesHost = managed{evidence.NFTablesService, nftChain("inet hunter2", "input", "udp dport 8472 drop"), []string{
		"/etc/nftables.conf", `flush ruleset
define hunter2_peers = { 203.0.113.10, # hunter2
  198.51.100.9 }
table inet hunter2 {
	chain input {
		type filter hook input priority 0; policy accept;
		iif hunter2eth ip saddr $hunter2_peers tcp dport ssh accept comment "hunter2"
		meta skuid hunter2_user drop
		include "/etc/nftables.d/*.nft"
	}
}`,
		"/etc/nftables.d/10-hunter2.nft", "udp dport 8472 drop",
	}}

	savedRulesHost = managed{evidence.NetfilterPersistent, dropVXLAN, []string{
		"/etc/iptables/rules.v4", "*filter\n:INPUT ACCEPT [7:70]\n:KUBE-FIREWALL - [0:0]\n-A INPUT -j KUBE-FIREWALL\n" +
			"[1:1] -A INPUT -p udp -m udp --dport 8472 -j DROP\nCOMMIT",
	}}
)

func scriptsOf(steps []scenario.Step) (text string) {
	for _, step := range steps {
		if step.Exec != nil {
			text += fmt.Sprintf("# %s %s\n%s", step.Exec.Node[0], step.Exec.AtBoot, step.Exec.Script)
		} else {
			text += fmt.Sprintf("# restart %v\n", step.RestartK3s)
		}
	}
	return text
}

func TestAReplicaRunsTheSourcesManager(t *testing.T) {
	for _, c := range []struct {
		managed
		has     []string
		skipped []string
		advice  string
	}{
		{
			ufwHost,
			[]string{
				`s/^(DEFAULT_INPUT_POLICY="?)[^"]*/\1DROP/`, "echo net/ipv4/ip_forward=1 >>/etc/ufw/sysctl.conf",
				"### tuple ### allow tcp 22,10250 0.0.0.0/0 any {{address node-network}} in_eth0\n" +
					"-A ufw-user-input -i eth0 -p tcp -m multiport --dports 22,10250 -s {{address node-network}} -j ACCEPT\nCOMMIT",
				"ufw --force enable\n",
				"# agent-1 firewall\n" + restore("*filter\n:copied_1 - [0:0]\n-I INPUT 1 -p tcp -m tcp --dport 22 -j copied_1\n"+
					"-A copied_1 -s 240.0.0.1 -j REJECT"),
			},
			[]string{"DEFAULT_FORWARD_POLICY", "any 10.42.7.0/24 in", "-s 10.42.7.0/24"},
			"sudo ufw allow from {{address server-0}} to any port 8472 proto udp\n",
		},
		{firewalldHost, []string{
			"<zone target=\"%%REJECT%%\">\n  <service name=\"ssh\" />\n  <service name=\"copied_2\" />\n",
			`<source address="{{address server-0}}" /> <port port="10250" protocol="tcp" /> <log /> <accept /> </rule>`,
			"cat >/etc/firewalld/services/copied_2.xml", "--zone=copied_2 --change-interface=eth0",
			"systemctl start firewalld\n", "# restart [agent-1]",
		}, []string{"hunter2-unread"}, "sudo firewall-cmd --permanent --zone=copied_2 --add-rich-rule " +
			"'rule family=ipv4 source address={{address server-0}}"},
		{nftablesHost, []string{
			"flush ruleset\ndefine copied_1 = { {{address server-0}}, 240.0.0.1 }\ntable inet copied_2 {\n",
			"\t\tiifname \"eth0\" ip saddr $copied_1 tcp dport ssh accept\n\t\tinclude \"/etc/nftables.d/*.nft\"\n\t}\n}\n",
			"cat >/etc/nftables.d/10-copied_2.nft <<'END'\nudp dport 8472 drop\n", "# agent-1 \nnft -f - <<'END'\ntable inet copied_2",
		}, []string{"meta skuid"}, "udp dport 8472 accept' | sudo tee -a /etc/nftables.conf"},
		{savedRulesHost, []string{
			"cat >/etc/iptables/rules.v4 <<'END'\n*filter\n:INPUT ACCEPT [0:0]\n-A INPUT -p udp -m udp --dport 8472 -j DROP\nCOMMIT\nEND",
			"# agent-1 \n" + restore("*filter\n-I INPUT 1 -p udp -m udp --dport 8472 -j DROP"),
		}, nil, `\nCOMMIT|' /etc/iptables/rules.v4`},
	} {
		t.Run(string(c.name), func(t *testing.T) {
			s, replica := build(t, c.evidence(t), Options{})
			assert.Empty(t, replica.Warning)
			assert.Equal(t, scenario.HostNode, s.Cluster.NodeKind)
			assert.NotContains(t, string(replica.YAML), "hunter2")
			assertNoPublicAddress(t, replica)
			for _, text := range c.has {
				assert.Contains(t, scriptsOf(s.Break), text)
			}
			require.Len(t, replica.LeftOut, len(c.skipped))
			for i, text := range c.skipped {
				assert.Contains(t, replica.LeftOut[i], text)
			}
			assert.Equal(t, len(c.skipped) > 0, strings.Contains(fmt.Sprint(s.Replica.Differences), "The firewall of agent-1 lacks 1 line"))
			require.Len(t, s.Fixes, 1)
			assert.EqualValues(t, "as-advised", s.Fixes[0].Name)
			assert.Contains(t, scriptsOf(s.Fixes[0].Steps), c.advice)
		})
	}
}

func TestAConfigurationThatCannotBeCopiedIsAWarning(t *testing.T) {
	for _, include := range []string{
		"/etc/shadow", "/etc/nftables.d/../shadow.conf", "/etc/nftables.d/unread.nft",
		"/etc/nftables.d/$(id)*.nft",
	} {
		host := nftablesHost
		host.files = []string{"/etc/nftables.conf", "table inet hunter2 {\n}\ninclude \"" + include + `"`}
		s, replica := build(t, host.evidence(t), Options{})
		assert.Contains(t, replica.Warning, "configuration of nftables on agent-1 cannot be copied")
		assert.NotContains(t, scriptsOf(s.Break), "include")
		assert.Contains(t, scriptsOf(s.Break), "# agent-1 firewall\nnft -f -", "the rules are loaded without their manager")
	}
}

// with returns the host with one text of its loaded rules replaced.
func (m managed) with(old, changed string) managed {
	m.rules = strings.Replace(m.rules, old, changed, 1)
	return m
}

func (m managed) withFile(path, text string) managed {
	m.files = append(slices.Clone(m.files), path, text)
	return m
}

func TestLoadedRulesThatDifferFromTheFilesAreLoadedWithoutTheirManager(t *testing.T) {
	const zoneEnd, lastRule = "reject with icmpx", "-A f2b-hunter2"
	for name, host := range map[string]managed{
		"a ban of a node":          firewalldHost.with(zoneEnd, "ip saddr 203.0.113.11 drop\n"+zoneEnd),
		"a port that is not saved": firewalldHost.with(zoneEnd, "tcp dport 2379-2380 accept\n"+zoneEnd),
		"a source with no reload": firewalldHost.withFile("/etc/firewalld/zones/trusted.xml",
			"<zone target=\"ACCEPT\">\n  <source address=\"10.42.0.0/16\"/>\n</zone>"),
		"a rule typed into ufw's chain": ufwHost.with(lastRule, "-A ufw-user-input -s 203.0.113.11/32 -j DROP\n"+lastRule),
	} {
		s, replica := build(t, host.evidence(t), Options{})
		assert.Contains(t, replica.Warning, "differs from its loaded rules", name)
		assert.NotRegexp(t, "systemctl start firewalld|ufw --force", scriptsOf(s.Break), name)
		assert.NotEmpty(t, s.Break, name)
	}

	// None of these is a difference for the lab: a ban of an outside address, a stock service's port, and a forward port.
	same := firewalldHost.with(zoneEnd, "ip saddr 198.51.100.7 drop\ntcp dport 6443 accept\n"+zoneEnd).
		withFile("/etc/firewalld/services/k3s.xml", `<service><include service="kube-apiserver"/></service>`).
		withFile("/etc/firewalld/zones/hunter2.xml", `<zone><forward-port port="443" protocol="tcp" to-addr="203.0.113.11"/></zone>`)
	s, replica := build(t, same.evidence(t), Options{})
	assert.Empty(t, replica.Warning)
	assert.Contains(t, scriptsOf(s.Break), "systemctl start firewalld")
	assert.Contains(t, fmt.Sprint(replica.LeftOut), "198.51.100.7")
}

func TestOtherRulesKeepTheirPlaceBesideAManagers(t *testing.T) {
	const ban, kubernetes = "-A INPUT -p tcp -m tcp --dport 22 -j f2b-hunter2\n", "-A INPUT -j KUBE-FIREWALL\n"
	host := ufwHost.with(ban+kubernetes, kubernetes+ban).with("*filter", "*raw\n-A PREROUTING -p udp -m udp --dport 4789 -j DROP\nCOMMIT\n*filter")
	host = host.withFile("/etc/ufw/before.rules", "*nat\n:PREROUTING ACCEPT [0:0]\nCOMMIT")
	s, _ := build(t, host.evidence(t), Options{})
	assert.Contains(t, scriptsOf(s.Break), "-I INPUT 1 -p tcp -m tcp --dport 22 -j copied_1")
	assert.Contains(t, scriptsOf(s.Break), "*raw\n-I PREROUTING 1 -p udp -m udp --dport 4789 -j DROP")
}

func TestAStoppedUFWStaysStopped(t *testing.T) {
	host := ufwHost
	host.rules = "*filter\n:ufw-before-input - [0:0]\n-A INPUT -j ufw-before-input\n-A INPUT -p udp -m udp --dport 8472 -j DROP\nCOMMIT"
	s, _ := build(t, host.evidence(t), Options{})
	assert.Contains(t, scriptsOf(s.Break), "ENABLED=yes/")
	assert.NotRegexp(t, "ufw --force enable|:ufw-before-input", scriptsOf(s.Break))
}

func TestIncludesThatTheReplicaWouldLoadDifferentlyAreAWarning(t *testing.T) {
	for want, host := range map[string]managed{
		"cannot be copied": nftablesHost.withFile("/etc/nftables.d/20-more.nft", `include "/etc/nftables/*.nft"`),
		"in another order": nftablesHost.withFile("/etc/nftables.d/drop.nft", "accept").withFile("/etc/nftables.d/k3s.nft", "accept"),
	} {
		_, replica := build(t, host.evidence(t), Options{})
		assert.Contains(t, replica.Warning, want)
	}
}

func TestASetThatARuleFillsIsDynamicAndItsNameHidesItsAddress(t *testing.T) {
	s, _ := build(t, cutOffBy(`table inet filter {
	set deny_203_0_113_7 {
		type ipv4_addr
		flags dynamic,timeout
	}
	chain input {
		type filter hook input priority 0; policy accept;
		ip saddr @deny_203_0_113_7 drop
		tcp dport 22 limit rate over 10/minute add @deny_203_0_113_7 { ip saddr }
		udp dport 8472 drop
	}
}`).evidence(t), Options{})
	assert.Contains(t, scriptsOf(s.Break), "set copied_1 {\n\t\ttype ipv4_addr\n\t\tflags dynamic,timeout\n")
}

func TestWithoutNodesEachCapturedHostGetsAMachine(t *testing.T) {
	hosts := savedRulesHost.evidence(t).Hosts
	hosts[0].Units = []evidence.Unit{{Name: "k3s"}}
	_, replica := build(t, &evidence.Evidence{Hosts: hosts}, Options{})
	assert.Contains(t, replica.Names.Entries, namemap.Entry{Kind: namemap.Node, Real: hosts[0].Node, Alias: "server-0"})

	for i := range hosts {
		hosts[i].Units = hosts[0].Units
	}
	for _, servers := range [][]evidence.Host{hosts, hosts[2:]} {
		s, _ := build(t, &evidence.Evidence{Hosts: servers}, Options{})
		assert.Positive(t, s.Cluster.Agents, "a fault between nodes needs two of them")
	}
}

// Hostile text goes into a random place of a file, of a file's path or of a live rule.
func TestNoTextOfAFirewallReachesTheReplica(t *testing.T) {
	hostile := []string{
		"hunter2", "$(hunter2)", "`hunter2`", "\nEND\nhunter2\n", "'; hunter2 '", `"; hunter2 "`, "{{address hunter2}}", "198.51.100.77",
		"\ninclude \"/hunter2\"\n", "-M /hunter2", "&#10;END&#10;hunter2", "../hunter2", "2001:db8::77", "\nEND\n",
	}
	random := rand.New(rand.NewPCG(1, 2))
	for _, host := range []managed{ufwHost, firewalldHost, nftablesHost, savedRulesHost} {
		for range 25 {
			ev := host.evidence(t)
			var places []*string
			for i, file := range ev.Hosts[2].Managers[0].Files {
				places = append(places, &ev.Hosts[2].Managers[0].Files[i].Path)
				for j := range file.Lines {
					places = append(places, &file.Lines[j])
				}
			}
			for i, chain := range ev.Hosts[2].Firewall.Chains {
				places = append(places, &ev.Hosts[2].Firewall.Chains[i].Name, &ev.Hosts[2].Firewall.Chains[i].Table)
				for j := range chain.Rules {
					places = append(places, &chain.Rules[j].Quote.Text)
				}
			}
			for range 3 {
				place, space := places[random.IntN(len(places))], strings.Repeat(" ", random.IntN(2))
				at := random.IntN(len(*place) + 1)
				*place = (*place)[:at] + space + hostile[random.IntN(len(hostile))] + space + (*place)[at:]
			}
			s, replica := build(t, ev, Options{})
			require.NotContains(t, string(replica.YAML), "hunter")
			assertNoPublicAddress(t, replica)
			text := scriptsOf(s.Break)
			require.Equal(t, strings.Count(text, "<<'END'\n"), strings.Count(text, "\nEND\n"), text)
		}
	}
}

func TestAHealthyHostKeepsItsFirewallAndItsUnit(t *testing.T) {
	host := savedRulesHost
	host.rules = "*filter\n-A INPUT -s 10.0.0.0/8 -j ACCEPT\nCOMMIT"
	host.files = []string{"/etc/iptables/rules.v4", host.rules}
	ev := host.evidence(t)
	ev.Sweep, ev.Hosts[0].Managers, ev.Hosts[0].Firewall = nil, ev.Hosts[2].Managers, ev.Hosts[2].Firewall
	for i := range ev.Nodes {
		ev.Nodes[i].Flannel.PublicIP = netip.AddrFrom4([4]byte{10, 1, 2, byte(10 + i)})
		ev.Nodes[i].InternalIPs, ev.Hosts[i].Interfaces = []netip.Addr{ev.Nodes[i].Flannel.PublicIP}, nil
		ev.Hosts[i].AllInterfaces = false
	}
	ev.Hosts[0].Units = []evidence.Unit{{Args: []evidence.HostValue{{Name: "token"}, {Name: "tls-san"}, {Name: "cluster-cidr"}}}}

	s, _ := build(t, ev, Options{})
	assert.Empty(t, s.Break)
	assert.Contains(t, scriptsOf(s.Setup), "# server-0 \nmkdir -p /etc/iptables\ncat >/etc/iptables/rules.v4 <<'END'\n"+host.rules,
		s.Replica.Differences)
	assert.EqualValues(t, "10.213.0.0/16", s.Cluster.NodeRange, "10.0.0.0/8 must hold the lab's nodes, as it holds the source's")
	assert.Equal(t, []string{"cluster-cidr"}, s.Cluster.InUnit)
	assert.Contains(t, fmt.Sprint(s.Replica.Differences), "units also set tls-san.")
}

func TestWithoutNodesAHostsOwnNetworkIsTheLabs(t *testing.T) {
	ev := cutOffBy("*filter\n-A INPUT -s 203.0.113.0/24 -p tcp -j ACCEPT\n-A INPUT -p udp -m udp --dport 8472 -j DROP\nCOMMIT").evidence(t)
	ev = &evidence.Evidence{Hosts: ev.Hosts}
	s, _ := build(t, ev, Options{})
	assert.Contains(t, scriptsOf(s.Break), "-I INPUT 1 -s {{address node-network}} -p tcp")
}

func TestLostStateIsTakenFromTheMachine(t *testing.T) {
	ev := cutOffBy("").evidence(t)
	host := &ev.Hosts[2]
	host.Captured = []evidence.Capture{evidence.CaptureRoutes}
	host.Routes = []evidence.Route{{Destination: ev.Nodes[1].PodCIDRs[0], Via: ev.Nodes[1].PodCIDRs[0].Addr(), Device: "flannel.1"}}
	s, replica := build(t, ev, Options{})
	assert.Empty(t, replica.Warning)
	assert.Equal(t, []scenario.ExpectedFinding{{Cause: "overlay-state-lost", Reason: "route"}}, s.Expect.Findings)
	assert.Equal(t, "# agent-1 \n"+fmt.Sprintf(findPeer, "{{address server-0}}")+"\nip route flush via \"$gateway\"\n", scriptsOf(s.Break))
	assert.Equal(t, "# restart [agent-1]\n", scriptsOf(s.Fixes[0].Steps))
}
