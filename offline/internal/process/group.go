// Package process runs a node's components so that they live and die together, as they do inside k3s.
package process

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	stopGrace = time.Second
	// A wait slows down as it goes on.
	pollInterval, longestInterval = 50 * time.Millisecond, time.Second
)

// Component is a program that must keep running.
type Component struct {
	Program string
	Args    []string
	Env     []string // added to the launcher's
	Dir     string
	// LogFile takes the output, which otherwise goes to the launcher's stderr.
	LogFile string
	// Stateful components get a moment to stop. The others are killed at once.
	Stateful bool
	// OnSuccess is called if it ends by itself with status 0.
	OnSuccess func() error
}

// Group ends at the first failure among its tasks and components, or with its parent context.
type Group struct {
	ctx     context.Context //nolint:containedctx // It is the group's lifetime, as in errgroup.
	fail    context.CancelCauseFunc
	members sync.WaitGroup
}

// Run calls start, which adds members, and returns when the group has ended and its components have exited.
// The error is the first failure, or nil if ctx ended first.
func Run(ctx context.Context, start func(context.Context, *Group) error) error {
	groupCtx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	group := &Group{ctx: groupCtx, fail: fail}
	group.Go(func(ctx context.Context) error { return start(ctx, group) })
	<-groupCtx.Done()
	stopped := ctx.Err() != nil
	group.members.Wait()
	if stopped {
		return nil
	}
	return context.Cause(groupCtx)
}

// Go runs a task, which must return soon after its context ends. An error ends the group.
func (g *Group) Go(task func(context.Context) error) {
	g.members.Go(func() {
		if err := task(g.ctx); err != nil {
			g.fail(err)
		}
	})
}

// Start runs a component. Its exit, with any status, ends the group.
func (g *Group) Start(component Component) {
	g.Go(component.run)
}

func (c Component) run(ctx context.Context) error {
	// The kernel sends the parent-death signal when the starting thread ends, so that thread must stay.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	cmd := exec.CommandContext(ctx, c.Program, c.Args...)
	cmd.Dir = c.Dir
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "K3S_") }), c.Env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
	if c.Stateful {
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
		cmd.WaitDelay = stopGrace
	}
	seeLog := ""
	if c.LogFile != "" {
		log, err := os.OpenFile(c.LogFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		if err != nil {
			return err
		}
		defer func() { _ = log.Close() }()
		cmd.Stdout, cmd.Stderr, seeLog = log, log, "; see "+c.LogFile
	}

	slog.Info("Starting "+c.Program, "args", strings.Join(c.Args, " "))
	if err := cmd.Run(); cmd.ProcessState == nil {
		return fmt.Errorf("component %s did not start: %w", c.Program, err)
	}
	ended := fmt.Errorf("component %s ended (%s)%s", c.Program, cmd.ProcessState, seeLog)
	if c.OnSuccess != nil && cmd.ProcessState.Success() && ctx.Err() == nil {
		return errors.Join(ended, c.OnSuccess())
	}
	return ended
}

// Retry calls try until it succeeds or ctx ends. What it waits for is logged once that takes unusually long.
func Retry(ctx context.Context, what string, try func(context.Context) error) error {
	const patience = 15 * time.Second
	began, logged := time.Now(), time.Now()
	for {
		err := try(ctx)
		if err == nil {
			return nil
		}
		if time.Since(logged) > patience {
			slog.Info("Still waiting for "+what, "reason", err)
			logged = time.Now()
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(min(pollInterval+time.Since(began)/20, longestInterval)):
		}
	}
}

// WaitForSocket returns once a unix socket accepts connections.
func WaitForSocket(ctx context.Context, path string) error {
	return Retry(ctx, path, func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}
