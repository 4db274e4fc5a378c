package trial

import (
	"context"
	"fmt"
	"time"

	"github.com/k3repro/k3repro/internal/lab/poll"
	"github.com/k3repro/k3repro/internal/lab/probe"
	"github.com/k3repro/k3repro/internal/lab/stock"
)

const stockLimit = 30 * time.Second

// stocked is the cluster as far as it can be read now.
func (t *trial) stocked() stock.Cluster {
	c := stock.Cluster{Nodes: map[string]stock.Shell{}, Volumes: t.healthyStock.Volumes()}
	if t.monitor.Results()[probe.API].Passing {
		c.Config = t.cluster.API().Config
	}
	for _, node := range t.cluster.LiveNodes() {
		if node.Up() {
			c.Nodes[string(node.Name)] = node.Stream
		}
	}
	return c
}

func (t *trial) takeStock(ctx context.Context) (stock.Stock, error) {
	ctx, cancel := context.WithTimeout(ctx, stockLimit)
	defer cancel()
	return stock.Take(ctx, t.stocked())
}

// plantObjects gives a fix something to lose.
func (t *trial) plantObjects(ctx context.Context) error {
	if t.Plan.Fix == nil {
		return nil
	}
	poll.Announce(ctx, "the API to take the planted objects")
	return poll.Until(ctx, stockLimit, func(ctx context.Context) error { return stock.PlantObjects(ctx, t.cluster.API().Client) })
}

// noteHealthyStock tells the cluster's own objects from those of the fault, and stands in if the fault takes the API down.
func (t *trial) noteHealthyStock(ctx context.Context) error {
	if t.Plan.Fix == nil {
		return nil
	}
	return poll.Until(ctx, stockLimit, func(ctx context.Context) (err error) {
		c := t.stocked()
		c.Config = t.cluster.API().Config
		t.healthyStock, err = stock.Take(ctx, c)
		return err
	})
}

// noteStockBefore plants the files last, when the workloads have set up their volumes.
func (t *trial) noteStockBefore(ctx context.Context) error {
	err := poll.Until(ctx, stockLimit, func(ctx context.Context) (err error) {
		c := t.stocked()
		stock.PlantFiles(ctx, c)
		t.stockBefore, err = stock.Take(ctx, c)
		if hasAllNodes := len(t.stockBefore.Read) == len(c.Nodes) && !t.stockBefore.Read[stock.API]; hasAllNodes && t.Plan.Scenario.Expect.HasFault() {
			t.stockBefore.FillFrom(t.healthyStock, stock.API)
			return nil
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("no stock could be taken before the fix %w", err)
	}
	return nil
}
