package trial

import (
	"context"
	"fmt"
	"time"

	"github.com/k3repro/k3repro/internal/lab/poll"
	"github.com/k3repro/k3repro/internal/lab/stock"
)

const stockLimit = 30 * time.Second

// stockSources returns the parts of the cluster that can be read now.
func (t *trial) stockSources() stock.Cluster {
	c := stock.Cluster{Nodes: map[string]stock.Shell{}, Boots: map[string]int{}, Volumes: t.healthyStock.Volumes()}
	if t.apiAnswers() {
		c.Config = t.cluster.API().Config
	}
	for _, node := range t.cluster.LiveNodes() {
		if node.Up() {
			c.Nodes[string(node.Name)], c.Boots[string(node.Name)] = node.Stream, node.Boots()
		}
	}
	return c
}

func (t *trial) takeStock(ctx context.Context) (stock.Stock, error) {
	ctx, cancel := context.WithTimeout(ctx, stockLimit)
	defer cancel()
	return stock.Take(ctx, t.stockSources())
}

// plantObjects creates test objects, whose loss shows that a fix destroys data.
func (t *trial) plantObjects(ctx context.Context) error {
	if t.Plan.Fix == nil {
		return nil
	}
	poll.Announce(ctx, "the API to accept the lab's test data")
	return poll.Until(ctx, stockLimit, func(ctx context.Context) error { return stock.PlantObjects(ctx, t.cluster.API().Client) })
}

// noteHealthyStock takes the stock that separates the cluster's own objects from those that came with the fault. It is also
// used if the fault takes the API down.
func (t *trial) noteHealthyStock(ctx context.Context) error {
	if t.Plan.Fix == nil {
		return nil
	}
	return poll.Until(ctx, stockLimit, func(ctx context.Context) (err error) {
		c := t.stockSources()
		c.Config = t.cluster.API().Config
		t.healthyStock, err = stock.Take(ctx, c)
		return err
	})
}

// noteStockBefore plants the test files and takes stock. By now the workloads have set up their volumes.
func (t *trial) noteStockBefore(ctx context.Context) error {
	err := poll.Until(ctx, stockLimit, func(ctx context.Context) (err error) {
		c := t.stockSources()
		stock.PlantFiles(ctx, c)
		t.stockBefore, err = stock.Take(ctx, c)
		onlyAPIIsUnread := len(t.stockBefore.Read) == len(c.Nodes) && !t.stockBefore.Read[stock.API]
		if onlyAPIIsUnread && t.Plan.Scenario.Expect.HasFault() {
			t.stockBefore.FillFrom(t.healthyStock, stock.API)
			return nil
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("before the fix, the lab could not read the cluster's objects and files %w", err)
	}
	return nil
}
