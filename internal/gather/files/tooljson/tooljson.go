// Package tooljson turns the JSON of ip, journalctl and version commands into the lines that they usually print, so
// that one parser reads both.
package tooljson

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// Starts are the first bytes of such JSON, without white space.
var Starts = []string{`{"ifindex"`, `{"dst"`, `{"info"`, `{"major"`, `{"clientVersion"`}

type version struct {
	GitVersion string
}

type device struct {
	Index     int    `json:"ifindex"`
	Name      string `json:"ifname"`
	Flags     []string
	MTU       int
	Master    string
	OperState string
	LinkType  string `json:"link_type"`
	MAC       string `json:"address"`
	LinkInfo  struct {
		Kind string `json:"info_kind"`
		Data struct {
			ID    json.Number
			Local string
			Link  string
			Port  json.Number
		} `json:"info_data"`
	}
	Addresses []struct {
		Family string
		Local  string
		Bits   int `json:"prefixlen"`
		Scope  string
	} `json:"addr_info"`
}

// route is a route or, if it has a state, a neighbour.
type route struct {
	Type        string
	Destination string `json:"dst"`
	Gateway     string
	Device      string `json:"dev"`
	Table       string
	Protocol    string
	Scope       string
	Source      string `json:"prefsrc"`
	Metric      json.Number
	MAC         string `json:"lladdr"`
	State       []string
}

// Lines returns the text form of an object, or nil if the object is of no known tool.
func Lines(object []byte) []string {
	var known struct {
		device
		route
		// The API's /version is bare, and a support bundle has it under info.
		version
		JournalMessage json.RawMessage `json:"MESSAGE"`
		JournalTime    string          `json:"__REALTIME_TIMESTAMP"`
		Info           version
		Server         version `json:"serverVersion"`
	}
	if json.Unmarshal(object, &known) != nil {
		return nil
	}
	switch server := cmp.Or(known.GitVersion, known.Info.GitVersion, known.Server.GitVersion); {
	case known.JournalMessage != nil && known.JournalTime != "":
		return []string{string(object)}
	case server != "":
		return []string{"Server Version: " + server}
	case known.Index > 0 && known.Name != "":
		return known.lines()
	case known.Destination != "" && known.Name == "":
		return []string{known.line(known.Flags)}
	}
	return nil
}

func (d device) lines() []string {
	lines := []string{fmt.Sprintf("%d: %s: <%s> mtu %d%s",
		d.Index, d.Name, strings.Join(d.Flags, ","), d.MTU, options("master", d.Master, "state", d.OperState))}
	if d.MAC != "" {
		lines = append(lines, fmt.Sprintf("    link/%s %s", d.LinkType, d.MAC))
	}
	if tunnel := d.LinkInfo.Data; d.LinkInfo.Kind == "vxlan" {
		lines = append(lines, "    vxlan"+
			options("id", tunnel.ID.String(), "local", tunnel.Local, "dev", tunnel.Link, "dstport", tunnel.Port.String()))
	}
	for _, a := range d.Addresses {
		lines = append(lines, fmt.Sprintf("    %s %s/%d%s", a.Family, a.Local, a.Bits, options("scope", a.Scope)))
	}
	return lines
}

func (r route) line(flags []string) string {
	line := r.Type + " " + r.Destination + options("via", r.Gateway, "dev", r.Device, "table", r.Table, "proto", r.Protocol,
		"scope", r.Scope, "src", r.Source, "metric", r.Metric.String(), "lladdr", r.MAC)
	return strings.TrimSpace(line + " " + strings.Join(append(flags, r.State...), " "))
}

// options prints each name that has a value.
func options(namesAndValues ...string) string {
	var printed strings.Builder
	for pair := range slices.Chunk(namesAndValues, 2) {
		if pair[1] != "" {
			printed.WriteString(" " + strings.Join(pair, " "))
		}
	}
	return printed.String()
}
