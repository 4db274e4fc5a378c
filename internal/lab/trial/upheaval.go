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

func (t *trial) upheave(ctx context.Context, u upheaval) error {
	t.prober.release(ctx)
	for _, pod := range u.remake {
		err := t.cluster.API().Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	if len(u.restartK3s)+len(u.reboot) == 0 {
		return nil
	}
	if u.provisioning != nil {
		if err := t.unpack(ctx, newcomer, u.provisioning); err != nil {
			return err
		}
	}
	if u.restoreDNS {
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
	if len(u.reboot) > 0 {
		restart = steps.Reboot
	}
	nodes, err := t.cluster.Select(slices.Concat(u.restartK3s, u.reboot))
	if err != nil {
		return err
	}
	var all errgroup.Group
	for _, turns := range sideBySide(nodes) {
		all.Go(func() error {
			for _, node := range turns {
				if err := restart(ctx, t.cluster, node); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if u.join {
		all.Go(func() error { return steps.Join(ctx, t.cluster, newcomer) })
	}
	return all.Wait()
}

// sideBySide gives each agent a list of its own. The servers share one, so that they take turns and etcd keeps its quorum.
func sideBySide(nodes []*cluster.Machine) [][]*cluster.Machine {
	lists := [][]*cluster.Machine{nil}
	for _, node := range nodes {
		if node.Role == cluster.Server {
			lists[0] = append(lists[0], node)
		} else {
			lists = append(lists, []*cluster.Machine{node})
		}
	}
	return lists
}

func (t *trial) unpack(ctx context.Context, name scenario.Target, archive []byte) error {
	node, err := t.cluster.Machine(name)
	if err == nil {
		_, err = node.Exec(ctx, bytes.NewReader(archive), "tar", "-xf", "-", "-C", "/")
	}
	return err
}

func (t *trial) dismissNewcomer(ctx context.Context) error {
	node, absent := t.cluster.Machine(newcomer)
	if absent != nil {
		return nil // It never came.
	}
	t.prober.release(ctx)
	t.prober.awaitRemoval(ctx)
	if err := t.cluster.Stop(ctx, node, true); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, workloadsLimit)
	defer cancel()
	_ = t.cluster.API().Client.CoreV1().Nodes().Delete(ctx, string(newcomer), metav1.DeleteOptions{}) // The fix may have taken the API down.
	return nil
}
