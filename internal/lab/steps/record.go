package steps

import (
	"context"
	"io"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const (
	// keptOutput is how much of one step's output on one machine a report keeps.
	keptOutput = 16 << 10
	// maskedOutput is masked before the cut, so that the cut cannot separate a secret from the key that identifies it.
	maskedOutput = 4 * keptOutput
)

// Record holds the output of a fix's steps, and what the lab could not try of them.
type Record struct {
	outputs map[*scenario.Step][]*output
	// Caveats name the commands that reported success but had no effect in the lab.
	Caveats []string
	// rechecks are called at each verdict.
	rechecks []func(context.Context)
	// watched are the jobs so far. Their background processes may still call something that the lab lacks.
	watched []watched
	lookups lookups
	// unitsMissingBefore are the units that each job names, and that its machine lacked when it began.
	unitsMissingBefore map[cluster.Job][]string
}

// output keeps the end of what a step printed on one machine.
type output struct {
	on    scenario.Target
	end   []byte
	total int
}

func (o *output) Write(data []byte) (int, error) {
	if len(o.end) > 2*maskedOutput {
		o.end = append(o.end[:0], o.end[len(o.end)-maskedOutput:]...)
	}
	o.end, o.total = append(o.end, data...), o.total+len(data)
	return len(data), nil
}

func (o *output) result() result.Output {
	text := safetext.Mask(strings.ToValidUTF8(string(o.end), "?"))
	cut := len(text) > keptOutput || o.total > len(o.end)
	if cut {
		text = strings.ToValidUTF8(text[max(0, len(text)-keptOutput):], "")
	}
	return result.Output{On: o.on, Text: text, Cut: cut}
}

// Output returns the output of each step. Pass the slice that was run, not a copy.
func (r *Record) Output(steps []scenario.Step) [][]result.Output {
	all := make([][]result.Output, len(steps))
	for i := range steps {
		for _, o := range r.outputs[&steps[i]] {
			if o.total > 0 {
				all[i] = append(all[i], o.result())
			}
		}
	}
	return all
}

func (r *Record) outputOf(step *scenario.Step, on scenario.Target) *output {
	if r.outputs == nil {
		r.outputs = map[*scenario.Step][]*output{}
	}
	outputs := r.outputs[step]
	if i := slices.IndexFunc(outputs, func(o *output) bool { return o.on == on }); i >= 0 {
		return outputs[i]
	}
	r.outputs[step] = append(outputs, &output{on: on})
	return r.outputs[step][len(outputs)]
}

// recorded returns a context in which the current step's output is kept.
func (r Runner) recorded(ctx context.Context) context.Context {
	if r.Record == nil {
		return ctx
	}
	return cluster.WithOutput(ctx, func(m *cluster.Machine) io.Writer { return r.Record.outputOf(r.current, m.Name) })
}
