package rule

import (
	"time"

	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/analysis/sandbox"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/message"
)

// State is what the present says of a message's fault.
type State int

// The states.
const (
	Unknown State = iota
	Holds
	Gone
)

// HoldsIf is the state of a fault when the present is known.
func HoldsIf(holds bool) State {
	if holds {
		return Holds
	}
	return Gone
}

// Ending is a way to tell that a message's fault has passed.
type Ending struct {
	signs []evidence.Sign
	// prepare is given all the rule's messages, so that it can index what they name.
	prepare func(*Facts, []detector.Message) func(detector.Message) bool
}

// EndsWhen makes an Ending of a function. The signs are those that it reads.
func EndsWhen(ended func(*Facts, detector.Message) bool, signs ...evidence.Sign) Ending {
	return Ending{signs, func(f *Facts, _ []detector.Message) func(detector.Message) bool {
		return func(msg detector.Message) bool { return ended(f, msg) }
	}}
}

// EndsBy makes an Ending of a method of the timeline of the signs.
func EndsBy(ended func(message.Timeline, detector.Message) bool, signs ...evidence.Sign) Ending {
	return Ending{signs, func(f *Facts, _ []detector.Message) func(detector.Message) bool {
		timeline := f.Timeline(signs...)
		return func(msg detector.Message) bool { return ended(timeline, msg) }
	}}
}

// After ends a fault when one of the signs follows it, on the same node or in the same input.
func After(recoveries ...evidence.Sign) Ending {
	return EndsBy(message.Timeline.Recovered, recoveries...)
}

// RanOn ends a fault that shows soon after every start, when a later start's log goes on for a while without it.
func RanOn(while time.Duration, starts ...evidence.Sign) Ending {
	return EndsBy(func(t message.Timeline, msg detector.Message) bool { return t.RanOnAfterStart(msg, while) }, starts...)
}

// SilentFor ends a fault whose message repeats more often than that, when its log goes on so long without it.
func SilentFor(while time.Duration) Ending {
	return EndsBy(func(t message.Timeline, msg detector.Message) bool { return t.Silence(msg) > while })
}

// The endings that need no argument.
var (
	// NodeReady ends a fault that keeps a node from running, when the node has been Ready since.
	NodeReady = EndsBy(message.Timeline.Outlived)

	// PodStarted ends a failure to start a pod, when that pod or a newer one on its node has started, or it is gone.
	// Give the sign sandbox.PodDetail, so that a log's message names its pod.
	PodStarted = Ending{prepare: func(f *Facts, messages []detector.Message) func(detector.Message) bool {
		pods := sandbox.Read(f.Evidence, messages)
		return func(msg detector.Message) bool { return !pods.StillFails(msg) }
	}}

	// OnlyAtBoot ends a failure to start a pod that was brief, when the pods that were seen all run.
	OnlyAtBoot = Ending{prepare: func(f *Facts, messages []detector.Message) func(detector.Message) bool {
		return sandbox.Read(f.Evidence, messages).OnlyAtBoot
	}}

	// WriterRecovered ends a fault that keeps a pod from running, when the pod that logged it is gone,
	// or is ready in a container that started later.
	WriterRecovered = EndsWhen(func(f *Facts, msg detector.Message) bool {
		pod := f.Pod(msg.Writer)
		if pod == nil {
			return msg.Writer.Name != "" && facts.Complete(f.Evidence, evidence.PodList)
		}
		return pod.Ready && !msg.Last.IsZero() && pod.RunningSince.After(msg.Last)
	})
)
