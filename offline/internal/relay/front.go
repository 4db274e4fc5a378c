package relay

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const helloTimeout = 10 * time.Second

// Front shares a server's port between joining and the API, as k3s does. As a
// listener, it gives the TLS connections that ask for its name.
type Front struct {
	net.Listener
	name, api string
	named     chan net.Conn
	closed    chan struct{}
}

// ListenInFront opens the API server's own port on every other address. The API server must permit port sharing.
func ListenInFront(ctx context.Context, api, name string) (*Front, error) {
	_, port, err := net.SplitHostPort(api)
	if err != nil {
		return nil, err
	}
	shared := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) (err error) {
		controlErr := socket.Control(func(fd uintptr) {
			err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1)
		})
		return errors.Join(controlErr, err)
	}}
	listener, err := shared.Listen(ctx, "tcp", ":"+port)
	if err != nil {
		return nil, err
	}
	return newFront(ctx, listener, api, name), nil
}

func newFront(ctx context.Context, listener net.Listener, api, name string) *Front {
	f := &Front{Listener: listener, name: name, api: api, named: make(chan net.Conn), closed: make(chan struct{})}
	go func() {
		defer close(f.closed)
		_ = serve(ctx, listener, func(conn net.Conn) { // Accept reports the end.
			if !f.route(ctx, conn) {
				_ = conn.Close()
			}
		})
	}()
	return f
}

// Accept waits for a connection that asks for the name.
func (f *Front) Accept() (net.Conn, error) {
	select {
	case conn := <-f.named:
		return conn, nil
	case <-f.closed:
		return nil, net.ErrClosed
	}
}

// route reports whether the connection found a taker.
func (f *Front) route(ctx context.Context, conn net.Conn) bool {
	// While the API server is not listening, its connections land here, and passing them on would loop.
	if conn.LocalAddr().String() == f.api {
		return false
	}
	hello, err := readRecord(conn)
	if err != nil {
		return false
	}
	if bytes.Contains(hello, []byte(f.name)) {
		select {
		case f.named <- replayed{conn, io.MultiReader(bytes.NewReader(hello), conn)}:
			return true
		case <-f.closed:
			return false
		}
	}
	api, err := new(net.Dialer).DialContext(ctx, "tcp", f.api)
	if err != nil {
		return false
	}
	_, _ = api.Write(hello) // The pipe meets the same failure.
	pipe(conn, api)
	return true
}

// readRecord reads the first TLS record, which names the server in clear text. Of another protocol it reads only the start.
func readRecord(conn net.Conn) ([]byte, error) {
	const headerSize, handshake = 5, 22
	_ = conn.SetReadDeadline(time.Now().Add(helloTimeout))
	defer func() { _ = conn.SetReadDeadline(time.Time{}) }()
	record := make([]byte, headerSize)
	if _, err := io.ReadFull(conn, record); err != nil || record[0] != handshake {
		return record, err
	}
	record = append(record, make([]byte, binary.BigEndian.Uint16(record[3:]))...)
	_, err := io.ReadFull(conn, record[headerSize:])
	return record, err
}

// replayed is a connection whose start has been read already.
type replayed struct {
	net.Conn
	reader io.Reader
}

func (r replayed) Read(data []byte) (int, error) { return r.reader.Read(data) }
