package hosttext

import (
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/k3repro/k3repro/internal/gather/files/transcript"
	"github.com/k3repro/k3repro/pkg/evidence"
)

const formatAddresses = "network interfaces"

// deviceHeader matches the first line of a device in the output of ip, ip -o, ip -br and both styles of ifconfig.
var deviceHeader = regexp.MustCompile(`^\s*(?:\d+: +)?([\w.:-]+?)(?:@\w+)?` +
	`(?:: +<[A-Z]|: flags=\d| +Link encap:| +(?:UP|DOWN|UNKNOWN)(?: +[\da-f]+[.:]|\s*$))|^\d+: ([\w.-]+) +inet6? `)

var deviceDetails = []string{
	"inet", "inet6", "valid_lft", "altname", "ether", "vxlan", "bridge", "bridge_slave", "veth",
	"RX", "TX", "RX:", "TX:", "UP", "loop", "BROADCAST",
}

func deviceName(line transcript.Line) string {
	f := line.Fields
	mayBeHeader := len(f) > 1 && (strings.HasSuffix(f[0], ":") || slices.Contains([]string{"Link", "UP", "DOWN", "UNKNOWN"}, f[1]))
	if !mayBeHeader {
		return ""
	}
	match := deviceHeader.FindStringSubmatch(line.Text)
	if match == nil || match[1] == "state" {
		return ""
	}
	return match[1] + match[2]
}

func isDeviceDetail(first string) bool {
	return slices.Contains(deviceDetails, first) || strings.HasPrefix(first, "link/") || strings.HasPrefix(first, "collisions:")
}

func startsInterfaceLine(line transcript.Line) bool {
	first := line.Fields[0]
	cannotBeProse := strings.HasPrefix(line.Text, "    ") || strings.HasPrefix(first, "inet") || strings.ContainsAny(first, "/_")
	isDetail := isDeviceDetail(first) && cannotBeProse
	return isDetail || deviceName(line) != ""
}

func (p *Parser) readInterface(line transcript.Line) bool {
	name := deviceName(line)
	if name == "" && !isDeviceDetail(line.Fields[0]) {
		return false
	}
	var current *evidence.Interface
	if p.continues(formatAddresses) {
		current = &p.open.Interfaces[len(p.open.Interfaces)-1]
	}
	oneLineEach := name != "" && strings.HasPrefix(wordAt(line.Fields, 2), "inet")
	if name == "" {
		// In an excerpt or after grep, an address's label is all that names its device.
		name, oneLineEach = addressLabel(line.Fields), true
	}
	continuesDevice := current != nil && name == current.Name && oneLineEach
	if name != "" && !continuesDevice {
		b := p.blockFor(formatAddresses, name)
		b.Interfaces = append(b.Interfaces, evidence.Interface{Source: line.Source, Name: name})
		current = &b.Interfaces[len(b.Interfaces)-1]
	}
	if current == nil {
		return false
	}
	readDeviceFields(current, line.Fields)
	return true
}

var addressWords = []string{"global", "host", "link", "dynamic", "noprefixroute", "secondary", "deprecated", "forever"}

func addressLabel(fields []string) string {
	scope := slices.Index(fields, "scope")
	if fields[0] != "inet" || scope < 0 || scope+2 >= len(fields) {
		return ""
	}
	for _, word := range fields[scope+2:] {
		// The start of a keyword is no label: a wrap or a pager has cut it.
		if !slices.ContainsFunc(addressWords, func(known string) bool { return strings.HasPrefix(known, word) }) && word != "valid_lft" {
			device, _, _ := strings.Cut(word, ":")
			return device
		}
	}
	return ""
}

func readDeviceFields(device *evidence.Interface, fields []string) {
	brief := len(fields) > 2 && slices.Contains([]string{"UP", "DOWN", "UNKNOWN"}, fields[1])
	for i, word := range fields {
		next := wordAt(fields, i+1)
		switch {
		case brief:
			if prefix, err := netip.ParsePrefix(word); err == nil {
				device.Addresses = append(device.Addresses, prefix)
			} else if mac := parseMAC(word); mac != "" {
				device.MAC = mac
			}
		case word == "link/ether" || word == "ether" || word == "HWaddr":
			device.MAC = parseMAC(next)
		case word == "inet" || word == "inet6":
			if address, ok := parseDeviceAddress(fields[i+1:]); ok {
				device.Addresses = append(device.Addresses, address)
			}
		case i < 3 && !isDeviceDetail(fields[0]) && strings.Contains(word, "<") && strings.HasSuffix(word, ">"):
			flags := strings.Split(word[strings.IndexByte(word, '<')+1:len(word)-1], ",")
			device.Down, device.NoCarrier = !slices.Contains(flags, "UP"), slices.Contains(flags, "NO-CARRIER")
		case word == "master":
			device.Master = next
		case word == "mtu":
			device.MTU, _ = strconv.Atoi(next)
		case strings.HasPrefix(word, "MTU:"):
			device.MTU, _ = strconv.Atoi(word[len("MTU:"):])
		case word == "vxlan" && next == "id":
			device.VXLANLocal, _ = parseAddr(after(fields[i:], "local"))
			device.VXLANPort, _ = strconv.Atoi(after(fields[i:], "dstport"))
			device.VXLANID, _ = strconv.Atoi(after(fields[i:], "id"))
			device.VXLANDevice = after(fields[i:], "dev")
		}
	}
}

// parseDeviceAddress reads what follows inet or inet6.
func parseDeviceAddress(fields []string) (netip.Prefix, bool) {
	if wordAt(fields, 0) == "addr:" {
		fields = fields[1:]
	}
	text := strings.TrimPrefix(wordAt(fields, 0), "addr:")
	prefix, ok := parsePrefix(text)
	if !ok || strings.Contains(text, "/") {
		return prefix, ok
	}
	mask := after(fields, "netmask")
	if i := slices.IndexFunc(fields, func(word string) bool { return strings.HasPrefix(word, "Mask:") }); i >= 0 {
		mask = fields[i][len("Mask:"):]
	}
	if bits, ok := maskLength(mask); ok {
		prefix = netip.PrefixFrom(prefix.Addr(), bits)
	} else if bits, err := strconv.Atoi(after(fields, "prefixlen")); err == nil {
		prefix = netip.PrefixFrom(prefix.Addr(), bits)
	} else if !slices.Contains(fields, "peer") {
		return netip.Prefix{}, false
	}
	return prefix, prefix.IsValid()
}

func maskLength(text string) (int, bool) {
	mask, ok := parseAddr(text)
	ones, bits := net.IPMask(mask.AsSlice()).Size()
	return ones, ok && bits > 0
}

func parseMAC(text string) string {
	if mac, err := net.ParseMAC(text); err == nil && len(mac) == 6 && strings.Contains(text, ":") {
		return mac.String()
	}
	return ""
}

// listsAllInterfaces reports whether the devices are the whole, unedited output of ip addr. That of ifconfig does not count,
// because it omits secondary addresses.
func (p *Parser) listsAllInterfaces(devices []evidence.Interface) bool {
	command := p.t.Command
	fromTheTop := len(devices) > 1 && devices[0].Name == "lo" && len(devices[0].Addresses) > 0
	narrowed := command.Filtered() || command.Has("-4", "-6", "dev", "up", "ifconfig")
	return fromTheTop && !narrowed && !p.t.Elided && (command.Has("ip") || p.t.UnknownLines == 0)
}
