package trial

import (
	"context"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/k3repro/k3repro/internal/lab/poll"
	"github.com/k3repro/k3repro/internal/sweep"
)

const releaseLimit = 10 * time.Second

// prober holds the latest sweep. Its new pods stay while evidence is gathered, as those of `check` do,
// and then end in the background.
type prober struct {
	// life ends the work in the background.
	life context.Context //nolint:containedctx // The removals outlast the calls that start them.
	// latest is nil before the first sweep. Its host pods serve for as long as it is the latest.
	latest *sweep.Sweep
	// gone is closed when its new pods are. It is nil until they have been told to end.
	gone       chan struct{}
	background sync.WaitGroup
}

// begin creates a sweep's objects, in place of the last one's.
func (p *prober) begin(ctx context.Context, config *rest.Config, options sweep.Options) error {
	p.release(ctx)
	next, err := sweep.New(ctx, config, options)
	if err != nil {
		return err
	}
	if next.IsShortOfRoom() {
		p.awaitRemoval(ctx)
	}
	p.retire()
	p.latest = next
	return next.Start(ctx)
}

// release tells the latest sweep's new pods to end. What it misses, the next sweep removes.
func (p *prober) release(ctx context.Context) {
	if p.latest == nil || p.gone != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, releaseLimit)
	defer cancel()
	released, gone := p.latest, make(chan struct{})
	p.gone = gone
	if released.Release(ctx) != nil {
		close(gone)
		return
	}
	p.background.Go(func() {
		defer close(gone)
		_ = released.AwaitRemoval(p.life)
	})
}

// awaitRemoval returns at once if no pods have been told to end.
func (p *prober) awaitRemoval(ctx context.Context) {
	if p.gone != nil {
		poll.Announce(ctx, "the last sweep's pods to end")
		select {
		case <-p.gone:
		case <-ctx.Done():
		}
	}
}

// retire lets go of the latest sweep, once any removal of its pods has ended.
func (p *prober) retire() {
	retired, gone := p.latest, p.gone
	if p.latest, p.gone = nil, nil; retired != nil {
		p.background.Go(func() {
			if gone != nil {
				<-gone
			}
			retired.Disconnect()
		})
	}
}
