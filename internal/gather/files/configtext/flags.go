package configtext

import (
	"cmp"
	"maps"
	"net/netip"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/gather/files/transcript"
	"github.com/k3repro/k3repro/internal/gather/objects"
	"github.com/k3repro/k3repro/pkg/evidence"
)

var programs = map[string]evidence.SettingOrigin{
	"kube-controller-manager": evidence.FromControllerManager,
	"kube-proxy":              evidence.FromKubeProxy,
	"kubeadm":                 evidence.FromKubeadm,
	// k3s's command line adds to config.yaml, so no defaults are assumed for it either.
	"k3s": evidence.FromK3sConfig, "get.k3s.io": evidence.FromK3sConfig,
	// These have flags of the same names, which do not decide the ranges.
	"kube-apiserver": otherProgram, "kubelet": otherProgram, "kube-router": otherProgram, "cilium-operator": otherProgram,
}

// cloudController matches the names of providers' cloud controllers, which have the same flags as the controller manager.
var cloudController = regexp.MustCompile(`cloud-controller|cloud-provider-|(?:^|[/-])ccm(?:$|[.-])`)

// programNamed returns the program that a word of a command line names, or "".
func programNamed(word string) evidence.SettingOrigin {
	name := path.Base(strings.TrimRight(word, ":,"))
	if !strings.HasPrefix(word, "-") && cloudController.MatchString(name) {
		return otherProgram
	}
	return programs[name]
}

// programOfPod returns the program that a pod of this name runs.
func programOfPod(name string) evidence.SettingOrigin {
	for _, program := range []string{"kube-controller-manager", "kube-proxy"} {
		if strings.HasPrefix(name, program) {
			return programs[program]
		}
	}
	return otherProgram
}

const otherProgram evidence.SettingOrigin = "other"

// loneFlag returns the flag on a line that holds nothing else, as in a manifest, a unit file or a component's FLAG: lines.
func loneFlag(line transcript.Line) string {
	text := strings.TrimSpace(line.Text)
	if _, logged, ok := strings.Cut(text, "FLAG: "); ok {
		text = logged
	}
	text = strings.Trim(strings.TrimPrefix(text, "- "), "\"', \t\\")
	if !strings.HasPrefix(text, "--") || strings.Count(text, " ") > 1 {
		return ""
	}
	return text
}

func (p *Parser) readFlags(line transcript.Line, node string) bool {
	flag := loneFlag(line)
	if p.openFlag != "" && flag == "" && len(line.Fields) <= 2 {
		flag = p.openFlag + "=" + strings.Trim(line.Fields[0], `"',`)
	}
	// k3s's unit file puts each word on a line of its own.
	p.openFlag = ""
	if !strings.ContainsAny(flag, "= ") && strings.HasSuffix(line.Text, `\`) {
		p.openFlag = flag
	}
	if flag != "" {
		flags := objects.ParseFlags(strings.Fields(strings.ReplaceAll(flag, `"`, "")))
		// A flag with no known program is ignored, because it may be someone's advice.
		if origin := p.loneFlagOrigin(line, flags, node); origin != "" {
			p.apply(origin, node, line.Source, flags, false)
		}
		return true
	}
	if len(line.Fields) > 3 && !strings.Contains(line.Text, "--") {
		return false
	}
	words := strings.FieldsFunc(strings.NewReplacer(`="`, "=", `='`, "=").Replace(line.Text), func(r rune) bool {
		return strings.ContainsRune(" \t\"'\\", r)
	})
	var origin evidence.SettingOrigin
	for i, word := range words {
		if value, ok := strings.CutPrefix(word, "INSTALL_K3S_EXEC="); ok {
			origin, words[i] = evidence.FromK3sConfig, value
		} else if named := programNamed(word); named != "" {
			origin = named
		}
		if origin != "" && strings.HasPrefix(words[i], "--") {
			p.program = origin
			return p.apply(origin, node, line.Source, objects.ParseFlags(words[i:]), true)
		}
	}
	p.program = cmp.Or(origin, p.program)
	return false
}

func (p *Parser) loneFlagOrigin(line transcript.Line, flags objects.Flags, node string) evidence.SettingOrigin {
	isLogged := strings.Contains(line.Text, "FLAG: ")
	switch provider := flags.Last("cloud-provider"); {
	case isLogged && p.t.Pod.Name != "":
		return programOfPod(p.t.Pod.Name)
	case isLogged && cloudController.MatchString(path.Base(p.t.Input.Name)), slices.ContainsFunc(p.t.Command, cloudController.MatchString):
		return otherProgram
	case isLogged && provider != "" && provider != "external":
		p.forgetAllocationOff(node)
	case isLogged && flags.Last("allocate-node-cidrs") != "":
		p.program = evidence.FromControllerManager
	case p.program != "":
	case p.t.Command.Mentions("controller-manager") || p.t.Command.Has("dump"):
		return evidence.FromControllerManager
	case strings.HasPrefix(strings.TrimSpace(line.Text), `"--`) || strings.HasPrefix(line.Text, "    - --"):
		return evidence.FromControllerManager
	}
	return p.program
}

// forgetAllocationOff is called when a log of unknown origin names a cloud provider. It is then most likely the cloud
// controller's log, and its allocate-node-cidrs=false says nothing about the controller manager.
func (p *Parser) forgetAllocationOff(node string) {
	if i, seen := p.settings[place{evidence.FromControllerManager, node}]; seen {
		if setting := &p.t.Evidence.Settings[i]; setting.AllocatesNodeCIDRs != nil && !*setting.AllocatesNodeCIDRs {
			setting.AllocatesNodeCIDRs, p.program = nil, otherProgram
		}
	}
}

// apply records flags. A whole command line replaces what came before.
func (p *Parser) apply(origin evidence.SettingOrigin, node string, source evidence.Source, flags objects.Flags, whole bool) bool {
	var stated evidence.Setting
	setFlags(&stated, flags)
	if origin == otherProgram || reflect.ValueOf(stated).IsZero() {
		return false
	}
	setting := p.setting(origin, node, source)
	if whole {
		*setting = evidence.Setting{Origin: origin, Node: node, Source: source}
	}
	setFlags(setting, flags)
	if stated.ClusterCIDRs != nil {
		setting.Source = source
	}
	p.t.NoteFormat("network settings")
	return true
}

// setFlags overwrites the fields that flags state.
func setFlags(s *evidence.Setting, flags objects.Flags) {
	flags = maps.Clone(flags)
	maps.Copy(flags, flags.PassedOn("kube-controller-manager-arg"))
	overwrite(&s.ClusterCIDRs, objects.Prefixes(slices.Concat(flags["cluster-cidr"], flags["pod-network-cidr"])...))
	overwrite(&s.ServiceCIDRs, objects.Prefixes(slices.Concat(flags["service-cidr"], flags["service-cluster-ip-range"])...))
	overwrite(&s.NodeIPs, objects.Addresses(flags["node-ip"]...))
	overwrite(&s.NodeExternalIPs, objects.Addresses(flags["node-external-ip"]...))
	objects.ReadAllocator(s, flags)
	if backend, _, _ := strings.Cut(flags.Last("flannel-backend"), "="); slices.Contains(backends, backend) {
		s.FlannelBackend = backend
	}
}

var backends = []string{"vxlan", "host-gw", "wireguard", "wireguard-native", "ipsec", "udp", "ipip", "none"}

func overwrite[T netip.Prefix | netip.Addr](field *[]T, values []T) {
	if len(values) > 0 {
		*field = values
	}
}
