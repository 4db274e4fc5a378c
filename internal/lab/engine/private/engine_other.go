//go:build !linux

package private

import (
	"context"
	"errors"
	"net"
)

var errNoDocker = errors.New("no Docker engine answers: install and start Docker Desktop, or set DOCKER_HOST")

// Engine needs Linux's namespaces, so none is ever started here.
type Engine struct {
	PID  PID
	Host string
}

// Start always fails.
func Start(context.Context, string) (*Engine, error) { return nil, errNoDocker }

// Running finds none.
func Running(string) ([]PID, error) { return nil, nil }

// Clean has nothing to clean.
func Clean(context.Context, string, Tidy) error { return nil }

// Stop always fails.
func (*Engine) Stop() error { return errNoDocker }

// Keep always fails.
func (*Engine) Keep() error { return errNoDocker }

// Dial always fails.
func (*Engine) Dial(context.Context, string) (net.Conn, error) { return nil, errNoDocker }
