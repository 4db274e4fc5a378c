package steps

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/playbook"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

var playbookVerb = verb{
	describe: func(_ *plan, step scenario.Step) result.Step {
		book := *step.Playbook
		command := slices.Concat([]string{"ansible-playbook", "-i", "INVENTORY"}, extraVars(book), []string{book.File})
		return result.Step{
			Summary: "Run the playbook " + book.File + ".",
			Input:   string(book.Files[book.Main]),
			Actions: []result.Action{{On: result.Controller, Script: shellescape.QuoteCommand(command)}},
			Notes: []string{"Put your own inventory in place of INVENTORY. " +
				"The lab's had the groups server, agent and k3s_cluster, and logged in as root."},
		}
	},
	needs: func(n *Needs, _ scenario.Step) { n.Ansible = true },
	run: func(ctx context.Context, r Runner, step scenario.Step) error {
		book, err := r.playbookInLab(*step.Playbook)
		if err != nil {
			return err
		}
		return r.playbook(ctx, book)
	},
}

var plainValue = regexp.MustCompile(`^[\w./:,+@-]*$`)

// extraVars are ansible-playbook's arguments. Ansible splits KEY=VALUE at spaces, so such a value goes as JSON.
func extraVars(book scenario.Playbook) (arguments []string) {
	for _, name := range slices.Sorted(maps.Keys(book.ExtraVars)) {
		pair := []byte(name + "=" + book.ExtraVars[name])
		if !plainValue.MatchString(book.ExtraVars[name]) {
			pair, _ = json.Marshal(map[string]string{name: book.ExtraVars[name]}) // Strings always encode.
		}
		arguments = append(arguments, "--extra-vars", string(pair))
	}
	return arguments
}

// playbookInLab returns a copy whose text files and variables are translated for the lab. So are the files' names, such as those
// in host_vars.
func (r Runner) playbookInLab(own scenario.Playbook) (book scenario.Playbook, err error) {
	translate := func(text string) string {
		text, textErr := r.inLab(text, own.InLabWords)
		err = cmp.Or(err, textErr)
		return text
	}
	book = scenario.Playbook{File: own.File, Main: translate(own.Main), Files: map[string][]byte{}, ExtraVars: map[string]string{}}
	for name, data := range own.Files {
		if utf8.Valid(data) {
			data = []byte(translate(string(data)))
		}
		if strings.Contains(name, "host_vars/") && own.InLabWords != nil {
			// The user's inventory may name a host by its address. The lab's names it as a node.
			name = scenario.ExpandAddresses(own.InLabWords(name), func(node scenario.Target) string { return string(node) })
		} else {
			name = translate(name)
		}
		book.Files[name] = data
	}
	for name, value := range own.ExtraVars {
		book.ExtraVars[name] = translate(value)
	}
	return book, err
}

func (r Runner) playbook(ctx context.Context, book scenario.Playbook) error {
	controller, err := r.Cluster.Controller(ctx)
	if err != nil {
		return err
	}
	nodes, err := r.Cluster.Select(scenario.Targets{scenario.AllNodes})
	if err != nil {
		return err
	}
	if err := controller.SetInventory(ctx, nodes); err != nil {
		return err
	}
	reachable, err := controller.Reachable(ctx, nodes)
	if err != nil {
		return err
	}
	r.watchSSH(ctx, scenario.Targets{scenario.AllNodes}, book.File)
	job, sources := controller.NewJob(), sourcesOf(book)
	// A scenario's own playbook is watched too, but its record is discarded.
	record := cmp.Or(r.Record, &Record{})
	var watches []watched
	for _, m := range append(slices.Clone(nodes), controller.Machine) {
		w := watched{cluster.Job{Machine: m, Mark: job.Mark}, sources}
		if err := record.watch(ctx, r.Cluster, w); err != nil {
			return err
		}
		r.Jobs.add(w.job, r.step)
		watches = append(watches, w)
	}
	results, playErr := controller.Play(ctx, job, book, extraVars(book))

	reasons, nodesWithout := untriedTasks(book, results), map[cluster.Untried]int{}
	for _, w := range watches {
		if err := r.Cluster.AwaitReboot(ctx, w.job.Machine); err != nil {
			return cmp.Or(playErr, err)
		}
		untried, err := record.take(ctx, w, results)
		// A play may install its unit on only some nodes.
		for _, unit := range record.missingUnits(ctx, w) {
			if nodesWithout[unit]++; nodesWithout[unit] == len(nodes) {
				untried = append(untried, unit)
			}
		}
		reasons, playErr = append(reasons, record.classify(w, untried)...), cmp.Or(playErr, err)
	}
	if err := cmp.Or(notTried(reasons), nameAs(book.File, playErr)); err != nil {
		return err
	}
	return checkLogins(ctx, controller, slices.DeleteFunc(reachable, (*cluster.Machine).Stopped))
}

// checkLogins fails if a playbook has locked Ansible out. The playbook's own open connection would hide that.
func checkLogins(ctx context.Context, controller *cluster.Controller, nodes []*cluster.Machine) error {
	reachable, err := controller.Reachable(ctx, nodes)
	var locked []scenario.Target
	for _, m := range nodes {
		if !slices.Contains(reachable, m) {
			locked = append(locked, m.Name)
		}
	}
	if err != nil || locked == nil {
		return err
	}
	return errors.New("after the playbook, Ansible can no longer log in over SSH to " + say.List(locked))
}

// shownName is the path of one of a playbook's files, as the user would type it.
func shownName(book scenario.Playbook, file string) string {
	if file == book.Main {
		return book.File
	}
	if beside, isBeside := strings.CutPrefix(file, path.Dir(book.Main)+"/"); isBeside {
		return path.Join(path.Dir(book.File), beside)
	}
	return path.Join(path.Dir(book.File), "..", file)
}

// sourcesOf gives the playbook, its other files, and the commands of their tasks.
func sourcesOf(book scenario.Playbook) []source {
	sources := []source{textSource(book.File, string(book.Files[book.Main]))}
	for _, file := range slices.Sorted(maps.Keys(book.Files)) {
		name, text := shownName(book, file), string(book.Files[file])
		for _, command := range playbook.Commands(file, book.Files[file]) {
			sources = append(sources, shellSource(name, command.Line-1, command.Text))
		}
		switch {
		case path.Ext(file) == ".sh":
			sources = append(sources, shellSource(name, 0, text))
		case file != book.Main:
			sources = append(sources, textSource(name, text))
		}
	}
	return sources
}

// taskResult is a line that cluster/ansible/results.py wrote.
type taskResult struct {
	// Place is FILE:LINE.
	Place, Host, Module, Message string
}

// These are the messages of Ansible's modules, which call programs and download without a shell.
var (
	moduleLacks = regexp.MustCompile(`Failed to find required executable "?([^"\s]+)|` +
		`Failed to import the required Python library \((.+?)\)|` +
		`\[Errno 2\] No such file or directory: b'([^']+)'|Unable to find any of (.+?) to use`)
	moduleCannotFetch = regexp.MustCompile(`No package matching .*|Failed to update apt cache|` +
		`Name or service not known|Temporary failure in name resolution|Could not resolve host|Network is unreachable`)
	fetchingModules = []string{"apt", "apt_key", "apt_repository", "package", "pip", "git", "get_url", "uri", "unarchive"}
)

// untriedTasks returns the reasons that prevent a verdict, even if the playbook ignored the task's failure.
func untriedTasks(book scenario.Playbook, results string) (reasons []string) {
	for line := range strings.Lines(results) {
		var task taskResult
		if json.Unmarshal([]byte(line), &task) != nil {
			continue // Only the end of a long file is read, so its first line may be cut.
		}
		file, number, _ := strings.Cut(task.Place, ":")
		place := fmt.Sprintf("%s, line %s", shownName(book, file), number)
		missing := slices.Concat(moduleLacks.FindAllStringSubmatch(task.Message, 1), notFound.FindAllStringSubmatch(task.Message, 1))
		for _, match := range missing {
			reasons = append(reasons, fmt.Sprintf("%s: %s has no program %s", place, task.Host, cmp.Or(match[1:]...)))
		}
		if failure := moduleCannotFetch.FindString(task.Message); failure != "" && slices.Contains(fetchingModules, task.Module) {
			reasons = append(reasons, fmt.Sprintf("%s: the lab cannot download anything but k3s (%s: %s)", place, task.Module, failure))
		}
	}
	return reasons
}
