package objects

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/k3repro/k3repro/pkg/evidence"
)

type container struct {
	Name          text   `json:"name"`
	Image         string `json:"image"`
	Command       []text `json:"command"`
	Args          []text `json:"args"`
	RestartPolicy string `json:"restartPolicy"`
	Env           []struct {
		Name  text `json:"name"`
		Value text `json:"value"`
	} `json:"env"`
	Ports []struct {
		HostPort text `json:"hostPort"`
		HostIP   text `json:"hostIP"`
		Protocol text `json:"protocol"`
	} `json:"ports"`
}

type containerStatus struct {
	Name     text `json:"name"`
	Ready    bool `json:"ready"`
	Started  bool `json:"started"`
	Restarts int  `json:"restartCount"`
	State    struct {
		Waiting struct {
			Reason  string `json:"reason"`
			Message text   `json:"message"`
		} `json:"waiting"`
		Running *struct {
			Since timestamp `json:"startedAt"`
		} `json:"running"`
		Terminated *termination `json:"terminated"`
	} `json:"state"`
}

type termination struct {
	Reason   string `json:"reason"`
	Signal   int    `json:"signal"`
	ExitCode int    `json:"exitCode"`
}

func (t termination) String() string {
	switch {
	case t.Reason != "":
		return t.Reason
	case t.Signal != 0:
		return fmt.Sprintf("Signal:%d", t.Signal)
	}
	return fmt.Sprintf("ExitCode:%d", t.ExitCode)
}

type pod struct {
	header
	Spec struct {
		NodeName       text        `json:"nodeName"`
		HostNetwork    bool        `json:"hostNetwork"`
		InitContainers []container `json:"initContainers"`
		Containers     []container `json:"containers"`
	} `json:"spec"`
	Status struct {
		Phase      string      `json:"phase"`
		Reason     string      `json:"reason"`
		Conditions []condition `json:"conditions"`
		PodIP      string      `json:"podIP"`
		PodIPs     []struct {
			IP string `json:"ip"`
		} `json:"podIPs"`
		InitContainers []containerStatus `json:"initContainerStatuses"`
		Containers     []containerStatus `json:"containerStatuses"`
	} `json:"status"`
}

func (p pod) addTo(ev *evidence.Evidence, source evidence.Source, _ string) {
	ips := []string{p.Status.PodIP}
	for _, ip := range p.Status.PodIPs {
		ips = append(ips, ip.IP)
	}
	out := evidence.Pod{
		Source:        source,
		Namespace:     string(p.Metadata.Namespace),
		Name:          string(p.Metadata.Name),
		UID:           string(p.Metadata.UID),
		Node:          string(p.Spec.NodeName),
		Owner:         p.owner(),
		Created:       p.Metadata.Created.Time,
		Ready:         p.hasCondition("Ready"),
		HostNetwork:   p.Spec.HostNetwork,
		IPs:           Addresses(ips...),
		HostPorts:     p.hostPorts(),
		ManagementURL: p.managementURL(),
	}
	out.Status, out.Restarts = p.columns()
	for _, c := range slices.Concat(p.Status.InitContainers, p.Status.Containers) {
		out.Message = cmp.Or(out.Message, string(c.State.Waiting.Message))
		if running := c.State.Running; running != nil && running.Since.After(out.RunningSince) {
			out.RunningSince = running.Since.Time
		}
	}
	ev.Pods = append(ev.Pods, out)
	p.addControlPlane(ev, source)
}

func (p pod) hasCondition(conditionType string) bool {
	return slices.ContainsFunc(p.Status.Conditions, func(c condition) bool { return c.Type == conditionType && c.is("True") })
}

// hostPorts leaves out init containers, whose ports the kubelet does not map, and the ports that have an IPv6 hostIP.
func (p pod) hostPorts() (ports []evidence.Port) {
	for _, c := range p.Spec.Containers {
		for _, port := range c.Ports {
			number, _ := strconv.Atoi(string(port.HostPort)) // Other text gives 0.
			if number > 0 && !p.Spec.HostNetwork && !strings.Contains(string(port.HostIP), ":") {
				ports = append(ports, evidence.Port{Number: number, Protocol: cmp.Or(protocols[port.Protocol], "tcp")})
			}
		}
	}
	return ports
}

var protocols = map[text]string{"UDP": "udp", "SCTP": "sctp"}

// managementURL leaves out the parts of a URL that can hold a credential.
func (p pod) managementURL() string {
	for _, c := range p.Spec.Containers {
		for _, variable := range c.Env {
			if variable.Name != "CATTLE_SERVER" {
				continue
			}
			if parsed, err := url.Parse(string(variable.Value)); err == nil && parsed.Opaque == "" {
				return (&url.URL{Scheme: parsed.Scheme, Host: parsed.Host, Path: parsed.Path}).String()
			}
		}
	}
	return ""
}
