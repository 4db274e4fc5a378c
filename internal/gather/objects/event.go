package objects

import (
	"cmp"

	"github.com/k3repro/k3repro/pkg/evidence"
)

type objectReference struct {
	Kind      string `json:"kind"`
	Namespace text   `json:"namespace"`
	Name      text   `json:"name"`
	UID       text   `json:"uid"`
}

type eventSource struct {
	Host text `json:"host"`
}

// event has the fields of both the core group and events.k8s.io.
type event struct {
	header
	Reason    string    `json:"reason"`
	EventTime timestamp `json:"eventTime"`
	Instance  text      `json:"reportingInstance"`
	Series    struct {
		Count int       `json:"count"`
		Last  timestamp `json:"lastObservedTime"`
	} `json:"series"`

	Involved  objectReference `json:"involvedObject"`
	Message   text            `json:"message"`
	Source    eventSource     `json:"source"`
	Component string          `json:"reportingComponent"`
	Count     int             `json:"count"`
	First     timestamp       `json:"firstTimestamp"`
	Last      timestamp       `json:"lastTimestamp"`

	Regarding        objectReference `json:"regarding"`
	Note             text            `json:"note"`
	DeprecatedSource eventSource     `json:"deprecatedSource"`
	Controller       string          `json:"reportingController"`
	DeprecatedCount  int             `json:"deprecatedCount"`
	DeprecatedFirst  timestamp       `json:"deprecatedFirstTimestamp"`
	DeprecatedLast   timestamp       `json:"deprecatedLastTimestamp"`
}

func (e event) addTo(ev *evidence.Evidence, source evidence.Source, _ string) {
	about := cmp.Or(e.Involved, e.Regarding)
	out := evidence.Event{
		Source:  source,
		Object:  evidence.Ref{Kind: about.Kind, Namespace: string(about.Namespace), Name: string(about.Name)},
		UID:     string(about.UID),
		Node:    string(cmp.Or(e.Source.Host, e.DeprecatedSource.Host)),
		Reason:  e.Reason,
		Message: string(cmp.Or(e.Message, e.Note)),
		Count:   max(1, e.Count, e.DeprecatedCount, e.Series.Count),
		First:   cmp.Or(e.First, e.DeprecatedFirst, e.EventTime, e.Metadata.Created).Time,
	}
	out.Last = cmp.Or(e.Series.Last, e.Last, e.DeprecatedLast, timestamp{out.First}).Time
	switch {
	case about.Kind == "Node":
		out.Node, out.Object.Namespace = out.Object.Name, ""
	case out.Node == "" && cmp.Or(e.Component, e.Controller) == "kubelet":
		out.Node = string(e.Instance)
	}
	ev.Events = append(ev.Events, out)
}
