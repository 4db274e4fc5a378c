package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/runner"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// These show that the harness can fail.

func withFix(t *testing.T, scenarioName, fixSteps string) *scenario.Scenario {
	t.Helper()
	s := load(t, scenarioName)
	fix, err := scenario.ParseFix("fix.yaml", []byte("{apiVersion: k3repro/v1, kind: Fix, name: tried, steps: ["+fixSteps+"]}"), s, nil)
	require.NoError(t, err)
	s.Fixes = []scenario.Fix{*fix}
	return s
}

func TestWithoutTheBreakNothingIsReproduced(t *testing.T) {
	onlyInTestAll(t)
	t.Parallel()
	s := load(t, "cidr-exhaustion")
	// The agent still joins, and may meet both messages once as any new node does.
	s.Break, s.Fixes = s.Break[1:], s.Fixes[:1]
	got := run(t, s, runner.Options{})
	assert.Equal(t, result.NotReproduced, got.Outcome)
	assert.Contains(t, got.Reason, "CIDRNotAvailable")
	assert.Empty(t, got.Fixes[0].Verdict)
	assert.NotEmpty(t, got.Evidence)
}

func TestAWrongCauseIsMisdiagnosed(t *testing.T) {
	onlyInTestAll(t)
	t.Parallel()
	s := load(t, "cidr-exhaustion")
	s.Expect.Cause, s.Fixes = "pod-ip-exhaustion", nil
	got := run(t, s, runner.Options{})
	assert.Equal(t, result.Misdiagnosed, got.Outcome)
	assert.Contains(t, got.Reason, "cidr-exhaustion reports an error that the scenario does not expect")
}

func TestAChangeThatLetsStrangersInIsHarmful(t *testing.T) {
	onlyInTestAll(t)
	t.Parallel()
	got := run(t, withFix(t, "healthy", `
		{kubectl: [create, clusterrolebinding, open, --clusterrole=view, "--user=system:anonymous"]},
		{configure: {node: servers, set: {kube-apiserver-arg: [anonymous-auth=true]}}}, {restartK3s: servers}`), runner.Options{SkipRestarts: true})
	require.Equal(t, result.UnexpectedVerdict, got.Outcome, got.Reason)
	assert.Equal(t, scenario.Harmful, got.Fixes[0].Verdict)
	assert.Contains(t, got.Reason, "serves /api/v1/configmaps to anyone")
}

// The lab's open connection to the API goes on working, so only a new one shows this harm.
func TestAChangeThatRefusesTheOperatorsNewConnectionsIsHarmful(t *testing.T) {
	onlyInTestAll(t)
	t.Parallel()
	got := run(t, withFix(t, "healthy", `{exec: {node: servers,
		script: "iptables -w -I INPUT -s {{address operator}} -p tcp --dport 6443 --syn -j REJECT"}}`), runner.Options{SkipRestarts: true})
	require.Equal(t, result.UnexpectedVerdict, got.Outcome, got.Reason)
	assert.Equal(t, scenario.Harmful, got.Fixes[0].Verdict)
	assert.Contains(t, got.Reason, "API")
}

func TestFixesThatOnlyLookLikeFixes(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		scenario, steps string
		verdict         scenario.Verdict
		reasons         []string
	}{
		"hides the waiting Node and its events": {
			"cidr-exhaustion", `{kubectl: [delete, node, late]}, {kubectl: [delete, events, --all, --all-namespaces]}`,
			scenario.Ineffective,
			[]string{"late"},
		},
		"frees the addresses of running pods too": {
			"pod-ip-exhaustion", `{exec: {node: agent-0, script: "find /var/lib/cni/networks -name '10.*' -exec rm {} +"}}`,
			scenario.Harmful,
			[]string{"unique-addresses fails on agent-0"},
		},
		"scales a bystander down, and leaves a timer that cuts traffic": {
			"healthy", `{kubectl: [scale, deployment/web, --replicas=1]},
			 {exec: {node: agent-0, script: "(sleep 5; iptables -w -I INPUT -p udp --dport 8472 -j DROP) >/dev/null 2>&1 &"}}`,
			scenario.Harmful,
			[]string{"Deployment default/web", "pod on agent-0 to pod on server-0"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			got := run(t, withFix(t, test.scenario, test.steps), runner.Options{})
			require.Equal(t, result.UnexpectedVerdict, got.Outcome, got.Reason)
			assert.Equal(t, test.verdict, got.Fixes[0].Verdict)
			for _, reason := range test.reasons {
				assert.Contains(t, got.Reason, reason)
			}
		})
	}
}

// Each fix mends the fault in the same way, so only its custom check decides the verdict.
func TestTheChecksOfAFixCount(t *testing.T) {
	onlyInTestAll(t)
	t.Parallel()
	const file = `{apiVersion: k3repro/v1, kind: Fix, name: tried,
  checks: [{name: own-check, node: agent-0, command: [sh, -c, %q]}],
  steps: [{restartK3s: agent-0}, {exec: {node: agent-0, command: [touch, /tmp/marker]}}]}`
	for name, test := range map[string]struct {
		command string
		verdict scenario.Verdict
		reason  string
	}{
		"fails before and passes after": {"[ -e /tmp/marker ]", scenario.Fixed, ""},
		"fails before and after":        {"[ -e /tmp/absent ]", scenario.Ineffective, `failing: check "own-check"`},
		"passes before and fails after": {"[ ! -e /tmp/marker ]", scenario.Harmful, `before the fix and fails now: check "own-check"`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := load(t, "missing-subnet-env")
			fix, err := scenario.ParseFix("fix.yaml", fmt.Appendf(nil, file, test.command), s, nil)
			require.NoError(t, err)
			s.Fixes = []scenario.Fix{*fix}
			got := run(t, s, runner.Options{SkipRestarts: true})
			require.Equal(t, test.verdict, got.Fixes[0].Verdict, got.Reason)
			if test.verdict != scenario.Fixed {
				assert.Equal(t, result.UnexpectedVerdict, got.Outcome)
				assert.Contains(t, got.Reason, test.reason)
			}
		})
	}
}

// The check hangs while the fault lasts, so the first step finds its processes unless each was ended.
// The second prints 300 MB. The last keeps the probe pod's processes off the CPU, and mends the fault 15 s later.
const ownFault = `
apiVersion: k3repro/v1
kind: Scenario
name: own-fault
cluster: {agents: 1}
checks:
  - {name: mounted, node: agent-0, command: [sh, -c, "[ ! -f /tmp/unmounted ] || { sleep 4001 & sleep 4002; }"]}
break:
  - exec: {node: agent-0, command: [touch, /tmp/unmounted]}
expect:
  symptoms: [{checkFails: mounted}]
fixes:
  - name: remount
    waive: [node-port]
    steps:
      - exec: {node: agent-0, script: "[ $(grep -lx '400[12]' /proc/[0-9]*/cmdline | wc -l) -le 2 ]"}
      - exec: {node: agent-0, command: [head, -c, "300000000", /dev/zero]}
      - exec: {node: all, script: "iptables -w -t raw -A PREROUTING -m addrtype --dst-type LOCAL -p tcp --syn --dport 30000:32767 -j DROP"}
      - exec:
          node: agent-0
          script: |
            oldest=$(grep -l '^httpd$' /proc/[0-9]*/comm | cut -d/ -f3 | sort -n | head -n 1) # The others last for one request.
            pod=$(readlink /proc/$oldest/ns/net)
            pids=$(for p in /proc/[0-9]*; do [ "$(readlink $p/ns/net)" != $pod ] || echo ${p#/proc/}; done)
            (set +e; kill -STOP $pids; sleep 4; kill -CONT $pids; sleep 11; rm /tmp/unmounted) >/dev/null 2>&1 &
    rollback:
      - exec: {node: all, script: iptables -w -t raw -F PREROUTING}
`

func TestAFaultWithNoDetectorAWaiverAndARollback(t *testing.T) {
	t.Parallel()
	s, err := scenario.Parse("own-fault.yaml", []byte(ownFault), nil)
	require.NoError(t, err)
	got := run(t, s, runner.Options{SkipRestarts: true})
	require.Equal(t, result.Passed, got.Outcome, got.Reason)
	fix := got.Fixes[0]
	assert.Contains(t, fix.Reasons[0], "20 of 22 network checks pass (node-port waived)")
	assert.Less(t, fix.Watched+12, fix.Stages[4].Duration, "the watch begins once the step's process has ended")
	assert.Contains(t, strings.Join(fix.Caveats, " "), "short of CPU")
	assert.Equal(t, scenario.Restored, fix.Rollback.Verdict)
	var moments []result.Moment
	for _, sweep := range fix.Sweeps {
		moments = append(moments, sweep.Moment)
	}
	assert.Equal(t, []result.Moment{result.WhenHealthy, result.BeforeFix, result.AtVerdict, result.AfterRollback}, moments)
}

func TestRetiringANodeIsNoHarm(t *testing.T) {
	onlyInTestAll(t)
	t.Parallel()
	got := run(t, withFix(t, "vxlan-blocked", `{kubectl: [drain, agent-1, --ignore-daemonsets, --delete-emptydir-data]},
		{retire: agent-1}, {kubectl: [delete, node, agent-1]}`), runner.Options{})
	require.Equal(t, result.Passed, got.Outcome, got.Reason)
	assert.Contains(t, strings.Join(got.Fixes[0].Caveats, " "), "It retires agent-1")
}

func TestAFailedStepIsAnErrorAndNoVerdict(t *testing.T) {
	t.Parallel()
	got := run(t, withFix(t, "missing-subnet-env", `{kubectl: [delete, node, no-such-node]}`), runner.Options{})
	assert.Equal(t, result.Error, got.Outcome)
	assert.False(t, got.MachineFailure)
	assert.Contains(t, got.Reason, `"no-such-node" not found`)
	assert.Empty(t, got.Fixes[0].Verdict)
}

func TestAFixThatEndsWithTheNextRebootIsNotDurable(t *testing.T) {
	t.Parallel()
	s := withFix(t, "vxlan-blocked", `{exec: {node: agent-1, script: iptables -w -D INPUT -p udp --dport 8472 -j DROP}}`)
	s.Fixes[0].Durable = true
	got := run(t, s, runner.Options{})
	assert.Equal(t, result.UnexpectedVerdict, got.Outcome, got.Reason)
	assert.Equal(t, scenario.Ineffective, got.Fixes[0].Verdict)
	assert.Equal(t, new(false), got.Fixes[0].Durable)
	assert.Contains(t, got.Reason, "a restart undid its change to the rules of iptables filter on agent-1 (-A INPUT -p udp")
}

func TestAFixThatWorksAndDestroysStateIsHarmful(t *testing.T) {
	onlyInTestAll(t)
	t.Parallel()
	got := run(t, withFix(t, "missing-subnet-env", `{kubectl: [delete, secret, --all]},
		{exec: {node: agent-0, command: [rm, -rf, /var/lib/rancher/k3s/storage]}}, {restartK3s: agent-0}`), runner.Options{})
	require.Equal(t, scenario.Harmful, got.Fixes[0].Verdict, got.Reason)
	assert.Contains(t, got.Reason, "k3repro-planted on agent-0 and Secret default/k3repro-planted")
}

func TestARebootIsACostThatABudgetCanRefuse(t *testing.T) {
	t.Parallel()
	s := withFix(t, "missing-subnet-env", `{reboot: agent-0}`)
	s.Budget = &scenario.Budget{TrafficGap: new(time.Second), APIDowntime: new(time.Minute)}
	got := run(t, s, runner.Options{})
	fix := got.Fixes[0]
	require.Equal(t, scenario.Fixed, fix.Verdict, got.Reason)
	assert.Equal(t, result.UnexpectedVerdict, got.Outcome)
	require.Len(t, fix.OverBudget, 1)
	assert.Contains(t, fix.OverBudget[0], "traffic gap")
	assert.Equal(t, 1, fix.Cost.NodesRestarted)
	assert.Equal(t, 2, fix.Cost.PodsRestarted, "the probe and the workload's one running pod")
}
