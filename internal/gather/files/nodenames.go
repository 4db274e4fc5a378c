package files

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/gather/merge"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// placeByName assigns to a node the evidence from files and folders that are named after it. It runs last, since any input
// may hold the Nodes.
func placeByName(ev *evidence.Evidence) {
	names := nodeNames(ev.Nodes)
	placed := map[string]string{}
	ev.Inputs = slices.Clone(ev.Inputs)
	for i := range ev.Inputs {
		if input := &ev.Inputs[i]; input.Node == "" && input.Pod.Name == "" && len(names) > 0 {
			if input.Node = nodeInPath(input.Name, names); input.Node != "" {
				placed[input.Name] = input.Node
			}
		}
	}
	if len(placed) == 0 {
		return
	}
	ev.Settings, ev.Versions = slices.Clone(ev.Settings), slices.Clone(ev.Versions)
	for i := range ev.Sightings {
		if s := &ev.Sightings[i]; s.Pod.Name == "" {
			s.Node = cmp.Or(s.Node, placed[s.Quote.Source.Name])
		}
	}
	for i := range ev.Settings {
		if s := &ev.Settings[i]; s.Origin == evidence.FromK3sConfig {
			s.Node = cmp.Or(s.Node, placed[s.Source.Name])
		}
	}
	for i := range ev.Versions {
		if v := &ev.Versions[i]; v.Component != evidence.APIServer {
			v.Node = cmp.Or(v.Node, placed[v.Source.Name])
		}
	}
	for i := range ev.Hosts {
		if host := &ev.Hosts[i]; host.Node == "" && placed[host.Input] != "" {
			host.Node, host.Input = placed[host.Input], ""
		}
	}
	// Merge the Hosts that now have the same node.
	hosts := merge.New()
	hosts.Add(&evidence.Evidence{Hosts: ev.Hosts})
	ev.Hosts = hosts.Evidence().Hosts
}

// nodeNames maps each node's name to itself. It also maps the name's first label to it, unless another node shares that
// label.
func nodeNames(nodes []evidence.Node) map[string]string {
	names, labels := map[string]string{}, map[string]int{}
	for _, node := range nodes {
		label, _, _ := strings.Cut(node.Name, ".")
		labels[label]++
	}
	for _, node := range nodes {
		if label, _, _ := strings.Cut(node.Name, "."); labels[label] == 1 && strings.Trim(label, "0123456789") != "" {
			names[label] = node.Name
		}
		names[node.Name] = node.Name
	}
	delete(names, "")
	return names
}

// nodeInPath returns the node whose name is in a file's name, or else the node that the file's folder is named after.
func nodeInPath(path string, names map[string]string) string {
	parts := strings.FieldsFunc(strings.ToLower(filepath.ToSlash(path)), func(r rune) bool { return r == '/' || r == ':' })
	if len(parts) == 0 {
		return ""
	}
	if node := nodeInName(parts[len(parts)-1], names); node != "" || len(parts) == 1 {
		return node
	}
	folder := parts[len(parts)-2]
	for _, suffix := range []string{".gz", ".tar", ".tgz", ".zip"} {
		folder = strings.TrimSuffix(folder, suffix)
	}
	return names[folder]
}

// nodeInName finds the longest node name between separators. It returns "" if the file names two nodes.
func nodeInName(file string, names map[string]string) string {
	isBoundary := func(i int) bool { return i < 0 || i >= len(file) || strings.IndexByte("._- ", file[i]) >= 0 }
	// In worker-2.log, "worker" is the start of another name.
	isNumbered := func(end int) bool { return end+1 < len(file) && file[end] == '-' && isShortNumber(file[end+1:]) }
	found := ""
	for start := 0; start < len(file); start++ {
		for end := len(file); end > start && isBoundary(start-1); end-- {
			node := names[file[start:end]]
			if node == "" || !isBoundary(end) || isNumbered(end) {
				continue
			}
			if found != "" && found != node {
				return ""
			}
			found, start = node, end
		}
	}
	return found
}

// isShortNumber reports whether text starts with a number that is too short to be a date.
func isShortNumber(text string) bool {
	digits := len(text) - len(strings.TrimLeft(text, "0123456789"))
	return digits > 0 && digits < 4
}
