package trial

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/k3repro/k3repro/internal/lab/steps"
)

func TestAFixThatTheLabCouldNotRunHasNoVerdict(t *testing.T) {
	failed := map[int]error{1: steps.ErrNotTried}
	for name, p := range map[string]play{
		"though all works":             {after: []story{works}, stepErrs: failed},
		"though harm followed":         {after: []story{probeFails(bystanderPath)}, stepErrs: failed},
		"for its background processes": {after: []story{always(func(w *world) { w.untried = steps.ErrNotTried })}},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			got := p.run(t.Context())
			assert.ErrorIs(t, got.err, steps.ErrNotTried)
			assert.Empty(t, got.Verdict)
		})
	}
}
