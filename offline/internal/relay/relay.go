// Package relay passes connections on to an API server: from the one port that a
// server opens to its nodes, and from the balancer that each agent runs.
package relay

import (
	"context"
	"io"
	"net"
)

// serve hands each connection to handle, until ctx ends.
func serve(ctx context.Context, listener net.Listener, handle func(net.Conn)) error {
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go handle(conn)
	}
}

// pipe copies both ways, and closes both connections when either ends. TLS needs no half-close.
func pipe(a, b net.Conn) {
	copyAndClose := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_, _ = to.Close(), from.Close()
	}
	go copyAndClose(a, b)
	copyAndClose(b, a)
}
