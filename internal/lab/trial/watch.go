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
)

const (
	lookPause = 400 * time.Millisecond
	// lead is about as long as a clean sweep and a diagnosis take. It is shorter than leastSteady.
	lead = 3500 * time.Millisecond
	// backgroundLimit is how long the watch waits for what the steps left running. A daemon never ends.
	backgroundLimit = 3 * time.Minute
	// soakSweepPause spaces the sweeps of a soak.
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
	// stock was taken beside that diagnosis. It is the zero value if it is not whole.
	stock stock.Stock
	// lastSymptom is when one was last seen.
	lastSymptom time.Time
	// lapses are by the condition's name.
	lapses map[string]lapse
}

type timedSweep struct {
	began, ended time.Time
	results      sweepResults
	// unmet are the attempts that stand in the way of the goal.
	unmet sweepResults
	// problems words them, or says why the sweep could not run.
	problems []string
}

// observe takes one look, and says what fails.
func (w *watch) observe(ctx context.Context) (problems []string) {
	seen := w.subject.look(ctx)
	if w.goal == allWorks && len(seen.symptoms) > 0 {
		w.disturb(seen.at, "still seen: "+strings.Join(seen.symptoms, "; "))
	}
	if len(seen.symptoms) > 0 {
		w.lastSymptom = seen.at
	}
	w.noteLapses(seen)
	conditions := w.conditions(w.goal, seen)
	w.recovery.observe(seen.at, conditions)
	if failing := failures(conditions); len(failing) > 0 {
		return []string{"failing: " + say.List(failing)}
	}
	return nil
}

// awaitBackground keeps looking meanwhile, so that a daemon does not add its whole limit to the time to recover.
func (w *watch) awaitBackground(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	running := w.subject.followJobs(ctx)
	for giveUp := time.Now().Add(backgroundLimit); ctx.Err() == nil; poll.Pause(ctx, lookPause) {
		awaited := slices.DeleteFunc(running(), func(job string) bool { return slices.Contains(w.daemons, job) })
		if len(awaited) == 0 || time.Now().After(giveUp) {
			w.daemons = append(w.daemons, awaited...)
			break
		}
		poll.Announce(ctx, "what "+say.List(awaited)+" left running")
		w.observe(ctx)
	}
	w.began = time.Now()
}

// await returns no problem once the goal is proved, or what stands in its way at the deadline.
func (w *watch) await(ctx context.Context) (problems []string, err error) {
	for ; ctx.Err() == nil; poll.Pause(ctx, w.pause()) {
		problems = w.observe(ctx)
		now := time.Now()
		// The sweep and the diagnosis begin a little early, so that they end with the quiet window.
		if w.isSteady(now.Add(lead)) && w.sweepIsDue(now) {
			w.takeSweep(ctx)
			problems, now = w.observe(ctx), time.Now()
		}
		if w.isSteady(now.Add(lead)) && !w.lastSweep().began.Before(w.quietSince()) {
			if problems, err = w.examine(ctx); err != nil {
				return nil, err
			}
			if now = time.Now(); len(problems) == 0 && w.isProved(now) {
				return nil, nil
			}
		}
		// A quiet window that began in time may end after the deadline.
		if now.After(w.deadline) && (len(problems) > 0 || w.disturbed.After(w.deadline)) {
			if !w.isQuiet(now) && w.disturbance != "" {
				problems = append(problems, w.disturbance)
			}
			if len(problems) == 0 {
				problems = []string{"it had not settled by the deadline"}
			}
			return problems, nil
		}
		poll.Announce(ctx, w.awaited(problems))
	}
	return nil, context.Cause(ctx)
}

// pause ends with the quiet window, if that comes before the next look is due.
func (w *watch) pause() time.Duration {
	if left := time.Until(w.quietSince().Add(w.window)); left > 0 {
		return min(left, lookPause)
	}
	return lookPause
}

func (w *watch) awaited(problems []string) string {
	if len(problems) > 0 {
		return "recovery (" + problems[0] + ")"
	}
	return "the cluster to stay quiet for " + say.Duration(max(w.window, w.soak))
}

// examine gives what the last sweep and a diagnosis hold against the goal. It ends with a look.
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
	w.meanwhile(ctx, func() {
		var beside sync.WaitGroup
		defer beside.Wait()
		beside.Go(func() { w.noteStock(ctx) })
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

// meanwhile keeps looking while some work runs, so that an outage which begins and ends within it counts.
func (w *watch) meanwhile(ctx context.Context, work func()) {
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
				panic(panicked) // The trial's guard is on this goroutine.
			}
			return
		case <-time.After(lookPause):
			w.observe(ctx)
		}
	}
}

func (w *watch) takeSweep(ctx context.Context) {
	taken := timedSweep{began: time.Now()}
	var err error
	w.meanwhile(ctx, func() { taken.results, err = w.subject.sweep(ctx) })
	taken.ended, taken.unmet = time.Now(), w.unmetIn(w.goal, taken.results)
	couldRunBefore := len(w.sweepBefore) > 0
	if taken.problems = taken.unmet.describe(); err != nil && (w.goal == allWorks || couldRunBefore) {
		taken.problems = []string{"the sweep cannot run: " + err.Error()}
	}
	w.sweeps = append(w.sweeps, taken)
}

func (w *watch) lastSweep() timedSweep { return w.sweepAgo(0) }

// sweepAgo counts back from the last sweep. Before the first it is the zero value.
func (w *watch) sweepAgo(n int) timedSweep {
	if n >= len(w.sweeps) {
		return timedSweep{}
	}
	return w.sweeps[len(w.sweeps)-1-n]
}

func (w *watch) soakEnds() time.Time { return w.began.Add(w.soak) }

// sweepsSuffice asks for two clean sweeps after one that failed, since a check that comes and goes passes now and then.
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

// recoveredAt is when all began to work for good, which is no earlier than the sweep after the last that failed.
func (w *watch) recoveredAt() time.Time {
	at := w.recovered()
	for i := 1; i < len(w.sweeps); i++ {
		if len(w.sweeps[i-1].problems) > 0 {
			at = later(at, w.sweeps[i].began)
		}
	}
	return at
}
