package network

import (
	"slices"

	"github.com/k3repro/k3repro/detectors/rule"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// In a pasted terminal, one line names an address and a later one says that nothing answered.
var (
	addressCalled = evidence.Sign{
		ID:      "address-called",
		Phrases: []string{"curl -", "curl http", "curl 10.", "wget -", "wget http", "wget 10.", "Trying 10.", "Connecting to 10."},
		Details: rule.Details(`(?:Trying |Connecting to |(?:curl|wget) (?:.*?[ /])?)(?P<address>\d+\.\d+\.\d+\.\d+)(?::(?P<port>\d+))?`),
	}
	callTimedOut = evidence.Sign{ID: "call-timed-out", Phrases: []string{"wget: download timed out", "curl: (28) Connection time"}}

	addressPinged = evidence.Sign{
		ID: "address-pinged", Phrases: []string{"ping 10.", "PING "},
		Details: rule.Details(`(?:\bping |PING )(?P<address>\d+\.\d+\.\d+\.\d+)`),
	}
	pingUnrouted = evidence.Sign{ID: "ping-unrouted", Phrases: []string{"Destination Host Unreachable"}}
)

// endsIn reports whether one of the failures closely follows a command, with none of the others between them.
func endsIn(f *rule.Facts, command detector.Message, failures []evidence.Sign, others ...evidence.Sign) bool {
	const mostLines = 8
	below := func(msg detector.Message, most int) bool {
		lines := msg.Quote.Source.Line - command.Quote.Source.Line
		return msg.Quote.Source.Name == command.Quote.Source.Name && lines > 0 && lines <= most
	}
	return slices.ContainsFunc(f.Find(failures...), func(failure detector.Message) bool {
		return below(failure, mostLines) && !slices.ContainsFunc(f.Find(others...), func(other detector.Message) bool {
			return below(other, failure.Quote.Source.Line-command.Quote.Source.Line-1)
		})
	})
}

// callUnanswered makes the rule for a curl or wget of one kind of address.
func callUnanswered(from detector.Need, isOfKind func(*rule.Facts, string) bool, says string, causes []rule.Cause) rule.Rule {
	return rule.Rule{
		Reason:  "call-timed-out",
		From:    from,
		Signs:   []evidence.Sign{addressCalled},
		Context: []evidence.Sign{callTimedOut},
		When: func(f *rule.Facts, msg detector.Message) bool {
			return isOfKind(f, msg.Fields["address"]) && !isHostDaemonPort(msg.Fields["port"]) && !wasTried(f, msg, evidence.SweepPodTraffic) &&
				endsIn(f, msg, []evidence.Sign{callTimedOut}, addressCalled)
		},
		Passed:   []rule.Ending{stopped},
		Fallback: true,
		Severity: detector.Warning,
		Says:     says,
		Causes:   causes,
	}
}
