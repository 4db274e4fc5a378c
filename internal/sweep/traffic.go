package sweep

import (
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/k3repro/k3repro/pkg/evidence"
)

//go:embed traffic.sh
var trafficScript string

const (
	// trafficLog is in the sweep's own pod. The pod goes on writing it while the API or the kubelet does not answer.
	trafficLog = "/tmp/traffic"
	// trafficReadPause is the time between two reads of each pod's log, and trafficReadSize bounds one read.
	trafficReadPause, trafficReadSize = 10 * time.Second, 1 << 20
	// trafficEndLimit is how long a pod's last lines are awaited.
	trafficEndLimit = 30 * time.Second
	// lastReadLimit is for the read after an interrupt.
	lastReadLimit = 5 * time.Second
)

// sender is a pod that keeps connecting to its peers.
type sender struct {
	pod   *corev1.Pod
	pairs []*pair
	// late is how long after the first sender it began. read is how much of its log has been counted.
	late   time.Duration
	read   int
	isDone bool
	// trouble is why its log could last not be read.
	trouble string
}

// KeepTrying opens connections between each node and its peers for a time, after Try has given its results.
// If ctx ends first, it gives what was seen until then.
func (s *Sweep) KeepTrying(ctx context.Context, duration time.Duration, tried []evidence.SweepResult) (*evidence.Traffic, []evidence.SweepResult) {
	start := time.Now()
	senders, pairs := s.planTraffic(tried)
	eachSender(senders, func(from *sender) { s.startSender(ctx, from, start, duration) })
	end := time.Now().Add(duration)
	for slices.ContainsFunc(senders, func(from *sender) bool { return !from.isDone }) && time.Since(end) < trafficEndLimit {
		// The last round is reported 2 s after it began.
		if pause(ctx, min(trafficReadPause, max(time.Second, time.Until(end)+2*time.Second))) != nil {
			last, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastReadLimit)
			eachSender(senders, func(from *sender) { s.readSender(last, from) })
			cancel()
			break
		}
		eachSender(senders, func(from *sender) { s.readSender(ctx, from) })
	}
	for _, from := range senders {
		for _, p := range from.pairs {
			if p.hindrance == "" {
				p.hindrance = from.trouble
			}
		}
	}
	traffic, results := sumUp(pairs, start, min(duration, time.Since(start)))
	s.flawless = s.flawless && ctx.Err() == nil && !slices.ContainsFunc(results, evidence.SweepResult.FallsShort)
	return traffic, results
}

// planTraffic takes the pairs of the pod-traffic check. One that could not be checked, as where a policy may forbid it, is not tried.
func (s *Sweep) planTraffic(tried []evidence.SweepResult) (senders []*sender, pairs []*pair) {
	nodes, byNode := map[string]*node{}, map[*node]*sender{}
	for _, n := range s.nodes {
		nodes[n.name] = n
	}
	for _, result := range tried {
		if result.Check != evidence.SweepPodTraffic || result.Part != "" {
			continue
		}
		p := &pair{PairTraffic: evidence.PairTraffic{From: result.From, To: result.To}, step: time.Second, hindrance: result.Detail}
		pairs = append(pairs, p)
		from, to := nodes[result.From], nodes[result.To]
		if result.Status == evidence.SweepNotChecked || to == nil {
			continue
		}
		if p.group = to.fresh; from == to {
			p.group = to.standing
		}
		pod := s.running(from.fresh)
		if p.receiver = s.running(p.group); pod == nil || p.receiver == nil {
			p.hindrance = "one of the two nodes runs no pod of the check"
			continue
		}
		if byNode[from] == nil {
			byNode[from] = &sender{pod: pod}
			senders = append(senders, byNode[from])
		}
		p.hindrance, byNode[from].pairs = "", append(byNode[from].pairs, p)
	}
	return senders, pairs
}

func eachSender(senders []*sender, do func(*sender)) {
	var group errgroup.Group
	group.SetLimit(parallelism)
	for _, from := range senders {
		if !from.isDone {
			group.Go(func() error { do(from); return nil })
		}
	}
	_ = group.Wait() // Nothing gives an error.
}

// startScript leaves the loop running, and prints a line if it was this script that started it. An exec that fails may have run,
// so the folder lets only the first go on. A redirection without exec would keep the exec's streams open, and the exec would not end.
func startScript(log string, command ...string) string {
	return trafficScript + fmt.Sprintf("if mkdir %[1]s.started; then (exec </dev/null >%[1]s 2>/dev/null; %s) & echo started; fi\n",
		shellescape.Quote(log), shellescape.QuoteCommand(command))
}

func (s *Sweep) startSender(ctx context.Context, from *sender, start time.Time, duration time.Duration) {
	command := []string{"keep_connecting", strconv.Itoa(int(duration.Seconds())), strconv.Itoa(PodPort)}
	for _, p := range from.pairs {
		command = append(command, p.receiver.Status.PodIP)
	}
	from.late = time.Since(start)
	for try := 1; ; try++ {
		output, err := s.exec(ctx, execution{
			pod: from.pod.Name, command: shell, script: startScript(trafficLog, command...), startLimit: startLimit(try), limit: scriptLimit,
		})
		switch {
		case err == nil && len(output) > 0:
			from.late = time.Since(start)
			return
		case err == nil || ctx.Err() != nil:
			return
		case try == 2:
			from.isDone, from.trouble = true, execOutcome(err).detail
			return
		}
	}
}

func (s *Sweep) readSender(ctx context.Context, from *sender) {
	script := fmt.Sprintf("tail -c +%d %s | head -c %d\n", from.read+1, trafficLog, trafficReadSize)
	output, err := s.exec(ctx, execution{pod: from.pod.Name, command: shell, script: script, startLimit: startLimit(2), limit: scriptLimit})
	if from.trouble = ""; err != nil {
		from.trouble = execOutcome(err).detail
	}
	// A pod that has been evicted or restarted does not answer, and that is no fault of the network.
	for _, p := range from.pairs {
		if now := s.running(p.group); now == nil || now.Name != p.receiver.Name || restartsOf(now) != restartsOf(p.receiver) {
			p.hindrance = "the check's pod on " + p.To + " stopped"
		}
	}
	from.count(output)
}

func restartsOf(pod *corev1.Pod) int32 { return pod.Status.ContainerStatuses[0].RestartCount }

// count takes the whole lines of the next part of the log.
func (from *sender) count(output []byte) {
	output = output[:bytes.LastIndexByte(output, '\n')+1]
	from.read += len(output)
	for line := range strings.Lines(string(output)) {
		fields := strings.Fields(line)
		if from.isDone = line == "done\n"; len(fields) != 1+len(from.pairs) {
			continue
		}
		hundredths, err := strconv.ParseUint(fields[0], 10, 32)
		for i, p := range from.pairs {
			// Any other status is not that of a connection, but of a missing program or a signal.
			if status := LineStatus(fields[1+i]); err == nil && p.hindrance == "" && (status == LinePassed || status == LineFailed) {
				p.add(from.late+time.Duration(hundredths)*10*time.Millisecond, status == LineFailed)
			}
		}
	}
}
