package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

type kind int

const (
	scalar    kind = iota // the last value wins
	boolean               // a scalar whose value may be left out
	list                  // values add up
	commaList             // values add up, and each may hold several
)

type option struct {
	kind       kind
	serverOnly bool
	env        string
}

var options = map[string]option{
	"config":           {},
	"token":            {env: "K3S_TOKEN"},
	"server":           {env: "K3S_URL"},
	"node-name":        {env: "K3S_NODE_NAME"},
	"node-ip":          {kind: commaList},
	"node-external-ip": {kind: commaList},
	"node-label":       {kind: commaList},
	"node-taint":       {kind: commaList},
	"flannel-iface":    {},
	"pause-image":      {},
	"resolv-conf":      {env: "K3S_RESOLV_CONF"},
	"kubelet-arg":      {kind: list},
	"kube-proxy-arg":   {kind: list},

	"cluster-cidr":                {serverOnly: true, kind: commaList},
	"service-cidr":                {serverOnly: true, kind: commaList},
	"cluster-dns":                 {serverOnly: true, kind: commaList},
	"cluster-domain":              {serverOnly: true},
	"cluster-init":                {serverOnly: true, kind: boolean},
	"cluster-reset":               {serverOnly: true, kind: boolean},
	"etcd-arg":                    {serverOnly: true, kind: list},
	"flannel-backend":             {serverOnly: true},
	"disable":                     {serverOnly: true, kind: commaList},
	"disable-agent":               {serverOnly: true, kind: boolean},
	"disable-cloud-controller":    {serverOnly: true, kind: boolean},
	"disable-helm-controller":     {serverOnly: true, kind: boolean},
	"disable-kube-proxy":          {serverOnly: true, kind: boolean},
	"disable-network-policy":      {serverOnly: true, kind: boolean},
	"egress-selector-mode":        {serverOnly: true},
	"tls-san":                     {serverOnly: true, kind: commaList},
	"kube-apiserver-arg":          {serverOnly: true, kind: list},
	"kube-controller-manager-arg": {serverOnly: true, kind: list},
	"kube-scheduler-arg":          {serverOnly: true, kind: list},
	"write-kubeconfig":            {serverOnly: true, env: "K3S_KUBECONFIG_OUTPUT"},
	"write-kubeconfig-mode":       {serverOnly: true, env: "K3S_KUBECONFIG_MODE"},
}

// FlannelBackends are those that the launcher has.
var FlannelBackends = []string{"vxlan", "host-gw"}

// Keys are those of config.yaml that the launcher knows.
func Keys() []string { return slices.Sorted(maps.Keys(options)) }

var shortNames = map[string]string{"c": "config", "t": "token", "s": "server", "o": "write-kubeconfig"}

// setting is one value for one option. A bare boolean flag has an empty value.
type setting struct{ name, value string }

// settings are in order of rising precedence.
type settings []setting

func parseFlags(role Role, args []string) (settings, error) {
	var parsed settings
	for i := 0; i < len(args); i++ {
		if !strings.HasPrefix(args[i], "-") {
			return nil, fmt.Errorf("unexpected argument %q", args[i])
		}
		flag, value, hasValue := strings.Cut(args[i], "=")
		name := strings.TrimLeft(flag, "-")
		if long, ok := shortNames[name]; ok {
			name = long
		}
		opt, known := options[name]
		switch {
		case !known:
			return nil, fmt.Errorf("the offline launcher does not know the flag %s", flag)
		case opt.serverOnly && role != Server:
			return nil, fmt.Errorf("the flag %s is %w", flag, ErrServerOnly)
		case !hasValue && opt.kind != boolean:
			if i++; i == len(args) {
				return nil, fmt.Errorf("the flag %s needs a value", flag)
			}
			value = args[i]
		}
		parsed = append(parsed, setting{name, value})
	}
	return parsed, nil
}

// ErrServerOnly means that an agent was given a server's flag. k3s exits for that too.
var ErrServerOnly = errors.New("for servers only")

func fromEnv(getenv func(string) string) settings {
	var found settings
	for name, opt := range options {
		if opt.env != "" && getenv(opt.env) != "" {
			found = append(found, setting{name, getenv(opt.env)})
		}
	}
	return found
}

// last lets an empty value undo the earlier ones, as --server= does in k3s.
func (s settings) last(name, fallback string) string {
	for _, each := range slices.Backward(s) {
		if each.name == name {
			return cmp.Or(each.value, fallback)
		}
	}
	return fallback
}

func (s settings) all(name string, fallback ...string) []string {
	var values []string
	for _, each := range s {
		if each.name != name || each.value == "" {
			continue
		}
		if options[name].kind != commaList {
			values = append(values, each.value)
			continue
		}
		for part := range strings.SplitSeq(each.value, ",") {
			values = append(values, strings.TrimSpace(part))
		}
	}
	if values == nil {
		return fallback
	}
	return values
}

// switches returns the state of every boolean option that is set.
func (s settings) switches() (map[string]bool, error) {
	on := map[string]bool{}
	for _, each := range s {
		if options[each.name].kind != boolean {
			continue
		}
		value, err := strconv.ParseBool(each.value)
		if err != nil && each.value != "" {
			return nil, fmt.Errorf("%s: %q is neither true nor false", each.name, each.value)
		}
		on[each.name] = value || each.value == ""
	}
	return on, nil
}

// nodeArgs renders the settings as the k3s.io/node-args annotation lists them.
func (s settings) nodeArgs(role Role) []string {
	args := []string{string(role)}
	for _, each := range s {
		args = append(args, "--"+each.name)
		if each.name == "token" {
			args = append(args, "********")
		} else if each.value != "" {
			args = append(args, each.value)
		}
	}
	return args
}
