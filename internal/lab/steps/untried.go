package steps

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/internal/text/shell"
)

// ErrNotTried means that a fix needed something that the lab lacks, so its result says nothing about production.
var ErrNotTried = errors.New("no verdict, since the lab could not run the fix as it is written")

// source is a text that the user wrote: a file, the script of an exec step, or the command of a task.
type source struct {
	name string
	// linesBefore is how many lines of the file come before the text.
	linesBefore int
	text        string
	// parsed is empty for a text that is not a shell script.
	parsed *shell.Script
}

func shellSource(name string, linesBefore int, text string) source {
	parsed, _ := shell.Parse(text) // The node's shell reports a syntax error. The part before it is parsed.
	return source{name, linesBefore, text, parsed}
}

func textSource(name, text string) source { return source{name, 0, text, &shell.Script{}} }

// watched is a user's job, with the texts that it runs.
type watched struct {
	job     cluster.Job
	sources []source
}

// watch sets traps for the programs that the texts call. Before a machine's first job, it discards what the machine had recorded.
func (r *Record) watch(ctx context.Context, c *cluster.Cluster, w watched) error {
	if err := r.lookups.start(ctx, c); err != nil {
		return err
	}
	m := w.job.Machine
	if !slices.ContainsFunc(r.watched, func(earlier watched) bool { return earlier.job.Machine == m }) {
		if _, err := m.TakeUntried(ctx); err != nil {
			return err
		}
	}
	script := shell.Join(lists.Map(w.sources, func(s source) *shell.Script { return s.parsed }))
	if err := m.SetTraps(ctx, script.Assumed()); err != nil {
		return err
	}
	if r.unitsMissingBefore == nil {
		r.unitsMissingBefore = map[cluster.Job][]string{}
	}
	r.watched, r.unitsMissingBefore[w.job] = append(r.watched, w), m.MissingUnits(ctx, script.Units())
	return nil
}

// missingUnits returns the units that a job names, and that its machine had neither before nor after it.
func (r *Record) missingUnits(ctx context.Context, w watched) []cluster.Untried {
	return lists.Map(w.job.Machine.MissingUnits(ctx, r.unitsMissingBefore[w.job]), func(unit string) cluster.Untried {
		return cluster.Untried{Kind: cluster.UntriedUnit, What: unit}
	})
}

// take returns what a job could not try since the last call. A machine that is off returns nothing.
func (r *Record) take(ctx context.Context, w watched, output string) ([]cluster.Untried, error) {
	m := w.job.Machine
	if !m.Up() {
		return nil, nil
	}
	untried, err := m.TakeUntried(ctx)
	untried = slices.DeleteFunc(untried, r.lookups.cluster.IsInsideLab)
	untried, lookupErr := r.lookups.addDownloads(ctx, w, output, untried)
	missing, missingErr := w.job.TakeMissingPrograms(ctx)
	return append(untried, asPrograms(missing)...), errors.Join(err, lookupErr, missingErr)
}

func asPrograms(names []string) (programs []cluster.Untried) {
	for _, name := range names {
		programs = append(programs, cluster.Untried{Kind: cluster.UntriedProgram, What: name})
	}
	return programs
}

var (
	// These match the errors of sh, bash and sudo.
	notFound   = regexp.MustCompile(`(?m)^(?:\S+: (?:line )?\d+|(?:\S*/)?(?:sh|bash|sudo)): ([^\s:]+): (?:command )?not found$`)
	noSuchFile = regexp.MustCompile(`(?m)^\S+: line \d+: (\S+): No such file or directory$`)
)

// missingPrograms finds in the output the missing programs that no trap catches, such as $tool or ./helper.sh.
func (w watched) missingPrograms(output string) (programs []string) {
	for _, match := range notFound.FindAllStringSubmatch(output, -1) {
		programs = append(programs, match[1])
	}
	for _, match := range noSuchFile.FindAllStringSubmatch(output, -1) {
		isCalled := func(call shell.Call) bool { return call.Words[0] == match[1] }
		if slices.ContainsFunc(w.sources, func(s source) bool { return slices.ContainsFunc(s.parsed.Calls, isCalled) }) {
			programs = append(programs, match[1])
		}
	}
	return programs
}

// place returns the file and the line that caused something untried, or "". It searches both by name and by similar command.
func (w watched) place(untried cluster.Untried) string {
	name, command := untried.What, untried.What
	switch untried.Kind {
	case cluster.UntriedSysctl:
		name, _, _ = strings.Cut(name, "=")
	case cluster.UntriedModule:
		name = name[strings.LastIndex(name, " ")+1:]
	case cluster.UntriedDownload:
		if _, location, isURL := strings.Cut(name, "://"); isURL {
			// Only the URL is recorded. The script may build it from variables, or leave its scheme out.
			name, command = location, "curl "+name
		}
	default:
	}
	pattern := strings.ReplaceAll(regexp.QuoteMeta(name), `\.`, `[./]`)
	named := regexp.MustCompile(`(?m)^[^#\n]*(^|[^\w.#\n-])` + pattern + `($|[^\w-])`)
	byCall := func(s source) int { return s.parsed.Find(command) }
	byName := func(s source) int {
		if at := named.FindStringIndex(s.text); at != nil {
			return strings.Count(s.text[:at[0]], "\n") + 1
		}
		return 0
	}
	ways := []func(source) int{byName, byCall}
	if untried.Kind == cluster.UntriedProgram {
		slices.Reverse(ways)
	}
	for _, lineIn := range ways {
		for _, s := range w.sources {
			if line := lineIn(s); line > 0 {
				return fmt.Sprintf("%s, line %d", s.name, s.linesBefore+line)
			}
		}
	}
	return ""
}

// classify records a caveat for each harmless thing that was not tried. It returns the others, which prevent a verdict.
func (r *Record) classify(w watched, all []cluster.Untried) (reasons []string) {
	m := w.job.Machine
	for _, untried := range all {
		place := cmp.Or(w.place(untried), w.sources[0].name)
		switch untried.Kind {
		case cluster.UntriedProgram:
			if !m.IsMissingInProductionToo(untried.What) {
				reasons = append(reasons, fmt.Sprintf("%s: %s has no program %s", place, m.Name, untried.What))
			}
		case cluster.UntriedDownload:
			reasons = append(reasons, fmt.Sprintf("%s: the lab cannot download anything but k3s (%s)", place, untried.What))
		case cluster.UntriedFeature:
			reasons = append(reasons, fmt.Sprintf("%s: the offline launcher lacks %s; try it with --image k3s", place, untried.What))
		case cluster.UntriedRelease:
			r.caveat("Not tried: the release channel %s (%s). The nodes kept their release, and production would get the channel's.",
				untried.What, place)
		case cluster.UntriedUnit:
			r.caveat("Not tried: the unit %s (%s), which the lab's nodes lack.", untried.What, place)
		case cluster.UntriedModule, cluster.UntriedSysctl:
			r.caveat("Not tried: %s (%s). It succeeded and changed nothing, since the nodes share one kernel.", untried.What, place)
		}
	}
	return reasons
}

func (r *Record) caveat(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(r.Caveats, text) {
		r.Caveats = append(r.Caveats, text)
	}
}

func notTried(reasons []string) error {
	if len(reasons) == 0 {
		return nil
	}
	const most = 5
	reasons = say.Names(reasons)
	if len(reasons) > most {
		reasons = append(reasons[:most], fmt.Sprintf("and %d more", len(reasons)-most))
	}
	return fmt.Errorf("%w: %s", ErrNotTried, strings.Join(reasons, "; "))
}

// Recheck looks for anything untried that the steps' background processes and boot scripts have called since.
func (r *Record) Recheck(ctx context.Context) error {
	for _, look := range r.rechecks {
		look(ctx)
	}
	var reasons []string
	taken := map[*cluster.Machine][]cluster.Untried{}
	for _, w := range r.watched {
		m := w.job.Machine
		fresh, _ := r.take(ctx, w, "") // A machine that cannot be asked fails its probes.
		// The scenario's own processes may be the callers, so only what a step's text names is counted.
		var named, others []cluster.Untried
		for _, untried := range append(taken[m], fresh...) {
			if w.place(untried) != "" {
				named = append(named, untried)
			} else {
				others = append(others, untried)
			}
		}
		taken[m], reasons = others, append(reasons, r.classify(w, named)...)
	}
	return notTried(reasons)
}

// NameRefusedLine returns an ErrNotTried if err means that the offline launcher lacks a setting which a step's text names.
func (r *Record) NameRefusedLine(err error) error {
	lacks, isRefusal := errors.AsType[cluster.LauncherLacksError](err)
	if !isRefusal || lacks.Setting() == "" {
		return nil
	}
	untried := cluster.Untried{Kind: cluster.UntriedFeature, What: lacks.Setting()}
	for _, w := range r.watched {
		if w.place(untried) != "" {
			return notTried(r.classify(w, []cluster.Untried{untried}))
		}
	}
	return nil
}

// runWatched runs a user's command on a machine. If the command starts a reboot, it waits for the reboot to end.
func (r Runner) runWatched(ctx context.Context, job cluster.Job, text source, command []string) error {
	m, w := job.Machine, watched{job, []source{text}}
	r.Jobs.add(job, r.step)
	isWatched := r.Record != nil
	if isWatched {
		// A side host may have no shell, and then runs no script either.
		if err := r.Record.watch(ctx, r.Cluster, w); err != nil && m.Role != cluster.SideHost {
			return err
		} else if err != nil {
			isWatched = false
		}
	}
	boots := m.Boots()
	_, runErr := job.Exec(cluster.Shown(ctx), nil, command...)
	if err := r.Cluster.AwaitReboot(ctx, m); err != nil {
		return cmp.Or(runErr, err)
	}
	if wentDown := m.Boots() > boots || m.Stopped(); wentDown && endedByShutdown(runErr) {
		runErr = nil
	}
	if !isWatched {
		return runErr
	}
	output := string(r.Record.outputOf(r.current, m.Name).end)
	untried, err := r.Record.take(ctx, w, output)
	untried = slices.Concat(untried, asPrograms(w.missingPrograms(output)), r.Record.missingUnits(ctx, w))
	return cmp.Or(notTried(r.Record.classify(w, untried)), runErr, err)
}

// endedByShutdown reports whether a signal ended the command.
func endedByShutdown(err error) bool {
	const signalled = 128
	failed, ran := errors.AsType[*cluster.ExitError](err)
	return ran && failed.Status > signalled
}

// nameAs makes a failed command's error name the user's file, and not the shell that started it.
func nameAs(file string, err error) error {
	if failed, ran := errors.AsType[*cluster.ExitError](err); ran {
		failed.Command = []string{path.Base(file)}
	}
	return err
}
