package sweep

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3repro/k3repro/pkg/evidence"
)

// failing answers the commands that begin with a function's name.
func failing(function, detail string) func(_, command string) string {
	return func(_, command string) string {
		if strings.HasPrefix(command, function+" ") {
			return "1 " + detail
		}
		return "0 "
	}
}

func only(check evidence.SweepCheck, results []evidence.SweepResult) []evidence.SweepResult {
	return slices.DeleteFunc(slices.Clone(results), func(r evidence.SweepResult) bool { return r.Check != check })
}

func TestEtcdIsTriedBetweenItsMembersOnlyAndWithoutPrivileges(t *testing.T) {
	t.Parallel()
	for members, want := range map[int][]string{1: nil, 2: {"etcd-peers n0>n1", "etcd-peers n1>n0"}} {
		f := newFakeAPI(t, 3)
		for i := range members {
			f.nodes[i].Labels[etcdLabel] = "true"
		}
		f.answer = failing("connect_all", "port 2380: no answer")
		results := f.sweep(t, Options{RetryPeriod: 1})
		assert.Equal(t, want, keys(having(evidence.SweepFailed, results)))
		assert.Empty(t, untried(results))
	}
}

func nodesWithAHostPort(f *fakeAPI) (count int) {
	for _, deployment := range createdOf[*appsv1.Deployment](f) {
		if deployment.Spec.Template.Spec.Containers[0].Ports[0].HostPort != 0 {
			count++
		}
	}
	return count
}

func TestAHostPortIsTakenOnlyWhereItIsFreeAndAllowed(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 2)
	f.forwarding["n1"] = "1\ntaken"
	assert.Equal(t, []string{"host-port n1>n1"}, keys(having(evidence.SweepNotChecked, f.sweep(t, everything()))))
	assert.Equal(t, 1, nodesWithAHostPort(f))

	f = newFakeAPI(t, 2)
	f.admit = refusePods(func(pod *corev1.Pod) bool {
		return !pod.Spec.HostNetwork && pod.Spec.Containers[0].Ports[0].HostPort != 0
	})
	results := f.sweep(t, everything())
	assert.Equal(t, []string{"host-port n0>n0", "host-port n1>n1"}, keys(having(evidence.SweepNotChecked, results)))
	assert.Empty(t, untried(results))
	assert.Zero(t, nodesWithAHostPort(f))
}

func TestAUsersNodeNeverGetsItsFirstHostPort(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 4)
	// The portmap plugin has not run for a pod in the host's network, or for one that has no address yet.
	f.serviceLB = f.serviceLB[:3]
	f.serviceLB[1].Spec.HostNetwork, f.serviceLB[2].Status.PodIP = true, ""
	f.answer = failing("reach", "refused")
	results, err := Run(t.Context(), f.config(), Options{RetryPeriod: 1, Checks: []evidence.SweepCheck{evidence.SweepHostPort}})
	require.NoError(t, err)
	assert.Equal(t, []string{"host-port n0>n0"}, keys(having(evidence.SweepFailed, results)))
	assert.Empty(t, untried(results))
	assert.Equal(t, 1, nodesWithAHostPort(f))
}

func (f *fakeAPI) runStandingPods(node string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, deployment := range StandingDeployments(node, "busybox") {
		pod := corev1.Pod{ObjectMeta: deployment.Spec.Template.ObjectMeta, Spec: deployment.Spec.Template.Spec}
		pod.Name, pod.Namespace, pod.Spec.NodeName = deployment.Name, StandingNamespace, node
		f.run(pod)
	}
}

func TestTwoPodsWithHostPortsNeverStartTogether(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 1)
	startStandingPods := sync.OnceFunc(func() { time.AfterFunc(200*time.Millisecond, func() { f.runStandingPods("n0") }) })
	f.refuse = func(c call) *apierrors.StatusError {
		if c.verb == "watch" {
			startStandingPods()
		}
		return nil
	}
	var started []string
	f.start = func(pod *corev1.Pod) *corev1.Event {
		started = append(started, pod.Name)
		return nil
	}
	checks := []evidence.SweepCheck{evidence.SweepHostPort}
	f.sweep(t, Options{Standing: true, Strict: true, Hosts: true, KnownToForward: []string{"n0"}, RetryPeriod: time.Minute, Checks: checks})
	require.Len(t, started, 3)
	assert.Equal(t, StandingName("n0"), started[0])
}

func TestTheLabAlsoTriesTheHostPortOfARunningPod(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 1)
	f.runStandingPods("n0")
	port := f.pods[0].Spec.Containers[0].Ports[0].HostPort
	f.answer = failing("reach "+urlOf("198.18.0.0", port), "refused")
	options := Options{Standing: true, Strict: true, Hosts: true, RetryPeriod: 1, Checks: []evidence.SweepCheck{evidence.SweepHostPort}}
	results := evidence.Attempts(f.sweep(t, options))
	assert.True(t, results.Part("").AllPassed())
	assert.True(t, results.Part(evidence.SweepRunningPod).AnyFailed())
}

func TestThePortsAreThoseThatPodsServe(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 2)
	serve := func(kind string, protocol corev1.Protocol, port int32) {
		f.slices = append(f.slices, discoveryv1.EndpointSlice{
			Ports:     []discoveryv1.EndpointPort{{Protocol: &protocol, Port: &port}},
			Endpoints: []discoveryv1.Endpoint{{TargetRef: &corev1.ObjectReference{Kind: kind}}},
		})
	}
	serve("Node", corev1.ProtocolTCP, 22)
	serve("Pod", corev1.ProtocolUDP, 53)
	serve("Pod", corev1.ProtocolTCP, 9000)
	for port := range int32(100) {
		serve("Pod", corev1.ProtocolTCP, 8901+port)
	}
	s, err := New(t.Context(), f.config(), Options{Ports: []Port{{corev1.ProtocolTCP, 5432}, {corev1.ProtocolTCP, PodPort}}})
	require.NoError(t, err)
	assert.Equal(t, []string{"53"}, s.ports[corev1.ProtocolUDP])
	require.Len(t, s.ports[corev1.ProtocolTCP], 32)
	assert.Equal(t, []string{"8082", "5432", "9000", "8901"}, s.ports[corev1.ProtocolTCP][:4])
}

func TestPoliciesMustBeEnforcedWhereAControllerRuns(t *testing.T) {
	t.Parallel()
	const on, off = `["server"]`, `["server","--disable-network-policy","true"]`
	for name, test := range map[string]struct {
		args             string
		enforcedBefore   bool
		policies, failed int
	}{
		"default k3s":         {args: on, policies: 1, failed: 1},
		"turned off":          {args: off},
		"turned off by a fix": {args: off, enforcedBefore: true, policies: 1, failed: 1},
		"another plugin":      {args: `["server","--disable-network-policy","--flannel-backend","none"]`, policies: 1},
		"not k3s":             {policies: 1},
	} {
		f := newFakeAPI(t, 1)
		f.nodes[0].Annotations, f.answer = map[string]string{"k3s.io/node-args": test.args}, failing("policy", unenforced)
		results := f.sweep(t, Options{RetryPeriod: 1, EnforcedPolicies: test.enforcedBefore})
		assert.Len(t, having(evidence.SweepFailed, results), test.failed, name)
		assert.Empty(t, untried(results), name)
		assert.Len(t, createdOf[*networkingv1.NetworkPolicy](f), test.policies, name)
		assert.Equal(t, test.policies, f.count(func(c call) bool { return c.verb+c.resource == "deletecollectionnetworkpolicies" }), name)
	}
	assert.Contains(t, Script, `echo "`+unenforced+`"`)
}

func TestTheLateChecksAreNotSentWhereTrafficIsDead(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 2)
	f.answer = func(_, command string) string {
		assert.NotRegexp(t, "^(burst|transfer|policy) ", command)
		return "1 no answer"
	}
	results := f.sweep(t, everything())
	assert.Len(t, untried(only(evidence.SweepPacketLoss, results)), 4)
	assert.Len(t, untried(only(evidence.SweepNetworkPolicy, results)), 4)
}

func TestAnOrdinaryPodMustNotReadEverySecret(t *testing.T) {
	t.Parallel()
	for allowed, want := range map[bool]evidence.SweepStatus{false: evidence.SweepPassed, true: evidence.SweepFailed} {
		f := newFakeAPI(t, 1)
		f.allowsAnyone = allowed
		s, err := New(t.Context(), f.config(), Options{})
		require.NoError(t, err)
		assert.Equal(t, want, defaultAccount(ends{round: &round{Sweep: s}}).call(t.Context()).status)
	}
}

func TestAFailureInAPodThatLacksCPUIsReported(t *testing.T) {
	t.Parallel()
	for fails, want := range map[string]bool{"udp|has_cpu": true, "udp": false, "has_cpu": false} {
		f := newFakeAPI(t, 2)
		f.answer = func(_, command string) string {
			if regexp.MustCompile("^(" + fails + ") ").MatchString(command) {
				return "1 no answer"
			}
			return "0 "
		}
		var starved atomic.Bool
		f.sweep(t, Options{RetryPeriod: 1, Starved: func() { starved.Store(true) }})
		assert.Equal(t, want, starved.Load(), fails)
	}
}

func TestAnUndecidedAttemptGetsASecondTryHoweverLongTheFirstTook(t *testing.T) {
	t.Parallel()
	f, tries := newFakeAPI(t, 1), 0
	f.answer = func(_, command string) string {
		if strings.HasPrefix(command, "api ") {
			if tries++; tries == 1 {
				return "4 too little CPU"
			}
		}
		return "0 "
	}
	results := only(evidence.SweepPodToAPI, f.sweep(t, Options{RetryPeriod: 1}))
	assert.Equal(t, evidence.SweepPassed, results[0].Status)
}

func TestTheWaitForASecondTryCanBeUsed(t *testing.T) {
	t.Parallel()
	for function, want := range map[string]int{"udp": 1, "nothing": 0} {
		f, calls := newFakeAPI(t, 2), 0
		f.answer = failing(function, "no answer")
		f.sweep(t, Options{RetryPeriod: 1, BeforeRetries: func(context.Context) { calls++ }})
		assert.Equal(t, want, calls)
	}
}

func TestOnlyARefusalPassesAnAnonymousRequest(t *testing.T) {
	t.Parallel()
	answering := func(status int, open string) *httptest.Server {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != open {
				w.WriteHeader(status)
			}
		}))
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		t.Cleanup(server.Close)
		return server
	}
	unknown, forbidden, partlyOpen := answering(401, ""), answering(403, ""), answering(403, "/pods")
	failing, certified, plain, gone := answering(503, ""), answering(200, ""), answering(401, ""), answering(401, "")
	certified.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert, MinVersion: tls.VersionTLS13}
	for _, server := range []*httptest.Server{unknown, forbidden, partlyOpen, failing, certified, gone} {
		server.StartTLS()
	}
	plain.Start()
	gone.Close()
	for server, want := range map[*httptest.Server]evidence.SweepStatus{
		unknown: evidence.SweepPassed, forbidden: evidence.SweepPassed, certified: evidence.SweepPassed,
		partlyOpen: evidence.SweepFailed, plain: evidence.SweepFailed, failing: evidence.SweepNotChecked, gone: evidence.SweepNotChecked,
	} {
		got := getAnonymously(t.Context(), new(net.Dialer).DialContext, server.Listener.Addr().String(), []string{"/secrets", "/pods"})
		assert.Equal(t, want, got.status, got.detail)
	}
}

func TestANetworkPolicyIsNotAFault(t *testing.T) {
	t.Parallel()
	policy := func(rules ...networkingv1.NetworkPolicyIngressRule) networkingv1.NetworkPolicy {
		return networkingv1.NetworkPolicy{
			ObjectMeta: metav1.ObjectMeta{Name: "p"},
			Spec:       networkingv1.NetworkPolicySpec{PolicyTypes: []networkingv1.PolicyType{"Ingress"}, Ingress: rules},
		}
	}
	denyAll := policy()
	denyAll.Name = "z"
	forSome := policy(networkingv1.NetworkPolicyIngressRule{From: []networkingv1.NetworkPolicyPeer{{PodSelector: &metav1.LabelSelector{}}}})
	openDNS := policy(networkingv1.NetworkPolicyIngressRule{Ports: []networkingv1.NetworkPolicyPort{{Protocol: new(corev1.ProtocolUDP)}}})
	both := []string{"dns/service-name n0", "udp n0>n0"}
	for name, test := range map[string]struct {
		policies map[bool][]networkingv1.NetworkPolicy
		strict   bool
		failed   []string
		blamed   string
	}{
		"none":                {failed: both},
		"on the sweep's pods": {policies: map[bool][]networkingv1.NetworkPolicy{false: {policy()}}},
		"left by a fix":       {policies: map[bool][]networkingv1.NetworkPolicy{false: {policy()}}, strict: true, failed: both},
		"on CoreDNS":          {policies: map[bool][]networkingv1.NetworkPolicy{true: {forSome}}, failed: both[1:]},
		"beside a default-deny": {
			policies: map[bool][]networkingv1.NetworkPolicy{true: {forSome, denyAll}}, strict: true, failed: both, blamed: "z",
		},
		"on CoreDNS, for all":     {policies: map[bool][]networkingv1.NetworkPolicy{true: {policy()}}, failed: both, blamed: "p"},
		"on CoreDNS, but open it": {policies: map[bool][]networkingv1.NetworkPolicy{true: {policy(), openDNS}}, failed: both},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFakeAPI(t, 1)
			f.policies, f.answer = test.policies, func(_, _ string) string { return "1 no answer" }
			options := checking(evidence.SweepDNS, evidence.SweepUDP)
			options.Strict = test.strict
			results := f.sweep(t, options)
			assert.Equal(t, test.failed, keys(having(evidence.SweepFailed, results)))
			assert.Empty(t, having(evidence.SweepPassed, results))
			assert.Equal(t, test.blamed, only(evidence.SweepDNS, results)[0].Policy.Name)
		})
	}
}
