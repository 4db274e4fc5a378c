package engine

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/docker/docker/api/types/system"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/semaphore"
)

func TestStockInotifyLimitsHoldOneCluster(t *testing.T) {
	assert.Equal(t, Size{Servers: 1, Agents: 2}.nodes(), nodesWithinInotify(128))
}

func TestRoomIsCountedInNodes(t *testing.T) {
	t.Setenv("DOCKER_HOST", "tcp://engine.invalid:2375") // Only parsed: this machine's limits are not a remote engine's.
	synctest.Test(t, func(t *testing.T) {
		e := &Engine{Info: system.Info{NCPU: 1, MemTotal: 64 << 30}}
		e.room = semaphore.NewWeighted(int64(e.Capacity()))
		fits := func(size Size) (release func()) {
			ctx, cancel := context.WithTimeout(t.Context(), 1)
			defer cancel()
			release, _ = e.Reserve(ctx, size)
			return release
		}
		threeServers := fits(Size{Servers: 3, Agents: 2})
		require.NotNil(t, threeServers)
		assert.Nil(t, fits(Size{Servers: 1, Agents: 1}))
		threeServers()

		require.NotNil(t, fits(Size{Servers: 5, Agents: 20}), "a cluster above the capacity still runs")
		assert.Nil(t, fits(Size{Servers: 1}), "but alone")
	})
}

func TestAFullDiskIsRefused(t *testing.T) {
	assert.ErrorContains(t, CheckFreeSpace(100<<20), "disk is full")
	assert.NoError(t, CheckFreeSpace(1<<30))
}
