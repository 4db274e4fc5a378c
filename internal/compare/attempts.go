package compare

import (
	"fmt"
	"slices"

	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

func (r *Result) attempts(before, now Check) {
	old := byAttempt(before.Sweep)
	var worse, better, still evidence.Attempts
	for _, result := range now.Sweep {
		earlier, fails := old[result.SweepAttempt], result.Status == evidence.SweepFailed
		switch failed := earlier.Status == evidence.SweepFailed; {
		case fails && failed && failsMore(result, earlier):
			worse = append(worse, withDetail(result, fmt.Sprintf("more fails now: %s (before: %s)", result.Detail, earlier.Detail)))
		case fails && failed:
			still = append(still, withDetail(result, ""))
		case fails && earlier.Status == evidence.SweepPassed:
			worse = append(worse, withDetail(result, "it passed, and now fails: "+result.Detail))
		case fails:
			worse = append(worse, withDetail(result, "it was not checked before, and fails: "+result.Detail))
		case failed && result.Status == evidence.SweepPassed:
			better = append(better, withDetail(result, "it failed, and now passes"))
		}
	}
	r.Worse, r.Better = append(r.Worse, say.Attempts(worse)...), append(r.Better, say.Attempts(better)...)
	r.StillFailing = append(r.StillFailing, say.Attempts(still)...)
	r.NotCompared = append(r.NotCompared, say.Attempts(notRepeated(before, now))...)
}

// notRepeated returns the earlier check's attempts that the later one did not make, on nodes that still exist.
func notRepeated(before, now Check) (missing evidence.Attempts) {
	// When a node joins or leaves, other nodes get other peers. So a check that passed only has to run from the same node.
	current, ranFrom := byAttempt(now.Sweep), map[evidence.SweepAttempt]bool{}
	for attempt := range current {
		ranFrom[withoutPeer(attempt)] = true
	}
	registered := now.NodesByName()
	for _, result := range before.Sweep {
		again, isListed := current[result.SweepAttempt]
		peerIsGone := result.To != "" && registered[result.To] == nil
		switch {
		case result.Status == evidence.SweepNotChecked:
		case result.Status == evidence.SweepPassed && result.Check == evidence.SweepHostPort && again.Optional:
			// The pod that had a hostPort has left this node.
		case isListed && again.Status == evidence.SweepNotChecked:
			missing = append(missing, again)
		case isListed, registered[result.From] == nil, peerIsGone:
		case !ranFrom[withoutPeer(result.SweepAttempt)] || result.Status == evidence.SweepFailed:
			missing = append(missing, withDetail(result, "this check did not try it"))
		}
	}
	return missing
}

func byAttempt(results evidence.Attempts) map[evidence.SweepAttempt]evidence.SweepResult {
	indexed := map[evidence.SweepAttempt]evidence.SweepResult{}
	for _, result := range results {
		indexed[result.SweepAttempt] = result
	}
	return indexed
}

// withoutPeer clears the peer. For a Rancher agent it clears the node too, because a restart can move the agent.
func withoutPeer(attempt evidence.SweepAttempt) evidence.SweepAttempt {
	attempt.To = ""
	if attempt.Check == evidence.SweepAgentServer {
		attempt.From = ""
	}
	return attempt
}

func withDetail(result evidence.SweepResult, detail string) evidence.SweepResult {
	result.Detail = detail
	return result
}

// failsMore reports whether an attempt that failed in both checks got worse.
func failsMore(now, before evidence.SweepResult) bool {
	if now.Check == evidence.SweepPacketLoss {
		// Loss varies from one check to the next, so it must double, and grow by this share of all packets.
		const leastGrowth = 0.05
		was, is := before.LostShare(), now.LostShare()
		return was > 0 && is >= max(2*was, was+leastGrowth)
	}
	if now.Check != evidence.SweepPorts && now.Check != evidence.SweepEtcdPeers {
		return false
	}
	// If a failure lists no port, every port failed.
	was, is := before.BlockedPorts(), now.BlockedPorts()
	morePortsFail := len(is) == 0 || slices.ContainsFunc(is, func(port evidence.Port) bool { return !slices.Contains(was, port) })
	return len(was) > 0 && morePortsFail
}
