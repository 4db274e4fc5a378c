// Package poll waits on conditions, and says what it waits for.
package poll

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// Interval is how often conditions are tried.
const Interval = 100 * time.Millisecond

// TimeoutError is a condition that did not hold in time.
type TimeoutError struct {
	After time.Duration
	// Last is why the last try failed.
	Last error
}

func (e *TimeoutError) Error() string { return fmt.Sprintf("after %s: %v", e.After, e.Last) }

// Until tries a condition until it returns nil. If it never does, the error is a *TimeoutError,
// or the cause of ctx if that ended first. The limit also ends a try that is under way.
func Until(ctx context.Context, limit time.Duration, condition func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var last error
	for limited.Err() == nil {
		err := condition(limited)
		if err == nil && ctx.Err() == nil {
			return nil
		}
		// A try that was cut short says less than the one before it.
		if limited.Err() == nil || last == nil {
			last = err
		}
		Pause(limited, Interval)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return &TimeoutError{After: limit, Last: last}
}

// Within runs do until the limit at most. If that ends it, the error is a *TimeoutError that says what it was waiting for.
func Within(ctx context.Context, limit time.Duration, do func(context.Context) error) error {
	var awaited atomic.Pointer[string]
	awaited.Store(new("the cluster"))
	limited, cancel := context.WithTimeout(WithListener(ctx, func(what string) {
		awaited.Store(&what)
		Announce(ctx, what)
	}), limit)
	defer cancel()
	err := do(limited)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return &TimeoutError{After: limit, Last: errors.New("still waiting for " + *awaited.Load())}
	}
	return err
}

// IsTimeout reports whether an error is that of a condition which did not hold in time.
func IsTimeout(err error) bool {
	_, late := errors.AsType[*TimeoutError](err)
	return late
}

type listenerKey struct{}

// WithListener has a function told of each wait that begins under the context.
func WithListener(ctx context.Context, listen func(what string)) context.Context {
	return context.WithValue(ctx, listenerKey{}, listen)
}

// Announce says what is waited for from now on, such as "agent-0 to register".
func Announce(ctx context.Context, what string) {
	if listen, set := ctx.Value(listenerKey{}).(func(string)); set {
		listen(what)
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
