package trial

import (
	"bytes"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/lab/steps"
	"github.com/k3repro/k3repro/pkg/scenario"
)

func (t *trial) disrupt(ctx context.Context, d disruption) error {
	t.sweeper.release(ctx)
	for _, pod := range d.recreate {
		err := t.cluster.API().Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	if len(d.restartK3s)+len(d.reboot) == 0 {
		return nil
	}
	if d.provisioning != nil {
		if err := t.unpack(ctx, newAgent, d.provisioning); err != nil {
			return err
		}
	}
	if d.restoreDNS {
		if err := t.cluster.RestoreDNSManifest(ctx); err != nil {
			return err
		}
	}
	release, err := t.takeBootTurn(ctx)
	if err != nil {
		return err
	}
	defer release()
	restart := steps.RestartK3s
	if len(d.reboot) > 0 {
		restart = steps.Reboot
	}
	nodes, err := t.cluster.Select(slices.Concat(d.restartK3s, d.reboot))
	if err != nil {
		return err
	}
	var all errgroup.Group
	for _, queue := range restartQueues(nodes) {
		all.Go(func() error {
			for _, node := range queue {
				if err := restart(ctx, t.cluster, node); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if d.join {
		all.Go(func() error { return steps.Join(ctx, t.cluster, newAgent) })
	}
	return all.Wait()
}

// restartQueues returns queues that can restart in parallel. Each agent has its own. The servers share one, so that etcd keeps
// its quorum.
func restartQueues(nodes []*cluster.Machine) [][]*cluster.Machine {
	queues := [][]*cluster.Machine{nil}
	for _, node := range nodes {
		if node.Role == cluster.Server {
			queues[0] = append(queues[0], node)
		} else {
			queues = append(queues, []*cluster.Machine{node})
		}
	}
	return queues
}

func (t *trial) unpack(ctx context.Context, name scenario.Target, archive []byte) error {
	node, err := t.cluster.Machine(name)
	if err == nil {
		_, err = node.Exec(ctx, bytes.NewReader(archive), "tar", "-xf", "-", "-C", "/")
	}
	return err
}

func (t *trial) removeNewAgent(ctx context.Context) error {
	node, absent := t.cluster.Machine(newAgent)
	if absent != nil {
		return nil // It never joined.
	}
	t.sweeper.release(ctx)
	t.sweeper.awaitRemoval(ctx)
	if err := t.cluster.Stop(ctx, node, true); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, readLimit)
	defer cancel()
	// The error is ignored, because the fix may have taken the API down.
	_ = t.cluster.API().Client.CoreV1().Nodes().Delete(ctx, string(newAgent), metav1.DeleteOptions{})
	return nil
}
