package objects

import (
	"cmp"
	"strconv"

	"github.com/k3repro/k3repro/pkg/evidence"
)

type workload struct {
	header
	Spec struct {
		Replicas *int `json:"replicas"`
	} `json:"spec"`
	Status struct {
		ReadyReplicas int `json:"readyReplicas"`
		DesiredNodes  int `json:"desiredNumberScheduled"`
		ReadyNodes    int `json:"numberReady"`
	} `json:"status"`
}

func (w workload) addTo(ev *evidence.Evidence, source evidence.Source, kind string) {
	annotations := w.Metadata.Annotations
	out := evidence.Workload{
		Source:     source,
		Object:     w.ref(kind),
		UID:        string(w.Metadata.UID),
		Owner:      w.owner(),
		Created:    w.Metadata.Created.Time,
		Generation: w.Metadata.Generation,
		Revision: int64(number(string(cmp.Or(
			annotations["deployment.kubernetes.io/revision"], annotations["deprecated.daemonset.template.generation"])))),
		PastRevisions: parseList(func(s string) (int64, error) { return strconv.ParseInt(s, 10, 64) },
			string(annotations["deployment.kubernetes.io/revision-history"])),
		Desired: 1,
		Ready:   w.Status.ReadyReplicas,
	}
	if kind == "DaemonSet" {
		out.Desired, out.Ready = w.Status.DesiredNodes, w.Status.ReadyNodes
	} else if w.Spec.Replicas != nil {
		out.Desired = *w.Spec.Replicas
	}
	ev.Workloads = append(ev.Workloads, out)
}
