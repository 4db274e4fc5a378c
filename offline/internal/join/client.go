package join

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"
)

const (
	absentInterval  = 100 * time.Millisecond
	refusedInterval = time.Second
	logInterval     = 5 * time.Second
)

// errRefused marks an answer that will not change until someone acts.
var errRefused = errors.New("refused")

// Client joins the server at one host:port.
type Client struct {
	url  string
	http *http.Client
}

// NewClient returns a client that talks only to a server that holds the same token.
func NewClient(address, token string, dial func(ctx context.Context, network, address string) (net.Conn, error)) (*Client, error) {
	tlsConfig, err := tokenTLS(token)
	if err != nil {
		return nil, err
	}
	return &Client{url: "https://" + address, http: &http.Client{
		Timeout: requestTimeout,
		Transport: &http.Transport{
			TLSClientConfig:   tlsConfig,
			DialContext:       dial,
			DisableKeepAlives: true,
		},
	}}, nil
}

// Join asks until the server admits the node or ctx ends.
func (c *Client) Join(ctx context.Context, request Request) (Grant, error) {
	return insist[Grant](ctx, c, nodePath, request)
}

// Bootstrap asks until the server hands over the cluster's keys or ctx ends.
func (c *Client) Bootstrap(ctx context.Context) (Bootstrap, error) {
	return insist[Bootstrap](ctx, c, serverPath, Request{})
}

func insist[Answer Grant | Bootstrap](ctx context.Context, c *Client, path string, request Request) (answer Answer, _ error) {
	var logged time.Time
	var wasRefused bool
	for {
		body, err := c.ask(ctx, path, request)
		if err == nil {
			err = json.Unmarshal(body, &answer)
			return answer, err
		}
		refused := errors.Is(err, errRefused)
		interval, level := absentInterval, slog.LevelInfo
		if refused {
			interval, level = refusedInterval, slog.LevelError
		}
		if ctx.Err() == nil && (refused != wasRefused || time.Since(logged) >= logInterval) {
			slog.Log(ctx, level, "Waiting to join the server", "reason", err)
			logged, wasRefused = time.Now(), refused
		}
		select {
		case <-ctx.Done():
			return answer, errors.Join(ctx.Err(), err)
		case <-time.After(interval):
		}
	}
}

func (c *Client) ask(ctx context.Context, path string, request Request) ([]byte, error) {
	body, err := json.Marshal(request) //nolint:gosec // The node's password is what it sends.
	if err != nil {
		return nil, err
	}
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := c.http.Do(post)
	if unverified := (*tls.CertificateVerificationError)(nil); errors.As(err, &unverified) {
		return nil, fmt.Errorf("%w: the server holds a different token", errRefused)
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxBodyBytes))
	switch {
	case err != nil:
		return nil, err
	case response.StatusCode >= http.StatusInternalServerError:
		return nil, fmt.Errorf("the server is not ready: %s", bytes.TrimSpace(answer))
	case response.StatusCode != http.StatusOK:
		return nil, fmt.Errorf("%w: %s", errRefused, bytes.TrimSpace(answer))
	}
	return answer, nil
}
