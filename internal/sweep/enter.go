package sweep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// enterScript is given a pod's UID and address. It finds a process of that pod by its cgroup, which the systemd driver
// spells with underscores, and starts a shell in the process's network. The shell keeps the files and programs of the host pod.
// A runtime's helper can be in the pod's cgroup and in the host's network, so the address must be there too.
const enterScript = `for file in $(grep -ls -e "pod$1" -e "pod$(echo "$1" | tr - _)" /proc/[0-9]*/cgroup); do
  process=${file%/cgroup}
  if [ -z "$2" ] || nsenter -t "${process#/proc/}" -n ip addr 2>/dev/null | grep -qF " $2/"; then
    exec nsenter -t "${process#/proc/}" -n sh -s "$process/root"
  fi
done
echo "no process of the pod has its address; it may have ended, or run in a sandbox such as gVisor or Kata" >&2
exit 1`

// InNetworkOf runs a script in the network of a pod on a node, between Try and Close. With no pod, it runs in the node's own.
// The script may call the functions of Script, and $1 is the pod's root folder. Nothing is started in the pod, or written there.
func (s *Sweep) InNetworkOf(ctx context.Context, name string, pod *corev1.Pod, script string) ([]byte, error) {
	at := slices.IndexFunc(s.nodes, func(n *node) bool { return n.name == name })
	if at < 0 || s.pods == nil {
		return nil, fmt.Errorf("this check has no pod on %s", name)
	}
	hostPod, missing := s.podAt(s.nodes[at], onHost)
	if missing.known() {
		return nil, errors.New(missing.detail)
	}
	command := shell
	if pod != nil {
		// The kubelet knows a static pod by its hash.
		uid, address := cmp.Or(pod.Annotations[corev1.MirrorPodAnnotationKey], string(pod.UID)), pod.Status.PodIP
		if pod.Spec.HostNetwork {
			address = ""
		}
		command = []string{"sh", "-c", enterScript, "enter", uid, address}
	}
	output, err := s.exec(ctx, execution{pod: hostPod.Name, command: command, script: Script + script, startLimit: startLimit(2), limit: hostScriptLimit})
	if err != nil {
		return output, errors.New(execOutcome(err).detail)
	}
	return output, nil
}
