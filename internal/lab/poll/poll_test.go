package poll

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheLimitEndsATryThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, tries := time.Now(), 0
		err := Until(t.Context(), time.Minute, func(ctx context.Context) error {
			if tries++; tries == 1 {
				return errors.New("agent-0 is not ready")
			}
			<-ctx.Done()
			return ctx.Err()
		})
		require.EqualError(t, err, "after 1m0s: agent-0 is not ready")
		assert.True(t, IsTimeout(err))
		assert.Equal(t, time.Minute, time.Since(began))
	})
}

func TestAnInterruptIsNoTimeout(t *testing.T) {
	interrupted := errors.New("interrupted")
	ctx, interrupt := context.WithCancelCause(t.Context())
	err := Until(ctx, time.Minute, func(context.Context) error {
		interrupt(interrupted)
		return nil
	})
	assert.ErrorIs(t, err, interrupted)
}

func TestADeadlineNamesWhatWasAwaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var heard []string
		ctx := WithListener(t.Context(), func(what string) { heard = append(heard, what) })
		err := Within(ctx, time.Minute, func(ctx context.Context) error {
			Announce(ctx, "flannel")
			Announce(ctx, "CoreDNS")
			<-ctx.Done()
			return ctx.Err()
		})
		require.EqualError(t, err, "after 1m0s: still waiting for CoreDNS")
		assert.Equal(t, []string{"flannel", "CoreDNS"}, heard)
	})
}
