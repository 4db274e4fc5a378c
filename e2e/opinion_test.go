package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubewait "k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/e2e-framework/klient/conf"
	"sigs.k8s.io/e2e-framework/klient/k8s"
	"sigs.k8s.io/e2e-framework/klient/k8s/resources"
	"sigs.k8s.io/e2e-framework/klient/wait"
	"sigs.k8s.io/e2e-framework/klient/wait/conditions"
	"sigs.k8s.io/e2e-framework/pkg/envconf"
	"sigs.k8s.io/e2e-framework/pkg/features"

	"github.com/k3repro/k3repro/internal/lab/engine"
	"github.com/k3repro/k3repro/internal/lab/images"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// witness looks at a kept cluster with e2e-framework alone: none of k3repro's probes, sweep or detectors.
type witness struct {
	*resources.Resources
	// patience is shorter where a failure is expected.
	patience time.Duration
}

type testimony func(context.Context, witness) error

// secondOpinions name a fix that works and one that does harm. TestScenarios leaves these fixes to them.
var secondOpinions = map[string]struct {
	works, harms string
	// cure is false of the broken cluster. bystander is true of it.
	cure, bystander testimony
}{
	"cidr-exhaustion": {
		works: "delete-dead-node", harms: "move-to-new-range", cure: newPodAnswers("late", "agent-0"), bystander: newPodAnswers("agent-0", "server-0"),
	},
	"missing-subnet-env": {
		works: "restart-agent", harms: "write-file-by-hand", cure: newPodAnswers("agent-0", "server-0"), bystander: oldWebPodAnswers,
	},
	"agent-churn": {
		works: "sort-at-writer", harms: "pin-the-agent.yaml", cure: fleetAgentStays, bystander: newPodAnswers("agent-0", "agent-0"),
	},
}

const pinTheAgent = `{apiVersion: k3repro/v1, kind: Fix, name: pin-the-agent, verdict: harmful,
  steps: [{kubectl: [taint, node, agent-0, "dedicated=fleet:NoSchedule"]}]}`

func TestASecondOpinionAgrees(t *testing.T) {
	onlyInTestAll(t)
	t.Parallel()
	for name, opinion := range secondOpinions {
		for fix, verdict := range map[string]scenario.Verdict{opinion.works: scenario.Fixed, opinion.harms: scenario.Harmful} {
			t.Run(name+"/"+fix, func(t *testing.T) {
				t.Parallel()
				u := newUser(t)
				u.reserve(engine.Size{Servers: 1, Agents: 2})
				u.write("pin-the-agent.yaml", pinTheAgent)
				p := u.startRun(u.command("run", name, "--fix", fix, "--durable=false", "--keep", "--out", "out")).wait()
				require.Zero(t, p.status, p.all())
				got := u.report("out").Scenarios[0].Fixes[0]
				require.Equal(t, verdict, got.Verdict)

				w := newWitness(t, filepath.Join(u.dir, "out", got.Folder, "kubeconfig"))
				feature := features.New(string(verdict))
				if verdict == scenario.Fixed {
					feature.Assess("the fault is gone", w.finds(opinion.cure, assert.NoError)).
						Assess("what worked still does", w.finds(opinion.bystander, assert.NoError))
				} else {
					w.patience = 20 * time.Second
					feature.Assess("what worked does not", w.finds(opinion.bystander, assert.Error))
				}
				environment.Test(t, feature.Feature())
			})
		}
	}
}

func newWitness(t *testing.T, kubeconfig string) witness {
	t.Helper()
	config, err := conf.New(kubeconfig)
	require.NoError(t, err)
	config.Dial = func(ctx context.Context, _, address string) (net.Conn, error) { return lab.Dial(ctx, address) }
	client, err := resources.New(config)
	require.NoError(t, err)
	return witness{client.WithNamespace(metav1.NamespaceDefault), 2 * time.Minute}
}

func (w witness) finds(says testimony, want assert.ErrorAssertionFunc) features.Func {
	return func(ctx context.Context, t *testing.T, _ *envconf.Config) context.Context {
		err := says(ctx, w)
		t.Log("the witness found:", err)
		want(t, err)
		return ctx
	}
}

func (w witness) await(ctx context.Context, what string, condition kubewait.ConditionWithContextFunc) error {
	if err := wait.For(condition, wait.WithContext(ctx), wait.WithTimeout(w.patience), wait.WithInterval(time.Second)); err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}

func podOn(node string, command ...string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: envconf.RandomName("witness", 16), Namespace: metav1.NamespaceDefault},
		Spec: corev1.PodSpec{
			NodeSelector:  map[string]string{corev1.LabelHostname: node},
			RestartPolicy: corev1.RestartPolicyOnFailure,
			Containers:    []corev1.Container{{Name: "witness", Image: images.ProbeRef, Command: command}},
		},
	}
}

// connects runs a pod that ends well only if it can connect to port 80.
func (w witness) connects(ctx context.Context, from, address string) error {
	client := podOn(from, "timeout", "5", "nc", address, "80", "-e", "true")
	if err := w.Create(ctx, client); err != nil {
		return err
	}
	return w.await(ctx, "no connection to "+address, conditions.New(w.Resources).PodPhaseMatch(client, corev1.PodSucceeded))
}

func newPodAnswers(on, from string) testimony {
	return func(ctx context.Context, w witness) error {
		server := podOn(on, "httpd", "-f")
		if err := w.Create(ctx, server); err != nil {
			return err
		}
		if err := w.await(ctx, "no new pod on "+on, conditions.New(w.Resources).PodReady(server)); err != nil {
			return err
		}
		return w.connects(ctx, from, server.Status.PodIP)
	}
}

func oldWebPodAnswers(ctx context.Context, w witness) error {
	var pods corev1.PodList
	if err := w.List(ctx, &pods, resources.WithLabelSelector("app=web")); err != nil {
		return err
	}
	oldest := pods.Items[0]
	for _, pod := range pods.Items {
		if pod.CreationTimestamp.Before(&oldest.CreationTimestamp) {
			oldest = pod
		}
	}
	return w.connects(ctx, "server-0", oldest.Status.PodIP)
}

// fleetAgentStays waits through four of the writer's rounds.
func fleetAgentStays(ctx context.Context, w witness) error {
	const name, namespace = "fleet-agent", "cattle-fleet-local-system"
	var agent appsv1.Deployment
	if err := errors.Join(
		w.await(ctx, "the agent is not available", conditions.New(w.Resources).DeploymentAvailable(name, namespace)),
		w.Get(ctx, name, namespace, &agent),
	); err != nil {
		return err
	}
	first := agent.UID
	w.patience = 16 * time.Second
	if w.await(ctx, "", conditions.New(w.Resources).ResourceMatch(&agent, func(now k8s.Object) bool { return now.GetUID() != first })) == nil {
		return errors.New("the agent was replaced")
	}
	return nil
}
