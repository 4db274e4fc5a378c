package compare

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/internal/analysis/errorlog"
	"github.com/k3repro/k3repro/internal/gather/files"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// checked has nodes a and b, whose traffic passes. Host a has these rules.
func checked(t *testing.T, rules ...string) Check {
	captures := "#k3repro captures 1 node=a time=2025-05-20T10:00:00Z\n" +
		"#k3repro begin iptables\n*filter\n:INPUT ACCEPT [0:0]\n:KUBE-SERVICES - [0:0]\n" +
		strings.Join(rules, "\n") + "\nCOMMIT\n#k3repro end iptables status=0\n#k3repro done\n"
	reader := files.New(nil)
	require.NoError(t, reader.Read(t.Context(), files.Origin{Name: "a"}, strings.NewReader(captures)))
	ev := reader.Evidence()
	ev.Complete = []evidence.List{evidence.NodeList, evidence.WorkloadList}
	ev.Nodes = []evidence.Node{{Name: "a", Readiness: evidence.Ready}, {Name: "b", Readiness: evidence.Ready}}
	ev.Workloads = []evidence.Workload{{Object: evidence.Ref{Kind: "Deployment", Name: "web"}, Desired: 2, Ready: 2}}
	for _, pair := range [][2]string{{"a", "b"}, {"b", "a"}} {
		attempt := evidence.SweepAttempt{Check: evidence.SweepPodTraffic, From: pair[0], To: pair[1]}
		ev.Sweep = append(ev.Sweep, evidence.SweepResult{SweepAttempt: attempt, Status: evidence.SweepPassed})
	}
	return Check{Evidence: ev}
}

func found(severity detector.Severity, nodes ...string) func(*Check) {
	return func(c *Check) {
		f := detector.Finding{Detector: "vxlan-blocked", Severity: severity, Message: "Dropped."}
		for _, node := range nodes {
			f.Objects = append(f.Objects, evidence.Ref{Kind: "Node", Name: node})
		}
		c.Findings = []detector.Finding{f}
	}
}

func agentOn(node string) func(*Check) {
	return func(c *Check) {
		attempt := evidence.SweepAttempt{Check: evidence.SweepAgentServer, From: node, Server: "rancher.test:443"}
		c.Sweep = append(c.Sweep, evidence.SweepResult{SweepAttempt: attempt, Status: evidence.SweepPassed})
	}
}

func failing(check evidence.SweepCheck, detail string) func(*Check) {
	return func(c *Check) {
		c.Sweep[0].Check, c.Sweep[0].Status, c.Sweep[0].Detail = check, evidence.SweepFailed, detail
	}
}

func TestAnAttemptThatFailsTwiceCanBeWorse(t *testing.T) {
	for _, test := range []struct {
		check       evidence.SweepCheck
		before, now string
		worse       int
	}{
		{evidence.SweepPorts, "blocked: 5432/tcp", "blocked: 432/tcp, 5432/tcp", 1},
		{evidence.SweepPorts, "blocked: 53/tcp", "blocked: 53/udp", 1},
		{evidence.SweepPorts, "blocked: 80/tcp", "no answer", 1},
		{evidence.SweepPorts, "blocked: 80/tcp, 443/tcp", "blocked: 443/tcp", 0},
		{evidence.SweepPorts, "no answer", "blocked: 80/tcp", 0},
		{evidence.SweepEtcdPeers, "port 2379: refused", "port 2379: refused, port 2380: refused", 1},
		{evidence.SweepEtcdPeers, "port 2379: refused", "port 2379: no answer", 0},
		{evidence.SweepPacketLoss, "30 of 2000 packets are lost", "900 of 2000 packets are lost", 1},
		{evidence.SweepPacketLoss, "30 of 2000 packets are lost", "70 of 2000 packets are lost", 0},
	} {
		before, now := checked(t), checked(t)
		failing(test.check, test.before)(&before)
		failing(test.check, test.now)(&now)
		result := Checks(before, now, detector.Warning)
		assert.Len(t, result.Worse, test.worse, test)
		assert.Len(t, result.StillFailing, 1-test.worse, test)
	}
}

func stopped(node, why string) func(*Check) {
	return func(c *Check) {
		quote := evidence.Quote{Text: "panic: " + why}
		c.ErrorLines = []evidence.ErrorLine{{Node: node, Quote: quote}}
		c.Stops = []errorlog.Stop{{Message: "It stopped.", Node: node, Quote: quote}}
	}
}

func TestEachDifferenceHasItsPlace(t *testing.T) {
	same := func(*Check) {}
	status := func(status evidence.SweepStatus) func(*Check) {
		return func(c *Check) { c.Sweep[0].Status, c.Sweep[0].Detail = status, "why" }
	}
	fails, untried := status(evidence.SweepFailed), status(evidence.SweepNotChecked)
	hostPort := func(c *Check) { c.Sweep[0].Check = evidence.SweepHostPort }
	for _, test := range []struct {
		before, now func(*Check)
		want        string
	}{
		{same, same, ""},
		{hostPort, func(c *Check) { hostPort(c); untried(c); c.Sweep[0].Optional = true }, ""},
		{same, fails, "worse: pod-traffic, a to b: it passed, and now fails: why"},
		{untried, fails, "worse: pod-traffic, a to b: it was not checked before, and fails: why"},
		{fails, same, "better: pod-traffic, a to b: it failed, and now passes"},
		{fails, fails, "still: pod-traffic, a to b"},
		{fails, untried, "not compared: pod-traffic, a to b: why"},
		{same, func(c *Check) { c.Sweep = c.Sweep[1:] }, "not compared: pod-traffic, a to b: this check did not try it"},
		{same, func(c *Check) { c.Sweep[0].To = "c" }, ""},
		{agentOn("a"), agentOn("b"), ""},
		{same, func(c *Check) { c.Nodes, c.Sweep = c.Nodes[:1], nil }, "change: {b node false registered}"},
		{same, func(c *Check) { c.Nodes[1].Readiness = evidence.Unreachable }, "worse: node b is no longer Ready"},
		{same, func(c *Check) { c.Workloads[0].Ready = 0 }, "worse: Deployment web has no ready pod, and had 2"},
		{same, func(c *Check) { c.Workloads[0].Ready = 1 }, ""},
		{same, func(c *Check) { c.Hosts = nil }, "not compared: the iptables of node a could not be read"},
		{same, func(c *Check) { c.Complete = c.Complete[1:] }, "not compared: the list of nodes could not be read"},

		{same, stopped("a", "dry"), "worse: new stop: It stopped. panic: dry"},
		{stopped("a", "wet"), stopped("a", "dry"), "worse: new stop: It stopped. panic: dry"},
		{stopped("b", "dry"), stopped("a", "dry"), "worse: new stop: It stopped. panic: dry"},
		{stopped("a", "dry at 1"), stopped("a", "dry at 2"), "still: It stopped. panic: dry at 2"},

		{same, found(detector.Warning, "a"), "worse: new warning, vxlan-blocked: Dropped."},
		{same, found(detector.Info, "a"), ""},
		{found(detector.Error, "a", "b"), found(detector.Error, "a"), "still: vxlan-blocked: Dropped."},
		{found(detector.Error, "a"), found(detector.Error, "a", "b"), "worse: new error, vxlan-blocked: Dropped."},
		{found(detector.Warning, "a"), found(detector.Error, "a"), "worse: new error, vxlan-blocked: Dropped."},
		{found(detector.Error, "a"), same, "better: no longer found, vxlan-blocked: Dropped."},
		{
			found(detector.Error, "a"), func(c *Check) { c.NotChecked = []detector.NotChecked{{Detector: "vxlan-blocked", Reason: "why"}} },
			"not compared: vxlan-blocked found a fault before, and could not check now: why",
		},
	} {
		before, now := checked(t), checked(t)
		test.before(&before)
		test.now(&now)
		assert.Equal(t, test.want, summary(Checks(before, now, detector.Warning)))
	}
}

func summary(r *Result) string {
	var lines []string
	for title, list := range map[string][]string{
		"worse": r.Worse, "better": r.Better, "still": r.StillFailing,
		"not compared": r.NotCompared,
	} {
		for _, line := range list {
			lines = append(lines, title+": "+line)
		}
	}
	for _, change := range r.Changes {
		lines = append(lines, fmt.Sprint("change: ", change))
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func TestOnlyTheRulesThatSomeoneChangedAreListed(t *testing.T) {
	before := checked(t, "[1:60] -A INPUT -p tcp -j ACCEPT", "[0:0] -A INPUT -p udp -j ACCEPT",
		"[0:0] -A KUBE-SERVICES -d 10.43.0.9/32 -j REJECT")
	now := checked(t, "[9:540] -A INPUT -p tcp -j ACCEPT", "[0:0] -A INPUT -p tcp -j ACCEPT",
		"[0:0] -A KUBE-SERVICES -d 10.43.0.8/32 -j REJECT")
	assert.Equal(t, []Change{
		{Node: "a", Topic: "firewall", Line: "filter: -A INPUT -p udp -j ACCEPT"},
		{Node: "a", Topic: "firewall", Added: true, Line: "filter: -A INPUT -p tcp -j ACCEPT"},
	}, Checks(before, now, detector.Warning).Changes)
}

func TestEvidenceThatCannotBeComparedIsRefused(t *testing.T) {
	before := checked(t).Evidence
	require.NoError(t, Usable(before, []string{"b", "c"}, true))
	assert.ErrorContains(t, Usable(before, []string{"c"}, true), "another cluster")
	assert.ErrorContains(t, Usable(before, []string{"a"}, false), "give --hosts")
	assert.ErrorContains(t, Usable(&evidence.Evidence{}, []string{"a"}, true), "no results of a check")
}
