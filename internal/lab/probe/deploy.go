package probe

import (
	"context"
	_ "embed"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/lab/images"
	"github.com/k3repro/k3repro/pkg/scenario"
)

//go:embed loop.sh
var loopScript string

const (
	namespace = "k3repro"
	endLabel  = "k3repro.io/probe"
	folder    = "/var/lib/k3repro/probe"
	port      = 8080
	podMain   = `mkdir -p /www && echo "$1" >/www/ping && httpd -p 8080 -h /www && loop "$1"`
)

// deployment is what has been created on one API server. Each object is made
// once: a fix that deletes a bystander has done harm, which is not undone here.
type deployment struct {
	api        *cluster.API
	created    map[string]bool
	serviceIPs map[scenario.Target]string
}

// update creates what is missing. What fails is tried again at the next look.
func (d *deployment) update(ctx context.Context, api *cluster.API, nodes []*cluster.Machine) {
	if d.api != api {
		*d = deployment{api: api, created: map[string]bool{}, serviceIPs: map[scenario.Target]string{}}
	}
	core, options := api.Client.CoreV1(), metav1.CreateOptions{}
	d.once("namespace", func() error {
		_, err := core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, options)
		return err
	})
	// Pods are refused until it exists, and a ReplicaSet that was refused backs off.
	d.once("account", func() error {
		_, err := core.ServiceAccounts(namespace).Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}, options)
		return err
	})
	for _, node := range nodes {
		if !node.RunsKubelet() {
			continue
		}
		own := end{kind: probePod, machine: node.Name}
		d.once(own.id(), func() error {
			_, err := api.Client.AppsV1().Deployments(namespace).Create(ctx, probeDeployment(own), options)
			return err
		})
		if d.serviceIPs[node.Name] == "" {
			created, err := core.Services(namespace).Create(ctx, probeService(own), options)
			if apierrors.IsAlreadyExists(err) {
				created, err = core.Services(namespace).Get(ctx, own.id(), metav1.GetOptions{})
			}
			if err == nil {
				d.serviceIPs[node.Name] = created.Spec.ClusterIP
			}
		}
	}
}

func (d *deployment) once(key string, request func() error) {
	if !d.created[key] {
		err := request()
		d.created[key] = err == nil || apierrors.IsAlreadyExists(err)
	}
}

func labelsOf(e end) map[string]string { return map[string]string{endLabel: e.id()} }

func podTemplate(e end) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: labelsOf(e)},
		Spec: corev1.PodSpec{
			NodeSelector:                  map[string]string{corev1.LabelHostname: string(e.machine)},
			Tolerations:                   []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			AutomountServiceAccountToken:  new(false),
			TerminationGracePeriodSeconds: new(int64(0)),
			Containers: []corev1.Container{{
				Name:            "probe",
				Image:           images.ProbeRef,
				ImagePullPolicy: corev1.PullNever,
				Command:         []string{"sh", "-c", loopScript + podMain, "sh", e.id()},
				// With no request, a busy node would starve the probe, and that would look like a fault.
				Resources:    corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m")}},
				VolumeMounts: []corev1.VolumeMount{{Name: "probe", MountPath: folder}},
			}},
			Volumes: []corev1.Volume{{Name: "probe", VolumeSource: corev1.VolumeSource{
				HostPath: &corev1.HostPathVolumeSource{Path: folder, Type: new(corev1.HostPathDirectoryOrCreate)},
			}}},
		},
	}
}

// probeDeployment is not a DaemonSet, which would flood the Nodes that have no kubelet.
func probeDeployment(e end) *appsv1.Deployment {
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: e.id()},
		Spec:       appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: labelsOf(e)}, Template: podTemplate(e)},
	}
}

func probeService(e end) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: e.id()},
		Spec:       corev1.ServiceSpec{Selector: labelsOf(e), Ports: []corev1.ServicePort{{Port: port}}},
	}
}

// podOf is the running pod at an end, or nil.
func (v View) podOf(e end) *corev1.Pod {
	for i, pod := range v.Pods {
		if pod.Namespace == namespace && pod.Labels[endLabel] == e.id() && pod.DeletionTimestamp == nil &&
			pod.Status.Phase == corev1.PodRunning && pod.Status.PodIP != "" {
			return &v.Pods[i]
		}
	}
	return nil
}
