package steps

import (
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

func describeFix(t *testing.T, fields string) (steps, rollback []result.Step) {
	t.Helper()
	s, err := scenario.Parse("s.yaml", []byte(`
apiVersion: k3repro/v1
kind: Scenario
name: s
cluster: {agents: 2, serverConfig: {tls-san: [a, b]}}
break: [{addAgent: {name: late}}, {stopNode: agent-1}, {registerNodes: {prefix: dead, count: 2}}]
fixes: [{name: f, `+fields+`}]`), nil)
	require.NoError(t, err)
	return Describe(s, &s.Fixes[0])
}

func TestEveryVerbIsDescribed(t *testing.T) {
	for field := range reflect.TypeFor[scenario.Step]().Fields() {
		var step scenario.Step
		switch verb := reflect.ValueOf(&step).Elem().FieldByIndex(field.Index); verb.Kind() {
		case reflect.Pointer:
			verb.Set(reflect.New(field.Type.Elem()))
		case reflect.Slice:
			verb.Set(reflect.MakeSlice(field.Type, 1, 1))
		default:
			verb.SetString("x")
		}
		assert.NotEmpty(t, newPlan(&scenario.Scenario{}).describe(step).Summary, field.Name)
	}
}

func TestGroupsRunInTheLabsOrderWithTheirOwnUnit(t *testing.T) {
	steps, _ := describeFix(t, `steps: [{restartK3s: all}]`)
	assert.Equal(t, "Restart k3s on each server, then each agent.", steps[0].Summary)
	assert.Equal(t, []result.Action{
		{On: scenario.Servers, Machines: []scenario.Target{"server-0"}, Script: "systemctl restart k3s\n" + awaitServer},
		{On: scenario.Agents, Machines: []scenario.Target{"agent-0", "late"}, Script: "systemctl restart k3s-agent"},
	}, steps[0].Actions)
}

func TestWhatOnlyTheLabHasIsMarked(t *testing.T) {
	steps, _ := describeFix(t, `steps: [
		{kubectl: [delete, node, dead-1, late, latest, worker-1]},
		{exec: {node: agent-0, script: "ping {{address late}}; rm /etc/boot.d/x"}},
		{registerNodes: {prefix: more, count: 1}},
		{kubectl: [get, nodes]}]`)
	assert.Equal(t, []string{"Made-up names, to replace with your own: dead-1 and late."}, steps[0].Notes)
	assert.Equal(t, "ping ADDRESS-OF-late; rm /etc/boot.d/x", steps[1].Actions[0].Script)
	assert.Regexp(t, `^Put real addresses in place of ADDRESS-OF-late. /etc/boot.d is`, strings.Join(steps[1].Notes, " "))
	assert.True(t, steps[2].LabOnly)
	assert.Empty(t, steps[3].Notes)
}

func TestTextReachesACommandUnchanged(t *testing.T) {
	const text = "a: $(touch x) 'b' `c`\nEND\nEND_"
	output, err := exec.CommandContext(t.Context(), "sh", "-ec", feed("cat", text)).Output()
	require.NoError(t, err)
	assert.Equal(t, text+"\n", string(output))
}

// hostConfig runs steps against a folder, and merges its files as k3s does.
func hostConfig(t *testing.T, dir string, steps []result.Step) scenario.Config {
	t.Helper()
	for _, step := range steps {
		script := strings.ReplaceAll(step.Actions[0].Script, "/etc/rancher/k3s", dir)
		output, err := exec.CommandContext(t.Context(), "sh", "-ec", script).CombinedOutput()
		require.NoError(t, err, string(output))
	}
	files, err := filepath.Glob(filepath.Join(dir, "config.yaml.d", "*.yaml"))
	require.NoError(t, err)
	merged := scenario.Config{}
	for _, file := range append([]string{filepath.Join(dir, "config.yaml")}, files...) {
		data, err := os.ReadFile(file)
		require.NoError(t, err)
		var config scenario.Config
		require.NoError(t, yaml.Unmarshal(data, &config), string(data))
		for key, values := range config {
			if base, adds := strings.CutSuffix(key, "+"); adds {
				key, values = base, append(merged[base], values...)
			}
			merged[key] = values
		}
	}
	return merged
}

func TestConfigureChangesOnlyItsKeysAndCanBeUndoneAndRedone(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the commands are for Linux hosts")
	}
	dir := t.TempDir()
	const own = "cluster-cidr: 10.42.0.0/16\ntls-san:\n  - a\n- b\nkubelet-arg:\n  - max-pods=50\n"
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.yaml"), []byte(own), 0o600))
	steps, rollback := describeFix(t, `
		steps: [{configure: {node: servers, clusterCIDR: 10.40.0.0/14, nodeMask: 25, set: {kubelet-arg: "v=2"}, unset: [tls-san]}}],
		rollback: [{configure: {node: servers, clusterCIDR: 10.42.0.0/16, nodeMask: 24, set: {tls-san: [a, b]}, unset: [kubelet-arg]}}]`)
	changed := scenario.Config{
		"cluster-cidr": {"10.40.0.0/14"}, "kubelet-arg": {"max-pods=50", "v=2"}, "kube-controller-manager-arg": {"node-cidr-mask-size=25"},
	}
	assert.Equal(t, changed, hostConfig(t, dir, steps))
	assert.Equal(t, scenario.Config{
		"cluster-cidr": {"10.42.0.0/16"}, "kubelet-arg": {"max-pods=50"}, "kube-controller-manager-arg": {"node-cidr-mask-size=24"},
		"tls-san": {"a", "b"},
	}, hostConfig(t, dir, rollback))
	assert.Equal(t, changed, hostConfig(t, dir, steps))
}

func TestAListKeepsTheOperatorsEntriesOrSaysThatItDoesNot(t *testing.T) {
	for set, adds := range map[string]bool{
		"node-label: [a=b]": true, "node-taint: [a=b, c=d]": true, "tls-san+: a": true, "kubelet-arg: v=2": true,
		"tls-san: [a]":                false, // The scenario's cluster has this key, so the fix means to replace it.
		"node-external-ip: 192.0.2.1": false,
	} {
		steps, _ := describeFix(t, `steps: [{configure: {node: servers, set: {`+set+`}}}]`)
		assert.Equal(t, adds, strings.Contains(steps[0].Actions[0].Script, "+: "), set)
		assert.Equal(t, !adds, strings.Contains(strings.Join(steps[0].Notes, " "), "This replaces the whole of"), set)
	}
}

func TestVersionsAsK3sNamesThem(t *testing.T) {
	for version, want := range map[scenario.Version]string{
		"1.32": "v1.32.PATCH+k3s1", "v1.32.8": "v1.32.8+k3s1", "1.32.8-k3s2": "v1.32.8+k3s2", "": "THE-SERVERS-VERSION",
	} {
		assert.Equal(t, want, release(version))
	}
}
