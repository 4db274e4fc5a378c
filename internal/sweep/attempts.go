package sweep

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"al.essio.dev/pkg/shellescape"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const (
	roundPause = 500 * time.Millisecond
	// scriptLimit is much longer than the slowest function of attempts.sh.
	scriptLimit = 30 * time.Second
)

// attempt is one check on a node, or between two nodes.
type attempt struct {
	check    *check
	from, to *node
	server   agentServer
	outcome  outcome
	command  []string
	// tries and failures are counted from the start of the retry period.
	tries, failures int
	// began is the start of the retry period. It is reset when a pod can send the attempt for the first time.
	began time.Time
	sent  bool
	// policy is the NetworkPolicy that is blamed for the failure.
	policy evidence.Ref
	// retryPeriod overrides Options.RetryPeriod if it is not zero.
	retryPeriod time.Duration
}

// round tries each pending attempt once.
type round struct {
	*Sweep
	number    int
	addresses func() (*addressBook, error)
}

// nextRound waits for the pods that are starting, but not for those with a reported problem.
// Attempts that need such a pod are retried like any other, so the wait for the pod overlaps the retry period.
func (s *Sweep) nextRound(ctx context.Context, number int) (*round, error) {
	var groups []*group
	for _, n := range s.nodes {
		groups = append(groups, n.newPod, n.standingPod, n.hostPod)
	}
	err := s.awaitGroups(ctx, groups, 0, func(*group) {})
	return &round{s, number, sync.OnceValues(func() (*addressBook, error) { return s.readAddresses(ctx) })}, err
}

func (r *round) attempts() []*attempt {
	var attempts []*attempt
	for i, c := range checks {
		if !r.wants(c.id) {
			continue
		}
		for _, from := range r.nodes {
			switch {
			case c.on != nil && !c.on(from):
			case c.id == evidence.SweepAgentServer:
				book, _ := r.addresses() // The check unique-addresses reports the error.
				for _, server := range book.agentServers[from.name] {
					attempts = append(attempts, &attempt{check: &checks[i], from: from, to: &node{}, server: server})
				}
			case c.to == nil:
				attempts = append(attempts, &attempt{check: &checks[i], from: from, to: &node{}})
			default:
				for _, to := range c.to(r.Sweep, from) {
					attempts = append(attempts, &attempt{check: &checks[i], from: from, to: to})
				}
			}
		}
	}
	return attempts
}

func (s *Sweep) tryAll(ctx context.Context) ([]*attempt, error) {
	r, err := s.nextRound(ctx, 1)
	if err != nil {
		return nil, err
	}
	attempts := r.attempts()
	for _, a := range attempts {
		if a.check.part == evidence.SweepServiceName {
			a.retryPeriod = max(s.options.RetryPeriod, time.Until(s.options.NamesLagUntil))
		}
	}
	early := lists.Filter(attempts, func(a *attempt) bool { return !a.check.late })
	if err := s.tryWithRetries(ctx, r, early, s.options.BeforeRetries); err != nil {
		return nil, err
	}
	return attempts, s.tryLate(ctx, r, attempts)
}

// tryWithRetries runs rounds, starting with r, until each attempt has a final outcome or its retry period is over.
// It calls beforeRetries, which may be nil, if the first round has failures.
func (s *Sweep) tryWithRetries(ctx context.Context, r *round, pending []*attempt, beforeRetries func(context.Context)) (err error) {
	for len(pending) > 0 {
		s.waitsFor("the sweep's " + say.Count(len(pending), "attempt"))
		began := time.Now()
		if err := r.try(ctx, pending); err != nil {
			return err
		}
		if pending = lists.Filter(pending, func(a *attempt) bool { return a.outcome.retry }); len(pending) == 0 {
			break
		}
		took := time.Since(began)
		if r.number == 1 && beforeRetries != nil {
			beforeRetries(ctx)
		}
		left, needsSecondTry := s.retryTimeLeft(pending)
		if left <= 0 && !needsSecondTry {
			// Execs also hang when the API is down. That must not be reported as a node's fault.
			return s.confirmAPI(ctx)
		}
		if err := pause(ctx, pauseAfter(r.number, took, left)); err != nil {
			return err
		}
		if r, err = s.nextRound(ctx, r.number+1); err != nil {
			return err
		}
	}
	return nil
}

// pauseAfter returns the pause after a round, which grows with each round.
// It times the last round to finish when the retry period does, assuming that it takes nearly as long as this one.
func pauseAfter(number int, took, retryTimeLeft time.Duration) time.Duration {
	usual := roundPause * time.Duration(min(number, 4))
	if untilLast := retryTimeLeft - took*3/4; untilLast < usual+took {
		return max(0, untilLast)
	}
	return usual
}

// retryTimeLeft returns the longest time that any attempt has left, and whether some attempt has had only one try.
func (s *Sweep) retryTimeLeft(pending []*attempt) (left time.Duration, needsSecondTry bool) {
	for _, a := range pending {
		left = max(left, cmp.Or(a.retryPeriod, s.options.RetryPeriod)-time.Since(a.began))
		failedOnce, sentOnce := a.outcome.failed() && a.failures == 1, a.sent && a.tries == 1
		needsSecondTry = needsSecondTry || failedOnce || sentOnce
	}
	return left, needsSecondTry
}

func (s *Sweep) confirmAPI(ctx context.Context) error {
	_, err := request(ctx, s.client.Discovery().RESTClient().Get().AbsPath("/version").DoRaw)
	if err != nil && !isAPIError(err) {
		return fmt.Errorf("the API server stopped answering: %w", err)
	}
	return nil
}

// try runs the attempts. Those that a pod sends share one exec.
func (r *round) try(ctx context.Context, attempts []*attempt) error {
	byPod := map[string][]*attempt{}
	var group errgroup.Group
	group.SetLimit(parallelism)
	for _, a := range attempts {
		sender, planned := r.plan(a)
		sends := !planned.outcome.isSet()
		if isFirstSend := sends && !a.sent; isFirstSend || a.began.IsZero() {
			a.began, a.sent, a.tries, a.failures = time.Now(), sends, 0, 0
		}
		switch a.command = planned.command; {
		case planned.outcome.isSet():
			a.end(planned.outcome)
		case planned.call != nil:
			group.Go(func() error {
				a.end(planned.call(ctx))
				return context.Cause(ctx)
			})
		default:
			byPod[sender.Name] = append(byPod[sender.Name], a)
		}
	}
	for pod, attempts := range byPod {
		group.Go(func() error {
			r.send(ctx, pod, attempts)
			return context.Cause(ctx)
		})
	}
	return group.Wait()
}

func (a *attempt) end(o outcome) {
	a.tries++
	if a.outcome = o; o.failed() {
		a.failures++
	}
	if a.check.part == evidence.SweepExec {
		a.from.exec = o
	}
}

func (r *round) plan(a *attempt) (*corev1.Pod, plan) {
	if lost := a.forwardingFailure(); a.check.id == evidence.SweepPodTraffic && lost.isSet() {
		return nil, decide(lost)
	}
	e := ends{round: r, from: a.from, to: a.to, server: a.server}
	var missing outcome
	if e.sender, missing = r.podAt(a.from, a.check.from); missing.isSet() {
		return nil, decide(missing)
	}
	if a.check.toPod {
		receiver := a.to.newPod
		if newPodSends := a.from == a.to && a.check.from == inPod; newPodSends || a.check.toStanding {
			receiver = a.to.standingPod
		}
		if e.receiver, missing = r.podOf(receiver); missing.isSet() {
			return nil, decide(missing)
		}
	}
	return e.sender, a.check.plan(e)
}

// podAt returns the pod that sends from a place, or the reason why there is none.
func (s *Sweep) podAt(n *node, where place) (*corev1.Pod, outcome) {
	switch {
	case where == inAPI:
		return nil, outcome{}
	case where == onHost && n.unprivileged.isSet():
		return nil, n.unprivileged.skipped("%s", n.unprivileged.detail)
	case where == inHostNetwork && n.hostRefused && !s.options.Hosts:
		return nil, optional("%s", n.hostPod.blocked.detail)
	case where == inStandingPod:
		return s.podOf(n.standingPod)
	case where == onHost, where == inHostNetwork, where == inAnyPod && n.newPod.obstacle().isSet() && !n.hostPod.obstacle().isSet():
		return s.podOf(n.hostPod)
	}
	return s.podOf(n.newPod)
}

// podOf returns a group's running pod, or the reason why there is none.
func (s *Sweep) podOf(g *group) (*corev1.Pod, outcome) {
	switch obstacle := g.obstacle(); {
	case obstacle.failed() && g == g.node.standingPod && !g.node.newPod.obstacle().isSet():
		return nil, obstacle.skipped("%s runs only one of two pods", g.node.name)
	case obstacle.failed():
		return nil, obstacle.skipped("%s runs no new pod", g.node.name)
	case obstacle.isSet():
		return nil, obstacle
	}
	if pod := s.running(g); pod != nil {
		return pod, outcome{}
	}
	return nil, notChecked("the new pod on %s has stopped", g.node.name).retryable()
}

func (r *round) send(ctx context.Context, pod string, attempts []*attempt) {
	var script strings.Builder
	for i, a := range attempts {
		fmt.Fprintf(&script, "attempt %d %s &\n", i, shellescape.QuoteCommand(a.command))
	}
	control := len(attempts)
	if r.options.Starved != nil && slices.ContainsFunc(attempts, func(a *attempt) bool { return a.check.from == inPod }) {
		fmt.Fprintf(&script, "attempt %d has_cpu %s &\n", control, urlOf("127.0.0.1", PodPort))
	}
	output, err := r.runScript(ctx, pod, Script+script.String()+"wait\n", r.number)
	outcomes := readOutcomes(string(output))
	for i, a := range attempts {
		switch {
		case outcomes[i].isSet():
			a.end(outcomes[i])
		case a.check.part != evidence.SweepExec && execOutcome(err).failed():
			a.end(noExec(a.from).retryable())
		default:
			a.end(execOutcome(err))
		}
	}
	if outcomes[control].failed() && slices.ContainsFunc(attempts, func(a *attempt) bool { return a.outcome.failed() }) {
		r.options.Starved()
	}
}

func noExec(n *node) outcome { return notChecked("no command can be run in a pod on %s", n.name) }

// readOutcomes parses the script's output. The keys are the attempts' numbers.
func readOutcomes(output string) map[int]outcome {
	outcomes := map[int]outcome{}
	for text := range strings.Lines(output) {
		line := ReadLine(text)
		number, err := strconv.Atoi(line.ID)
		if err != nil || line.Status == "" {
			continue
		}
		switch line.Status {
		case LinePassed:
			outcomes[number] = passed
		case LineFailed:
			outcomes[number] = failed("%s", line.Detail).retryable()
		case LineNotChecked:
			outcomes[number] = notChecked("%s", line.Detail)
		case LineUndecided:
			outcomes[number] = notChecked("%s", line.Detail).retryable()
		case LineOptional:
			outcomes[number] = optional("%s", line.Detail)
		default:
			outcomes[number] = notChecked("the attempt ended with status %s %s", line.Status, line.Detail).retryable()
		}
	}
	return outcomes
}
