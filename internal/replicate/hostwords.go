package replicate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/k3repro/k3repro/internal/namemap"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// hostWords turns one host's words into the lab's, and keeps what had to be left out.
type hostWords struct {
	*labMap
	host    *evidence.Host
	uplink  string
	leftOut []leftOut
}

// leftOut is a rule or a setting in the source's own words, which must not reach the scenario.
type leftOut struct {
	text string
	why  loss
}

func (m *labMap) wordsOf(host *evidence.Host) *hostWords {
	return &hostWords{labMap: m, host: host, uplink: m.uplinkOf(host)}
}

// leaveOut does nothing for an empty loss.
func (w *hostWords) leaveOut(text string, why loss) {
	if why != "" {
		w.leftOut = append(w.leftOut, leftOut{text, why})
	}
}

var (
	// sharedDevices are on any node, and commonDevices have a name that says nothing of the source.
	sharedDevices = []string{"lo", "cni0", "cni+", "flannel.1", "flannel-wg", "flannel+", "flannel.+", "veth+", "+"}
	commonDevices = []string{"docker0", "tailscale0", "wg0", "tun0", "virbr0"}
)

// realDevice gives the lab's name for a device or a pattern of devices, or "" if the lab has none like it.
func (w *hostWords) realDevice(name string) string {
	if slices.Contains(sharedDevices, name) {
		return name
	}
	if prefix, isPattern := strings.CutSuffix(name, "+"); name == w.uplink || isPattern && strings.HasPrefix(w.uplink, prefix) {
		return labUplink
	}
	return ""
}

// device makes up a name for a device that the lab lacks.
func (w *hostWords) device(name string) string {
	if inLab := w.realDevice(name); inLab != "" || slices.Contains(commonDevices, name) {
		return cmp.Or(inLab, name)
	}
	return w.alias(namemap.Device, name, func(n int) string { return fmt.Sprint("other", n) })
}

func (w *hostWords) hasDevice(name string) bool {
	isNamed := func(device evidence.Interface) bool { return device.Name == name }
	return !isPlain(name) && (w.realDevice(name) != "" || slices.ContainsFunc(w.host.Interfaces, isNamed))
}

// mostStrangers is how many elements of one set may stand for addresses that the lab lacks. Block lists hold many thousands.
const mostStrangers = 50

const longList loss = "the rest of a long list of addresses that the lab lacks"

// elements gives those of a set, with a separator between the values of each.
func (w *hostWords) elements(set *evidence.Set, separator string) (all []string) {
	idle := 0
	for _, element := range set.Elements {
		if slices.ContainsFunc(element, w.isStranger) {
			if idle++; idle > mostStrangers {
				continue
			}
		}
		var values choices
		for _, value := range element {
			values = append(values, w.value(value))
		}
		lines, why := values.lines()
		for _, line := range lines {
			// The only other space is the one in {{address NAME}}.
			all = append(all, strings.NewReplacer("{{address ", "{{address ", " ", separator).Replace(line))
		}
		w.leaveOut("an element of the set "+set.Name, why)
	}
	if idle > mostStrangers {
		w.leaveOut(fmt.Sprintf("%d elements of the set %s", idle-mostStrangers, set.Name), longList)
	}
	return all
}

func (w *hostWords) value(value evidence.Value) []string {
	switch {
	case value.First.IsValid():
		return w.addresses(spell(netipx.IPRangeFrom(value.First, value.Last)))
	case value.High == 0 && isPlain(value.Name):
		return []string{value.Name}
	case value.High == 0:
		return []string{w.device(value.Name)}
	case value.Name != "" && !isPlain(value.Name):
		return nil
	}
	ports := strings.TrimSuffix(fmt.Sprintf("%d-%d", value.Low, value.High), fmt.Sprintf("-%d", value.Low))
	return []string{strings.TrimPrefix(value.Name+":"+ports, ":")}
}
