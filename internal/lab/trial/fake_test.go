package trial

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k3repro/k3repro/internal/lab/poll"
	"github.com/k3repro/k3repro/internal/lab/probe"
	"github.com/k3repro/k3repro/internal/lab/stock"
	"github.com/k3repro/k3repro/internal/lab/workload"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const (
	brokenPath    probe.Name = "pod on a to pod on b"
	bystanderPath probe.Name = "pod on a to pod on c"
)

// world is how a fake cluster differs from a healthy one, at one moment.
type world struct {
	failing  []probe.Name
	unstable bool
	// ready counts the ready pods of a workload that wants three.
	ready    int
	restarts int32
	gone     []scenario.Target
	retired  []scenario.Target
	symptom  bool
	// swept holds the attempts that do not pass.
	swept    map[evidence.SweepAttempt]evidence.SweepStatus
	sweepErr error
	// sweepLingers is how long a sweep goes on after it has its results.
	sweepLingers time.Duration
	finding      detector.Severity
	notChecked   bool
	starved      bool
	running      bool
	labErr       error
	untried      error
	midSweep     bool
	// sweeps counts those that have begun.
	sweeps int
	// causes are findings beside that of the fault.
	causes []detector.Finding
	// held is the stock. Its sources can be read unless stockErr is set.
	held     stock.Stock
	stockErr error
	pods     []corev1.Pod
	crashes  map[string]string
	// restarted had k3s started again by the fix.
	restarted []scenario.Target
}

var (
	ownSecret = stock.Key{Kind: result.ObjectChange, Source: stock.API, Name: "Secret shop/login"}
	ownConfig = stock.Key{Kind: result.ObjectChange, Source: stock.API, Name: "ConfigMap shop/web"}
	ownVolume = stock.Key{Kind: result.VolumeChange, Source: "c", Name: "/data"}
)

func usualStock() stock.Stock {
	held := stock.New()
	held.Items[ownSecret] = stock.Item{Text: "a\n", Secret: true, Object: stock.Object{Name: "login"}}
	held.Items[ownConfig] = stock.Item{Text: "a\n", Object: stock.Object{Name: "web"}}
	held.Items[ownVolume] = stock.Item{Text: "data\nplanted\n"}
	return held
}

func (w *world) fail(names ...probe.Name) { w.failing = append(w.failing, names...) }

func (w *world) mark(status evidence.SweepStatus, check evidence.SweepCheck, node string) {
	w.swept[evidence.SweepAttempt{Check: check, From: node}] = status
}

// story changes the world by the time since the last steps.
type story func(w *world, since time.Duration)

func works(*world, time.Duration) {}

func theFault(w *world, _ time.Duration) {
	w.fail(brokenPath)
	w.mark(evidence.SweepFailed, evidence.SweepPodTraffic, "b")
	w.symptom, w.finding = true, detector.Error
}

// fakeCluster goes on to its next story at each apply. The last one goes on for good.
type fakeCluster struct {
	// mu lets an observation run during a sweep.
	mu          sync.Mutex
	stories     []story
	chapter     int
	began       time.Time
	stepErrs    map[int]error
	applied     [][]scenario.Step
	disruptions []disruption
	joined      bool
	lastStarved time.Time
	sweepBegan  time.Time
	sweeps      int
	// controls counts the second clusters. They tell the broken story, and end with controlErr.
	controls   int
	controlErr error
	// shown is the sweep that the detectors were last given.
	shown evidence.Attempts
}

func (f *fakeCluster) now() world {
	f.mu.Lock()
	defer f.mu.Unlock()
	w := world{ready: 3, midSweep: time.Since(f.sweepBegan)/time.Second == 1, swept: map[evidence.SweepAttempt]evidence.SweepStatus{}}
	w.held, w.sweeps = usualStock(), f.sweeps
	f.stories[min(f.chapter, len(f.stories)-1)](&w, time.Since(f.began))
	if w.starved {
		f.lastStarved = time.Now()
	}
	return w
}

func (f *fakeCluster) apply(ctx context.Context, steps []scenario.Step, ready func()) error {
	ready()
	poll.Pause(ctx, time.Second)
	f.applied = append(f.applied, steps)
	f.chapter, f.began = f.chapter+1, time.Now()
	return f.stepErrs[len(f.applied)]
}

func (f *fakeCluster) checkTried(context.Context) error { return f.now().untried }
func (f *fakeCluster) disrupt(ctx context.Context, d disruption) error {
	f.disruptions, f.joined = append(f.disruptions, d), f.joined || d.join
	return f.apply(ctx, nil, func() {})
}

func (f *fakeCluster) removeNewAgent(context.Context) error {
	f.joined = false
	return nil
}

func (f *fakeCluster) takeStock(context.Context) (stock.Stock, error) {
	w := f.now()
	w.held.Read[stock.API] = w.stockErr == nil
	for _, node := range f.nodes(w) {
		w.held.Read[string(node)] = true
	}
	return w.held, w.stockErr
}

func (f *fakeCluster) followJobs(context.Context) func() []string {
	return func() []string {
		if f.now().running {
			return []string{"step 2 (exec) on b"}
		}
		return nil
	}
}

func (f *fakeCluster) endSweep(context.Context) {}

func (f *fakeCluster) pin(context.Context) {}

func (f *fakeCluster) nodes(w world) []scenario.Target {
	return slices.DeleteFunc([]scenario.Target{"a", "b", "c", newAgent}, func(node scenario.Target) bool {
		return node == newAgent && !f.joined || slices.Contains(w.gone, node) || slices.Contains(w.retired, node)
	})
}

func (f *fakeCluster) observe(context.Context) observation {
	w := f.now()
	seen := observation{at: time.Now(), probes: probe.Results{}, nodes: f.nodes(w), retired: w.retired, agents: f.nodes(w)[1:]}
	seen.pods, seen.starts = w.pods, map[scenario.Target]int{}
	for _, node := range w.restarted {
		seen.starts[node]++
	}
	for _, name := range []probe.Name{probe.API, brokenPath, bystanderPath} {
		if seen.probes[name] = (probe.Result{}); !slices.Contains(w.failing, name) {
			seen.probes[name] = probe.Result{Passing: true, Confirmed: seen.at, Unstable: w.unstable}
		}
	}
	web := workload.State{Name: "web", Wanted: 3, Pods: map[types.UID]workload.Pod{}}
	for i, id := range []types.UID{"web-0", "web-1", "web-2"} {
		web.Pods[id] = workload.Pod{Ready: i < w.ready, Restarts: w.restarts}
	}
	seen.workloads = []workload.State{web}
	if w.symptom {
		seen.symptoms = []string{"an event"}
	}
	return seen
}

func (f *fakeCluster) sweep(ctx context.Context) (swept evidence.Attempts, _ error) {
	f.mu.Lock()
	f.sweepBegan = time.Now()
	f.sweeps++
	f.mu.Unlock()
	poll.Pause(ctx, 3*time.Second)
	w := f.now()
	poll.Pause(ctx, w.sweepLingers)
	if w.sweepErr != nil {
		return nil, w.sweepErr
	}
	for _, check := range evidence.SweepChecks() {
		for _, node := range f.nodes(w) {
			r := evidence.SweepResult{SweepAttempt: evidence.SweepAttempt{Check: check, From: string(node)}, Status: evidence.SweepPassed}
			if status, differs := w.swept[r.SweepAttempt]; differs {
				r.Status = status
			}
			swept = append(swept, r)
		}
	}
	return swept, nil
}

func (f *fakeCluster) diagnose(_ context.Context, _ evidenceFile, swept evidence.Attempts) (d diagnosis, _ error) {
	f.shown = swept
	w := f.now()
	if w.finding != "" {
		d.Findings = []detector.Finding{{Detector: "culprit", Severity: w.finding, Message: "it is there"}}
	}
	d.Findings = append(d.Findings, w.causes...)
	if w.notChecked {
		d.NotChecked = []detector.NotChecked{{Detector: "culprit", Reason: "no log"}}
	}
	return d, nil
}

func (f *fakeCluster) runControl(ctx context.Context) (samples []sample, _ error) {
	if f.controls++; f.controlErr != nil {
		return nil, f.controlErr
	}
	control := &fakeCluster{stories: f.stories[1:2], began: f.began}
	for range 2 {
		swept, _ := control.sweep(ctx)
		samples = append(samples, sample{control.observe(ctx), swept})
	}
	return samples, nil
}

func (f *fakeCluster) measure(observation) func() *result.Cost {
	return func() *result.Cost { return &result.Cost{NodesRestarted: len(f.now().restarted)} }
}

func (f *fakeCluster) starvedSince(since time.Time) bool { return f.lastStarved.After(since) }

func (f *fakeCluster) crashes(context.Context) map[string]string { return f.now().crashes }

func (f *fakeCluster) checkLab(context.Context, observation) error { return f.now().labErr }

var errStep = errors.New("step 1 (exec): status 1")

// play is one trial of a fix on a fake cluster.
type play struct {
	healthy, broken story
	// after has a story for each set of steps: the fix's, each disruption's, the rollback's.
	after    []story
	fix      scenario.Fix
	soak     time.Duration
	stepErrs map[int]error
	// noFault makes the fix a change to a healthy cluster.
	noFault    bool
	controlErr error
}

type played struct {
	result.Fix
	err     error
	stages  []result.StageName
	took    time.Duration
	cluster *fakeCluster
}

// run must be called within synctest.Test.
func (p play) run(ctx context.Context) (got played) {
	if p.healthy == nil {
		p.healthy = works
	}
	expect := scenario.Expect{Cause: "culprit"}
	if p.noFault {
		p.broken, expect = works, scenario.Expect{}
	} else if p.broken == nil {
		p.broken = theFault
	}
	f := &fakeCluster{stories: append([]story{p.healthy, p.broken}, p.after...), began: time.Now(), stepErrs: p.stepErrs}
	f.controlErr = p.controlErr
	j := &judge{
		subject: f, scenario: &scenario.Scenario{Expect: expect}, fix: &p.fix, durable: p.fix.Durable, outcome: &got.Fix,
		causeDetectors: []detector.ID{"culprit"},
		stage: func(ctx context.Context, name result.StageName, run func(context.Context) (string, error)) error {
			got.stages = append(got.stages, name)
			_, err := run(ctx)
			return err
		},
	}
	j.healthy = f.observe(ctx)
	j.healthySweep, _ = f.sweep(ctx)
	j.healthyStock, _ = f.takeStock(ctx)
	f.chapter++
	j.stockBefore, _ = f.takeStock(ctx)
	j.diagnosedBefore, _ = f.diagnose(ctx, brokenEvidence, nil)
	j.sweepBefore, _ = f.sweep(ctx)
	began := time.Now()
	got.err = j.try(ctx, p.soak)
	got.took, got.cluster = time.Since(began), f
	return got
}
