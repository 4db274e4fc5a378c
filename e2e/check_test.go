package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/lab/engine"
	"github.com/k3repro/k3repro/internal/lab/images"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const (
	checkedName     = "to-be-checked"
	checker         = "system:serviceaccount:kube-system:k3repro-checker"
	checkedScenario = `{apiVersion: k3repro/v1, kind: Scenario, name: ` + checkedName + `, summary: Three healthy nodes., cluster: {agents: 2}}`
	// hostPortNode is the only node with a pod that has a hostPort, so check tries one only there.
	hostPortNode = "agent-0"
)

// checked is a kept cluster on whose hosts faults are planted.
type checked struct {
	*user
	kubeconfig string
	config     *rest.Config
	client     kubernetes.Interface
	egress     string
}

// change is a script on a node, with the one that takes it back.
type change struct{ node, do, undo string }

func firewallRule(node, table, rule string) change {
	return change{node, "iptables -w -t " + table + " -I " + rule, "iptables -w -t " + table + " -D " + rule}
}

func uplinkMTU(node string, mtu int) change {
	return change{node, "cat /sys/class/net/eth0/mtu >/tmp/mtu; ip link set eth0 mtu " + strconv.Itoa(mtu), "ip link set eth0 mtu $(cat /tmp/mtu)"}
}

// One cluster serves all, since a boot costs more than any of them.
func TestTheSweepAndCheckOnOneCluster(t *testing.T) {
	t.Parallel()
	c := keepChecked(t)
	t.Run("the role is confined", c.theRoleIsConfined)
	t.Run("no alarm before", c.raisesNoAlarm)

	t.Run("each check fails alone", c.eachCheckFailsAlone)
	t.Run("a killed check's pods end by themselves", func(t *testing.T) {
		require.EventuallyWithT(t, func(t *assert.CollectT) { assert.Empty(t, c.checkPods(t)) }, 2*time.Minute, time.Second)
		left := slices.DeleteFunc(c.checkNamespaces(t), func(namespace corev1.Namespace) bool { return namespace.DeletionTimestamp != nil })
		assert.Len(t, left, 1, "this is for the next check to remove")
	})

	t.Run("no pod is preempted, and no host is changed", c.doesNoHarm)
	t.Run("host faults are named", c.hostFaultsAreNamed)
	t.Run("questions are answered", c.questionsAreAnswered)
	t.Run("no alarm after", c.raisesNoAlarm)
	t.Run("an interrupt leaves nothing", func(t *testing.T) {
		interrupted := c.startUntilPodsRun(t)
		interrupted.signal(syscall.SIGINT)
		assert.Equal(t, 130, interrupted.wait().status, interrupted.all())
		assert.Empty(t, c.checkNamespaces(t))
		assert.Empty(t, c.checkPods(t))
	})
}

func keepChecked(t *testing.T) checked {
	u := newUser(t)
	u.reserve(engine.Size{Servers: 1, Agents: 2})
	u.write("cluster.yaml", checkedScenario)
	made := u.startRun(u.command("run", "cluster.yaml", "--no-fix", "--keep", "--out", "out")).wait()
	require.Zero(t, made.status, made.all())

	c := checked{user: u, kubeconfig: filepath.Join(u.dir, "out", checkedName, "kubeconfig")}
	var err error
	c.config, err = clientcmd.BuildConfigFromFlags("", c.kubeconfig)
	require.NoError(t, err)
	c.config.Dial = func(ctx context.Context, _, address string) (net.Conn, error) { return lab.Dial(ctx, address) }
	c.client, err = kubernetes.NewForConfig(c.config)
	require.NoError(t, err)

	apply := u.command("shell", checkedName, "--node", "server-0", "--", "kubectl", "apply", "--server-side", "-f", "-")
	apply.Stdin = strings.NewReader(shipped(t, "rbac.yaml") + "\n---\n" + shipped(t, "rbac-check.yaml"))
	applied := u.finish(apply)
	require.Zero(t, applied.status, applied.all())
	// The lab's probes would go on asking, and move the firewalls' counters.
	require.NoError(t, c.client.AppsV1().Deployments("k3repro").DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	// When a node's MTU is lowered, its kubelet's old connections would stall for 45 s.
	c.on(t, "server-0", "echo 1 >/proc/sys/net/ipv4/tcp_mtu_probing")
	outside := c.on(t, "server-0", `awk '$1 == "nameserver" {print $2}' /etc/resolv.conf`)
	c.egress = net.JoinHostPort(strings.TrimSpace(outside), strconv.Itoa(cluster.OutsidePort))
	// The outside host's name server stands for Rancher, since it takes connections on a port that no other check uses.
	c.on(t, "server-0", fmt.Sprintf(`kubectl run agent --image %s --env CATTLE_SERVER=http://%s:53 --override-type strategic \
		--overrides '{"spec": {"nodeName": %q, "containers": [{"name": "agent", "ports": [{"containerPort": 80, "hostPort": 8088}]}]}}' \
		--command -- sleep 9999
		kubectl wait --for=condition=Ready pod/agent --timeout=120s`, images.ProbeRef, strings.TrimSpace(outside), hostPortNode))
	return c
}

func shipped(t *testing.T, name string) string {
	manifest, err := os.ReadFile(filepath.Join("..", "deploy", name))
	require.NoError(t, err)
	return string(manifest)
}

func (c checked) try(node, script string) *process {
	return c.finish(c.command("shell", checkedName, "--node", node, "--", "sh", "-ec", script))
}

func (c checked) on(t *testing.T, node, script string) string {
	t.Helper()
	ran := c.try(node, script)
	require.Zero(t, ran.status, "%s\n%s", script, ran.all())
	return ran.stdout.String()
}

// plant makes a change for the rest of a test.
func (c checked) plant(t *testing.T, planted change) {
	t.Helper()
	c.on(t, planted.node, planted.do)
	t.Cleanup(func() { c.on(t, planted.node, planted.undo) })
}

func (c checked) startCheck(flags ...string) *process {
	return c.start(c.command(append([]string{
		"check", "--hosts", "--yes", "--kubeconfig", c.kubeconfig, "--as", checker, "--egress", c.egress, "--outside-name", cluster.OutsideName,
	}, flags...)...))
}

func (c checked) startUntilPodsRun(t *testing.T) *process {
	others := c.checkNamespaces(t)
	runs := func(pod corev1.Pod) bool {
		isOthers := slices.ContainsFunc(others, func(namespace corev1.Namespace) bool { return namespace.Name == pod.Namespace })
		return pod.Status.Phase == corev1.PodRunning && !isOthers
	}
	p := c.startCheck()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.True(t, slices.ContainsFunc(c.checkPods(t), runs), p.all())
	}, time.Minute, 100*time.Millisecond)
	return p
}

func isOfACheck(namespace string) bool { return strings.HasPrefix(namespace, "k3repro-check-") }

func (c checked) checkPods(t require.TestingT) []corev1.Pod {
	pods, err := c.client.CoreV1().Pods(metav1.NamespaceAll).List(c.t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return !isOfACheck(pod.Namespace) })
}

func (c checked) checkNamespaces(t *testing.T) []corev1.Namespace {
	namespaces, err := c.client.CoreV1().Namespaces().List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	return slices.DeleteFunc(namespaces.Items, func(namespace corev1.Namespace) bool { return !isOfACheck(namespace.Name) })
}

func (c checked) theRoleIsConfined(t *testing.T) {
	for _, command := range []string{
		"create namespace other --dry-run=server",
		"delete namespace kube-node-lease --dry-run=server",
		"create serviceaccount other --dry-run=server",
	} {
		// The API server takes a moment to load a policy.
		assert.EventuallyWithT(t, func(t *assert.CollectT) {
			assert.Contains(t, c.try("server-0", "kubectl --as "+checker+" "+command).all(), "writes only in namespaces named k3repro-check-")
		}, 20*time.Second, time.Second, command)
	}
	// kubectl exec would be refused sooner, for reading the pod.
	const exec = `pod=$(kubectl -n kube-system get pod -l k8s-app=kube-dns -o jsonpath='{.items[0].metadata.name}')
		kubectl --as ` + checker + ` create -f /dev/null --raw "/api/v1/namespaces/kube-system/pods/$pod/exec?command=true&stdout=true"`
	assert.Contains(t, c.try("server-0", exec).all(), "writes only in namespaces named k3repro-check-")
}

// checkOutput is what check prints with -o json.
type checkOutput struct {
	detector.Diagnosis
	Sweep []evidence.SweepResult
}

// diagnosis returns as soon as it is printed, so that the next check begins while this one is being removed.
func (c checked) diagnosis(t *testing.T) (*process, checkOutput) {
	p := c.startCheck("-o", "json", "--save", filepath.Join(t.ArtifactDir(), "evidence.json"))
	require.True(t, p.printsSoon("\n}\n"), p.all())
	var printed checkOutput
	require.NoError(t, json.Unmarshal([]byte(p.stdout.String()), &printed))
	printed.Findings = slices.DeleteFunc(printed.Findings, func(f detector.Finding) bool { return f.Severity == detector.Info })
	for _, f := range printed.Findings {
		t.Logf("%s %s/%s: %s", f.Severity, f.Detector, f.Reason, f.Message)
	}
	return p, printed
}

func (c checked) raisesNoAlarm(t *testing.T) {
	p, printed := c.diagnosis(t)
	assert.Empty(t, printed.Findings)
	require.NotEmpty(t, printed.Sweep)
	for _, r := range printed.Sweep {
		want := evidence.SweepPassed
		if r.Check == evidence.SweepHostPort && r.To != hostPortNode {
			want = evidence.SweepNotChecked
		}
		assert.Equal(t, want, r.Status, r)
	}
	assert.Zero(t, p.wait().status, p.stderr.String())
	c.awaitRemoval(t)
}

// awaitRemoval allows for Kubernetes, which a clean check leaves to finish its namespace.
func (c checked) awaitRemoval(t *testing.T) {
	for _, namespace := range c.checkNamespaces(t) {
		assert.NotNil(t, namespace.DeletionTimestamp, namespace.Name)
	}
	assert.Eventually(t, func() bool { return len(c.checkNamespaces(t)) == 0 }, 2*time.Minute, 250*time.Millisecond)
	assert.NotContains(t, c.on(t, "server-0", "kubectl get priorityclasses"), "k3repro")
}

// doesNoHarm has a node that is full of a pod of low priority, and one that is cordoned and does not forward.
func (c checked) doesNoHarm(t *testing.T) {
	node, err := c.client.CoreV1().Nodes().Get(t.Context(), "agent-1", metav1.GetOptions{})
	require.NoError(t, err)
	// The host pod's request fits beside it, and no other.
	nightly := fmt.Sprintf(`{"spec": {"nodeName": "agent-1", "priorityClassName": "batch", "terminationGracePeriodSeconds": 0, "containers": [
		{"name": "c", "image": %q, "command": ["sleep", "9999"], "resources": {"requests": {"cpu": "%dm"}}}]}}`,
		images.ProbeRef, node.Status.Allocatable.Cpu().MilliValue()-30)
	c.plant(t, change{
		"server-0", `kubectl create priorityclass batch --value=-10; kubectl cordon agent-0
			until kubectl run nightly --image unused --overrides '` + nightly + `'; do sleep 1; done
			kubectl wait --for=condition=Ready pod/nightly --timeout=120s`,
		"kubectl delete pod/nightly priorityclass/batch; kubectl uncordon agent-0",
	})
	plain := func() *process {
		return c.finish(c.command("check", "--yes", "--kubeconfig", c.kubeconfig, "--as", checker, "-l", "!node-role.kubernetes.io/control-plane"))
	}
	full := plain()
	assert.Equal(t, 3, full.status, full.all())
	assert.Contains(t, full.stdout.String(), "agent-1 takes no pod")
	assert.NotContains(t, full.stdout.String(), "agent-0 takes no pod")
	assert.Contains(t, c.on(t, "server-0", "kubectl get pod nightly"), "Running")

	c.plant(t, change{"agent-0", "echo 0 >/proc/sys/net/ipv4/ip_forward", "echo 1 >/proc/sys/net/ipv4/ip_forward"})
	off := plain()
	assert.Equal(t, 1, off.status, off.all())
	assert.Contains(t, off.stdout.String(), "ERROR forward-dropped")
	assert.Equal(t, "0\n", c.on(t, "agent-0", "cat /proc/sys/net/ipv4/ip_forward"))
}

// hostFault is a change, and the detector that must name its node.
type hostFault struct {
	change
	detector detector.ID
}

// hostFaults are planted two at a time, on different nodes, which halves the time and must confuse no detector.
var hostFaults = []struct {
	name   string
	faults [2]hostFault
}{
	{"VXLAN inbound, a small uplink", [2]hostFault{
		{firewallRule("agent-0", "filter", "INPUT -p udp --dport 8472 -j DROP"), "vxlan-blocked"},
		{uplinkMTU("agent-1", 1300), "mtu-mismatch"},
	}},
	{"a port range outbound, long packets dropped", [2]hostFault{
		{firewallRule("agent-1", "raw", "OUTPUT -p udp --dport 8000:9000 -j DROP"), "vxlan-blocked"},
		{firewallRule("agent-0", "mangle", "FORWARD -m length --length 1300:65535 -j DROP"), "mtu-mismatch"},
	}},
	{"FORWARD dropped, a route lost", [2]hostFault{
		{firewallRule("agent-0", "filter", "FORWARD -i flannel.1 -j DROP"), "forward-dropped"},
		{change{
			"agent-1", `ip route | grep 'via.*flannel.1' >/tmp/routes; while read -r to _; do ip route del $to; done </tmp/routes`,
			`while read -r route; do ip route replace $route; done </tmp/routes`,
		}, "overlay-state-lost"},
	}},
	{"forwarding off, wrong MACs", [2]hostFault{
		{change{"agent-1", "echo 0 >/proc/sys/net/ipv4/ip_forward", "echo 1 >/proc/sys/net/ipv4/ip_forward"}, "forward-dropped"},
		{change{
			"agent-0", `ip -4 neigh show dev flannel.1 >/tmp/peers
			while read -r peer _; do ip neigh replace $peer lladdr 02:00:00:00:00:01 dev flannel.1 nud permanent; done </tmp/peers`,
			`while read -r peer _ mac _; do ip neigh replace $peer lladdr $mac dev flannel.1 nud permanent; done </tmp/peers`,
		}, "overlay-state-lost"},
	}},
	{"the kubelet's port closed, DNS's upstream dropped", [2]hostFault{
		{firewallRule("agent-0", "filter", "INPUT -p tcp --dport 10250 -j REJECT"), "kubelet-unreachable"},
		{firewallRule("server-0", "filter", "FORWARD -o eth0 -p udp --dport 53 -j DROP"), "dns-upstream-unreachable"},
	}},
	{"the kubelet's port closed to pods, queries dropped", [2]hostFault{
		{firewallRule("agent-1", "filter", "INPUT -i cni0 -p tcp -m multiport --dports 9100,10250 -j DROP"), "kubelet-unreachable"},
		{firewallRule("agent-0", "raw", "PREROUTING -i cni0 -p udp --dport 53 -j DROP"), "forward-dropped"},
	}},
}

func (c checked) hostFaultsAreNamed(t *testing.T) {
	var checks []*process
	for _, planted := range hostFaults {
		t.Run(planted.name, func(t *testing.T) {
			for _, fault := range planted.faults {
				c.plant(t, fault.change)
			}
			p, printed := c.diagnosis(t)
			checks = append(checks, p)
			for _, fault := range planted.faults {
				assert.True(t, slices.ContainsFunc(printed.Findings, fault.isNamedBy), "no %s on %s", fault.detector, fault.node)
			}
			for _, f := range printed.Findings {
				isPlanted := planted.faults[0].detector == f.Detector || planted.faults[1].detector == f.Detector
				assert.True(t, isPlanted || f.Symptom || f.CausedBy != "", "a cause that was not planted: %s", f.Message)
			}
		})
	}
	for _, p := range checks {
		assert.Equal(t, 1, p.wait().status, p.stderr.String())
	}
}

func (h hostFault) isNamedBy(f detector.Finding) bool {
	isItsNode := func(object evidence.Ref) bool { return object.Name == h.node }
	return f.Detector == h.detector && f.Severity == detector.Error && slices.ContainsFunc(f.Objects, isItsNode)
}
