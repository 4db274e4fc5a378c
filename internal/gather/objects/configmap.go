package objects

import (
	"cmp"
	"encoding/json"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/k3repro/k3repro/pkg/evidence"
)

type configMap struct {
	header
	Data struct {
		Kubeadm    string `json:"ClusterConfiguration"`
		OldKubeadm string `json:"MasterConfiguration"`
		KubeProxy  string `json:"config.conf"`
		NetConf    string `json:"net-conf.json"`
	} `json:"data"`
}

func (c configMap) addTo(ev *evidence.Evidence, source evidence.Source, _ string) {
	var setting evidence.Setting
	var err error
	switch {
	case c.Data.NetConf != "": // Flannel and canal name their ConfigMaps in many ways.
		setting, err = flannelSetting(c.Data.NetConf)
	case c.Metadata.Name == "kubeadm-config":
		setting, err = kubeadmSetting(cmp.Or(c.Data.Kubeadm, c.Data.OldKubeadm))
	case c.Metadata.Name == "kube-proxy":
		setting, err = kubeProxySetting(c.Data.KubeProxy)
	}
	if err != nil {
		ev.AddGap(c.ref("ConfigMap").String(), "its configuration does not parse")
		return
	}
	if len(setting.ClusterCIDRs)+len(setting.ServiceCIDRs) > 0 || setting.FlannelBackend != "" {
		setting.Source = source
		ev.Settings = append(ev.Settings, setting)
	}
}

func flannelSetting(netConf string) (evidence.Setting, error) {
	var config struct {
		Network, IPv6Network   string
		EnableIPv4, EnableIPv6 *bool
		Backend                struct {
			Type string
			Port text
		}
	}
	err := json.Unmarshal([]byte(netConf), &config)
	if config.EnableIPv4 != nil && !*config.EnableIPv4 {
		config.Network = ""
	}
	if config.EnableIPv6 == nil || !*config.EnableIPv6 {
		config.IPv6Network = ""
	}
	return evidence.Setting{
		Origin:         evidence.FromFlannel,
		ClusterCIDRs:   Prefixes(config.Network, config.IPv6Network),
		FlannelBackend: strings.ToLower(config.Backend.Type),
		FlannelPort:    number(string(config.Backend.Port)),
	}, err
}

func kubeProxySetting(document string) (evidence.Setting, error) {
	var config struct {
		ClusterCIDR string
	}
	err := yaml.Unmarshal([]byte(document), &config)
	return evidence.Setting{Origin: evidence.FromKubeProxy, ClusterCIDRs: Prefixes(config.ClusterCIDR)}, err
}

func kubeadmSetting(document string) (evidence.Setting, error) {
	var config struct {
		Networking struct {
			PodSubnet     string
			ServiceSubnet string
		} `json:"networking"`
		ControllerManager struct {
			ExtraArgs extraArgs
		}
	}
	err := yaml.Unmarshal([]byte(document), &config)
	flags := Flags(config.ControllerManager.ExtraArgs)
	setting := evidence.Setting{
		Origin:       evidence.FromKubeadm,
		ClusterCIDRs: Prefixes(cmp.Or(config.Networking.PodSubnet, flags.Last("cluster-cidr"))),
		ServiceCIDRs: Prefixes(config.Networking.ServiceSubnet),
	}
	ReadAllocator(&setting, flags)
	return setting, err
}

// extraArgs is a map up to kubeadm's v1beta3, and a list after it.
type extraArgs Flags

func (e *extraArgs) UnmarshalJSON(data []byte) error {
	*e = extraArgs{}
	var list []struct{ Name, Value text }
	if json.Unmarshal(data, &list) == nil {
		for _, arg := range list {
			(*e)[string(arg.Name)] = []string{string(arg.Value)}
		}
		return nil
	}
	var byName map[string]text
	err := json.Unmarshal(data, &byName)
	for name, value := range byName {
		(*e)[name] = []string{string(value)}
	}
	return err
}
