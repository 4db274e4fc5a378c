package rule

import (
	"time"

	"github.com/k3repro/k3repro/internal/analysis/sandbox"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

// State says whether the cluster's current state shows a message's fault.
type State int

// The states.
const (
	Unknown State = iota
	Holds
	Gone
)

// HoldsIf returns Holds or Gone, for a fault whose current state is known.
func HoldsIf(holds bool) State {
	if holds {
		return Holds
	}
	return Gone
}

// GoneIf returns Gone or Unknown, for a fault that the current state can rule out but cannot prove.
func GoneIf(gone bool) State {
	if gone {
		return Gone
	}
	return Unknown
}

// Ending is a test that shows that a message's fault has ended.
type Ending struct {
	signs []evidence.Sign
	// prepare is given all the rule's messages, so that it can index what they name.
	prepare func(*Facts, message.List) func(message.Message) bool
}

// EndsWhen makes an Ending of a function. The signs are those that it reads.
func EndsWhen(ended func(*Facts, message.Message) bool, signs ...evidence.Sign) Ending {
	return Ending{signs, func(f *Facts, _ message.List) func(message.Message) bool {
		return func(msg message.Message) bool { return ended(f, msg) }
	}}
}

// After ends a fault when one of the signs follows its message, on the same node or in the same input.
func After(recoveries ...evidence.Sign) Ending {
	return EndsWhen(func(f *Facts, msg message.Message) bool { return f.Timeline(recoveries...).Recovered(msg) }, recoveries...)
}

// AnsweredBy is After with a test of its own for whether a recovery ends a message's fault.
func AnsweredBy(sign evidence.Sign, answers func(recovery, msg message.Message) bool) Ending {
	return EndsWhen(func(f *Facts, msg message.Message) bool {
		return f.Find(sign).Any(func(recovery message.Message) bool { return answers(recovery, msg) })
	}, sign)
}

// RanOn is for a fault that shows soon after every start.
// It has ended when the program starts again and runs for a while without the message.
func RanOn(while time.Duration, starts ...evidence.Sign) Ending {
	return EndsWhen(func(f *Facts, msg message.Message) bool { return f.Timeline(starts...).RanOnAfterStart(msg, while) }, starts...)
}

// SilentFor ends a fault when its log continues for a while without the message. The message must repeat more often than that.
func SilentFor(while time.Duration) Ending {
	return EndsWhen(func(f *Facts, msg message.Message) bool { return f.Timeline().Silence(msg) > while })
}

// The endings that need no argument.
var (
	// NodeReady ends a fault that keeps a node from running, when the node has been Ready since.
	NodeReady = EndsWhen(func(f *Facts, msg message.Message) bool { return f.Timeline().Outlived(msg) })

	// PodStarted ends a failure to start a pod, when that pod or a newer one on its node has started, or it is gone.
	// Give the sign sandbox.PodDetail, so that a log's message names its pod.
	PodStarted = Ending{prepare: func(f *Facts, messages message.List) func(message.Message) bool {
		pods := sandbox.Read(f.Evidence, messages)
		return func(msg message.Message) bool { return !pods.StillFails(msg) }
	}}

	// OnlyAtBoot ends a brief failure to start a pod, when all the pods in the evidence are running.
	OnlyAtBoot = Ending{prepare: func(f *Facts, messages message.List) func(message.Message) bool {
		return sandbox.Read(f.Evidence, messages).OnlyAtBoot
	}}

	// WriterRecovered ends a fault that keeps a pod from running, when the pod that logged it is gone,
	// or is ready in a container that started later.
	WriterRecovered = EndsWhen(func(f *Facts, msg message.Message) bool {
		pod := f.Pod(msg.Writer)
		if pod == nil {
			return msg.Writer.Name != "" && f.HasAll(evidence.PodList)
		}
		return pod.Ready && !msg.Last.IsZero() && pod.RunningSince.After(msg.Last)
	})
)
