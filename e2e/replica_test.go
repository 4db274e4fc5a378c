package e2e

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/internal/lab/engine"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// The nodes' own connections look for a smaller size, or a lowered MTU would stall the kubelet for most of a minute.
const twoNodeProduction = `
apiVersion: k3repro/v1
kind: Scenario
name: two-nodes
cluster: {agents: 1}
setup:
  - exec: {node: all, script: echo 1 >/proc/sys/net/ipv4/tcp_mtu_probing}
`

// Each node has a real firewall manager. The server's lets the cluster through, and the agents' do not.
const firewalledProduction = `
apiVersion: k3repro/v1
kind: Scenario
name: firewalled
cluster: {nodeKind: host, agents: 2, clusterCIDR: 10.52.0.0/16, inUnit: [cluster-cidr]}
setup:
  - exec: {node: server-0, script: "ufw allow from {{address node-network}}; ufw allow from 10.52.0.0/16; ufw --force enable"}
`

func TestTheAdviceOfAFirewallManagerLastsOnAReplica(t *testing.T) {
	onlyInTestAll(t)
	buildHostImages(t)
	t.Parallel()
	u := newUser(t)
	u.reserve(engine.Size{Servers: 1, Agents: 2})
	u.write("production.yaml", firewalledProduction)
	made := u.startRun(u.command("run", "production.yaml", "--no-fix", "--keep", "--out", "production")).wait()
	require.Zero(t, made.status, made.all())
	for node, script := range map[string]string{
		"agent-0": "ufw allow 22,10250/tcp comment hunter2; ufw deny from 203.0.113.9; ufw allow from 10.52.0.0/16; ufw --force enable",
		"agent-1": "firewall-offline-cmd --add-port=10250/tcp; systemctl enable --now firewalld; systemctl restart k3s-agent",
	} {
		u.succeed("shell", "firewalled", "--node", node, "--", "sh", "-ec", script)
	}
	// firewalld has flushed the hostPort rules of the lab's own pod, which would be a second fault.
	u.succeed("shell", "firewalled", "--node", "server-0", "--", "sh", "-c", "kubectl delete pod -n k3repro -l k3repro.io/node=agent-1")
	kubeconfig := filepath.Join("production", "firewalled", "kubeconfig")
	checked := u.finish(u.command("check", "--hosts", "--yes", "--kubeconfig", kubeconfig, "--save", "evidence.json", "-o", "json"))
	var diagnosis detector.Diagnosis
	require.NoError(t, json.Unmarshal([]byte(checked.stdout.String()), &diagnosis), checked.all())
	u.succeed("clean", "--kept")

	// A finding for several nodes has a fix for each manager, and each command names its nodes.
	var advice []string
	for _, f := range diagnosis.Findings {
		for _, fix := range f.Fixes {
			for _, command := range fix.Commands {
				command, node, _ := strings.Cut(command, "  # on ")
				line := fmt.Sprintf(`[ "$(hostname)" != %s ] || %s`, node, command)
				if len(f.Culprits) > 0 && node != "" && !slices.Contains(advice, line) {
					advice = append(advice, line)
				}
			}
		}
	}
	script := "#!/bin/sh -e\n" + strings.Join(advice, "\n")
	require.Contains(t, script, "sudo ufw allow", checked.all())
	require.Contains(t, script, "sudo firewall-cmd --permanent", checked.all())
	u.write("advice.sh", script+"\n")

	replica := u.succeed("replicate", "evidence.json", "--map", "production.map")
	t.Log(replica)
	assert.NotRegexp(t, `hunter2|203\.0\.113|172\.28\.`, replica)
	u.write("replica.yaml", replica)
	s := load(t, filepath.Join(u.dir, "replica.yaml"))
	assert.Equal(t, []string{"cluster-cidr"}, s.Cluster.InUnit)

	run := u.command("run", "replica.yaml", "--map", "production.map", "--fix", "advice.sh", "--on", "agents", "--out", "rehearsal")
	rehearsed := u.startRun(run).wait()
	t.Log(rehearsed.all())
	require.Zero(t, rehearsed.status)
	assert.NotContains(t, rehearsed.all(), "WARNING")
	fix := u.report("rehearsal").Scenarios[0].Fixes[0]
	assert.Equal(t, scenario.Fixed, fix.Verdict)
	assert.Contains(t, readFile(t, u.dir, "rehearsal", fix.Folder, "runbook.md"), script)
	require.Len(t, s.Fixes, 1)
	assert.EqualValues(t, "as-advised", s.Fixes[0].Name)
}

// The check that finds each fault also shows that the fix before it worked, since no other cause may be left.
func TestAHostFaultFromCheckToItsFixOnProduction(t *testing.T) {
	onlyInTestAll(t)
	buildHostImages(t)
	t.Parallel()
	u := newUser(t)
	u.reserve(engine.Size{Servers: 2, Agents: 2})
	u.write("production.yaml", twoNodeProduction)
	made := u.startRun(u.command("run", "production.yaml", "--no-fix", "--keep", "--out", "production")).wait()
	require.Zero(t, made.status, made.all())

	onAgent := func(script string) { u.succeed("shell", "two-nodes", "--node", "agent-0", "--", "sh", "-ec", script) }
	check := func() (status int, causes []detector.ID) {
		kubeconfig := filepath.Join("production", "two-nodes", "kubeconfig")
		checked := u.finish(u.command("check", "--hosts", "--yes", "--kubeconfig", kubeconfig, "--save", "evidence.json", "-o", "json"))
		var diagnosis detector.Diagnosis
		require.NoError(t, json.Unmarshal([]byte(checked.stdout.String()), &diagnosis), checked.all())
		for _, f := range diagnosis.Findings {
			if f.CausedBy == "" && f.Severity != detector.Info {
				causes = append(causes, f.Detector)
				t.Log(f.Message)
			}
		}
		return checked.status, causes
	}

	for _, fault := range []struct {
		plant, fix string
		want       scenario.ExpectedFinding
	}{
		{
			"iptables -w -A OUTPUT -p udp --dport 8472 -j DROP", "iptables -w -D OUTPUT -p udp --dport 8472 -j DROP",
			scenario.ExpectedFinding{Cause: "vxlan-blocked", Reason: "firewall-rule", Table: "filter", Direction: "outbound"},
		},
		{"ip link set eth0 mtu 1300", "ip link set eth0 mtu 1500", scenario.ExpectedFinding{Cause: "mtu-mismatch", Reason: "uplink"}},
	} {
		onAgent(fault.plant)
		_, causes := check()
		require.Equal(t, []detector.ID{detector.ID(fault.want.Cause)}, causes)

		u.write("replica.yaml", u.succeed("replicate", "evidence.json"))
		require.Equal(t, []scenario.ExpectedFinding{fault.want}, load(t, filepath.Join(u.dir, "replica.yaml")).Expect.Findings)
		u.write("fix.yaml", fmt.Sprintf("{apiVersion: k3repro/v1, kind: Fix, name: mine, steps: [{exec: {node: agent-0, script: %q}}]}", fault.fix))
		out := string(fault.want.Cause)
		rehearsed := u.startRun(u.command("run", "replica.yaml", "--fix", "fix.yaml", "--durable=false", "--out", out)).wait()
		t.Log(rehearsed.all())
		require.Zero(t, rehearsed.status)
		assert.Equal(t, scenario.Fixed, u.report(out).Scenarios[0].Fixes[0].Verdict)

		onAgent(fault.fix)
	}
	status, causes := check()
	assert.Zero(t, status)
	assert.Empty(t, causes)
}

// Each replica must fail as its source does, and its own fix must last.
func TestOtherHostFaultsAreReplicatedAndFixed(t *testing.T) {
	onlyInTestAll(t)
	buildHostImages(t)
	t.Parallel()
	for name, c := range map[string]struct {
		size            engine.Size
		node, plant     string
		copied, wantFix string
	}{
		"fail2ban bans a server": {
			engine.Size{Servers: 3},
			"server-1",
			`iptables -N f2b-sshd; iptables -A f2b-sshd -j RETURN; iptables -I INPUT -j f2b-sshd
			iptables -I f2b-sshd -s "$(kubectl get node server-2 -o jsonpath='{.status.addresses[0].address}')" -j REJECT`,
			"f2b-sshd", "remove-rule",
		},
		"nftables.service drops the overlay": {
			engine.Size{Servers: 1, Agents: 1},
			"agent-0",
			`printf 'table inet filter {\n chain input {\n type filter hook input priority 0;\n udp dport 8472 drop\n }\n}\n' >/etc/nftables.conf
			systemctl enable --now nftables`,
			"/etc/nftables.conf", "as-advised",
		},
		"a ban stands ahead of ufw, and a rule fills an nft set": {
			engine.Size{Servers: 1, Agents: 1},
			"agent-0",
			`ufw allow from 172.16.0.0/12; ufw allow from 10.42.0.0/16; ufw default allow routed; ufw --force enable
			printf 'table inet filter {\n set deny { type ipv4_addr; flags dynamic,timeout; }\n chain input {\n type filter hook input priority 0;
			ip saddr @deny drop\n tcp dport 22 limit rate over 100/second add @deny { ip saddr }\n }\n}\n' | nft -f -
			iptables -N f2b-recidive; iptables -A f2b-recidive -p udp --dport 8472 -j DROP
			iptables -I INPUT "$(iptables -L INPUT -n --line-numbers | awk '/ufw-/ {print $1; exit}')" -j f2b-recidive`,
			"flags dynamic,timeout", "open-port",
		},
		"the overlay's routes are lost": {
			engine.Size{Servers: 1, Agents: 1},
			"agent-0", "ip route flush dev flannel.1", "flannel.1", "restart-k3s",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := newUser(t)
			u.reserve(c.size)
			u.write("production.yaml", fmt.Sprintf("{apiVersion: k3repro/v1, kind: Scenario, name: source, "+
				"cluster: {nodeKind: host, servers: %d, agents: %d}}", c.size.Servers, c.size.Agents))
			made := u.startRun(u.command("run", "production.yaml", "--no-fix", "--keep", "--out", "production")).wait()
			require.Zero(t, made.status, made.all())
			u.succeed("shell", "source", "--node", c.node, "--", "sh", "-ec", c.plant)
			kubeconfig := filepath.Join("production", "source", "kubeconfig")
			checked := u.finish(u.command("check", "--hosts", "--yes", "--kubeconfig", kubeconfig, "--save", "evidence.json"))
			require.Equal(t, 1, checked.status, checked.all())
			u.succeed("clean", "--kept")

			replica := u.succeed("replicate", "evidence.json")
			t.Log(checked.all(), replica)
			assert.Contains(t, replica, c.copied)
			u.write("replica.yaml", replica)
			rehearsed := u.startRun(u.command("run", "replica.yaml", "--out", "rehearsal")).wait()
			require.Zero(t, rehearsed.status, rehearsed.all())
			fixes := u.report("rehearsal").Scenarios[0].Fixes
			require.Len(t, fixes, 1)
			assert.Equal(t, c.wantFix, fixes[0].Name)
			assert.Equal(t, scenario.Fixed, fixes[0].Verdict)
		})
	}
}

func TestCheckNamesAClonedNodeAndItsReplicaHasTheFault(t *testing.T) {
	onlyInTestAll(t)
	t.Parallel()
	u := newUser(t)
	u.reserve(engine.Size{Servers: 1, Agents: 1})
	made := u.startRun(u.command("run", "cloned-node", "--no-fix", "--keep", "--out", "production")).wait()
	require.Zero(t, made.status, made.all())
	kubeconfig := filepath.Join("production", "cloned-node", "kubeconfig")
	checked := u.finish(u.command("check", "--hosts", "--yes", "--kubeconfig", kubeconfig, "--save", "evidence.json"))
	require.Equal(t, 1, checked.status, checked.all())
	u.succeed("clean", "--kept")
	assert.Contains(t, strings.Join(sentences(u.diagnose("evidence.json")), "\n"), "error stale-node-address")

	u.write("replica.yaml", u.succeed("replicate", "evidence.json"))
	rehearsed := u.startRun(u.command("run", "replica.yaml", "--no-fix", "--out", "rehearsal")).wait()
	require.Zero(t, rehearsed.status, rehearsed.all())
	assert.Contains(t, strings.Join(sentences(*u.report("rehearsal").Scenarios[0].Diagnosis), "\n"), "error stale-node-address")
}
