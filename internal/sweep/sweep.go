// Package sweep tests a cluster's networking with short-lived pods. It needs only the Kubernetes API.
// The lab uses it to judge fixes, and `k3repro check` runs it on a user's cluster.
package sweep

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/mirror"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const (
	// RequestsPerSecond limits the load on the API. A small cluster stays within the burst and never waits.
	RequestsPerSecond = 20
	requestBurst      = 60
	requestLimit      = 20 * time.Second
	// parallelism bounds the requests and execs that are open at once.
	parallelism = 32
	// BaseRetryPeriod is the default retry period, before the addition for each node.
	BaseRetryPeriod = 5 * time.Second
	// retryPeriodPerNode allows for kube-proxy, which takes longer in a larger cluster.
	retryPeriodPerNode = 50 * time.Millisecond
)

// Options select the checks and the nodes.
type Options struct {
	// Image must be a busybox. The default is the one that the nodes already have, or else DefaultImage.
	Image      string
	PullPolicy corev1.PullPolicy
	// Standing means that the cluster already has standing pods, and the sweep uses their namespace.
	// Otherwise the sweep creates its own namespace, and its own standing pods in it.
	Standing bool
	// Nodes are the nodes to test. If it is empty, all nodes that match Selector are tested.
	Nodes    []string
	Selector string
	// Strict is for a cluster that is known to have worked. A refused request, or a node that accepts no pod, then fails its check.
	// Without Strict these are "not checked", and so is a failure that a network policy may explain.
	Strict bool
	// Taints lists, by node, the only taints that a Strict sweep tolerates. Other sweeps tolerate the taints that they find.
	Taints map[string][]corev1.Taint
	// Hosts makes the host pods privileged, and adds the checks that need this.
	Hosts bool
	// KnownToForward are the nodes whose ip_forward need not be read before a pod is started there.
	KnownToForward []string
	// Egress is a HOST:PORT outside the cluster. OutsideName is a DNS name outside the cluster.
	Egress, OutsideName string
	// Ports are tried between pods, ahead of those of the cluster's Services.
	Ports []Port
	// EnforcedPolicies means that the cluster enforced network policies earlier. It must still do so, whatever its flags say.
	EnforcedPolicies bool
	// Checks are the checks to run. The default is all except anonymous-access.
	Checks []evidence.SweepCheck
	// RetryPeriod is how long a failed attempt is repeated. A failed attempt is always tried at least twice.
	RetryPeriod time.Duration
	// NamesLagUntil is the time until which CoreDNS may not know new Services, because it lost its connection to the API.
	NamesLagUntil time.Time
	// BeforeRetries is optional. It is called once if the first round has failures, and its time counts towards RetryPeriod.
	BeforeRetries func(context.Context)
	// Starved is optional. It is called when an attempt fails in a pod that is so short of CPU that any attempt could time out.
	Starved func()
	// Waits is optional. It is called with a description of each wait.
	Waits func(what string)
}

// Sweep runs the checks on one cluster. Call New, then Try, then Close.
type Sweep struct {
	options Options
	config  *rest.Config
	http    *http.Client
	client  kubernetes.Interface

	// id is the prefix of object names, so that no object of an earlier sweep can answer.
	id        string
	namespace string
	nodes     []*node
	// registered are all of the cluster's Nodes, including those that are not tested.
	registered []corev1.Node
	servers    []*node
	nodePort   service
	// forwardedPort has its only pod on the node backend, so the other nodes must forward its traffic.
	forwardedPort service
	backend       *node
	// hostPort is opened by each node's new pod, unless the cluster refuses hostPorts.
	hostPort        int32
	hostPortRefused outcome
	// usesHostPorts is by node name. A Strict sweep does not need it.
	usesHostPorts map[string]bool
	// ports are tested by the check "ports". The new pods listen on the TCP ones.
	ports        map[corev1.Protocol][]string
	portsUnknown outcome
	controller   controller
	// groups are by name.
	groups map[string]*group
	pods   *mirror.Mirror[*corev1.Pod]
	events *mirror.Mirror[*corev1.Event]
	// owners refers to the timer Job. Kubernetes deletes the objects that it owns if the sweep is killed.
	owners []metav1.OwnerReference
	// noPriorityClass is set if the API refused the sweep's PriorityClass.
	noPriorityClass outcome
	// execConfig starts the relay on its first call.
	execConfig func() (*rest.Config, error)
	stopRelay  context.CancelFunc
	// allPassed is set if the last Try passed every attempt that was not optional.
	allPassed bool
	// deletedIDs are the ids of the sweeps whose pods Release deleted.
	deletedIDs []string

	// mayHaveWritten is set before the first write, because an interrupted request may still reach the API.
	mayHaveWritten bool
	others         otherSweeps
	stopBackground context.CancelFunc
	background     sync.WaitGroup
}

// New reads the cluster's nodes and the ports that it uses, and writes nothing.
func New(ctx context.Context, config *rest.Config, options Options) (*Sweep, error) {
	s := &Sweep{options: options, config: rest.CopyConfig(config), id: "sweep-" + rand.String(5), groups: map[string]*group{}}
	if s.namespace = StandingNamespace; !options.Standing {
		s.namespace = namespacePrefix + rand.String(8)
	}
	s.config.Timeout = 0 // It would end the watches.
	s.config.ContentType = runtime.ContentTypeProtobuf
	s.config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	s.config.WarningHandlerWithContext = rest.NoWarnings{}
	s.config.UserAgent = "k3repro"
	if s.config.RateLimiter == nil {
		s.config.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(RequestsPerSecond, requestBurst)
	}
	var err error
	if s.http, err = rest.HTTPClientFor(s.config); err != nil {
		return nil, err
	}
	if s.client, err = kubernetes.NewForConfigAndClient(s.config, s.http); err != nil {
		return nil, err
	}
	for _, find := range []func(context.Context) error{s.findNodes, s.findPorts, s.findHostPortUsers} {
		if err := find(ctx); err != nil {
			utilnet.CloseIdleConnectionsFor(s.http.Transport)
			return nil, err
		}
	}
	s.hostPort = int32(rand.IntnRange(firstHostPort, lastHostPort))
	if s.controller = s.findController(); options.EnforcedPolicies {
		s.controller = controllerExpected
	}
	if i := slices.IndexFunc(s.nodes, func(n *node) bool { return !n.newPod.blocked.isSet() }); i >= 0 && len(s.nodes) > 1 {
		s.backend = s.nodes[i]
	}
	relaying, stopRelay := context.WithCancel(context.WithoutCancel(ctx))
	s.execConfig, s.stopRelay = sync.OnceValues(func() (*rest.Config, error) { return relayed(relaying, s.config) }), stopRelay
	s.options.Image = cmp.Or(options.Image, s.mostCommonBusybox(), DefaultImage)
	s.options.RetryPeriod = cmp.Or(options.RetryPeriod, BaseRetryPeriod+retryPeriodPerNode*time.Duration(len(s.registered)))
	return s, nil
}

// Nodes returns the sorted names of the tested nodes.
func (s *Sweep) Nodes() []string { return lists.Map(s.nodes, func(n *node) string { return n.name }) }

// Namespace returns the namespace of the sweep's objects.
func (s *Sweep) Namespace() string { return s.namespace }

// Image returns the image of the sweep's pods.
func (s *Sweep) Image() string { return s.options.Image }

// Start creates the objects, and does not wait for the new pods. Call Close afterwards, even if Start fails.
func (s *Sweep) Start(ctx context.Context) error {
	if s.stopBackground != nil {
		return nil
	}
	if err := s.create(ctx); err != nil {
		return fmt.Errorf("creating the sweep's objects: %w", err)
	}
	return nil
}

// Try runs all checks. It calls Start first if necessary.
func (s *Sweep) Try(ctx context.Context) ([]evidence.SweepResult, error) {
	s.allPassed = false
	if err := s.Start(ctx); err != nil {
		return nil, err
	}
	attempts, err := s.tryAll(ctx)
	if err != nil {
		return nil, err
	}
	waiveUnusedPaths(attempts)
	s.waivePolicyFailures(ctx, attempts)
	results := s.results(attempts)
	s.allPassed = !slices.ContainsFunc(results, evidence.SweepResult.FallsShort)
	return results, ctx.Err()
}

// Close removes what Start made, even when ctx has ended, and disconnects.
func (s *Sweep) Close(ctx context.Context) error {
	defer s.Disconnect()
	if !s.mayHaveWritten {
		return nil
	}
	return s.remove(ctx)
}

// Disconnect ends the sweep's connections, and leaves the cluster as it is.
func (s *Sweep) Disconnect() {
	if s.stopBackground != nil {
		s.stopBackground()
	}
	s.background.Wait()
	if s.pods != nil {
		s.pods.Stop()
		s.events.Stop()
	}
	s.stopRelay()
	utilnet.CloseIdleConnectionsFor(s.http.Transport)
}

func (s *Sweep) waitsFor(what string) {
	if s.options.Waits != nil {
		s.options.Waits(what)
	}
}

// request calls the API with a timeout.
func request[T any](ctx context.Context, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	return call(ctx)
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
