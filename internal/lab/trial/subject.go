package trial

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/k3repro/k3repro/internal/lab/probe"
	"github.com/k3repro/k3repro/internal/lab/stock"
	"github.com/k3repro/k3repro/internal/lab/workload"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// subject is the cluster on trial, as far as the judge knows it.
type subject interface {
	// apply runs steps. It calls ready just before the first, which may have had to wait for the CPU.
	apply(ctx context.Context, steps []scenario.Step, ready func()) error
	upheave(ctx context.Context, u upheaval) error
	// dismissNewcomer powers off the agent that an upheaval has joined, and deletes its Node.
	dismissNewcomer(ctx context.Context) error
	// followJobs gives a function that names the steps which still have a process running.
	followJobs(ctx context.Context) (running func() []string)
	// checkTried returns an error if what the steps left running has asked for something that the lab lacks.
	checkTried(ctx context.Context) error
	// pin keeps the workloads from being scaled down to what works, and new taints from being tolerated.
	pin(ctx context.Context)
	look(ctx context.Context) observation
	// sweep and diagnose may run while look does. The sweep's pods stay for the diagnosis, until endSweep.
	sweep(ctx context.Context) (sweepResults, error)
	endSweep(ctx context.Context)
	diagnose(ctx context.Context, file evidenceFile, swept sweepResults) (diagnosis, error)
	// takeStock may run while diagnose does. With an error, it gives what it could read.
	takeStock(ctx context.Context) (stock.Stock, error)
	// measure starts a count of what is disrupted. Its result gives the count so far.
	measure(before observation) func() *result.Cost
	starvedSince(time.Time) bool
	// crashes has a sentence for each k3s and each container that exits or cannot start, by a name that lasts.
	crashes(ctx context.Context) map[string]string
	// checkLab returns an error if the lab, not the fix, may be what fails.
	checkLab(ctx context.Context, before observation) error
}

// observation is one look at the cluster.
type observation struct {
	at     time.Time
	probes probe.Results
	// workloads is empty while the API does not answer.
	workloads []workload.State
	// nodes run a kubelet and are expected to. retired were declared dead, or retired.
	nodes, retired []scenario.Target
	// agents are the nodes that are not servers.
	agents []scenario.Target
	// hosts are the side hosts.
	hosts []scenario.Target
	// starts counts those of k3s, by node.
	starts map[scenario.Target]int
	pods   []corev1.Pod
	// symptoms have occurred since the last look.
	symptoms []string
	// unpullable are the images that some pod cannot pull.
	unpullable []string
}
