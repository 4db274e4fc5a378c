package sweep

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/k3repro/k3repro/pkg/evidence"
)

// countingLimiter counts the requests that would have waited for the rate limit.
type countingLimiter struct {
	flowcontrol.RateLimiter
	passed atomic.Int64
}

func (t *countingLimiter) Wait(context.Context) error {
	t.passed.Add(1)
	return nil
}

func (f *fakeAPI) config() *rest.Config {
	return &rest.Config{Host: f.URL, RateLimiter: &countingLimiter{}}
}

func checking(ids ...evidence.SweepCheck) Options {
	return Options{RetryPeriod: time.Nanosecond, Checks: ids}
}

func everything() Options {
	return Options{Hosts: true, Egress: "192.0.2.1:80", OutsideName: "outside.test", RetryPeriod: time.Nanosecond}
}

func (f *fakeAPI) sweep(t *testing.T, options Options) []evidence.SweepResult {
	t.Helper()
	results, err := Run(t.Context(), f.config(), options)
	require.NoError(t, err)
	assert.Empty(t, f.pods, "pods are left")
	assert.Empty(t, f.classes, "a PriorityClass is left")
	return results
}

// having gives the details of the attempts with a status, by "check/part from>to".
func having(status evidence.SweepStatus, results []evidence.SweepResult) map[string]string {
	details := map[string]string{}
	for _, r := range results {
		if r.Status == status {
			details[strings.TrimSuffix(fmt.Sprintf("%s/%s", r.Check, r.Part), "/")+strings.TrimSuffix(" "+r.From+">"+r.To, ">")] = r.Detail
		}
	}
	return details
}

func keys(details map[string]string) []string { return slices.Sorted(maps.Keys(details)) }

func TestAHealthyClusterPassesEveryCheckWithOneExecPerSender(t *testing.T) {
	t.Parallel()
	for _, nodes := range []int{1, 2, 3, 7} {
		f := newFakeAPI(t, nodes)
		results := f.sweep(t, everything())
		assert.Len(t, having(evidence.SweepPassed, results), len(results), "each attempt passes, and has a name of its own")
		var checked []evidence.SweepCheck
		for _, r := range results {
			checked = append(checked, r.Check)
		}
		leftOut := []evidence.SweepCheck{evidence.SweepAgentServer, evidence.SweepEtcdPeers, evidence.SweepAnonymousAccess}
		if nodes == 1 {
			leftOut = append(leftOut, evidence.SweepClientAddress, evidence.SweepPorts, evidence.SweepPacketLoss)
		}
		assert.ElementsMatch(t, evidence.SweepChecks(), append(slices.Compact(checked), leftOut...))
		assert.Equal(t, 5*nodes, f.count(func(c call) bool { return c.verb == "create" && c.resource == "pods/exec" }),
			"with one to read ip_forward, and one to see the policy gone")
		assert.Empty(t, f.namespaces)
	}
}

// isSweepWork excludes the timer's periodic requests, and the WebSocket requests that the fake rejects.
func isSweepWork(c call) bool {
	return c.verb != "patch" && (c.resource != "pods/exec" || c.verb != "get")
}

func TestWorkGrowsLinearly(t *testing.T) {
	t.Parallel()
	for _, nodes := range []int{10, 100} {
		f := newFakeAPI(t, nodes)
		config := f.config()
		results, err := Run(t.Context(), config, everything())
		require.NoError(t, err)
		assert.Len(t, having(evidence.SweepPassed, results), len(results))
		requests := f.count(isSweepWork)
		t.Logf("%d nodes: %d objects, %d requests, %d attempts", nodes, len(f.created), requests, len(results))
		assert.Equal(t, 4*nodes+7, len(f.created)) //nolint:testifylint // Len would print them all.
		assert.Equal(t, 9*nodes+21, requests)
		assert.Equal(t, 59*nodes-4, len(results)) //nolint:testifylint // As above.
		limited := f.count(func(c call) bool { return c.verb != "watch" && c.resource+c.verb != "pods/execget" })
		assert.GreaterOrEqual(t, int(config.RateLimiter.(*countingLimiter).passed.Load()), limited, "a request went round the rate limit")
	}
}

func TestTheRateIsBoundedWhateverTheKubeconfigSays(t *testing.T) {
	t.Parallel()
	s, err := New(t.Context(), &rest.Config{Host: newFakeAPI(t, 1).URL, QPS: -1}, Options{})
	require.NoError(t, err)
	assert.InDelta(t, RequestsPerSecond, s.config.RateLimiter.QPS(), 0)
}

func TestEveryPairIsTriedBothWays(t *testing.T) {
	t.Parallel()
	results := newFakeAPI(t, 9).sweep(t, Options{Checks: []evidence.SweepCheck{evidence.SweepUDP}})
	tried := having(evidence.SweepPassed, results)
	assert.Len(t, tried, 9*2*peersEachWay)
	for _, r := range results {
		assert.Contains(t, tried, "udp "+r.To+">"+r.From)
	}
}

func TestTheObjectsShownAreThoseCreated(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 4)
	f.nodes[2].Spec.Unschedulable = true
	options := everything()
	options.Selector = "half=0"
	s, err := New(t.Context(), f.config(), options)
	require.NoError(t, err)
	assert.Equal(t, []string{"n0", "n2"}, s.Nodes())
	assert.Empty(t, f.created)
	_, err = s.Try(t.Context())
	require.NoError(t, errors.Join(err, s.Close(t.Context())))

	var shown, created []string
	for _, object := range s.Objects() {
		shown = append(shown, fmt.Sprintf("%T %s", object, object.(metav1.Object).GetName()))
	}
	for i, object := range f.created {
		created = append(created, fmt.Sprintf("%T %s", object, object.(metav1.Object).GetName()))
		isOwned := len(object.(metav1.Object).GetOwnerReferences()) == 1
		assert.Equal(t, i == 1 || i >= 4, isOwned, "the namespace or the timer owns %s", created[i])
		if deployment, ok := object.(*appsv1.Deployment); ok {
			assert.Len(t, deployment.Spec.Template.Spec.Containers[0].Resources.Limits, 2)
		}
	}
	assert.ElementsMatch(t, shown, created)
	assert.Zero(t, f.count(func(c call) bool {
		writes := !slices.Contains([]string{"get", "list", "watch"}, c.verb)
		isOwn := c.namespace == s.Namespace() || c.name == s.Namespace()
		return writes && !isOwn && c != call{verb: "create", resource: "namespaces"} && c.resource != "priorityclasses"
	}), "it wrote outside its namespace")
}

func TestAFailureIsTriedAgain(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 2)
	tries := map[string]int{}
	f.answer = func(node, command string) string {
		if !strings.HasPrefix(command, "egress ") {
			return "0 "
		}
		if tries[node]++; node == "n0" && tries[node] > 1 {
			return "0 "
		}
		return "1 refused"
	}
	assert.Equal(t, map[string]string{"egress n1": "refused"}, having(evidence.SweepFailed, f.sweep(t, everything())))
	assert.Equal(t, map[string]int{"n0": 2, "n1": 2}, tries)
}

func TestChecksThatNeedFailedTrafficAreNotChecked(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 2)
	f.answer = func(node, _ string) string { return map[string]string{"n0": "1 no answer", "n1": "0 "}[node] }
	options := everything()
	options.Checks = []evidence.SweepCheck{
		evidence.SweepPodTraffic, evidence.SweepLargePackets, evidence.SweepUDP, evidence.SweepSourceAddress,
	}
	results := f.sweep(t, options)
	assert.Equal(t, []string{"pod-traffic n0>n0", "pod-traffic n0>n1"}, keys(having(evidence.SweepFailed, results)))
	assert.Equal(t, []string{"large-packets n0>n1", "source-address n0>n0", "source-address n0>n1", "udp n0>n1"},
		keys(having(evidence.SweepNotChecked, results)))
}

func forbid(verb, resource, message string) func(*fakeAPI) {
	return func(f *fakeAPI) {
		f.refuse = func(c call) *apierrors.StatusError {
			if c.verb != verb || c.resource != resource {
				return nil
			}
			return apierrors.NewForbidden(schema.GroupResource{Resource: resource}, "", errors.New(message))
		}
	}
}

// onN1 keeps the new pods of node n1 from running.
func onN1(status corev1.PodStatus, event *corev1.Event) func(*fakeAPI) {
	return func(f *fakeAPI) {
		f.start = func(pod *corev1.Pod) *corev1.Event {
			if pod.Spec.NodeName != "n1" || pod.Spec.HostNetwork {
				return nil
			}
			pod.Status = status
			return event.DeepCopy()
		}
	}
}

func inState(state corev1.ContainerState) corev1.PodStatus {
	return corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{State: state}}}
}

func TestANodeThatRunsNoPodIsNoNetworkFault(t *testing.T) {
	t.Parallel()
	refusedPod := func(message string) func(*fakeAPI) {
		return onN1(corev1.PodStatus{}, &corev1.Event{Reason: "FailedCreate", Message: message})
	}
	unpulled := inState(corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull"}})
	crashed := inState(corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 127}})
	unschedulable := corev1.PodCondition{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: "Too many pods"}
	for says, prepare := range map[string]func(*fakeAPI){
		"RBAC refuses a namespace":   forbid("create", "namespaces", `User "u" cannot create resource "namespaces"`),
		"RBAC refuses a Job":         forbid("patch", "jobs", `User "u" cannot patch resource "jobs"`),
		"RBAC refuses a watch":       forbid("watch", "events", `User "u" cannot watch resource "events"`),
		"a quota refuses a Deploy":   forbid("create", "deployments", "exceeded quota: counts"),
		"a quota refuses a pod":      refusedPod(`pods "p" is forbidden: exceeded quota: small, requested: pods=1`),
		"Pod Security refuses a pod": refusedPod(`pods "p" is forbidden: violates PodSecurity "restricted:latest"`),
		"n1 is NotReady":             func(f *fakeAPI) { f.nodes[1].Status.Conditions[0].Status = corev1.ConditionUnknown },
		"n1 takes no pod: Too many":  onN1(corev1.PodStatus{Conditions: []corev1.PodCondition{unschedulable}}, nil),
		"n1 takes no pod: OutOfcpu":  onN1(corev1.PodStatus{Phase: corev1.PodFailed, Reason: "OutOfcpu"}, nil),
		"cannot be pulled on n1":     onN1(unpulled, nil),
		"it must be a busybox":       onN1(crashed, nil),
	} {
		for _, strict := range []bool{false, true} {
			t.Run(fmt.Sprint(says, " strict=", strict), func(t *testing.T) {
				t.Parallel()
				f := newFakeAPI(t, 2)
				prepare(f)
				options := everything()
				options.Strict = strict
				results := f.sweep(t, options)
				if strict {
					assert.Contains(t, having(evidence.SweepFailed, results)["new-workload n1"], says)
				} else {
					assert.Empty(t, having(evidence.SweepFailed, results))
					assert.Contains(t, having(evidence.SweepNotChecked, results)["new-workload n1"], says)
				}
				for _, attempt := range []string{"pod-traffic n0>n1", "pod-traffic n1>n0", "node-port n0>n1", "dns/service-name n1"} {
					assert.Contains(t, having(evidence.SweepNotChecked, results), attempt)
				}
				assert.Empty(t, f.namespaces)
			})
		}
	}
}

func TestASandboxThatFailsIsAFaultAnywhere(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 2)
	onN1(corev1.PodStatus{}, &corev1.Event{Reason: "FailedCreatePodSandBox", Message: "no bridge"})(f)
	results := f.sweep(t, everything())
	assert.Equal(t, map[string]string{"new-workload n1": "a new pod gets no sandbox: no bridge"}, having(evidence.SweepFailed, results))
	assert.Contains(t, having(evidence.SweepPassed, results), "kubelet/exec n1", "through the host's pod")
}

func TestADeadKubeletFailsOnlyItsOwnCheck(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 2)
	f.refuse = func(c call) *apierrors.StatusError {
		if c.resource == "pods/exec" && f.nodeOf(c.name) == "n1" {
			return apierrors.NewInternalError(errors.New("error dialing backend"))
		}
		return nil
	}
	results := f.sweep(t, everything())
	assert.Equal(t, []string{"kubelet/exec n1"}, keys(having(evidence.SweepFailed, results)))
	assert.Contains(t, having(evidence.SweepNotChecked, results), "pod-traffic n1>n0")
	assert.Contains(t, having(evidence.SweepNotChecked, results)["new-workload n1"], "its ip_forward cannot be read first")
	assert.Contains(t, having(evidence.SweepPassed, results), "pod-traffic n0>n0")
}

func TestARefusedExecIsNotAFault(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 1)
	forbid("create", "pods/exec", `User "u" cannot create resource "pods/exec"`)(f)
	results := f.sweep(t, everything())
	assert.Empty(t, having(evidence.SweepFailed, results))
	assert.Contains(t, having(evidence.SweepNotChecked, results)["kubelet/exec n0"], "RBAC refuses an exec")
}

func TestExecsUseTheGivenDialer(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 1)
	config := f.config()
	config.Host = "http://127.0.0.1:0"
	config.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return (&net.Dialer{}).DialContext(ctx, network, f.Listener.Addr().String())
	}
	results, err := Run(t.Context(), config, everything())
	require.NoError(t, err)
	assert.Contains(t, having(evidence.SweepPassed, results), "kubelet/exec n0")
}

func TestOnlyKnownTaintsAreTolerated(t *testing.T) {
	t.Parallel()
	reserved, added := corev1.Taint{Key: "gpu", Effect: "NoSchedule"}, corev1.Taint{Key: "maintenance", Value: "true", Effect: "NoSchedule"}
	for strict, want := range map[bool][]string{true: {"gpu"}, false: {"gpu", "maintenance", corev1.TaintNodeUnschedulable}} {
		f := newFakeAPI(t, 1)
		f.nodes[0].Spec.Taints = []corev1.Taint{reserved, added, {Key: corev1.TaintNodeDiskPressure, Effect: "NoSchedule"}}
		s, err := New(t.Context(), f.config(), Options{Strict: strict, Taints: map[string][]corev1.Taint{"n0": {reserved}}})
		require.NoError(t, err)
		var tolerated []string
		for _, toleration := range s.deploymentOf(s.nodes[0].newPod).Spec.Template.Spec.Tolerations {
			tolerated = append(tolerated, toleration.Key)
		}
		assert.Equal(t, want, tolerated)
	}
}

func TestTheImageIsOneThatTheNodesHold(t *testing.T) {
	t.Parallel()
	const older = "registry.example/rancher/mirrored-library-busybox:1.36.1"
	for held, want := range map[string]string{older: older, "example/busybox:1": DefaultImage} {
		f := newFakeAPI(t, 1)
		f.nodes[0].Status.Images = []corev1.ContainerImage{{Names: []string{"rancher/mirrored-library-busybox@sha256:00", held}}}
		s, err := New(t.Context(), f.config(), Options{})
		require.NoError(t, err)
		assert.Equal(t, want, s.Image())
	}
}

func TestClashesAreFoundOnAllTheirNodes(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 7)
	f.nodes[1].Spec.PodCIDRs = []string{"10.40.0.128/25"}
	f.nodes[6].Status.Conditions[0].Status = corev1.ConditionUnknown
	for node, address := range map[string]string{"n2": "10.9.0.1", "n3": "10.9.0.1", "n4": "10.9.0.2", "n6": "10.9.0.2"} {
		f.pods = append(f.pods, corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: node},
			Spec:       corev1.PodSpec{NodeName: node}, Status: runningStatus(address),
		})
	}
	results, err := Run(t.Context(), f.config(), checking(evidence.SweepUniqueAddresses))
	require.NoError(t, err)
	clashes := having(evidence.SweepFailed, results)
	const distinct = "unique-addresses/distinct "
	assert.Equal(t, []string{distinct + "n0", distinct + "n1", distinct + "n2", distinct + "n3"}, keys(clashes))
	assert.Equal(t, "its podCIDR 10.40.0.0/24 overlaps 10.40.0.128/25 of n1", clashes[distinct+"n0"])
}
