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

// missingPrograms read files on a production host, but do not run on the lab's nodes.
var missingPrograms = []struct {
	program string
	files   *regexp.Regexp
	// blocksVerdict is set if the file can run commands or change the network, so that it could have any effect.
	blocksVerdict bool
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

// checkUntriedParts looks for parts of the steps that have an effect in production and none in the lab. It warns of each, or
// returns an error if one could change the verdict.
func (j *judge) checkUntriedParts(taken []scenario.Step, now stock.Stock) error {
	changes := stock.Compare(j.stockBefore, now)
	var reasons []string
	note := func(blocksVerdict bool, reason string) {
		if blocksVerdict {
			reasons = append(reasons, reason)
		} else if warning := "Not tried: " + reason + "."; !slices.Contains(j.outcome.Warnings, warning) {
			j.warn(warning)
		}
	}
	for _, d := range changes {
		// If the file existed before the fix, the scenario wrote it and also set up a program that reads it.
		isNewFile := d.Kind == result.FileChange && d.Action == result.Added
		for _, reader := range missingPrograms {
			if isNewFile && reader.files.MatchString(d.Name) && !now.RefersTo(d.Key) {
				note(reader.blocksVerdict, fmt.Sprintf("%s is read by %s, which the lab's nodes lack", d.Name, reader.program))
				break
			}
		}
	}
	for _, addon := range j.untriedDisabledAddons(taken, changes) {
		note(addon == "coredns", "it disables "+addon+", and the lab does not run k3s's own copy of that add-on")
	}
	if len(reasons) == 0 {
		return nil
	}
	return fmt.Errorf("%w: %s", steps.ErrNotTried, strings.Join(say.Names(reasons), "; "))
}

// untriedDisabledAddons returns the add-ons that the steps disable in k3s's settings, where that has no effect in the lab.
func (j *judge) untriedDisabledAddons(taken []scenario.Step, changes []stock.Difference) (addons []string) {
	if !slices.ContainsFunc(changes, stock.Difference.IsK3sSetting) {
		return nil
	}
	for _, step := range taken {
		for _, match := range disabledAddons.FindAllStringSubmatch(textOf(step), -1) {
			addons = append(addons, addonName.FindAllString(match[1], -1)...)
		}
	}
	cluster := j.scenario.Cluster
	return slices.DeleteFunc(addons, func(addon string) bool {
		isAlreadyDisabled := addon == "coredns" && cluster.DisableDNS
		return slices.Contains(cluster.Addons, addon) || isAlreadyDisabled
	})
}
