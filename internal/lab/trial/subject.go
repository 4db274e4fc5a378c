package trial

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/k3repro/k3repro/internal/lab/probe"
	"github.com/k3repro/k3repro/internal/lab/stock"
	"github.com/k3repro/k3repro/internal/lab/workload"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// subject is the cluster that the judge works on. Tests use a fake one.
type subject interface {
	// apply runs steps. It calls ready just before the first step, after any wait for CPU.
	apply(ctx context.Context, steps []scenario.Step, ready func()) error
	disrupt(ctx context.Context, u disruption) error
	// removeNewAgent powers off the agent that joined in a disruption, and deletes its Node.
	removeNewAgent(ctx context.Context) error
	// followJobs returns a function that names the steps which still have a process running.
	followJobs(ctx context.Context) (running func() []string)
	// checkTried returns an error if a step's background process has asked for something that the lab lacks.
	checkTried(ctx context.Context) error
	// pin records the replica counts and taints, so that a fix cannot pass by scaling down or by tainting a node.
	pin(ctx context.Context)
	observe(ctx context.Context) observation
	// sweep and diagnose may run at the same time as observe. The sweep's pods stay for the diagnosis, until endSweep.
	sweep(ctx context.Context) (evidence.Attempts, error)
	endSweep(ctx context.Context)
	diagnose(ctx context.Context, file evidenceFile, swept evidence.Attempts) (diagnosis, error)
	// takeStock may run at the same time as diagnose. With an error, it also returns what it could read.
	takeStock(ctx context.Context) (stock.Stock, error)
	// runControl reproduces the fault on a second cluster, and leaves it there for as long as this cluster has had it.
	// It returns two samples of what fails there.
	runControl(ctx context.Context) ([]sample, error)
	// measure starts to measure the cost. The function that it returns gives the cost so far.
	measure(before observation) func() *result.Cost
	starvedSince(time.Time) bool
	// crashes describes each k3s and container that exits or cannot start. The keys stay the same when a pod is replaced.
	crashes(ctx context.Context) map[string]string
	// checkLab returns an error if the failure may come from the lab and not from the fix.
	checkLab(ctx context.Context, before observation) error
}

// observation is the state of the cluster at one moment.
type observation struct {
	at     time.Time
	probes probe.Results
	// workloads is empty while the API does not answer.
	workloads []workload.State
	// nodes are expected to run a kubelet. retired were declared dead, or retired by a step.
	nodes, retired []scenario.Target
	// agents are the nodes that are not servers.
	agents    []scenario.Target
	sideHosts []scenario.Target
	// starts counts the starts of k3s, by node.
	starts map[scenario.Target]int
	pods   []corev1.Pod
	// symptoms have occurred since the last observation.
	symptoms []string
	// unpullable are the images that some pod cannot pull.
	unpullable []string
}
