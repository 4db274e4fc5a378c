package sweep

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// In a lab cluster, each node runs one standing pod and one host pod from the start.
// Every sweep uses them. The standing pod also sends the continuous probes.

const (
	// StandingNamespace holds the standing pods and the new pods of each sweep.
	StandingNamespace = "k3repro"
	// probeFolder is $folder in attempts.sh. A node shares it with its standing pod.
	probeFolder = "/var/lib/k3repro/probe"
)

// StandingName is the name of a node's standing Deployment and of its Service.
func StandingName(node string) string { return "pod-" + node }

func standingHostName(node string) string { return "host-" + node }

// IsStandingPod reports whether a pod is the standing one of that node.
func IsStandingPod(pod *corev1.Pod, node string) bool {
	return pod.Namespace == StandingNamespace && pod.Labels[groupLabel] == StandingName(node)
}

// IsInstrument reports whether a pod is a sweep's new pod or a host pod. Losing such a pod does not count against a fix.
func IsInstrument(pod *corev1.Pod) bool {
	isNewOrHostPod := pod.Labels[sweepLabel] != "" || pod.Spec.HostNetwork
	return pod.Namespace == StandingNamespace && isNewOrHostPod
}

// StandingNamespaceObject returns the namespace, labelled so that Pod Security admits the host pods.
func StandingNamespaceObject() *corev1.Namespace {
	labels := map[string]string{securityLabel: string(privileged)}
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: StandingNamespace, Labels: labels}}
}

// StandingDeployments returns the Deployments of a node's standing pod and host pod.
// A DaemonSet would also create pods for the Nodes that have no kubelet.
func StandingDeployments(node, image string) []*appsv1.Deployment {
	name := StandingName(node)
	pod := podSpec(image, corev1.PullNever, Script+"keep_asking "+name+" &\n"+serveScript)
	pod.NodeSelector = map[string]string{corev1.LabelHostname: node}
	pod.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	pod.TerminationGracePeriodSeconds = new(int64(0))
	pod.Volumes = []corev1.Volume{{Name: "probe", VolumeSource: corev1.VolumeSource{
		HostPath: &corev1.HostPathVolumeSource{Path: probeFolder, Type: new(corev1.HostPathDirectoryOrCreate)},
	}}}
	container := &pod.Containers[0]
	container.VolumeMounts = []corev1.VolumeMount{{Name: "probe", MountPath: probeFolder}}
	container.Ports = []corev1.ContainerPort{{Name: standingPortName, ContainerPort: PodPort, HostPort: StandingHostPort}}
	// With a small request, a busy node would starve the probes, and that would look like a fault.
	container.Resources = corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m")}}

	host := hostPodSpec(podSpec(image, corev1.PullNever, idleScript), node, true)
	host.TerminationGracePeriodSeconds = new(int64(0))
	standing := deployment(metav1.ObjectMeta{Name: name}, map[string]string{nodeLabel: node}, pod)
	// A rolling update would never end, because the old pod holds the hostPort.
	standing.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
	return []*appsv1.Deployment{standing, deployment(metav1.ObjectMeta{Name: standingHostName(node)}, nil, host)}
}

// StandingService returns a Service whose only endpoint is one node's standing pod, so that a probe always takes the same path.
func StandingService(node string) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: StandingName(node)},
		Spec:       corev1.ServiceSpec{Selector: map[string]string{groupLabel: StandingName(node)}, Ports: httpPort()},
	}
}
