package trial

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/lab/steps"
	"github.com/k3repro/k3repro/internal/lab/stock"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// absentReaders are the programs that act on a production host's files, and that no node of the lab runs.
var absentReaders = []struct {
	program string
	files   *regexp.Regexp
	// barsVerdict is set where the file can run commands or change the network, so that anything may follow.
	barsVerdict bool
}{
	{"cron", regexp.MustCompile(`^/etc/cron|^/var/spool/cron/`), true},
	{"udev", regexp.MustCompile(`^/etc/udev/rules\.d/|^/etc/systemd/network/.*\.link$`), true},
	{"netplan", regexp.MustCompile(`^/etc/netplan/`), true},
	{"ifupdown", regexp.MustCompile(`^/etc/network/(interfaces|if-)`), true},
	{"a dispatcher of network events", regexp.MustCompile(`^/etc/(networkd-dispatcher|NetworkManager/dispatcher\.d)/`), true},
	{"netfilter-persistent", regexp.MustCompile(`^/etc/iptables/rules\.v[46]$`), true},
	{"NetworkManager", regexp.MustCompile(`^/etc/NetworkManager/`), false},
	{"systemd-networkd", regexp.MustCompile(`^/etc/systemd/network/`), false},
	{"the kernel's module loader", regexp.MustCompile(`^/etc/(modprobe\.d/|modules)`), false},
	{"the boot loader", regexp.MustCompile(`^/etc/default/grub`), false},
}

var (
	addonName = regexp.MustCompile(strings.Join(scenario.PackagedAddons(), "|"))
	// disabledAddons matches the flag or the key "disable", with its list.
	disabledAddons = regexp.MustCompile(`disable\+?["']?[\s=:]+((?:[-\s,"'\[]|` + addonName.String() + `)+)`)
)

// weighUnread looks for parts of the fix that have an effect on production and none in the lab.
// It warns of each, or returns an error if the verdict could turn on one.
func (j *judge) weighUnread(now stock.Stock) error {
	var reasons []string
	note := func(barsVerdict bool, reason string) {
		if barsVerdict {
			reasons = append(reasons, reason)
		} else if warning := "Not tried: " + reason + "."; !slices.Contains(j.outcome.Warnings, warning) {
			j.warn(warning)
		}
	}
	for _, d := range j.changes {
		for _, reader := range absentReaders {
			// A file that was there before the fix is the scenario's, which has also set up its reader.
			if d.Kind == result.FileChange && d.Action == result.Added && reader.files.MatchString(d.Name) && !now.RefersTo(d.Key) {
				note(reader.barsVerdict, fmt.Sprintf("%s is read by %s, which the lab's nodes lack", d.Name, reader.program))
				break
			}
		}
	}
	for _, addon := range j.addonsThatStay() {
		note(addon == "coredns", "it disables "+addon+", and the lab does not run k3s's own copy of that add-on")
	}
	if len(reasons) == 0 {
		return nil
	}
	return fmt.Errorf("%w: %s", steps.ErrNotTried, strings.Join(say.Names(reasons), "; "))
}

// addonsThatStay are those that the fix disables in k3s's settings, to no effect in the lab.
func (j *judge) addonsThatStay() (addons []string) {
	if !slices.ContainsFunc(j.changes, stock.Difference.IsK3sSetting) {
		return nil
	}
	for _, step := range j.fix.Steps {
		for _, match := range disabledAddons.FindAllStringSubmatch(textOf(step), -1) {
			addons = append(addons, addonName.FindAllString(match[1], -1)...)
		}
	}
	cluster := j.scenario.Cluster
	return slices.DeleteFunc(addons, func(addon string) bool {
		return slices.Contains(cluster.Addons, addon) || addon == "coredns" && cluster.DisableDNS
	})
}
