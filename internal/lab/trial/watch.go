package trial

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/k3repro/k3repro/internal/lab/poll"
	"github.com/k3repro/k3repro/internal/lab/stock"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const (
	observePause = 400 * time.Millisecond
	// sweepLead is about as long as a clean sweep and a diagnosis take.
	sweepLead = 4500 * time.Millisecond
	// backgroundLimit is how long the watch waits for the steps' background processes. A daemon never ends.
	backgroundLimit = 3 * time.Minute
	// soakSweepPause is the pause between the sweeps of a soak.
	soakSweepPause = time.Minute
)

// watch follows the cluster from the end of a phase's steps until its goal is proved or time is up.
type watch struct {
	*judge
	phase
	*recovery
	deadline time.Time
	sweeps   []timedSweep
	// cleared is when the last diagnosis that found no error began.
	cleared time.Time
	// stock was taken during that diagnosis. It is the zero value if it was incomplete.
	stock stock.Stock
	// lastSymptom is when a symptom was last seen.
	lastSymptom time.Time
	// regressions are keyed by the condition's name.
	regressions map[string]regression
}

type timedSweep struct {
	began, ended time.Time
	results      evidence.Attempts
	// unmet are the attempts that keep the goal from being met.
	unmet evidence.Attempts
	// problems describe those attempts, or say why the sweep could not run.
	problems []string
}

// observe observes the cluster once, and returns what fails.
func (w *watch) observe(ctx context.Context) (problems []string) {
	seen := w.subject.observe(ctx)
	if w.goal == allWorks && len(seen.symptoms) > 0 {
		w.disturb(seen.at, "the symptom is still there: "+strings.Join(seen.symptoms, "; "))
	}
	if len(seen.symptoms) > 0 {
		w.lastSymptom = seen.at
	}
	w.noteRegressions(seen)
	conditions := w.conditions(w.goal, seen)
	w.track(seen.at, conditions)
	if failing := failures(conditions); len(failing) > 0 {
		return []string{"failing: " + say.List(failing)}
	}
	return nil
}

// awaitBackground waits for the steps' background processes. It keeps observing, so that a daemon does not add the whole
// backgroundLimit to the time to recover.
func (w *watch) awaitBackground(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	running := w.subject.followJobs(ctx)
	for giveUp := time.Now().Add(backgroundLimit); ctx.Err() == nil; poll.Pause(ctx, observePause) {
		awaited := slices.DeleteFunc(running(), func(job string) bool { return slices.Contains(w.stillRunning, job) })
		if len(awaited) == 0 || time.Now().After(giveUp) {
			w.stillRunning = append(w.stillRunning, awaited...)
			break
		}
		poll.Announce(ctx, "the background processes of "+say.List(awaited))
		w.observe(ctx)
	}
	w.began = time.Now()
}

// await returns nothing once the goal is met, or the problems that remain at the deadline.
func (w *watch) await(ctx context.Context) (problems []string, err error) {
	for ; ctx.Err() == nil; poll.Pause(ctx, w.pause()) {
		problems = w.observe(ctx)
		now := time.Now()
		// The sweep and the diagnosis begin a little early, so that they end with the quiet window.
		if w.isSteady(now.Add(sweepLead)) && w.sweepIsDue(now) {
			w.takeSweep(ctx)
			problems, now = w.observe(ctx), time.Now()
		}
		if w.isSteady(now.Add(sweepLead)) && !w.lastSweep().began.Before(w.quietSince()) {
			if problems, err = w.examine(ctx); err != nil {
				return nil, err
			}
			if now = time.Now(); len(problems) == 0 && w.isProved(now) {
				return nil, nil
			}
		}
		// A quiet window that began in time may end after the deadline.
		failsOrRelapsed := len(problems) > 0 || w.disturbed.After(w.deadline)
		if now.After(w.deadline) && failsOrRelapsed && !w.lastSweepIsStale(now) {
			if !w.isQuiet(now) && w.disturbance != "" {
				problems = append(problems, w.disturbance)
			}
			if len(problems) == 0 {
				problems = []string{"the cluster was still not stable at the deadline"}
			}
			return problems, nil
		}
		poll.Announce(ctx, w.awaited(problems))
	}
	return nil, context.Cause(ctx)
}

// lastSweepIsStale reports whether the last sweep failed long before the deadline, and another can be taken. A sweep that waits
// for CoreDNS can take minutes, and its other failures may have ended meanwhile.
func (w *watch) lastSweepIsStale(now time.Time) bool {
	const longestUsualSweep = 30 * time.Second
	last := w.lastSweep()
	return len(last.problems) > 0 && last.began.Before(w.deadline.Add(-longestUsualSweep)) && w.isSteady(now.Add(sweepLead))
}

// pause returns the time until the next observation, or until the end of the quiet window if that is sooner.
func (w *watch) pause() time.Duration {
	if left := time.Until(w.quietSince().Add(w.window)); left > 0 {
		return min(left, observePause)
	}
	return observePause
}

func (w *watch) awaited(problems []string) string {
	if len(problems) > 0 {
		return "recovery (" + problems[0] + ")"
	}
	return "the cluster to stay quiet for " + say.Duration(max(w.window, w.soak))
}

// examine returns the problems that the last sweep and a diagnosis show. After a diagnosis it observes the cluster again.
func (w *watch) examine(ctx context.Context) (problems []string, err error) {
	last := w.lastSweep()
	switch {
	case len(last.problems) > 0 || !w.sweepsSuffice():
		w.subject.endSweep(ctx)
		return last.problems, nil
	case w.isCleared():
		return nil, nil
	}
	began := time.Now()
	w.observeDuring(ctx, func() {
		var parallel sync.WaitGroup
		defer parallel.Wait()
		parallel.Go(func() { w.noteStock(ctx) })
		if problems, err = w.remainingErrors(ctx, w.phase, last); len(problems) > 0 {
			w.subject.endSweep(ctx)
			poll.Pause(ctx, diagnosisPause)
		}
	})
	if len(problems) == 0 {
		w.cleared = began
	}
	return append(problems, w.observe(ctx)...), err
}

func (w *watch) noteStock(ctx context.Context) {
	var err error
	if w.stock, err = w.subject.takeStock(ctx); err != nil {
		w.stock = stock.Stock{}
	}
}

// isCleared reports whether a diagnosis has found no error since the last sweep.
func (w *watch) isCleared() bool { return !w.cleared.Before(w.lastSweep().ended) }

func (w *watch) isProved(now time.Time) bool {
	return w.isSteady(now) && !w.sweepIsDue(now) && w.sweepsSuffice() && w.isCleared()
}

// observeDuring keeps observing while work runs, so that a short outage in that time is seen.
func (w *watch) observeDuring(ctx context.Context, work func()) {
	var panicked any
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer func() { panicked = recover() }()
		work()
	}()
	for {
		select {
		case <-done:
			if panicked != nil {
				panic(panicked) // catchPanic runs on this goroutine.
			}
			return
		case <-time.After(observePause):
			w.observe(ctx)
		}
	}
}

func (w *watch) takeSweep(ctx context.Context) {
	taken := timedSweep{began: time.Now()}
	var err error
	w.observeDuring(ctx, func() { taken.results, err = w.subject.sweep(ctx) })
	taken.ended, taken.unmet = time.Now(), w.blockingAttempts(w.goal, taken.results)
	mustRun := w.goal == allWorks || len(w.sweepBefore) > 0
	if taken.problems = describeAttempts(taken.unmet); err != nil && mustRun {
		taken.problems = []string{"the network checks cannot run: " + err.Error()}
	}
	w.sweeps = append(w.sweeps, taken)
}

func (w *watch) lastSweep() timedSweep { return w.sweepAgo(0) }

// sweepAgo returns the sweep n places before the last, or the zero value if there is none.
func (w *watch) sweepAgo(n int) timedSweep {
	if n >= len(w.sweeps) {
		return timedSweep{}
	}
	return w.sweeps[len(w.sweeps)-1-n]
}

func (w *watch) soakEnds() time.Time { return w.began.Add(w.soak) }

// sweepsSuffice requires two clean sweeps after a failed one, because a flapping check sometimes passes.
func (w *watch) sweepsSuffice() bool {
	return len(w.sweepAgo(1).problems) == 0 && !w.lastSweep().began.Before(w.soakEnds())
}

func (w *watch) sweepIsDue(now time.Time) bool {
	last := w.lastSweep()
	passedSince := func(moment time.Time) bool { return last.began.Before(moment) && !now.Before(moment) }
	switch {
	case passedSince(w.quietSince()), passedSince(w.soakEnds()):
		return true
	case len(last.problems) > 0:
		return now.Sub(last.ended) >= w.window || passedSince(w.deadline)
	case len(w.sweepAgo(1).problems) > 0:
		return now.Sub(last.ended) >= w.window
	}
	return now.Sub(last.ended) >= soakSweepPause
}

// recoveredAt is when the last failure ended. After a failed sweep, that is no earlier than the next sweep.
func (w *watch) recoveredAt() time.Time {
	at := w.recovered()
	for i := 1; i < len(w.sweeps); i++ {
		if len(w.sweeps[i-1].problems) > 0 {
			at = later(at, w.sweeps[i].began)
		}
	}
	return at
}
