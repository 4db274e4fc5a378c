// Package probe watches what works in a cluster, without pause: the API, k3s on
// each node, and real traffic between pods, to Services and to side hosts. All
// traffic is sent inside the lab.
package probe

import (
	"context"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/lab/poll"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const (
	lookPause  = 400 * time.Millisecond
	checkLimit = 5 * time.Second
)

// View is the cluster's objects when the API last answered. It must not be changed.
type View struct {
	Nodes map[string]*corev1.Node
	Pods  []corev1.Pod
	// taken is when the older of the two was read.
	taken time.Time
}

// Monitor probes one cluster until it is stopped.
type Monitor struct {
	cluster *cluster.Cluster
	checks  []scenario.Check
	stop    context.CancelFunc
	workers sync.WaitGroup

	// Only the goroutine that calls look uses these.
	deployed deployment
	sessions map[*cluster.Machine]*session

	mu   sync.Mutex
	view View
	// urls holds the paths whose two ends run, by id.
	urls map[string]string
	// tracks are by path id.
	tracks      map[string]*track
	api         track
	checkTracks []track
	lastStarved time.Time
}

// Start begins to probe a cluster whose API has answered.
func Start(c *cluster.Cluster, checks []scenario.Check) *Monitor {
	ctx, stop := context.WithCancel(context.Background())
	m := &Monitor{
		cluster: c, checks: checks, stop: stop,
		sessions:    map[*cluster.Machine]*session{},
		tracks:      map[string]*track{},
		checkTracks: make([]track, len(checks)),
	}
	m.workers.Go(func() { poll.Every(ctx, lookPause, func() { m.look(ctx) }) })
	for i := range checks {
		m.workers.Go(func() { poll.Every(ctx, lookPause, func() { m.runCheck(ctx, i) }) })
	}
	return m
}

// Stop ends the probes. The pods stay, idle.
func (m *Monitor) Stop() {
	m.stop()
	m.workers.Wait()
}

// View is the latest one.
func (m *Monitor) View() View {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.view
}

// StarvedSince reports whether a sender has lacked the CPU to keep its pace, which makes probes time out.
func (m *Monitor) StarvedSince(since time.Time) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.lastStarved.After(since)
}

// look probes the API by reading from it, then brings the probe pods and their targets up to date.
func (m *Monitor) look(ctx context.Context) {
	request, cancel := context.WithTimeout(ctx, freshFor)
	defer cancel()
	api := m.cluster.API()
	view, err := readView(request, api, m.View())
	if err != nil {
		// The connection may have been to a server that stopped, while another answers.
		view, err = readView(request, api, m.View())
	}

	m.mu.Lock()
	m.api.record(err == nil, time.Now())
	if err == nil {
		m.view = view
	}
	view = m.view
	m.mu.Unlock()

	if err == nil {
		m.deployed.update(request, api, m.cluster.LiveNodes())
	}
	m.aim(ctx, view)
}

func readView(ctx context.Context, api *cluster.API, last View) (View, error) {
	view := last
	now := time.Now()
	// The client's own retries would hide a short outage.
	var pods corev1.PodList
	if err := api.Client.CoreV1().RESTClient().Get().Resource("pods").MaxRetries(0).Do(ctx).Into(&pods); err != nil {
		return view, err
	}
	view.Pods = pods.Items
	// Hundreds of nodes are read less often, or reading them would load the cluster under test.
	if time.Since(view.taken) < min(time.Duration(len(view.Nodes))*5*time.Millisecond, 2*time.Second) {
		return view, nil
	}
	nodes, err := api.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return view, err
	}
	view.Nodes, view.taken = map[string]*corev1.Node{}, now
	for i, node := range nodes.Items {
		view.Nodes[node.Name] = &nodes.Items[i]
	}
	return view, nil
}

func (m *Monitor) runCheck(ctx context.Context, index int) {
	ctx, cancel := context.WithTimeout(ctx, checkLimit)
	defer cancel()
	check := m.checks[index]
	machine, err := m.cluster.Machine(check.Node)
	if err == nil && !machine.Up() {
		// On cgroup v2, a command that runs before k3d's fix does would end the booting container.
		err = errors.New("it is not up")
	}
	var command []string
	if err == nil {
		command, err = m.cluster.ExpandAll(check.Command)
	}
	if err == nil {
		_, err = machine.Exec(ctx, nil, command...)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.checkTracks[index].record(err == nil, time.Now())
}

// PodReady reports whether a pod serves and is not on its way out.
func PodReady(pod *corev1.Pod) bool {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady {
			return condition.Status == corev1.ConditionTrue && pod.DeletionTimestamp == nil
		}
	}
	return false
}

// ReadyCondition is a Node's, or the zero value if it or the Node is missing.
func ReadyCondition(node *corev1.Node) corev1.NodeCondition {
	if node != nil {
		for _, condition := range node.Status.Conditions {
			if condition.Type == corev1.NodeReady {
				return condition
			}
		}
	}
	return corev1.NodeCondition{}
}
