package probe

import "time"

const (
	// freshFor is how long one answer vouches for a probe: several rounds, so
	// that one lost request is no failure.
	freshFor = 3 * time.Second
	// leastFailures tells a failing probe from one that is starting.
	leastFailures = 2
)

type interval struct{ from, to time.Time }

// track is the history of one probe.
type track struct {
	lastPass time.Time
	// failures counts those since lastPass.
	failures     int
	failingSince time.Time
	passingSince time.Time
	gaps         []interval
}

func (t *track) record(passed bool, now time.Time) {
	if !passed {
		if t.failures++; t.failures == 1 {
			t.failingSince = now
		}
		return
	}
	if !t.passing(now) {
		t.passingSince = now
	}
	if gap, open := t.openGap(now); open {
		t.gaps = append(t.gaps, gap)
	}
	t.lastPass, t.failures = now, 0
}

// openGap is the time since the last answer, if a request went unanswered in it.
// A request that times out reports so after later ones have passed, hence the least length.
func (t *track) openGap(now time.Time) (interval, bool) {
	const shortestGap = 700 * time.Millisecond
	length := now.Sub(t.lastPass)
	return interval{t.lastPass, now}, !t.lastPass.IsZero() && length >= shortestGap && (t.failures > 0 || length >= freshFor)
}

func (t *track) passing(now time.Time) bool { return now.Sub(t.lastPass) < freshFor }

// failing needs requests that really failed, not just the lack of answers.
func (t *track) failing(now time.Time) bool { return !t.passing(now) && t.failures >= leastFailures }

// gapsSince are the gaps that end after a time, cut to begin no earlier.
func (t *track) gapsSince(since, now time.Time) []interval {
	all := t.gaps
	if gap, open := t.openGap(now); open {
		all = append(all[:len(all):len(all)], gap)
	}
	var recent []interval
	for _, gap := range all {
		if gap.from.Before(since) {
			gap.from = since
		}
		if gap.to.After(since) {
			recent = append(recent, gap)
		}
	}
	return recent
}
