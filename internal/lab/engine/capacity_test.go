package engine

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/docker/docker/api/types/system"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestStockInotifyLimitsHoldOneCluster(t *testing.T) {
	assert.Equal(t, Size{Servers: 1, Agents: 2}.nodes(), nodesWithinInotify(128))
}

func TestRoomIsCountedInNodes(t *testing.T) {
	t.Setenv("DOCKER_HOST", "tcp://engine.invalid:2375") // Only parsed: this machine's limits are not a remote engine's.
	synctest.Test(t, func(t *testing.T) {
		e := &Engine{Info: system.Info{NCPU: 1, MemTotal: 64 << 30}}
		e.room = e.newRoom()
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

func TestFurtherClustersWaitForSpareCPU(t *testing.T) {
	t.Setenv("DOCKER_HOST", "unix:///run/docker.sock")
	synctest.Test(t, func(t *testing.T) {
		e := &Engine{Info: system.Info{NCPU: 1, MemTotal: 64 << 30, OperatingSystem: "Docker Desktop"}}
		e.room = e.newRoom()
		began := time.Now()
		e.room.busyPercent = func(context.Context) float64 {
			if time.Sleep(time.Second); time.Since(began) <= time.Minute {
				return 100
			}
			return 50
		}
		admitted := func() time.Duration {
			_, err := e.Reserve(t.Context(), Size{Servers: 1, Agents: 1})
			require.NoError(t, err)
			return time.Since(began)
		}
		assert.Zero(t, admitted(), "the first runs however busy the machine is")
		assert.Equal(t, 64*time.Second, admitted())
		assert.Equal(t, 74*time.Second, admitted(), "the next waits until the last one's boot has shown")
	})
}

func TestAFullDiskIsRefused(t *testing.T) {
	assert.ErrorContains(t, CheckFreeSpace(100<<20), "disk is full")
	assert.NoError(t, CheckFreeSpace(1<<30))
}
