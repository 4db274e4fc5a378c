package process

import (
	"context"
	"net"
	"os"
)

// Readiness takes systemd's socket out of the environment, so that no component reports in the launcher's place.
// Its result tells systemd that the start has succeeded, as k3s does, unless it is given the start's error.
func Readiness() func(ctx context.Context, startErr error) error {
	socket := os.Getenv("NOTIFY_SOCKET")
	_ = os.Unsetenv("NOTIFY_SOCKET")
	return func(ctx context.Context, startErr error) error {
		if startErr != nil || socket == "" {
			return startErr
		}
		conn, err := new(net.Dialer).DialContext(ctx, "unixgram", socket)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
		_, err = conn.Write([]byte("READY=1"))
		return err
	}
}
