package trial

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/k3repro/k3repro/internal/sweep"
	"github.com/k3repro/k3repro/internal/text/safetext"
)

// maxCrashes limits how many logs are fetched.
const maxCrashes = 5

var errorWord = regexp.MustCompile(`(?i)error|fatal|panic|fail|invalid|unknown|cannot|can.t`)

func (t *trial) crashes(ctx context.Context) map[string]string {
	all := map[string]string{}
	for _, node := range t.cluster.LiveNodes() {
		if death := node.Death(); death != nil {
			all["k3s on "+string(node.Name)] = death.Error()
		}
	}
	ctx, cancel := context.WithTimeout(ctx, readLimit)
	defer cancel()
	pods := t.monitor.View().Pods
	for i := range pods {
		pod := &pods[i]
		for _, status := range containerStatuses(pod) {
			name := "pod " + pod.Namespace + "/" + status.Name // A replacement pod has a new name, but its container does not.
			exit := status.LastTerminationState.Terminated
			if status.Ready || sweep.IsInstrument(pod) || all[name] != "" || len(all) >= maxCrashes {
				continue
			}
			switch waiting := status.State.Waiting; {
			case waiting != nil && strings.HasPrefix(waiting.Reason, "CreateContainer"):
				all[name] = fmt.Sprintf("pod %s/%s cannot start: %s", pod.Namespace, pod.Name, waiting.Message)
			case exit != nil && exit.Reason != "Unknown" && status.RestartCount > 1: // A reboot gives the reason "Unknown".
				all[name] = fmt.Sprintf("pod %s/%s keeps exiting with status %d%s",
					pod.Namespace, pod.Name, exit.ExitCode, t.lastLogError(ctx, pod, status))
			}
		}
	}
	return all
}

// lastLogError returns ": " and a container's last error line, or else its last line. It returns "" if the log cannot be read.
func (t *trial) lastLogError(ctx context.Context, pod *corev1.Pod, status corev1.ContainerStatus) string {
	options := &corev1.PodLogOptions{
		Container: status.Name, Previous: status.State.Running != nil, TailLines: new(int64(10)), LimitBytes: new(int64(16 << 10)),
	}
	log, err := t.cluster.API().Client.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, options).DoRaw(ctx)
	text := strings.TrimSpace(safetext.Clean(string(log)))
	if err != nil || text == "" {
		return ""
	}
	lines := strings.Split(text, "\n")
	slices.Reverse(lines)
	return fmt.Sprintf(": %.300s", lines[max(0, slices.IndexFunc(lines, errorWord.MatchString))])
}

func containerStatuses(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}
