package replicate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/namemap"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// hostMap translates one host's devices and sets for the lab, and records what it had to skip.
type hostMap struct {
	*labMap
	host    *evidence.Host
	uplink  string
	skipped []skipped
}

// skipped is a rule or a setting that is not copied. Its text is the source's, so it must not reach the scenario.
type skipped struct {
	text string
	why  skipReason
}

func (m *labMap) forHost(host *evidence.Host) *hostMap {
	return &hostMap{labMap: m, host: host, uplink: m.uplinkOf(host)}
}

func (h *hostMap) skip(text string, why skipReason) {
	if why != "" {
		h.skipped = append(h.skipped, skipped{text, why})
	}
}

var (
	// sharedDevices exist on every node. commonDevices have names that reveal nothing about the source.
	sharedDevices = []string{"lo", k3s.PodBridge, k3s.VXLANDevice, k3s.WireGuardDevice, "cni+", "flannel+", "flannel.+", "veth+", "+"}
	commonDevices = []string{"docker0", "tailscale0", "wg0", "tun0", "virbr0"}
)

// labDevice returns the lab's name for a device or a pattern of devices, or "" if the lab has no such device.
func (h *hostMap) labDevice(name string) string {
	if slices.Contains(sharedDevices, name) {
		return name
	}
	prefix, isPattern := strings.CutSuffix(name, "+")
	if matchesUplink := isPattern && strings.HasPrefix(h.uplink, prefix); matchesUplink || name == h.uplink {
		return labUplink
	}
	return ""
}

// device is like labDevice, but invents a name for a device that the lab lacks.
func (h *hostMap) device(name string) string {
	if inLab := h.labDevice(name); inLab != "" || slices.Contains(commonDevices, name) {
		return cmp.Or(inLab, name)
	}
	return h.alias(namemap.Device, name, func(n int) string { return fmt.Sprint("other", n) })
}

func deviceNamed(host *evidence.Host, name string) *evidence.Interface {
	return lists.Find(host.Interfaces, func(device evidence.Interface) bool { return device.Name == name })
}

func (h *hostMap) hasDevice(name string) bool {
	exists := h.labDevice(name) != "" || deviceNamed(h.host, name) != nil
	return exists && !isSafeWord(name)
}

// mostPlaceholders limits the elements of a set whose addresses the lab lacks. Block lists hold many thousands.
const mostPlaceholders = 50

const longList skipReason = "the rest of a long list of addresses that the lab lacks"

// elements translates the elements of a set. The separator joins the values within each element.
func (h *hostMap) elements(set *evidence.Set, separator string) (all []string) {
	outside := 0
	for _, element := range set.Elements {
		if slices.ContainsFunc(element, h.isOutsideLab) {
			if outside++; outside > mostPlaceholders {
				continue
			}
		}
		lines, why := choices(lists.Map(element, h.value)).joined(separator)
		all = append(all, lines...)
		h.skip("an element of the set "+set.Name, why)
	}
	if outside > mostPlaceholders {
		h.skip(fmt.Sprintf("%d elements of the set %s", outside-mostPlaceholders, set.Name), longList)
	}
	return all
}

func (h *hostMap) value(value evidence.Value) []string {
	switch {
	case value.First.IsValid():
		return h.addresses(formatRange(netipx.IPRangeFrom(value.First, value.Last)))
	case value.High == 0 && isSafeWord(value.Name):
		return []string{value.Name}
	case value.High == 0:
		return []string{h.device(value.Name)}
	case value.Name != "" && !isSafeWord(value.Name):
		return nil
	}
	return []string{strings.TrimPrefix(value.Name+":"+formatPorts(value.Low, "-", value.High), ":")}
}

func formatPorts[T comparable](first T, separator string, last T) string {
	if first == last {
		return fmt.Sprint(first)
	}
	return fmt.Sprint(first, separator, last)
}
