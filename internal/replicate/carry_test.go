package replicate

import (
	"net/netip"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/internal/lab/steps"
	"github.com/k3repro/k3repro/internal/namemap"
	"github.com/k3repro/k3repro/pkg/scenario"
)

func carrierOf(t *testing.T) (*Carrier, *scenario.Scenario, string) {
	ev := ufwHost.evidence(t)
	s, replica := build(t, ev, Options{})
	replica.Names.Add(namemap.Node, "k3s", "server-0")
	carrier, err := NewCarrier(replica.Names, s)
	require.NoError(t, err)
	return carrier, s, ev.Nodes[2].Name
}

func warningOf(t *testing.T, carrier *Carrier) string {
	warning, err := carrier.TakeProblems("mine")
	require.NoError(t, err)
	return warning
}

func scriptFix(text string) *scenario.Fix {
	return &scenario.Fix{Steps: []scenario.Step{{Script: &scenario.Script{Text: text}}}}
}

func TestAScriptRunsInTheLabsWordsAndKeepsItsOwn(t *testing.T) {
	carrier, _, node := carrierOf(t)
	text := "kubectl drain " + node + "; systemctl restart k3s\n# was 192.0.2.1\n" +
		"ufw allow in on hunter2eth from 203.0.113.0/24 to 203.0.113.12/32\nufw allow from 203.0.0.0/16 to 10.42.0.0/16\n" +
		"iptables -D f2b-hunter2 -s 198.51.100.9 -d 192.0.2.7 -j REJECT\n"
	fix := scriptFix(text)
	carrier.Files(fix)
	script := fix.Steps[0].Script
	assert.Equal(t, text, script.Text)
	assert.Equal(t, "kubectl drain agent-1; systemctl restart k3s\n# was 192.0.2.1\n"+
		"ufw allow in on eth0 from {{address node-network}} to {{address agent-1}}/32\n"+
		"ufw allow from {{address node-network}} to 10.42.0.0/16\n"+
		"iptables -D copied_1 -s 240.0.0.1 -d 192.0.2.7 -j REJECT\n", script.InLabWords(text))
	assert.Equal(t, "The fix mine names 192.0.2.7, which the lab's machines do not have.", warningOf(t, carrier))
	assert.Empty(t, warningOf(t, carrier))
	assert.Equal(t, "server-0", carrier.Node("k3s"))
}

func TestAFixFileGoesIntoTheLabAndComesBack(t *testing.T) {
	carrier, s, node := carrierOf(t)
	const script = "ufw allow from 203.0.0.0/16; ip link set eth0 up"
	fix, err := scenario.ParseFix("fix.yaml", carrier.FixFile([]byte("{apiVersion: k3repro/v1, kind: Fix, name: mine, steps: ["+
		"{exec: {node: "+node+", command: [ping, 203.0.113.10]}}, {exec: {node: k3s, script: "+script+"}}]}")), s, nil)
	require.NoError(t, err)
	assert.Equal(t, scenario.Exec{Node: scenario.Targets{"agent-1"}, Command: []string{"ping", "{{address server-0}}"}}, *fix.Steps[0].Exec)
	assert.Contains(t, fix.Steps[1].Exec.Script, "{{address node-network}}")
	carrier.Files(fix)
	assert.Equal(t, script, fix.InSourceWords(fix.Steps[1].Exec.Script))
	assert.Equal(t, "on "+node+": ping 203.0.113.10", s.Replica.InSourceWords("on agent-1: ping {{address server-0}}"))
}

func TestAFixFileWithDocumentMarksIsTranslated(t *testing.T) {
	carrier, s, node := carrierOf(t)
	fix := "{apiVersion: k3repro/v1, kind: Fix, name: mine, steps: [{reboot: " + node + "}]}\n"
	for _, text := range []string{"# Mine.\n---\n" + fix, "---\n" + fix + "---\n"} {
		parsed, err := scenario.ParseFix("fix.yaml", carrier.FixFile([]byte(text)), s, nil)
		require.NoError(t, err, text)
		assert.Equal(t, scenario.Targets{"agent-1"}, parsed.Steps[0].Reboot)
	}
	two := []byte(fix + "---\n" + fix)
	assert.Equal(t, two, carrier.FixFile(two), "the loader must see the second document")
}

func TestAFixFileIsWarnedOfAnUnknownAddressButNotOfANewRange(t *testing.T) {
	withMap, s, _ := carrierOf(t)
	withoutMap, err := NewCarrier(nil, s)
	require.NoError(t, err)
	data := []byte("steps: [{configure: {node: servers, clusterCIDR: 10.40.0.0/14}}, {exec: {node: all, command: [ping, 192.0.2.7]}}]")
	for _, carrier := range []*Carrier{withMap, withoutMap} {
		assert.Equal(t, data, carrier.FixFile(data))
		assert.Contains(t, warningOf(t, carrier), "names 192.0.2.7, which")
	}
}

func TestWithoutAMapAnAddressOfTheSourceIsNamed(t *testing.T) {
	_, s, _ := carrierOf(t)
	carrier, err := NewCarrier(nil, s)
	require.NoError(t, err)
	fix := scriptFix("ufw allow from 203.0.113.0/24 to 10.43.0.10; curl 127.0.0.1; ufw allow from 172.16.0.0/12")
	carrier.Files(fix)
	assert.Nil(t, fix.Steps[0].Script.InLabWords)
	assert.Regexp(t, `^The fix mine names 203.0.113.0/24, which .* give --map`, warningOf(t, carrier))
}

func TestANetworkThatHoldsThePodsButNotTheLabsNodesIsNamedWithItsLine(t *testing.T) {
	carrier, err := NewCarrier(nil, &scenario.Scenario{})
	require.NoError(t, err)
	fix := scriptFix("echo 'cluster-cidr: 10.40.0.0/14' >>config.yaml\nufw allow from 10.0.0.0/8 to 0.0.0.0/0\n")
	fix.Steps[0].Script.File = "fix.sh"
	carrier.Files(fix)
	assert.Equal(t, "The fix mine names 10.0.0.0/8 (fix.sh, line 2), which the lab's machines do not have.", warningOf(t, carrier))
}

func TestAMapOfAnotherScenarioIsRefused(t *testing.T) {
	names := &namemap.Map{}
	names.Add(namemap.Node, "w9", "agent-1")
	_, err := NewCarrier(names, &scenario.Scenario{Name: "small", Replica: &scenario.Replica{}, Cluster: scenario.Cluster{Agents: 1}})
	assert.ErrorContains(t, err, `a node "agent-1" that small lacks`)
	_, err = NewCarrier(names, &scenario.Scenario{Name: "built-in"})
	assert.ErrorContains(t, err, "not a replica")
}

func TestWhatMatchesOnlyInTheLabIsMovedAway(t *testing.T) {
	carrier, _, _ := carrierOf(t)
	const text = "ufw allow in on eth0; ufw allow from 172.16.0.0/12 to 0.0.0.0/0"
	fix := scriptFix(text)
	carrier.Files(fix)
	assert.Regexp(t, `^ufw allow in on other0; ufw allow from 248\.0\.\d+\.0/24 to 0.0.0.0/0$`, fix.Steps[0].Script.InLabWords(text))
	assert.Empty(t, warningOf(t, carrier))
}

func TestANetworkWithOnlySomeOfTheNodesIsRefused(t *testing.T) {
	ev := ufwHost.evidence(t)
	elsewhere := ev.Nodes[2]
	elsewhere.Name, elsewhere.PodCIDRs = "zz-elsewhere", nil
	elsewhere.InternalIPs, elsewhere.Flannel = []netip.Addr{netip.MustParseAddr("203.0.114.5")}, nil
	ev.Nodes = append(ev.Nodes, elsewhere)
	s, replica := build(t, ev, Options{})
	file := filepath.Join(t.TempDir(), "map")
	require.NoError(t, replica.Names.Write(file, namemap.Replicate))
	names, err := namemap.Read(file, namemap.Replicate)
	require.NoError(t, err)
	carrier, err := NewCarrier(names, s)
	require.NoError(t, err)

	carrier.Files(scriptFix("ufw allow from 203.0.0.0/16"))
	assert.Empty(t, warningOf(t, carrier))
	carrier.Files(scriptFix("ufw allow from 203.0.113.0/24"))
	_, err = carrier.TakeProblems("mine")
	assert.ErrorContains(t, err, "the fix mine: 203.0.113.0/24 holds only some of the nodes")
}

func TestTheRunbookKeepsTheUsersNetworkHoweverAStepWrapsIt(t *testing.T) {
	for _, exec := range []string{
		`atBoot: rules, script: "ufw allow from 203.0.0.0/16\n"`, `background: true, script: "ufw allow from '203.0.0.0/16'"`,
		`command: [ufw, allow, from, 203.0.0.0/16]`,
	} {
		carrier, s, _ := carrierOf(t)
		text := "{apiVersion: k3repro/v1, kind: Fix, name: mine, steps: [{exec: {node: agents, " + exec + "}}]}"
		fix, err := scenario.ParseFix("fix.yaml", carrier.FixFile([]byte(text)), s, nil)
		require.NoError(t, err)
		carrier.Files(fix)
		described, _ := steps.Describe(s, fix)
		assert.Contains(t, described[0].Actions[0].Script, "203.0.0.0/16", exec)
		assert.Equal(t, "203.0.113.0/24", s.Replica.InSourceWords(labNetwork), "another fix keeps its own network")
	}

	carrier, _, _ := carrierOf(t)
	carrier.FixFile([]byte("steps: [{exec: {command: [allow, 203.0.0.0/16]}}, {exec: {command: [allow, 203.0.113.0/24]}}]"))
	_, err := carrier.TakeProblems("mine")
	assert.ErrorContains(t, err, "become the same text in the lab")
}

func TestAFixThatTheLabWouldApplyToOtherNodesIsRefused(t *testing.T) {
	s, replica := build(t, ufwHost.evidence(t), Options{})
	replica.Names.Add(namemap.Device, "ens18", labUplink)
	carrier, err := NewCarrier(replica.Names, s)
	require.NoError(t, err)
	assert.Equal(t, "ip link set THE_UPLINK up", s.Replica.InSourceWords("ip link set eth0 up"))
	for text, want := range map[string]string{
		"ufw allow in on ens18":                      "it names ens18, but the nodes' uplinks are",
		"when: inventory_hostname == '203.0.113.12'": "compare it with ansible_host",
	} {
		carrier.Files(scriptFix(text))
		_, err = carrier.TakeProblems("mine")
		assert.ErrorContains(t, err, want)
	}
}
