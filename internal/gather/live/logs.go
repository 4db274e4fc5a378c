package live

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const (
	logLines          = 2000
	logBytes          = 2 << 20
	podsPerProgram    = 20
	logsAtOnce        = 16
	defaultLogTimeout = 5 * time.Second
	// All the logs together may take logRounds times the time-out of one.
	logRounds = 3
)

// logPod is a pod whose logs can name a fault.
type logPod struct {
	evidence.Pod
	// source is the name that detectors give its log.
	source string
	logs   []containerLog
}

type containerLog struct {
	container string
	previous  bool
}

func newLogPod(pod evidence.Pod, podJSON []byte, wanted []detector.Source) (logPod, bool) {
	at := slices.IndexFunc(wanted, func(source detector.Source) bool { return source.Pod(pod) })
	if at < 0 {
		return logPod{}, false
	}
	source := wanted[at]
	found := logPod{Pod: pod, source: source.Name}
	type state struct{ Running, Terminated *struct{} }
	type container struct {
		Name             string
		State, LastState state
	}
	var object struct {
		Status struct{ InitContainerStatuses, ContainerStatuses []container }
	}
	if json.Unmarshal(podJSON, &object) != nil {
		return found, false
	}
	containers := object.Status.ContainerStatuses
	if source.Container != "" {
		containers = slices.DeleteFunc(containers, func(c container) bool { return !strings.Contains(c.Name, source.Container) })
	} else if !pod.Ready {
		// Some versions of Fleet's agent register from an init container.
		containers = append(object.Status.InitContainerStatuses, containers...)
	}
	for _, c := range containers {
		if c.LastState.Terminated != nil {
			found.logs = append(found.logs, containerLog{c.Name, true})
		}
		// For a container that waits, the kubelet would send the previous log again.
		if c.State.Running != nil || c.State.Terminated != nil {
			found.logs = append(found.logs, containerLog{c.Name, false})
		}
	}
	return found, len(found.logs) > 0
}

func (p logPod) path() string { return p.Namespace + "/" + p.Name }

// priority decides which pods' logs are read when there are too many.
func (p logPod) priority() int {
	switch {
	case !p.Ready:
		return 2
	case p.Restarts > 0:
		return 1
	}
	return 0
}

type logFetch struct {
	pod logPod
	containerLog
	text []byte
	err  error
}

func (f logFetch) name() string {
	name := "logs/" + f.pod.path() + "/" + f.container
	if f.previous {
		name += ".previous"
	}
	return name
}

func (c *client) readLogs(ctx context.Context, ev *evidence.Evidence, pods []logPod, options Options) {
	var missed gapList
	fetches := chooseLogs(ev.Nodes, pods, &missed)
	c.fetchLogs(ctx, fetches, cmp.Or(options.logTimeout, defaultLogTimeout))
	for _, f := range fetches {
		// A pod or a container that was deleted after it was listed is no gap.
		if f.err != nil && !apierrors.IsNotFound(f.err) && !apierrors.IsBadRequest(f.err) {
			missed.add(f.pod.path(), reason(f.err))
		}
		if len(bytes.TrimSpace(f.text)) == 0 {
			continue
		}
		if len(f.text) == logBytes {
			missed.add(f.pod.path(), fmt.Sprintf("only %d MiB of a log is read", logBytes>>20))
		}
		if err := options.ReadLog(ctx, f.name(), f.pod.Node, f.pod.Ref(), bytes.NewReader(f.text)); err != nil {
			missed.add(f.pod.path(), reason(err))
		}
	}
	ev.Gaps = append(ev.Gaps, missed.gaps("logs of")...)
}

func chooseLogs(nodes []evidence.Node, pods []logPod, missed *gapList) []logFetch {
	silent := map[string]bool{}
	for _, node := range nodes {
		silent[node.Name] = node.Readiness == evidence.Unreachable
	}
	slices.SortStableFunc(pods, func(a, b logPod) int { return b.priority() - a.priority() })
	var fetches []logFetch
	chosen := map[string]int{}
	for _, pod := range pods {
		switch {
		case silent[pod.Node]:
			missed.add(pod.path(), "the node has stopped reporting")
		case chosen[pod.source] == podsPerProgram:
			missed.add(pod.path(), fmt.Sprintf("%s is read from only %d pods, those in trouble first", pod.source, podsPerProgram))
		default:
			chosen[pod.source]++
			for _, log := range pod.logs {
				fetches = append(fetches, logFetch{pod: pod, containerLog: log})
			}
		}
	}
	return fetches
}

func (c *client) fetchLogs(ctx context.Context, fetches []logFetch, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, logRounds*timeout)
	defer cancel()
	var group errgroup.Group
	group.SetLimit(logsAtOnce)
	for i := range fetches {
		group.Go(func() error {
			fetches[i].text, fetches[i].err = c.fetchLog(ctx, fetches[i], timeout)
			return nil
		})
	}
	_ = group.Wait() // Each fetch holds its own error.
}

// fetchLog returns what had arrived, even with an error.
func (c *client) fetchLog(ctx context.Context, f logFetch, timeout time.Duration) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	body, err := c.request("/api/v1").Namespace(f.pod.Namespace).Resource("pods").Name(f.pod.Name).SubResource("log").
		Param("container", f.container).Param("previous", strconv.FormatBool(f.previous)).Param("timestamps", "true").
		Param("tailLines", strconv.Itoa(logLines)).Param("limitBytes", strconv.Itoa(logBytes)).
		Stream(ctx)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(io.LimitReader(body, logBytes))
}
