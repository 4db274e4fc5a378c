package sweep

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"al.essio.dev/pkg/shellescape"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/k3repro/k3repro/pkg/evidence"
)

//go:embed attempts.sh
var attemptsScript string

const (
	roundPause = 500 * time.Millisecond
	// scriptLimit is well over the longest that a function of attempts.sh can wait.
	scriptLimit   = 30 * time.Second
	longestDetail = 600
)

type attempt struct {
	check    *check
	from, to *node
	outcome  outcome
	failures int
	command  []string
}

// round is one try at all that has not passed.
type round struct {
	*Sweep
	number    int
	addresses func() (*addressBook, error)
}

func (s *Sweep) attempts() []*attempt {
	var attempts []*attempt
	for i, c := range checks {
		if !s.wants(c.id) {
			continue
		}
		for _, from := range s.nodes {
			others := []*node{{}}
			if c.to != nil {
				others = c.to(s, from)
			}
			for _, to := range others {
				attempts = append(attempts, &attempt{check: &checks[i], from: from, to: to})
			}
		}
	}
	return attempts
}

func (s *Sweep) tryUntilSettled(ctx context.Context, attempts []*attempt) error {
	pending := slices.Clone(attempts)
	for began, number := time.Now(), 1; ; number++ {
		r := &round{s, number, sync.OnceValues(func() (*addressBook, error) { return s.readAddresses(ctx) })}
		if err := r.try(ctx, pending); err != nil {
			return err
		}
		pending = slices.DeleteFunc(pending, func(a *attempt) bool { return !a.outcome.retry })
		seenOnce := slices.ContainsFunc(pending, func(a *attempt) bool { return a.outcome.failed() && a.failures == 1 })
		if len(pending) == 0 {
			return nil
		}
		if !seenOnce && time.Since(began) >= s.options.Patience {
			// Execs also hang when it is the API that has gone, and that says nothing about a node.
			return s.confirmAPI(ctx)
		}
		if err := pause(ctx, roundPause*time.Duration(min(number, 4))); err != nil {
			return err
		}
	}
}

func (s *Sweep) confirmAPI(ctx context.Context) error {
	_, err := request(ctx, s.client.Discovery().RESTClient().Get().AbsPath("/version").DoRaw)
	if err != nil && !answered(err) {
		return fmt.Errorf("the API server stopped answering: %w", err)
	}
	return nil
}

// try makes one exec in each pod that has something to send.
func (r *round) try(ctx context.Context, attempts []*attempt) error {
	byPod := map[string][]*attempt{}
	for _, a := range attempts {
		sender, planned := r.plan(a)
		if a.command = planned.command; planned.outcome.known() {
			a.end(planned.outcome)
		} else {
			byPod[sender.Name] = append(byPod[sender.Name], a)
		}
	}
	var group errgroup.Group
	group.SetLimit(parallelism)
	for pod, attempts := range byPod {
		group.Go(func() error {
			r.send(ctx, pod, attempts)
			return context.Cause(ctx)
		})
	}
	return group.Wait()
}

func (a *attempt) end(o outcome) {
	if a.outcome = o; o.failed() {
		a.failures++
	}
}

func (r *round) plan(a *attempt) (*corev1.Pod, plan) {
	if lost := a.unforwarded(); a.check.id == evidence.SweepPodTraffic && lost.known() {
		return nil, decide(lost)
	}
	e := ends{round: r, from: a.from, to: a.to}
	var missing outcome
	if e.sender, missing = r.podAt(a.from, a.check.from, nil); missing.known() {
		return nil, decide(missing)
	}
	if a.check.toPod {
		// Only a Service can bring a pod's traffic back to itself.
		other := e.sender
		if a.check.id == evidence.SweepNewService {
			other = nil
		}
		if e.receiver, missing = r.podAt(a.to, inPod, other); missing.known() {
			return nil, decide(missing)
		}
	}
	return e.sender, a.check.plan(e)
}

// podAt gives a running pod other than the one given, or why there is none.
func (s *Sweep) podAt(n *node, where place, other *corev1.Pod) (*corev1.Pod, outcome) {
	group, obstacle := s.podGroup(n), n.noPods
	switch {
	case where == inAPI:
		return nil, outcome{}
	case where == onHost && !s.options.Hosts:
		return nil, notChecked("it needs --hosts")
	case where == onHost, where == inAnyPod && obstacle.known() && s.options.Hosts && !n.noHostPod.known():
		group, obstacle = s.hostGroup(n), n.noHostPod
	}
	if obstacle.failed() {
		return nil, notChecked("%s runs no new pod", n.name)
	}
	if obstacle.known() {
		return nil, obstacle
	}
	running := s.seen.running(group)
	for _, pod := range running {
		if other == nil || pod.Name != other.Name {
			return pod, outcome{}
		}
	}
	if len(running) > 0 {
		return nil, notChecked("%s runs only one of two new pods", n.name)
	}
	return nil, notChecked("the new pod on %s has stopped", n.name).forNow()
}

func (r *round) send(ctx context.Context, pod string, attempts []*attempt) {
	var script strings.Builder
	for i, a := range attempts {
		fmt.Fprintf(&script, "attempt %d %s &\n", i, shellescape.QuoteCommand(a.command))
	}
	output, err := r.exec(ctx, execution{
		pod: pod, command: []string{"sh", "-s"}, script: attemptsScript + script.String() + "wait\n",
		startLimit: execStartLimit * time.Duration(min(r.number, 2)), limit: scriptLimit,
	})
	outcomes := readOutcomes(string(output))
	for i, a := range attempts {
		switch {
		case outcomes[i].known():
			a.end(outcomes[i])
		case a.check.part == evidence.SweepExec:
			a.end(execOutcome(err))
		case execOutcome(err).failed():
			a.end(notChecked("no command can be run in a pod on %s", a.from.name).forNow())
		default:
			a.end(execOutcome(err))
		}
	}
}

// readOutcomes reads the lines "NUMBER STATUS DETAIL" of attempts.sh.
func readOutcomes(output string) map[int]outcome {
	outcomes := map[int]outcome{}
	for line := range strings.Lines(output) {
		fields := strings.SplitN(line, " ", 3)
		number, err := strconv.Atoi(fields[0])
		if err != nil || len(fields) < 3 {
			continue
		}
		switch detail := strings.TrimSpace(fields[2]); fields[1] {
		case "0":
			outcomes[number] = passed
		case "1":
			outcomes[number] = failed("%s", detail).forNow()
		case "2":
			outcomes[number] = notChecked("%s", detail)
		default:
			outcomes[number] = notChecked("the attempt ended with status %s %s", fields[1], detail).forNow()
		}
	}
	return outcomes
}

func (s *Sweep) results(attempts []*attempt) []evidence.SweepResult {
	noTraffic := map[[2]*node]bool{}
	// hindered nodes fail something simpler that a forwarded NodePort needs.
	hindered := map[*node]bool{}
	for _, a := range attempts {
		switch {
		case !a.outcome.failed():
		case a.check.id == evidence.SweepPodTraffic:
			noTraffic[[2]*node{a.from, a.to}], hindered[a.from], hindered[a.to] = true, true, true
		case a.check.id == evidence.SweepNodePort && a.check.part == "", a.check.id == evidence.SweepNodeToPod:
			hindered[a.from], hindered[a.to] = true, true
		}
	}
	all := make([]evidence.SweepResult, len(attempts))
	for i, a := range attempts {
		o := a.outcome
		if o.failed() && a.check.overTraffic && noTraffic[[2]*node{a.from, a.to}] {
			o = notChecked("no pod traffic passes between them")
		}
		if o.failed() && a.check.part == evidence.SweepForwarded && (hindered[a.to] || hindered[s.backend]) {
			o = notChecked("simpler traffic on its way fails too")
		}
		all[i] = evidence.SweepResult{
			SweepAttempt: evidence.SweepAttempt{Check: a.check.id, From: a.from.name, To: a.to.name, Part: a.check.part},
			Status:       o.status,
			Detail:       strings.ToValidUTF8(o.detail[:min(len(o.detail), longestDetail)], ""),
		}
	}
	return all
}
