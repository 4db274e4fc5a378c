// Package probe watches what works in a cluster, without pause: the API, k3s on
// each node, and real traffic between pods, to Services and to side hosts. All
// traffic is sent inside the lab.
package probe

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/lab/poll"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const (
	askPause   = 400 * time.Millisecond
	lookPause  = 100 * time.Millisecond
	checkLimit = 5 * time.Second
)

// Monitor probes one cluster until it is stopped.
type Monitor struct {
	cluster      *cluster.Cluster
	life         context.Context //nolint:containedctx // Checks that are added later end with the others.
	stop         context.CancelFunc
	workers      sync.WaitGroup
	deployedOnce atomic.Bool

	// Only the goroutine that calls look uses these.
	mirrors  mirrors
	deployed deployment
	sessions map[*cluster.Machine]*session

	mu   sync.Mutex
	view View
	// urls holds the paths whose two ends run, by id.
	urls map[string]string
	// tracks are by path id.
	tracks      map[string]*track
	api         track
	checks      []*check
	lastStarved time.Time
}

// Start begins to probe a cluster whose API has answered.
func Start(c *cluster.Cluster, checks []scenario.Check) *Monitor {
	ctx, stop := context.WithCancel(context.Background())
	m := &Monitor{
		cluster: c, life: ctx, stop: stop,
		sessions: map[*cluster.Machine]*session{},
		tracks:   map[string]*track{},
	}
	m.workers.Go(func() { poll.Every(ctx, askPause, func() { m.askAPI(ctx) }) })
	m.workers.Go(func() { poll.Every(ctx, lookPause, func() { m.look(ctx) }) })
	m.addChecks(checks)
	return m
}

// check is a command of a scenario or a fix, with its history.
type check struct {
	scenario.Check
	track
}

// AddChecks begins to run further commands, and returns when each has run once.
func (m *Monitor) AddChecks(checks []scenario.Check) { m.addChecks(checks).Wait() }

func (m *Monitor) addChecks(checks []scenario.Check) (firstRuns *sync.WaitGroup) {
	m.mu.Lock()
	defer m.mu.Unlock()
	firstRuns = &sync.WaitGroup{}
	for _, asked := range checks {
		added := &check{Check: asked}
		m.checks = append(m.checks, added)
		firstRuns.Add(1)
		m.workers.Go(func() {
			m.runCheck(m.life, added)
			firstRuns.Done()
			poll.Pause(m.life, askPause)
			poll.Every(m.life, askPause, func() { m.runCheck(m.life, added) })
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

// askAPI probes the API by reading from its datastore. A watch would not notice a server that hangs.
func (m *Monitor) askAPI(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, freshFor)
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

// look brings the view, the standing pods and their targets up to date. It asks nothing of the API unless a pod is missing.
func (m *Monitor) look(ctx context.Context) {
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
		request, cancel := context.WithTimeout(ctx, freshFor)
		defer cancel()
		m.deployed.update(request, api, m.cluster.LiveNodes())
		m.deployedOnce.Store(true)
	}
	m.aim(ctx, view)
}

// AwaitDeployed reports whether the standing pods were asked for within a moment.
func (m *Monitor) AwaitDeployed(ctx context.Context) bool {
	return poll.Until(ctx, freshFor, func(context.Context) error {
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
	check.record(err == nil, time.Now())
}
