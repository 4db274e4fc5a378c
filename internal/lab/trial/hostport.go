package trial

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/k3repro/k3repro/internal/sweep"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// standingJump matches the rule that leads to the chain of the standing pod's hostPort. That chain can outlast the rule.
var standingJump = regexp.MustCompile(fmt.Sprintf(`dports? %d .*CNI-DN-`, sweep.StandingHostPort))

// hostPorts says, by node, whether the standing pod had its hostPort before the fix. A node is absent if that is not known.
// The hostPort is there only to show a fix that flushes the nat table, and the scenario's own steps may have flushed it first.
type hostPorts map[string]bool

// hostPortsIn needs both the last sweep and the rules. The fault may keep the sweep from running, and a node's tools may list the
// rules of another backend than the one that portmap uses. dead names the nodes on which a sweep has shown the hostPort dead.
func hostPortsIn(swept evidence.Attempts, dead []string, rules firewalls) hostPorts {
	had := hostPorts{}
	for node, listed := range rules {
		running := evidence.SweepAttempt{Check: evidence.SweepHostPort, Part: evidence.SweepRunningPod, From: node, To: node}
		switch {
		case swept.StatusOf(running) == evidence.SweepPassed:
			had[node] = true
		case slices.Contains(dead, node):
			had[node] = false
		case standingJump.MatchString(listed):
			had[node] = true
		}
	}
	return had
}

// blameFix keeps a failure of a standing pod's hostPort only if the pod had it before the fix. unknown names the nodes on which
// it fails, and where that is not known.
func (had hostPorts) blameFix(swept evidence.Attempts) (kept evidence.Attempts, unknown []string) {
	for _, r := range swept {
		if r.Part == evidence.SweepRunningPod && r.Status == evidence.SweepFailed {
			// If a new pod's hostPort fails too, that attempt decides.
			if !worksForNewPod(swept, r.SweepAttempt) {
				continue
			}
			if _, isKnown := had[r.From]; !isKnown {
				unknown = append(unknown, r.From)
			}
			if !had[r.From] {
				continue
			}
			r.Detail += "; running pods have lost their rules, as after a flush of the nat table; reboot the node, " +
				"or recreate every pod with a hostPort, also those in the namespace " + sweep.StandingNamespace
		}
		kept = append(kept, r)
	}
	return kept, unknown
}

func worksForNewPod(swept evidence.Attempts, attempt evidence.SweepAttempt) bool {
	attempt.Part = ""
	return swept.StatusOf(attempt) == evidence.SweepPassed
}

// blameFixForHostPorts records the failures before the fix. Later it adds a caveat for each that may or may not come from the fix.
func (t *trial) blameFixForHostPorts(swept evidence.Attempts) evidence.Attempts {
	kept, unknown := t.hostPortsBeforeFix.blameFix(swept)
	if t.hostPortsBeforeFix == nil {
		t.deadHostPorts = append(t.deadHostPorts, unknown...)
		return kept
	}
	for _, node := range unknown {
		caveat := "Running pods on " + node + " have lost their hostPorts, as after a flush of the nat table. " +
			"The lab could not check them before the fix, so the fix may be the cause."
		if !slices.Contains(t.Result.Fix.Caveats, caveat) {
			t.Result.Fix.Caveats = append(t.Result.Fix.Caveats, caveat)
		}
	}
	return kept
}

// hideStandingHostPorts keeps detectors from naming the standing pods' hostPorts, since the sweep judges those.
func hideStandingHostPorts(ev *evidence.Evidence) {
	for i := range ev.Pods {
		if ev.Pods[i].Namespace == sweep.StandingNamespace {
			ev.Pods[i].HostPorts = nil
		}
	}
}
