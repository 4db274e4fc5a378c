// Package poll waits on conditions.
package poll

import (
	"context"
	"fmt"
	"time"
)

// Interval is how often conditions are tried.
const Interval = 200 * time.Millisecond

// TimeoutError is a condition that did not hold in time.
type TimeoutError struct {
	After time.Duration
	// Last is why the last try failed.
	Last error
}

func (e *TimeoutError) Error() string { return fmt.Sprintf("after %s: %v", e.After, e.Last) }

// Until tries a condition until it returns nil. If it never does, the error is
// a *TimeoutError, or the cause of ctx if that ended first.
func Until(ctx context.Context, limit time.Duration, condition func() error) error {
	deadline := time.Now().Add(limit)
	for {
		err := condition()
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err == nil:
			return nil
		case time.Now().After(deadline):
			return &TimeoutError{After: limit, Last: err}
		}
		Pause(ctx, Interval)
	}
}

// Every calls do at once, and again a pause after each return, until ctx ends.
func Every(ctx context.Context, pause time.Duration, do func()) {
	for ctx.Err() == nil {
		do()
		Pause(ctx, pause)
	}
}

// Pause spaces the tries of a loop. It ends early with ctx.
func Pause(ctx context.Context, length time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(length):
	}
}
