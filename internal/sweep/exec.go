package sweep

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/httpstream"      //nolint:staticcheck // client-go's executor takes these types.
	"k8s.io/apimachinery/pkg/util/httpstream/spdy" //nolint:staticcheck // As above.
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
)

const (
	// execStartLimit is far below the 30 s for which an API server dials a kubelet that does not answer.
	execStartLimit  = 4 * time.Second
	hostScriptLimit = 90 * time.Second
	longestOutput   = 64 << 20
	// hostsAtOnce bounds the memory that their output takes.
	hostsAtOnce = 8
)

var errExecSilent = errors.New("an exec gets no answer from the kubelet")

// execution is a script for a shell's standard input.
type execution struct {
	pod               string
	command           []string
	script            string
	startLimit, limit time.Duration
}

// OnHosts runs a script as root on each node, between Try and Close. It calls each for one node at a time.
func (s *Sweep) OnHosts(ctx context.Context, script string, each func(node string, output []byte, err error)) error {
	var group errgroup.Group
	group.SetLimit(hostsAtOnce)
	var turn sync.Mutex
	for _, n := range s.nodes {
		group.Go(func() error {
			output, err := s.onHost(ctx, n, script)
			if ctx.Err() == nil {
				turn.Lock()
				defer turn.Unlock()
				each(n.name, output, err)
			}
			return context.Cause(ctx)
		})
	}
	return group.Wait()
}

func (s *Sweep) onHost(ctx context.Context, n *node, script string) ([]byte, error) {
	pod, missing := s.podAt(n, onHost, nil)
	if missing.known() {
		return nil, errors.New(missing.detail)
	}
	output, err := s.exec(ctx, execution{
		pod: pod.Name, command: []string{"nsenter", "-t", "1", "-m", "-u", "-n", "-i", "sh", "-s"}, script: script,
		startLimit: 2 * execStartLimit, limit: hostScriptLimit,
	})
	if err != nil {
		return output, errors.New(execOutcome(err).detail)
	}
	return output, nil
}

// exec gives what the script has printed, even with an error.
func (s *Sweep) exec(ctx context.Context, e execution) ([]byte, error) {
	executor, err := s.executor(e)
	if err != nil {
		return nil, err
	}
	if err := s.config.RateLimiter.Wait(ctx); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silent := time.AfterFunc(e.startLimit, func() { cancel(errExecSilent) })
	defer silent.Stop()
	defer time.AfterFunc(e.limit, func() { cancel(fmt.Errorf("the script did not end within %s", e.limit)) }).Stop()

	stdout, stderr := &sink{}, &sink{written: func() { silent.Stop() }}
	done := make(chan error, 1)
	// The library does not heed ctx while it awaits the server's first answer.
	go func() {
		done <- executor.StreamWithContext(ctx, remotecommand.StreamOptions{
			Stdin: strings.NewReader("echo >&2\n" + e.script), Stdout: stdout, Stderr: stderr,
		})
	}()
	select {
	case err = <-done:
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if complaint := bytes.TrimSpace(stderr.bytes()); err != nil && len(complaint) > 0 {
		err = fmt.Errorf("%w: %s", err, complaint[max(0, len(complaint)-longestDetail/2):])
	}
	return stdout.bytes(), err
}

func (s *Sweep) executor(e execution) (remotecommand.Executor, error) {
	target := s.client.CoreV1().RESTClient().Post().Namespace(s.namespace).Resource("pods").Name(e.pod).SubResource("exec").
		VersionedParams(&corev1.PodExecOptions{
			Container: containerName, Command: e.command, Stdin: true, Stdout: true, Stderr: true,
		}, scheme.ParameterCodec).URL()
	tlsConfig, err := rest.TLSConfigFor(s.config)
	if err != nil {
		return nil, err
	}
	// client-go's own executor would ignore Dial.
	connection := spdy.RoundTripperConfig{TLS: tlsConfig, Proxier: s.config.Proxy}
	if s.config.Dial != nil {
		connection = spdy.RoundTripperConfig{UpgradeTransport: &http.Transport{DialContext: s.config.Dial, TLSClientConfig: tlsConfig}}
	}
	upgrader, err := spdy.NewRoundTripperWithConfig(connection)
	if err != nil {
		return nil, err
	}
	transport, err := rest.HTTPWrappersForConfig(s.config, upgrader)
	if err != nil {
		return nil, err
	}
	return remotecommand.NewSPDYExecutorForTransports(transport, statusKeeper{upgrader}, http.MethodPost, target)
}

// statusKeeper keeps the status of an exec that was not let in, of which the library keeps only the text.
type statusKeeper struct{ *spdy.SpdyRoundTripper }

func (k statusKeeper) NewConnection(response *http.Response) (httpstream.Connection, error) {
	connection, err := k.SpdyRoundTripper.NewConnection(response)
	if err != nil && response.StatusCode != http.StatusSwitchingProtocols {
		return nil, &upgradeError{
			status: response.StatusCode, text: strings.TrimPrefix(err.Error(), "unable to upgrade connection: "),
			fromAPI: strings.HasPrefix(response.Header.Get("Content-Type"), runtime.ContentTypeJSON),
		}
	}
	return connection, err
}

type upgradeError struct {
	status int
	text   string
	// fromAPI is false for the answer of a kubelet, which is passed on as it is, or of a proxy in front of the API.
	fromAPI bool
}

func (e *upgradeError) Error() string { return e.text }

// kubeletRefusal matches the words of a kubelet that turns the API server away.
var kubeletRefusal = regexp.MustCompile(`^(Unauthorized|Forbidden \(user=|Authorization error|pod does not exist)`)

// execOutcome fails only what lies between the API server and the kubelet.
func execOutcome(err error) outcome {
	upgrade, notLetIn := errors.AsType[*upgradeError](err)
	switch {
	case err == nil:
		return notChecked("the script gave no result").forNow()
	case errors.Is(err, errExecSilent):
		return failed("%v", err).forNow()
	case !notLetIn:
		return notChecked("an exec ended early: %v", err).forNow()
	case !upgrade.fromAPI && kubeletRefusal.MatchString(upgrade.text):
		return failed("the kubelet answers the API server: %v", err).forNow()
	case !upgrade.fromAPI || upgrade.status == http.StatusNotFound || upgrade.status == http.StatusTooManyRequests:
		return notChecked("an exec is answered with status %d: %v", upgrade.status, err).forNow()
	case upgrade.status >= http.StatusInternalServerError:
		return failed("%v", err).forNow()
	}
	return notChecked("%s", describeRefusal("an exec", upgrade.text))
}

// sink is a bounded buffer that can be read while an abandoned exec still writes to it.
type sink struct {
	mu      sync.Mutex
	buffer  bytes.Buffer
	written func()
}

func (s *sink) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.written != nil {
		s.written()
	}
	if s.buffer.Len()+len(p) > longestOutput {
		return 0, io.ErrShortWrite
	}
	return s.buffer.Write(p)
}

func (s *sink) bytes() []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return bytes.Clone(s.buffer.Bytes())
}
