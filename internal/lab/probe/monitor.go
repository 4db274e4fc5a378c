// Package probe continuously tests a lab cluster: the API, k3s on each node, and real traffic
// between pods, to Services and to side hosts. All traffic stays inside the lab.
package probe

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/lab/poll"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const (
	probePause   = 400 * time.Millisecond
	refreshPause = 100 * time.Millisecond
	checkLimit   = 5 * time.Second
)

// Monitor probes one cluster until it is stopped.
type Monitor struct {
	cluster      *cluster.Cluster
	life         context.Context //nolint:containedctx // Checks that are added later end with the others.
	stop         context.CancelFunc
	workers      sync.WaitGroup
	deployedOnce atomic.Bool

	// Only the goroutine that calls refresh uses these.
	mirrors  mirrors
	deployed standingObjects
	sessions map[*cluster.Machine]*session

	mu   sync.Mutex
	view View
	// urls holds the URL of each path whose two ends run, by path id.
	urls map[string]string
	// histories are by path id.
	histories   map[string]*history
	api         history
	checks      []*check
	lastStarved time.Time
}

// Start begins to probe a cluster whose API has answered.
func Start(c *cluster.Cluster, checks []scenario.Check) *Monitor {
	ctx, stop := context.WithCancel(context.Background())
	m := &Monitor{
		cluster: c, life: ctx, stop: stop,
		sessions:  map[*cluster.Machine]*session{},
		histories: map[string]*history{},
	}
	m.workers.Go(func() { poll.Every(ctx, probePause, func() { m.probeAPI(ctx) }) })
	m.workers.Go(func() { poll.Every(ctx, refreshPause, func() { m.refresh(ctx) }) })
	m.addChecks(checks)
	return m
}

// check is a custom check of a scenario or a fix, with its history.
type check struct {
	scenario.Check
	history
	probe Name
}

// newCheck gives a check a probe name that none of the earlier ones has. A scenario may use one name for several checks.
func newCheck(asked scenario.Check, earlier []*check) *check {
	name := fmt.Sprintf("check %q", asked.Name)
	if namesakes := lists.Filter(earlier, func(other *check) bool { return other.Name == asked.Name }); len(namesakes) > 0 {
		name += fmt.Sprintf(" number %d, on %s", len(namesakes)+1, asked.Node)
	}
	return &check{Check: asked, probe: Name(name)}
}

// AddChecks starts more custom checks, and returns when each has run once.
func (m *Monitor) AddChecks(checks []scenario.Check) { m.addChecks(checks).Wait() }

func (m *Monitor) addChecks(checks []scenario.Check) (firstRuns *sync.WaitGroup) {
	m.mu.Lock()
	defer m.mu.Unlock()
	firstRuns = &sync.WaitGroup{}
	for _, asked := range checks {
		added := newCheck(asked, m.checks)
		m.checks = append(m.checks, added)
		firstRuns.Add(1)
		m.workers.Go(func() {
			m.runCheck(m.life, added)
			firstRuns.Done()
			poll.Pause(m.life, probePause)
			poll.Every(m.life, probePause, func() { m.runCheck(m.life, added) })
		})
	}
	return firstRuns
}

// Stop ends the probes. The pods stay, idle.
func (m *Monitor) Stop() {
	m.stop()
	m.workers.Wait()
	m.mirrors.stop()
}

// View returns the latest view of the cluster.
func (m *Monitor) View() View {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.view
}

// NoteStarved records that a pod is short of CPU now.
func (m *Monitor) NoteStarved() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lastStarved = time.Now()
}

// StarvedSince reports whether a sender was short of CPU after that time. A lack of CPU makes probes time out.
func (m *Monitor) StarvedSince(since time.Time) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.lastStarved.After(since)
}

// probeAPI sends a request that reads from the datastore. A watch would not notice a server that hangs.
func (m *Monitor) probeAPI(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, passValidFor)
	defer cancel()
	// The client's own retries would hide a short outage.
	request := m.cluster.API().Client.CoreV1().RESTClient().Get().Resource("pods").Param("limit", "1").MaxRetries(0)
	err := request.Do(ctx).Error()
	if err != nil {
		// The connection may have been to a server that stopped, while another answers.
		err = request.Do(ctx).Error()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.api.record(err == nil, time.Now())
}

// refresh updates the view, the standing pods and their targets. It calls the API only to create missing objects.
func (m *Monitor) refresh(ctx context.Context) {
	api := m.cluster.API()
	m.mirrors.follow(ctx, api)
	m.mu.Lock()
	answers := m.api.failures == 0 && m.api.passing(time.Now())
	if view, current := m.mirrors.view(m.api.lastPass); current && answers {
		m.view = view
	}
	view := m.view
	m.mu.Unlock()

	if answers {
		request, cancel := context.WithTimeout(ctx, passValidFor)
		defer cancel()
		m.deployed.update(request, api, m.cluster.LiveNodes())
		m.deployedOnce.Store(true)
	}
	m.updateTargets(ctx, view)
}

// AwaitDeployed waits briefly for the requests that create the standing pods, and reports whether they were sent.
func (m *Monitor) AwaitDeployed(ctx context.Context) bool {
	return poll.Until(ctx, passValidFor, func(context.Context) error {
		if !m.deployedOnce.Load() {
			return errors.New("the API has not answered")
		}
		return nil
	}) == nil
}

func (m *Monitor) runCheck(ctx context.Context, check *check) {
	ctx, cancel := context.WithTimeout(ctx, checkLimit)
	defer cancel()
	machine, err := m.cluster.Machine(check.Node)
	if err == nil && !machine.Up() {
		// On cgroup v2, a command that runs before k3d's entrypoint has set up the cgroups would stop the booting container.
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
	check.record(err == nil, time.Now())
}
