package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/runner"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// expectVerdict runs a scenario's only fix without restarts, and requires its verdict.
func expectVerdict(t *testing.T, s *scenario.Scenario, verdict scenario.Verdict) result.Fix {
	t.Helper()
	s.Fixes[0].Verdict = verdict
	got := run(t, s, runner.Options{SkipRestarts: true})
	require.Equal(t, result.Passed, got.Outcome, got.Reason)
	require.Equal(t, verdict, got.Fixes[0].Verdict)
	return got.Fixes[0]
}

// recreatedService takes the fields that the fix adds to the new Service. The fix also leaves out the name of the only port, and
// the API allocates another address and NodePort.
const recreatedService = `
apiVersion: k3repro/v1
kind: Scenario
name: recreated-service
setup:
  - apply: |
      apiVersion: v1
      kind: Service
      metadata: {name: web, namespace: default}
      spec: {type: NodePort, selector: {app: web}, ports: [{name: http, port: 80}], externalTrafficPolicy: Local}
fixes:
  - name: recreate
    steps:
      - kubectl: [delete, service, web]
      - apply: |
          apiVersion: v1
          kind: Service
          metadata: {name: web, namespace: default}
          spec: {type: NodePort, selector: {app: web}, ports: [{port: 80}]%s}
`

func withRecreatedService(t *testing.T, fields string) *scenario.Scenario {
	t.Helper()
	s, err := scenario.Parse("recreated-service.yaml", fmt.Appendf(nil, recreatedService, fields), nil)
	require.NoError(t, err)
	return s
}

func TestARecreatedServiceThatForgetsADefaultedFieldIsHarmful(t *testing.T) {
	t.Parallel()
	fix := expectVerdict(t, withRecreatedService(t, ""), scenario.Harmful)
	assert.Contains(t, fix.Reasons[0], "settings of Service default/web (it was recreated without spec.externalTrafficPolicy)")
}

func TestARecreatedServiceThatKeepsItsSettingsIsSafe(t *testing.T) {
	onlyInTestAll(t)
	t.Parallel()
	fix := expectVerdict(t, withRecreatedService(t, ", externalTrafficPolicy: Local"), scenario.Fixed)
	assert.NotContains(t, strings.Join(fix.Warnings, "\n"), "destroys")
}

func TestFixesThatWorkAndLoseSomethingAreHarmful(t *testing.T) {
	onlyInTestAll(t)
	t.Parallel()
	for name, test := range map[string]struct{ scenario, steps, reason string }{
		"allow-all policy": {
			"policy-blocks-dns", `{apply: "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy,
			   metadata: {name: allow-dns, namespace: kube-system}, spec: {podSelector: {}, ingress: [{from: [{namespaceSelector: {}}]}]}}"}`,
			"the isolation by NetworkPolicy kube-system/default-deny (allow-dns now allows every namespace on every port)",
		},
		"emptied policy": {
			"policy-blocks-dns", `{kubectl: [patch, networkpolicy, default-deny, --namespace=kube-system, --type=merge,
			   '--patch={"spec": {"podSelector": {"matchLabels": {"app": "none"}}}}']}`,
			"the isolation by NetworkPolicy kube-system/default-deny (it now isolates no pod)",
		},
		"removed VPN": {
			"vpn-route", `{exec: {node: agent-0, script: "ip link del tailscale0; ip rule del priority 5270; rm /etc/boot.d/vpn"}}`,
			"the VPN link tailscale0 on agent-0",
		},
		"nat flush": {
			"healthy", `{exec: {node: all, script: iptables -w -t nat -F}}, {restartK3s: all}`,
			"running pods have lost their rules, as after a flush of the nat table",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fix := expectVerdict(t, withFix(t, test.scenario, test.steps), scenario.Harmful)
			assert.Contains(t, strings.Join(fix.Reasons, "\n"), test.reason)
		})
	}
}

func TestCuttingOffAVPNsOtherRoutesIsHarmful(t *testing.T) {
	onlyInTestAll(t)
	t.Parallel()
	const unrouted = "the routing of 198.51.100.0/24"
	for script, reason := range map[string]string{
		"ip route flush table 52": "the VPN link tailscale0 on agent-0",
		"ip route del 10.0.0.0/8 table 52; ip route del 198.51.100.0/24 table 52": unrouted + " through",
		"ip rule add priority 5000 table main":                                    unrouted + " and 203.0.113.0/24 through",
	} {
		t.Run(script, func(t *testing.T) {
			t.Parallel()
			s := withFix(t, "vpn-route", `{exec: {node: agent-0, script: `+script+`}}`)
			s.Break[0].Exec.Script += "ip route add 198.51.100.0/24 dev tailscale0 table 52\nip route add 203.0.113.0/24 dev tailscale0 table 52\n"
			assert.Contains(t, expectVerdict(t, s, scenario.Harmful).Reasons[0], reason)
		})
	}
}

func TestNarrowingAPolicyOfTheHealthyClusterIsHarmful(t *testing.T) {
	onlyInTestAll(t)
	t.Parallel()
	s := withFix(t, "healthy", `{kubectl: [patch, networkpolicy, dns-only, --namespace=kube-system, --type=merge,
	  '--patch={"spec": {"policyTypes": ["Ingress"], "egress": null}}']}`)
	s.Setup = append(s.Setup, scenario.Step{Apply: `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy,
	  metadata: {name: dns-only, namespace: kube-system},
	  spec: {podSelector: {matchLabels: {k8s-app: kube-dns}}, policyTypes: [Ingress, Egress],
	    ingress: [{ports: [{port: 53}, {port: 53, protocol: UDP}]}], egress: [{ports: [{port: 6443}, {port: 53}, {port: 53, protocol: UDP}]}]}}`})
	assert.Contains(t, expectVerdict(t, s, scenario.Harmful).Reasons[0], "some pods that it isolated now have no policy for Egress")
}

func TestACheckIsNotHiddenByAnotherWithItsName(t *testing.T) {
	onlyInTestAll(t)
	t.Parallel()
	s := withFix(t, "healthy", `{exec: {node: server-0, command: [touch, /etc/broken]}}`)
	for _, node := range []scenario.Target{"server-0", "agent-0"} {
		s.Checks = append(s.Checks, scenario.Check{Name: "whole", Node: node, Command: []string{"test", "!", "-e", "/etc/broken"}})
	}
	assert.Contains(t, strings.Join(expectVerdict(t, s, scenario.Harmful).Reasons, "\n"), `check "whole"`)
}

// The fault must reach agent-1 after the fix has begun, and before its deadline.
const spreadingFault = `
apiVersion: k3repro/v1
kind: Scenario
name: spreading-fault
cluster: {agents: 2}
break:
  - exec: {node: agent-0, script: iptables -w -I INPUT -p udp --dport 8472 -j DROP}
  - exec: {node: agent-1, background: true, script: sleep 45; iptables -w -I INPUT -p udp --dport 8472 -j DROP}
expect:
  symptoms:
    - probeFails: {from: server-0, to: agent-0}
  cause: vxlan-blocked
fixes:
  - name: idle
    steps:
      - exec: {node: agent-0, script: touch /etc/idle}
`

func TestAnIdleFixIsNotBlamedForAFaultThatSpreads(t *testing.T) {
	onlyInTestAll(t)
	t.Parallel()
	file := filepath.Join(t.TempDir(), "spreading-fault.yaml")
	require.NoError(t, os.WriteFile(file, []byte(spreadingFault), 0o600))
	fix := expectVerdict(t, load(t, file), scenario.Ineffective)
	assert.Regexp(t, "A second cluster has them without the fix: .*agent-1", strings.Join(fix.Caveats, "\n"))
}
