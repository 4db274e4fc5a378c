package stock

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/k3repro/k3repro/internal/analysis/facts"
	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/pkg/result"
)

//go:embed node.sh
var nodeScript string

// nodeVariables are set for node.sh.
const nodeVariables = "k3s=" + k3s.DataDir + " storage=" + k3s.StorageDir + " snapshots=" + k3s.SnapshotsDir +
	" manifests=" + k3s.ManifestsDir + " token=" + k3s.TokenFile + " tls=" + k3s.TLSDir + " images=" + k3s.ImagesDir +
	" subnet_env=" + k3s.SubnetEnvFile + " vxlan=" + k3s.VXLANDevice + "\n"

// firstNodePort is the lowest port that Kubernetes or the kernel assigns automatically.
const firstNodePort = 30000

var (
	// autoStartedUnit matches the units that start on demand or for a login.
	autoStartedUnit = regexp.MustCompile(`^(systemd-|dbus|polkit|user@|user-runtime-dir@|getty|ssh@|run-|k3repro-)`)
	// autoSetSysctl matches the sysctls that are counters or keys, or that follow another setting.
	autoSetSysctl = regexp.MustCompile(`nf_conntrack_count|fastopen_key|stable_secret|rss_key|ipv4\.conf\..*forwarding`)
	// podLink matches the links that come and go with pods.
	podLink = regexp.MustCompile(`^(lo$|veth|cali|lxc)`)
	// overlayLink matches the links that flannel and its plugin create on first use.
	overlayLink = regexp.MustCompile(`^(` + k3s.PodBridge + `|flannel)`)
	linkLine    = regexp.MustCompile(`^\d+: ([^:@]+)\S* <([^>]*)> (mtu \d+)`)
	// routeLink matches the link in a route.
	routeLink = regexp.MustCompile(`\bdev (\S+)`)
	// loopback matches 127.0.0.0/8 and ::1 as /proc/net writes them on a little-endian machine.
	loopback = regexp.MustCompile(`^(0{16}FFFF0000)?[0-9A-F]{6}7F$|^0{24}01000000$`)
)

const (
	// These begin the names of the items for a link, for its addresses, and for a VPN's routes.
	linkPrefix    = "link "
	addressesOf   = "the addresses of "
	routesThrough = "the routes through "

	linkIsDown  = ", down"
	kernelRoute = "proto kernel"
)

// sections are the lines that node.sh prints, by the section's name.
type sections map[string][]string

func sectionsOf(text string) sections {
	all, name := sections{}, ""
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if next, begins := strings.CutPrefix(line, "k3repro section "); begins {
			name, all[next] = next, nil
		} else if line != "" {
			all[name] = append(all[name], line)
		}
	}
	return all
}

// nodeStock adds the items of one node.
type nodeStock struct {
	Stock
	node string
}

func (s Stock) readNode(ctx context.Context, node string, shell Shell, volumes []string) error {
	var archive, text bytes.Buffer
	command := slices.Concat([]string{"sh", "-c", nodeVariables + nodeScript, "sh"}, volumes)
	if err := shell(ctx, nil, &archive, &text, command...); err != nil {
		return err
	}
	printed := sectionsOf(text.String())
	if _, ended := printed["end"]; !ended || archive.Len() == 0 {
		return errors.New("its files could not be listed")
	}
	n := nodeStock{s, node}
	n.addVolumes(printed["volumes"])
	n.addLargeFiles(printed["large"])
	n.addRules(printed)
	n.addUnits(printed["units"])
	n.addNetwork(printed)
	n.addPorts("tcp", "0A", printed["tcp"])
	n.addPorts("udp", "07", printed["udp"])
	// find runs tar several times if there are many files. Each archive is padded with zeros.
	for rest := archive.Bytes(); len(rest) > 0; {
		unread := bytes.NewBuffer(rest)
		if err := n.addFiles(unread); err != nil {
			return err
		}
		rest = bytes.TrimLeft(unread.Bytes(), "\x00")
	}
	return nil
}

// addLine adds to an item's text.
func (n nodeStock) addLine(kind result.ChangeKind, name, line string) {
	key := Key{kind, n.node, name}
	n.Items[key] = Item{Text: n.Items[key].Text + line + "\n"}
}

// addVolumes records only whether the planted file and any other file exist, because a workload changes its own files.
func (n nodeStock) addVolumes(lines []string) {
	for _, line := range slices.Compact(slices.Sorted(slices.Values(lines))) {
		content, folder, _ := strings.Cut(line, " ")
		n.addLine(result.VolumeChange, folder, content)
	}
}

func (n nodeStock) addUnits(lines []string) {
	for _, line := range lines {
		if unit := strings.Fields(line)[0]; !autoStartedUnit.MatchString(unit) {
			n.addLine(result.UnitChange, unit, "active")
		}
	}
}

func (n nodeStock) addNetwork(printed sections) {
	setTransient := func(name, text string) {
		n.Items[Key{result.NetworkChange, n.node, name}] = Item{Text: text + "\n", Transient: true}
	}
	for _, line := range printed["sysctls"] {
		file, value, _ := strings.Cut(line, ":")
		if name := strings.ReplaceAll(file, "/", "."); !autoSetSysctl.MatchString(name) {
			setTransient("sysctl "+name, value)
		}
	}
	for _, link := range []string{"eth0", k3s.VXLANDevice} {
		if features := printed["offloads "+link]; len(features) > 0 {
			setTransient("the offloads of "+link, strings.Join(features, "\n"))
		}
	}
	for _, line := range printed["links"] {
		switch link := linkLine.FindStringSubmatch(line); {
		case link == nil || podLink.MatchString(link[1]):
		case overlayLink.MatchString(link[1]):
			setTransient(linkPrefix+link[1], link[3])
		case slices.Contains(strings.Split(link[2], ","), "UP"):
			n.addLine(result.NetworkChange, linkPrefix+link[1], link[3])
		default:
			n.addLine(result.NetworkChange, linkPrefix+link[1], link[3]+linkIsDown)
		}
	}
	for _, line := range printed["addresses"] {
		if words := strings.Fields(line); len(words) > 3 && !overlayLink.MatchString(words[1]) {
			n.addLine(result.NetworkChange, addressesOf+words[1], words[3])
		}
	}
	for _, line := range printed["routes"] {
		route := strings.TrimSuffix(line, " linkdown")
		destination, nextHop, _ := strings.Cut(route, " ")
		switch link := routeLink.FindStringSubmatch(route); {
		case destination == "local" || destination == "broadcast":
		case link != nil && facts.IsVPNDevice(link[1]):
			n.addLine(result.NetworkChange, routesThrough+link[1], route+string(reachOf(route, printed["routes"], printed["routing"])))
		// The kernel's routes follow from the addresses, and flannel's from the Nodes.
		case !strings.Contains(route, kernelRoute) && !strings.Contains(route, "dev flannel"):
			n.addLine(result.NetworkChange, "route "+destination, nextHop)
		}
	}
	for _, line := range printed["routing"] {
		n.addLine(result.NetworkChange, "the routing rules", line)
	}
}

// addPorts reads a table of /proc/net, in which a listening socket has the given state.
func (n nodeStock) addPorts(protocol, listening string, lines []string) {
	for _, line := range lines {
		words := strings.Fields(line)
		if len(words) < 4 || words[3] != listening {
			continue
		}
		address, hex, _ := strings.Cut(words[1], ":")
		port, err := strconv.ParseUint(hex, 16, 16)
		isFixedPort := port < firstNodePort || port == k3s.WireGuardPort
		if err == nil && isFixedPort && !loopback.MatchString(address) {
			n.Ports[Port{n.node, protocol, int(port)}] = true
		}
	}
}
