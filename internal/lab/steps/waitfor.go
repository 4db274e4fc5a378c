package steps

import (
	"context"
	"time"

	"github.com/k3repro/k3repro/internal/lab/poll"
	"github.com/k3repro/k3repro/internal/lab/symptom"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const waitForLimit = 2 * time.Minute

var waitForVerb = verb{
	leavesPodsAlone: true,
	describe: func(_ *plan, step scenario.Step) result.Step {
		return result.Step{Summary: "Wait until this is seen: " + flowYAML(step.WaitFor)}
	},
	run: func(ctx context.Context, r Runner, step scenario.Step) error {
		watcher := symptom.NewWatcher(ctx, r.Sources, []scenario.Symptom{*step.WaitFor})
		return poll.Until(ctx, waitForLimit, func(ctx context.Context) error { return watcher.AllSeen(ctx) })
	},
}
