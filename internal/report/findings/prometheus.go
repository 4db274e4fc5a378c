package findings

import (
	"fmt"
	"io"
	"slices"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"

	"github.com/k3repro/k3repro/internal/analysis/capacity"
	"github.com/k3repro/k3repro/internal/analysis/podcidr"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/report/grid"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// gauge is a metric with its samples. A gauge with no sample is left out, because 0 would look like a measurement.
type gauge struct{ *dto.MetricFamily }

// metrics are written in the order in which they were made.
type metrics []gauge

func (m *metrics) gauge(name, help string) gauge {
	g := gauge{&dto.MetricFamily{Name: new("k3repro_" + name), Help: &help, Type: dto.MetricType_GAUGE.Enum()}}
	*m = append(*m, g)
	return g
}

// add takes the names and values of the labels in turn.
func (g gauge) add(value int, labels ...string) { g.addFloat(float64(value), labels...) }

func (g gauge) addFloat(value float64, labels ...string) {
	sample := &dto.Metric{Gauge: &dto.Gauge{Value: &value}}
	for pair := range slices.Chunk(labels, 2) {
		sample.Label = append(sample.Label, &dto.LabelPair{Name: &pair[0], Value: &pair[1]})
	}
	g.Metric = append(g.Metric, sample)
}

// WritePrometheus writes Prometheus's text format. The only text from the cluster in a label is the name of a node or a pod.
func (r *Report) WritePrometheus(w io.Writer) error {
	var m metrics
	m.findings(r)
	m.subnets(r.ev)
	m.answers(r)
	m.checks(r)
	m.gauge("unread_inputs", "Lists, logs and files that could not be read.").add(len(r.NotRead))
	m.gauge("last_run_timestamp_seconds", "When the diagnosis was made.").add(int(time.Now().Unix()))
	for _, g := range m {
		if len(g.Metric) == 0 {
			continue
		}
		if _, err := expfmt.MetricFamilyToText(w, g.MetricFamily); err != nil {
			return fmt.Errorf("writing %s: %w", g.GetName(), err)
		}
	}
	return nil
}

func (m *metrics) findings(r *Report) {
	found := m.gauge("findings", "Findings of one kind. A symptom of another finding has role=symptom.")
	labelsOf := func(f detector.Finding) [8]string {
		role := "cause"
		if f.CausedBy != "" {
			role = "symptom"
		}
		return [...]string{"detector", string(f.Detector), "reason", string(f.Reason), "role", role, "severity", string(f.Severity)}
	}
	for _, same := range lists.GroupBy(r.Findings, labelsOf) {
		labels := labelsOf(same[0])
		found.add(len(same), labels[:]...)
	}
	checked := m.gauge("detector_checked", "Whether a detector had all the evidence that it needs.")
	for _, id := range r.Checked {
		checked.add(1, "detector", string(id))
	}
	for _, skipped := range r.NotChecked {
		checked.add(0, "detector", string(skipped.Detector))
	}
}

// subnets needs the complete list of subnets. With a partial list, too many would count as free.
func (m *metrics) subnets(ev *evidence.Evidence) {
	used := m.gauge("pod_subnets_used", "Node subnets that are taken from a pod range.")
	free := m.gauge("pod_subnets_free", "Node subnets that are left in a pod range.")
	without := m.gauge("nodes_without_podcidr", "Nodes that need a podCIDR and have none, except those that just joined.")
	add := func(network string, usage capacity.Usage) {
		used.add(usage.Taken, "range", network)
		free.add(usage.Free, "range", network)
	}
	waiting := podcidr.Read(ev)
	if leases, known := capacity.LeasesOf(ev.FlannelStore); known {
		add(ev.FlannelStore.Network.String(), leases.Usage)
	} else if waiting.Whole && waiting.Matters() {
		if waiting.Needed || len(waiting.Complaints) > 0 {
			without.add(len(waiting.Bare) - len(waiting.Joining))
		}
		for _, pool := range capacity.RangesOf(ev).Pools {
			if pool.Validate() == nil {
				add(pool.Range.String(), pool.Use(capacity.Held(ev.Nodes)))
			}
		}
	}
}

// checks adds no sample for a check that was not asked for, or does not apply.
func (m *metrics) checks(r *Report) {
	failed := m.gauge("check_failed", "Attempts of a check that failed, by the node that they ran from.")
	untried := m.gauge("check_untried", "Attempts of a check that were asked for and could not be made.")
	retried := m.gauge("check_retried", "Attempts of a check that passed only on a later try.")
	requested := r.Sweep.Where(func(result evidence.SweepResult) bool { return !result.Optional })
	labelsOf := func(result evidence.SweepResult) [4]string {
		return [...]string{"check", string(result.Check), "node", oneLine(result.From)}
	}
	for _, same := range lists.GroupBy(requested, labelsOf) {
		cell, labels := grid.Count(same), labelsOf(same[0])
		failed.add(cell.Failed, labels[:]...)
		untried.add(cell.NotChecked(), labels[:]...)
		retried.add(len(lists.Filter(same, wasRetried)), labels[:]...)
	}
	if len(requested) > 0 && !r.ev.CollectedAt.IsZero() {
		m.gauge("last_check_timestamp_seconds", "When the checks were made.").add(int(r.ev.CollectedAt.Unix()))
	}
}

func (m *metrics) answers(r *Report) {
	loss := m.gauge("pair_loss_ratio", "The share of new connections between two nodes' pods that failed during check --for.")
	outage := m.gauge("pair_longest_outage_seconds", "The longest time in which every connection between two nodes' pods failed.")
	opens := m.gauge("connection_opens", "Whether the connection of check --from opens. It is absent if that is not known.")
	if r.Traffic != nil {
		for _, pair := range r.Traffic.Pairs {
			if labels := []string{"node", oneLine(pair.From), "peer", oneLine(pair.To)}; pair.Tried > 0 {
				loss.addFloat(pair.Loss(), labels...)
				outage.addFloat(pair.LongestOutage.Seconds(), labels...)
			}
		}
	}
	if c := r.Connection; c != nil && c.Status() != evidence.SweepNotChecked {
		value := 0
		if c.Status() == evidence.SweepPassed {
			value = 1
		}
		opens.add(value, "from", oneLine(c.From.Namespace+"/"+c.From.Name), "to", oneLine(c.To))
	}
	if r.Comparison != nil {
		m.gauge("regressions", "Regressions since the check that --against names.").add(len(r.Comparison.Worse))
	}
}
