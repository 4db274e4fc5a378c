package objects

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/k3repro/k3repro/pkg/evidence"
)

var source = evidence.Source{Name: "test", Line: 3}

func addYAML(t *testing.T, ev *evidence.Evidence, kind, document string) *evidence.Evidence {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(document))
	require.NoError(t, err)
	known, err := Add(ev, source, kind, data)
	require.NoError(t, err)
	require.True(t, known)
	return ev
}

func read(t *testing.T, kind, document string) *evidence.Evidence {
	t.Helper()
	return addYAML(t, &evidence.Evidence{}, kind, document)
}

func day(n int) time.Time { return time.Date(2026, 1, n, 0, 0, 0, 0, time.UTC) }

func TestNode(t *testing.T) {
	ev := read(t, "Node", `
metadata:
  name: a
  creationTimestamp: 2026-01-01T00:00:00Z
  labels: {kubernetes.io/hostname: host-a, node-role.kubernetes.io/master: true}
  annotations:
    flannel.alpha.coreos.com/backend-type: vxlan
    flannel.alpha.coreos.com/backend-data: '{"VNI":1,"VtepMAC":"aa:bb:cc:dd:ee:ff"}'
    flannel.alpha.coreos.com/public-ip: 10.0.0.1
    flannel.alpha.coreos.com/public-ip-overwrite: 203.0.113.1
    projectcalico.org/IPv4Address: 10.0.0.1/24
spec:
  podCIDR: 10.42.1.0/24
  podCIDRs: [10.42.1.0/24, "fd00:42:0:1::/64"]
  taints: [{key: a, effect: NoSchedule}, {key: b, value: true, effect: NoExecute}]
status:
  capacity: {pods: 1k}
  addresses: [{type: InternalIP, address: 10.0.0.1}, {type: ExternalIP, address: 203.0.113.1}, {type: Hostname, address: a}]
  nodeInfo: {kubeletVersion: v1.32.8+k3s1}
  conditions:
    - {type: MemoryPressure, status: "False"}
    - {type: Ready, status: Unknown, message: stopped, lastTransitionTime: 2026-01-03T00:00:00Z, lastHeartbeatTime: 2026-01-02T00:00:00Z}`)
	inside, outside := netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("203.0.113.1")
	assert.Equal(t, []evidence.Node{{
		Source: source, Name: "a", Hostname: "host-a", Created: day(1), Server: true,
		PodCIDRsSeen: true, PodCIDRs: []netip.Prefix{netip.MustParsePrefix("10.42.1.0/24"), netip.MustParsePrefix("fd00:42:0:1::/64")},
		Readiness: evidence.Unreachable, ReadinessSince: day(3), LastHeartbeat: day(2), ReadinessMessage: "stopped",
		KubeletVersion: "v1.32.8+k3s1", InternalIPs: []netip.Addr{inside}, ExternalIPs: []netip.Addr{outside},
		MaxPods: 1000, Taints: []string{"a:NoSchedule", "b=true:NoExecute"}, OtherCNI: "calico",
		Flannel: &evidence.FlannelNode{Backend: "vxlan", PublicIP: inside, PublicIPOverwrite: outside, VtepMAC: "aa:bb:cc:dd:ee:ff"},
	}}, ev.Nodes)
}

func TestOnlyAVisibleSpecShowsThatANodeHasNoPodCIDR(t *testing.T) {
	for spec, seen := range map[string]bool{"spec: {}": true, "": false, "spec: {podCIDR: cat.dog.1.0/24}": false} {
		assert.Equal(t, seen, read(t, "Node", "metadata: {name: a}\n"+spec).Nodes[0].PodCIDRsSeen, spec)
	}
}

func TestAnAddressOverrideIsNoFlannelLease(t *testing.T) {
	ev := read(t, "Node", "metadata: {name: a, annotations: {flannel.alpha.coreos.com/public-ip-overwrite: 10.0.0.1}}")
	assert.Nil(t, ev.Nodes[0].Flannel)
}

func TestAVolumeIsLocalIfItSelectsAHost(t *testing.T) {
	volume := func(name, key string) string {
		return fmt.Sprintf(`{metadata: {name: %s}, spec: {nodeAffinity: {required: {nodeSelectorTerms: [
			{matchExpressions: [{key: %s, operator: In, values: [host-a]}]}]}}}}`, name, key)
	}
	ev := read(t, "PersistentVolume", volume("path", "kubernetes.io/hostname"))
	addYAML(t, ev, "PersistentVolume", volume("lvm", "topology.topolvm.io/node"))
	addYAML(t, ev, "PersistentVolume", volume("zonal", "topology.kubernetes.io/zone"))
	assert.Equal(t, []evidence.LocalVolume{{Name: "path", Hostname: "host-a"}, {Name: "lvm", Hostname: "host-a"}}, ev.LocalVolumes)
}

func TestPodKeepsNoSecret(t *testing.T) {
	ev := read(t, "Pod", `
metadata:
  {name: p, namespace: ns, uid: u, creationTimestamp: 2026-01-01T00:00:00Z,
   ownerReferences: [{kind: Other, name: o}, {kind: ReplicaSet, name: rs, controller: true}]}
spec:
  nodeName: a
  hostNetwork: true
  containers:
    - args: [--token=hunter2]
      env: [{name: CATTLE_TOKEN, value: hunter2}, {name: CATTLE_SERVER, value: "https://me:hunter2@r.test:8443?t=hunter2"}]
status:
  phase: Running
  podIP: 10.0.0.1
  conditions: [{type: Ready, status: "True"}]
  containerStatuses:
    - {restartCount: 1, state: {running: {startedAt: 2026-01-03T00:00:00Z}}}
    - {restartCount: 2, state: {running: {startedAt: 2026-01-02T00:00:00Z}}}
    - {state: {waiting: {reason: CreateContainerConfigError, message: no services}}}`)
	assert.Equal(t, &evidence.Evidence{Pods: []evidence.Pod{{
		Source: source, Namespace: "ns", Name: "p", UID: "u", Node: "a", Created: day(1),
		Owner:  evidence.Ref{Kind: "ReplicaSet", Namespace: "ns", Name: "rs"},
		Status: "CreateContainerConfigError", Message: "no services", Ready: true, Restarts: 3, HostNetwork: true,
		IPs: []netip.Addr{netip.MustParseAddr("10.0.0.1")}, RunningSince: day(3), ManagementURL: "https://r.test:8443",
	}}}, ev)
}

func TestHostPortsAreThoseThatTheNodeForwardsOverIPv4(t *testing.T) {
	const ports = `[{ports: [{containerPort: 1}, {hostPort: 80},
  {hostPort: 53, protocol: UDP, hostIP: 10.0.0.1}, {hostPort: 2, hostIP: "::"}]}]`
	for spec, want := range map[string][]evidence.Port{
		"containers":                    {{Number: 80, Protocol: "tcp"}, {Number: 53, Protocol: "udp"}},
		"initContainers":                nil,
		"hostNetwork: true, containers": nil,
	} {
		assert.Equal(t, want, read(t, "Pod", "{metadata: {name: p}, spec: {"+spec+": "+ports+"}}").Pods[0].HostPorts, spec)
	}
}

func TestPodStatusIsKubectls(t *testing.T) {
	const (
		running  = "{ready: true, state: {running: {}}}"
		done     = "{state: {terminated: {reason: Completed}}}"
		creating = "containerStatuses: [{state: {waiting: {reason: PodInitializing}}}]"
	)
	for _, c := range []struct{ want, metadata, status string }{
		{"Pending", "", "phase: Pending"},
		{"Evicted", "", "phase: Failed, reason: Evicted"},
		{"SchedulingGated", "", "phase: Pending, conditions: [{type: PodScheduled, reason: SchedulingGated}]"},
		{"ContainerCreating", "", "containerStatuses: [{state: {waiting: {reason: ContainerCreating}}}]"},
		{"Init:0/2", "", "initContainerStatuses: [{state: {waiting: {reason: PodInitializing}}}], " + creating},
		{"Init:1/2", "", "initContainerStatuses: [" + done + ", {state: {running: {}}}], " + creating},
		{"PodInitializing", "", "initContainerStatuses: [" + done + ", {name: side, started: true}], " + creating},
		{"Init:CrashLoopBackOff", "", "initContainerStatuses: [{state: {waiting: {reason: CrashLoopBackOff}}}]"},
		{"Init:Signal:9", "", "initContainerStatuses: [{state: {terminated: {signal: 9, exitCode: 137}}}]"},
		{"ExitCode:2", "", "containerStatuses: [{state: {terminated: {exitCode: 2}}}]"},
		{"Running", "", "conditions: [{type: Ready, status: 'True'}], containerStatuses: [" + done + "," + running + "]"},
		{"NotReady", "", "containerStatuses: [" + done + "," + running + "]"},
		{"Terminating", "deletionTimestamp: 2026-01-01T00:00:00Z", "phase: Running"},
		{"Unknown", "deletionTimestamp: 2026-01-01T00:00:00Z", "phase: Running, reason: NodeLost"},
		{"Completed", "deletionTimestamp: 2026-01-01T00:00:00Z", "phase: Succeeded, containerStatuses: [" + done + "]"},
	} {
		ev := read(t, "Pod", fmt.Sprintf(
			"{metadata: {name: p, %s}, spec: {initContainers: [{name: init}, {name: side, restartPolicy: Always}]}, status: {%s}}", c.metadata,
			c.status))
		assert.Equal(t, c.want, ev.Pods[0].Status, c.status)
	}
}

func TestEventsOfBothGroupsAgree(t *testing.T) {
	const pod = "{kind: Pod, namespace: ns, name: p, uid: u}"
	want := []evidence.Event{{
		Source: source, Object: evidence.Ref{Kind: "Pod", Namespace: "ns", Name: "p"}, UID: "u",
		Node: "a", Reason: "R", Message: "m", Count: 4, First: day(1), Last: day(2),
	}}
	for _, document := range []string{
		`involvedObject: ` + pod + `, message: m, source: {host: a}, count: 4, eventTime: null,
		 firstTimestamp: 2026-01-01T00:00:00Z, lastTimestamp: 2026-01-02T00:00:00Z`,
		`apiVersion: events.k8s.io/v1, regarding: ` + pod + `, note: m, deprecatedSource: {host: a}, deprecatedCount: 4,
		 deprecatedFirstTimestamp: 2026-01-01T00:00:00Z, deprecatedLastTimestamp: 2026-01-02T00:00:00Z`,
		`regarding: ` + pod + `, note: m, reportingController: kubelet, reportingInstance: a,
		 eventTime: "2026-01-01T00:00:00.000000Z", series: {count: 4, lastObservedTime: "2026-01-02T00:00:00.000000Z"}`,
	} {
		assert.Equal(t, want, read(t, "Event", "{reason: R, "+document+"}").Events)
	}
	about := read(t, "Event", "involvedObject: {kind: Node, name: late}").Events[0]
	assert.Equal(t, "late", about.Node)
	assert.Equal(t, 1, about.Count)
}

func TestWorkloadsAndServices(t *testing.T) {
	ev := read(t, "ReplicaSet", `
metadata:
  {name: rs, namespace: ns, generation: 7, ownerReferences: [{kind: Deployment, name: d}],
   annotations: {deployment.kubernetes.io/revision: 9, deployment.kubernetes.io/revision-history: "3,5,7"}}
spec: {replicas: 0}`)
	addYAML(t, ev, "DaemonSet", "{apiVersion: extensions/v1beta1, metadata: {name: ds}, status: {desiredNumberScheduled: 5, numberReady: 4}}")
	addYAML(t, ev, "Deployment", "{metadata: {name: d}, status: {readyReplicas: 1}}")
	assert.Equal(t, []evidence.Workload{
		{
			Source: source, Object: evidence.Ref{Kind: "ReplicaSet", Namespace: "ns", Name: "rs"},
			Owner: evidence.Ref{Kind: "Deployment", Namespace: "ns", Name: "d"}, Generation: 7, Revision: 9, PastRevisions: []int64{3, 5, 7},
		},
		{Source: source, Object: evidence.Ref{Kind: "DaemonSet", Name: "ds"}, Desired: 5, Ready: 4},
		{Source: source, Object: evidence.Ref{Kind: "Deployment", Name: "d"}, Desired: 1, Ready: 1},
	}, ev.Workloads)

	assert.Empty(t, read(t, "Service", "{metadata: {name: s}, spec: {clusterIP: None}}").Services[0].ClusterIPs)
	dual := read(t, "Service", `{metadata: {name: s}, spec: {clusterIP: 10.43.0.1, clusterIPs: [10.43.0.1, "fd00::1"]}}`)
	assert.Equal(t, "[10.43.0.1 fd00::1]", fmt.Sprint(dual.Services[0].ClusterIPs))
}

func TestWhatIsNotReadChangesNothing(t *testing.T) {
	for _, c := range []struct {
		kind, object, wantErr string
	}{
		{"Secret", `{"metadata":{"name":"s"}}`, ""},
		{"Node", `{"apiVersion":"longhorn.io/v1beta2","metadata":{"name":"a"},"status":{"conditions":{}}}`, ""},
		{"Node", `{"metadata":{}}`, "reading a Node: it has no name"},
		{"Node", `{"metadata":{"name":"a"},"spec":"x"}`, "spec"},
		{"Pod", `{"metadata":`, "reading a Pod"},
	} {
		var ev evidence.Evidence
		known, err := Add(&ev, source, c.kind, []byte(c.object))
		assert.Equal(t, c.wantErr != "", known, c.object)
		if c.wantErr == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, c.wantErr)
		}
		assert.Zero(t, ev)
	}
}

func FuzzAdd(f *testing.F) {
	f.Add([]byte(`{"metadata":{"name":"a","annotations":{"k3s.io/node-args":"[\"server\",\"--kubelet-arg\",\"--x\",\"1\"]"}},"spec":{}}`))
	f.Add([]byte(`{"metadata":{"name":"kubeadm-config"},"data":{"ClusterConfiguration":"controllerManager: {extraArgs: []}"}}`))
	f.Fuzz(func(t *testing.T, object []byte) {
		var ev evidence.Evidence
		for _, kind := range []string{"Node", "Pod", "Event", "Service", "ConfigMap", "PersistentVolume", "ReplicaSet"} {
			_, _ = Add(&ev, source, kind, object)
		}
		_, err := json.Marshal(ev)
		assert.NoError(t, err)
	})
}

// BenchmarkLargestCluster reports the heap that Kubernetes' largest supported cluster keeps.
func BenchmarkLargestCluster(b *testing.B) {
	padding := strings.Repeat("x", 3000)
	for b.Loop() {
		var ev evidence.Evidence
		for i := range 155_000 {
			kind := "Pod"
			if i < 5000 {
				kind = "Node"
			}
			_, err := Add(&ev, source, kind, fmt.Appendf(nil, `{"metadata":{"name":"workload-5d4f7c9b8-%d","namespace":"team","uid":"%036d",
				"annotations":{"bulk":%q},"ownerReferences":[{"kind":"ReplicaSet","name":"workload-5d4f7c9b8"}]},
				"spec":{"nodeName":"node-%d","podCIDR":"10.42.0.0/24"},"status":{"phase":"Running","podIP":"10.42.0.5"}}`, i, i, padding, i%5000))
			require.NoError(b, err)
		}
		runtime.GC()
		var memory runtime.MemStats
		runtime.ReadMemStats(&memory)
		b.ReportMetric(float64(memory.HeapAlloc)/1e6, "MB-kept")
		runtime.KeepAlive(ev)
	}
}
