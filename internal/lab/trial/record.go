package trial

import (
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/internal/gather/saved"
	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/report/outdir"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/scenario"
)

type evidenceFile string

const (
	healthyEvidence  evidenceFile = "healthy.evidence.json"
	brokenEvidence   evidenceFile = "broken.evidence.json"
	afterEvidence    evidenceFile = "after.evidence.json"
	rollbackEvidence evidenceFile = "rollback.evidence.json"
)

var errAPIUnread = errors.New("the API cannot be read")

type diagnosis struct {
	detector.Diagnosis
	evidence *evidence.Evidence
}

// relative returns the path by which reports name a file of this trial.
func (t *trial) relative(name string) string { return path.Join(t.Label, name) }
func (t *trial) path(name string) string     { return filepath.Join(t.OutDir, t.relative(name)) }

// collected is the evidence of one moment. apiErr says why the API is missing from it.
type collected struct {
	evidence *evidence.Evidence
	apiErr   error
}

func (t *trial) collect(ctx context.Context) (c collected) {
	t.sweeper.awaitRemoval(ctx) // A terminating pod would appear in only part of the evidence.
	c.evidence, c.apiErr = t.collector.Collect(ctx, t.sweeper.latest)
	hideStandingHostPorts(c.evidence)
	return c
}

func (t *trial) diagnose(ctx context.Context, file evidenceFile, swept evidence.Attempts) (diagnosis, error) {
	return t.diagnoseFrom(ctx, t.collect(ctx), file, swept)
}

// diagnoseFrom saves the evidence and runs every detector on it. With errAPIUnread, it still returns a diagnosis of the
// remaining evidence.
func (t *trial) diagnoseFrom(ctx context.Context, c collected, file evidenceFile, swept evidence.Attempts) (d diagnosis, err error) {
	if ctx.Err() != nil {
		return d, context.Cause(ctx)
	}
	d.evidence = c.evidence
	d.evidence.Sweep = swept
	if err := saved.Save(t.path(string(file)), d.evidence); err != nil {
		return d, cluster.MachineError{Cause: err}
	}
	if d.Diagnosis, err = detector.Diagnose(d.evidence, t.Detectors); err != nil {
		return d, err
	}
	// A detector that crashed might have found an error, so no verdict is safe.
	for _, skipped := range d.NotChecked {
		if skipped.Crashed {
			return d, fmt.Errorf("the detector %s crashed: %s", skipped.Detector, skipped.Reason)
		}
	}
	if c.apiErr != nil {
		return d, fmt.Errorf("%w: %w", errAPIUnread, c.apiErr)
	}
	return d, nil
}

// keepEvidence saves whatever evidence can be collected after a stage has failed.
func (t *trial) keepEvidence(ctx context.Context, file evidenceFile) {
	if _, err := t.diagnose(ctx, file, nil); err == nil || errors.Is(err, errAPIUnread) {
		t.Result.Scenario.Evidence = t.relative(string(file))
	}
}

// finish saves the logs, and deletes or keeps the cluster.
func (t *trial) finish(ctx context.Context) error {
	if t.monitor != nil {
		t.collector.Stop()
		t.monitor.Stop()
	}
	t.Result.Scenario.Images = t.cluster.Images()
	t.Result.Scenario.Caveats = t.caveats()
	t.Result.Fix.Caveats = slices.Concat(t.Result.Scenario.Caveats, t.record.Caveats, t.fixCaveats(), t.Result.Fix.Caveats)
	if fix := t.Plan.Fix; fix != nil {
		t.Output, t.RollbackOutput = t.record.Output(fix.Steps), t.record.Output(fix.Rollback)
	}
	t.Result.Fix.Folder = t.Label

	logErr := t.saveLogs()
	if t.Cluster.Keep && ctx.Err() == nil && len(t.cluster.Machines()) > 0 {
		t.sweeper.release(ctx)
		t.sweeper.awaitRemoval(ctx)
		return errors.Join(logErr, t.cluster.Keep(ctx), t.keep())
	}
	return errors.Join(logErr, t.cluster.Delete(ctx))
}

func (t *trial) saveLogs() error {
	logs := map[scenario.Target][]byte{}
	for _, m := range append(t.cluster.Replaced(), t.cluster.Machines()...) {
		logs[m.Name] = append(logs[m.Name], m.Log.Text()...)
	}
	var errs []error
	for name, text := range logs {
		file := t.relative("logs/" + string(name) + ".log")
		errs = append(errs, outdir.WriteNew(t.OutDir, file, []byte(safetext.Clean(string(text))), 0o644))
	}
	return errors.Join(errs...)
}

// keep keeps the cluster, and shows two commands to reach it: one that needs only Docker, and one that uses a kubeconfig.
func (t *trial) keep() error {
	if err := t.Cluster.Engine.Keep(); err != nil {
		return err
	}
	docker, enter := t.Cluster.Engine.Commands()
	kept := shellescape.QuoteCommand(append(docker, "exec", "-i", t.cluster.Machines()[0].Container, "kubectl", "get", "nodes"))
	t.Result.Scenario.Kept, t.Result.Fix.Kept = kept, kept
	if t.cluster.API() == nil {
		return nil
	}
	kubeconfig, err := t.cluster.API().Kubeconfig()
	if err != nil {
		return err
	}
	file, err := filepath.Abs(t.path("kubeconfig"))
	if err != nil {
		return err
	}
	t.Progress.Notice(fmt.Sprintf("%s is kept until `k3repro clean --kept`. To reach it:\n  %s\n  %s",
		t.Label, kept, shellescape.QuoteCommand(append(enter, "k3repro", "diagnose", "--kubeconfig", file))))
	return outdir.WriteNew(t.OutDir, t.relative("kubeconfig"), kubeconfig, 0o600)
}
