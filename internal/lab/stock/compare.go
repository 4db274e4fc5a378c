package stock

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/pkg/result"
)

// maxDiffLines keeps one large file from filling a report.
const maxDiffLines = 60

// boilerplate matches empty lines, comments, declarations of chains, and the rules that ufw and firewalld always bring.
var boilerplate = regexp.MustCompile(`^[+-]\s*($|[:#])|` +
	`ufw6?-(before|after|skip|not-local|logging|track|reject|user-(limit|logging))|\b(jump|goto) \w+\s*$`)

var kindOrder = []result.ChangeKind{
	result.VolumeChange, result.FileChange, result.RulesChange, result.UnitChange, result.NetworkChange, result.ObjectChange,
}

// Difference is an item that differs between two stocks. Before or After is the zero value if the item is absent there.
type Difference struct {
	Key
	Action        result.ChangeAction
	Before, After Item
	// The judge sets these. LostPart describes the loss, unless it is simply the whole item.
	Lost, Undone bool
	LostPart     string
}

// Compare returns the differences in the order of reports. It skips whatever either stock could not read.
func Compare(before, after Stock) (all []Difference) {
	add := func(key Key, action result.ChangeAction, present Item) {
		wasRead := before.covers(key, present) && after.covers(key, present)
		cameOrWentByItself := present.Transient && action != result.Changed
		if !wasRead || cameOrWentByItself {
			return
		}
		// An empty table or a stopped unit still exists, so it is reported as changed.
		if key.Kind == result.RulesChange || key.Kind == result.UnitChange {
			action = result.Changed
		}
		all = append(all, Difference{Key: key, Action: action, Before: before.Items[key], After: after.Items[key]})
	}
	for key, old := range before.Items {
		if now, exists := after.Items[key]; !exists {
			add(key, result.Removed, old)
		} else if key.Kind == result.VolumeChange {
			if !linesOf(now).IsSuperset(linesOf(old)) {
				add(key, result.Removed, old)
			}
		} else if now.Text != old.Text {
			add(key, result.Changed, old)
		}
	}
	for key, now := range after.Items {
		if _, existed := before.Items[key]; !existed && key.Kind != result.VolumeChange {
			add(key, result.Added, now)
		}
	}
	Sort(all)
	return all
}

// covers reports whether the stock could read an item's source and API group.
func (s Stock) covers(key Key, item Item) bool {
	return s.Read[key.Source] && !s.unreadGroups[item.Object.Group]
}

// Sort puts differences in the order of reports.
func Sort(all []Difference) {
	slices.SortFunc(all, func(a, b Difference) int {
		byKind := cmp.Compare(slices.Index(kindOrder, a.Kind), slices.Index(kindOrder, b.Kind))
		return cmp.Or(byKind, cmp.Compare(a.Name, b.Name), cmp.Compare(a.Source, b.Source))
	})
}

// VolumesOn returns the data that is lost if a node is removed.
func (s Stock) VolumesOn(node string) (all []Difference) {
	for key, item := range s.Items {
		if key.Kind == result.VolumeChange && key.Source == node {
			all = append(all, Difference{Key: key, Action: result.Removed, Before: item})
		}
	}
	return all
}

// HasOtherSnapshots reports whether a difference is about one server's etcd snapshots, and some server still has a snapshot.
// Deleting a server's datastore is the usual way to rejoin it.
func (s Stock) HasOtherSnapshots(d Difference) bool {
	holdsSnapshots := func(key Key) bool { return key.Kind == result.VolumeChange && key.Name == k3s.SnapshotsDir }
	return holdsSnapshots(d.Key) && slices.ContainsFunc(slices.Collect(maps.Keys(s.Items)), holdsSnapshots)
}

// NotCompared names the nodes and API groups that Compare skips, because one of the stocks could not read them.
func NotCompared(before, after Stock) (names []string) {
	sources := sets.KeySet(before.Read).Insert(API)
	for _, source := range sets.List(sources) {
		if !before.Read[source] || !after.Read[source] {
			names = append(names, source)
		}
	}
	for _, group := range sets.List(sets.KeySet(before.unreadGroups).Union(sets.KeySet(after.unreadGroups))) {
		if !strings.Contains(group, "metrics") { // The metrics APIs store no objects.
			names = append(names, "the API group "+group)
		}
	}
	return names
}

func linesOf(item Item) sets.Set[string] {
	return sets.New(slices.Collect(strings.Lines(item.Text))...)
}

// IsUndoneIn reports whether a later stock has all or part of the old state again. A value that has changed to a third value is
// not undone.
func (d Difference) IsUndoneIn(later Stock) bool {
	item, exists := later.Items[d.Key]
	wasRead := later.covers(d.Key, d.Before) && later.covers(d.Key, d.After)
	wentByItself := !exists && d.After.Transient
	if !wasRead || wentByItself || d.Kind == result.VolumeChange {
		return false
	}
	before, after, now := linesOf(d.Before), linesOf(d.After), linesOf(item)
	removedIsBack := before.Difference(after).Intersection(now).Len() > 0
	addedIsGone := !now.IsSuperset(after.Difference(before)) && after.IsSuperset(now)
	return item.Text == d.Before.Text || removedIsBack || addedIsGone
}

// Describe converts differences for reports, and masks their secrets. A difference that is the same on several nodes is listed
// once.
func Describe(all []Difference) (changes []result.Change) {
	type identical struct {
		key          Key
		action       result.ChangeAction
		diff         string
		lost, undone bool
	}
	places := map[identical]int{}
	for _, d := range all {
		change := result.Change{Kind: d.Kind, Action: d.Action, Name: d.Name, Diff: d.diff(), Lost: d.Lost, Undone: d.Undone}
		if enablingLink.MatchString(d.Name) {
			change.Kind, change.Action, change.Name = result.UnitChange, result.Changed, path.Base(d.Name)
			change.Diff = map[result.ChangeAction]string{result.Added: "+enabled", result.Removed: "-enabled"}[d.Action]
		}
		same := identical{Key{Kind: d.Kind, Name: d.Name}, d.Action, change.Diff, d.Lost, d.Undone}
		place, seen := places[same]
		if !seen {
			place, places[same] = len(changes), len(changes)
			changes = append(changes, change)
		}
		if d.Source != API {
			changes[place].Nodes = append(changes[place].Nodes, d.Source)
		}
	}
	return changes
}

// diff masks each side before it compares them, because the masking of a line may depend on the lines around it.
func (d Difference) diff() string {
	isAddedOrRemoved := d.Action != result.Changed
	isWholeObject := d.Kind == result.ObjectChange && isAddedOrRemoved
	isRemovedFile := d.Kind == result.FileChange && d.Action == result.Removed
	showsOnlyItsName := d.Kind == result.VolumeChange || isWholeObject || isRemovedFile
	if d.Before.Secret || d.After.Secret || showsOnlyItsName {
		return ""
	}
	before := slices.Collect(strings.Lines(safetext.Clean(d.Before.Text)))
	after := slices.Collect(strings.Lines(safetext.Clean(d.After.Text)))
	if isAddedOrRemoved && len(after) > 0 && strings.HasPrefix(after[0], modeLine) {
		after = after[1:]
	}
	isNewOrder := d.Kind == result.RulesChange && linesOf(d.Before).Equal(linesOf(d.After))
	edits := []difflib.OpCode{{Tag: 'r', I2: len(before), J2: len(after)}}
	if !isNewOrder {
		isFlannel := func(line string) bool { return line == flannelPlaceholder+"\n" }
		before, after = slices.DeleteFunc(before, isFlannel), slices.DeleteFunc(after, isFlannel)
		edits = difflib.NewMatcher(before, after).GetOpCodes()
	}
	var lines []string
	for _, edit := range edits {
		if edit.Tag == 'e' {
			continue
		}
		for _, line := range before[edit.I1:edit.I2] {
			lines = append(lines, "-"+line)
		}
		for _, line := range after[edit.J1:edit.J2] {
			lines = append(lines, "+"+line)
		}
	}
	if len(lines) > result.ShortDiffLines {
		lines = boilerplateLast(lines)
	}
	if more := len(lines) - maxDiffLines; more > 0 {
		lines = append(lines[:maxDiffLines], fmt.Sprintf("and %d more lines", more))
	}
	return strings.TrimSuffix(strings.Join(lines, ""), "\n")
}

// boilerplateLast moves boilerplate to the end, so that a shortened diff keeps the important lines.
func boilerplateLast(lines []string) []string {
	important := slices.DeleteFunc(slices.Clone(lines), boilerplate.MatchString)
	return append(important, lists.Filter(lines, boilerplate.MatchString)...)
}

// Rule returns the most significant firewall rule of a difference, or "". It prefers rules that drop or rewrite packets.
func (d Difference) Rule() string {
	if d.Kind != result.RulesChange {
		return ""
	}
	before, after := linesOf(d.Before), linesOf(d.After)
	// If no rule was added or removed, their order has changed.
	for _, candidates := range []sets.Set[string]{after.Difference(before), before.Difference(after), after} {
		rules := slices.DeleteFunc(sets.List(candidates.Delete(flannelPlaceholder+"\n")), boilerplate.MatchString)
		if len(rules) > 0 {
			return strings.TrimSpace(rules[max(0, slices.IndexFunc(rules, stopsOrRewrites.MatchString))])
		}
	}
	return ""
}

// AllowsNodeAddress reports whether a difference adds a firewall rule that accepts the address of a single node of the stock.
func (s Stock) AllowsNodeAddress(d Difference) bool {
	if d.Kind != result.RulesChange {
		return false
	}
	added := strings.Join(sets.List(linesOf(d.After).Difference(linesOf(d.Before))), "")
	return slices.ContainsFunc(s.nodeAddresses(), func(network string) bool {
		address, _, _ := strings.Cut(network, "/")
		return regexp.MustCompile(`(?i)\b` + regexp.QuoteMeta(address) + `\b.*\baccept`).MatchString(added)
	})
}
