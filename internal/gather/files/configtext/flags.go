package configtext

import (
	"cmp"
	"maps"
	"net/netip"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/k3repro/k3repro/internal/gather/files/transcript"
	"github.com/k3repro/k3repro/internal/gather/objects"
	"github.com/k3repro/k3repro/pkg/evidence"
)

var programs = map[string]evidence.SettingOrigin{
	"kube-controller-manager": evidence.FromControllerManager,
	"kube-proxy":              evidence.FromKubeProxy,
	"kubeadm":                 evidence.FromKubeadm,
	// A command line adds to config.yaml, so it gets no defaults either.
	"k3s": evidence.FromK3sConfig, "get.k3s.io": evidence.FromK3sConfig,
	// These have flags of the same names, which do not decide the ranges.
	"kube-apiserver": other, "kubelet": other, "kube-router": other, "cilium-operator": other,
}

// Each provider has its own name for its cloud controller, which has the controller manager's flags.
var cloudController = regexp.MustCompile(`cloud-controller|cloud-provider-|(?:^|[/-])ccm(?:$|[.-])`)

// programNamed gives whose flags follow a word of a command line.
func programNamed(word string) evidence.SettingOrigin {
	name := path.Base(strings.TrimRight(word, ":,"))
	if !strings.HasPrefix(word, "-") && cloudController.MatchString(name) {
		return other
	}
	return programs[name]
}

// programOfPod gives whose flags a pod logs.
func programOfPod(name string) evidence.SettingOrigin {
	for _, program := range []string{"kube-controller-manager", "kube-proxy"} {
		if strings.HasPrefix(name, program) {
			return programs[program]
		}
	}
	return other
}

const other evidence.SettingOrigin = "other"

// loneFlag gives a flag that is on a line of its own, as in a manifest, a unit
// file or a component's FLAG: lines.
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
	if p.openFlag = ""; !strings.ContainsAny(flag, "= ") && strings.HasSuffix(line.Text, `\`) {
		p.openFlag = flag
	}
	if flag != "" {
		flags := objects.ParseFlags(strings.Fields(strings.ReplaceAll(flag, `"`, "")))
		// Away from its program's name, a flag may be advice on what to add.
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
		return other
	case isLogged && provider != "" && provider != "external":
		p.doubtAllocationOff(node)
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

// doubtAllocationOff is for a log of unknown origin that turns out to name a cloud. It is most likely the cloud
// controller's, and that one does not allocate says nothing of the controller manager.
func (p *Parser) doubtAllocationOff(node string) {
	if i, seen := p.settings[place{evidence.FromControllerManager, node}]; seen {
		if setting := &p.t.Evidence.Settings[i]; setting.AllocatesNodeCIDRs != nil && !*setting.AllocatesNodeCIDRs {
			setting.AllocatesNodeCIDRs, p.program = nil, other
		}
	}
}

// apply records flags. A whole command line replaces what came before.
func (p *Parser) apply(origin evidence.SettingOrigin, node string, source evidence.Source, flags objects.Flags, whole bool) bool {
	var stated evidence.Setting
	if setFlags(&stated, flags); origin == other || reflect.ValueOf(stated).IsZero() {
		return false
	}
	setting := p.setting(origin, node, source)
	if whole {
		*setting = evidence.Setting{Origin: origin, Node: setting.Node, Source: source}
	}
	if setFlags(setting, flags); stated.ClusterCIDRs != nil {
		setting.Source = source
	}
	p.t.Saw("network settings")
	return true
}

// setFlags overwrites the fields that flags state.
func setFlags(s *evidence.Setting, flags objects.Flags) {
	flags = maps.Clone(flags)
	maps.Copy(flags, flags.PassedOn("kube-controller-manager-arg"))
	list := func(names ...string) string {
		var values []string
		for _, name := range names {
			values = append(values, flags[name]...)
		}
		return strings.Join(values, ",")
	}
	overwrite(&s.ClusterCIDRs, appendPrefixes(nil, list("cluster-cidr", "pod-network-cidr")))
	overwrite(&s.ServiceCIDRs, appendPrefixes(nil, list("service-cidr", "service-cluster-ip-range")))
	overwrite(&s.NodeIPs, appendAddresses(nil, list("node-ip")))
	overwrite(&s.NodeExternalIPs, appendAddresses(nil, list("node-external-ip")))
	for _, name := range []string{"node-cidr-mask-size", "node-cidr-mask-size-ipv4", "node-cidr-mask-size-ipv6"} {
		switch mask, _ := strconv.Atoi(flags.Last(name)); {
		case mask <= 0 || mask > 128:
		case mask > 32 || strings.HasSuffix(name, "6"):
			s.NodeMaskIPv6 = mask
		default:
			s.NodeMaskIPv4 = mask
		}
	}
	if allocates, err := strconv.ParseBool(flags.Last("allocate-node-cidrs")); err == nil {
		s.AllocatesNodeCIDRs = &allocates
	}
	if backend, _, _ := strings.Cut(flags.Last("flannel-backend"), "="); slices.Contains(backends, backend) {
		s.FlannelBackend = strings.Clone(backend)
	}
}

var backends = []string{"vxlan", "host-gw", "wireguard", "wireguard-native", "ipsec", "udp", "ipip", "none"}

func overwrite[T netip.Prefix | netip.Addr](field *[]T, values []T) {
	if len(values) > 0 {
		*field = values
	}
}
