package logline

import (
	"bytes"
	"time"
)

const secondsPerDay = 24 * 60 * 60

// Clock computes the times of one log's entries. Syslog and klog write no year or zone, so it takes those from the log's
// other lines.
type Clock struct {
	// near is a Unix time that the log is known to be near.
	near int64
	// offset is the zone of the times that have none.
	offset int64

	// The last date with a year and the last without one are cached apart, because one line often has both.
	withYear, withoutYear day
}

type day struct {
	date     [3]int
	midnight int64
}

// NewClock looks for a year and a zone in the start of a log. Without a year, the log is assumed to be from the twelve
// months before now.
func NewClock(start []byte, now time.Time) *Clock {
	const halfYear = 181 * secondsPerDay
	c := &Clock{near: now.Unix() - halfYear}
	var e Entry
	for line := range bytes.Lines(start) {
		e.Parse(line)
		if e.exact.known() || e.outer.year != 0 {
			c.Time(&e)
			break
		}
	}
	return c
}

// Time returns an entry's time, or zero if it has none.
func (c *Clock) Time(e *Entry) time.Time {
	if !e.outer.known() {
		return time.Time{}
	}
	if e.exact.known() {
		c.learn(e)
	}
	seconds := c.wall(&e.outer)
	if e.outer.zoned {
		seconds -= int64(e.outer.offset)
	} else {
		seconds -= c.offset
	}
	c.near = seconds
	return time.Unix(seconds, int64(e.outer.nanos)).UTC()
}

func (c *Clock) learn(e *Entry) {
	c.near = c.wall(&e.exact) - int64(e.exact.offset)
	if e.outer.zoned {
		c.offset = int64(e.outer.offset)
		return
	}
	// journalctl prints in its reader's zone, which need not be the program's.
	ahead := time.Duration(c.wall(&e.outer)-c.near) * time.Second
	if ahead.Abs() <= 14*time.Hour {
		c.offset = int64(ahead.Round(15*time.Minute) / time.Second)
	}
}

// wall reads a stamp as if it were UTC.
func (c *Clock) wall(s *stamp) int64 {
	last := &c.withYear
	if s.year == 0 {
		last = &c.withoutYear
	}
	if date := [3]int{s.year, s.month, s.day}; date != last.date {
		*last = day{date, c.nearestMidnight(s)}
	}
	return last.midnight + int64(s.seconds)
}

func (c *Clock) nearestMidnight(s *stamp) int64 {
	in := func(year int) int64 { return time.Date(year, time.Month(s.month), s.day, 0, 0, 0, 0, time.UTC).Unix() }
	if s.year != 0 {
		return in(s.year)
	}
	distance := func(t int64) int64 { return max(t-c.near, c.near-t) }
	year := time.Unix(c.near, 0).UTC().Year()
	best := in(year)
	for _, other := range []int64{in(year - 1), in(year + 1)} {
		if distance(other) < distance(best) {
			best = other
		}
	}
	return best
}
