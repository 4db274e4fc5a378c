//go:build !linux

package engine

import (
	"context"
	"errors"
	"net"
)

var errNoDocker = errors.New("no Docker engine answers: install and start Docker Desktop, or set DOCKER_HOST")

// privateEngine needs Linux's namespaces.
type privateEngine struct{ stableHost string }

func startPrivate(context.Context) (*privateEngine, error)            { return nil, errNoDocker }
func cleanPrivate(context.Context, bool) (Cleaned, error)             { return Cleaned{}, nil }
func (*privateEngine) stop() error                                    { return errNoDocker }
func (*privateEngine) dial(context.Context, string) (net.Conn, error) { return nil, errNoDocker }
func (*privateEngine) keep() error                                    { return errNoDocker }
func (*privateEngine) commands() (docker, enter []string)             { return nil, nil }
