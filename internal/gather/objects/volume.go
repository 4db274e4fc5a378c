package objects

import (
	"slices"
	"strings"

	"github.com/k3repro/k3repro/pkg/evidence"
)

type requirement struct {
	Key      string `json:"key"`
	Operator string `json:"operator"`
	Values   []text `json:"values"`
}

// namesHost accepts the keys of local volumes, local-path, and CSI drivers for
// local disks such as topology.topolvm.io/node and openebs.io/nodename.
func (r requirement) namesHost() bool {
	name := r.Key[strings.LastIndex(r.Key, "/")+1:]
	return r.Operator == "In" && slices.Contains([]string{"hostname", "node", "nodename", "nodeid", "metadata.name"}, name)
}

type volume struct {
	header
	Spec struct {
		NodeAffinity struct {
			Required struct {
				Terms []struct {
					Labels []requirement `json:"matchExpressions"`
					Fields []requirement `json:"matchFields"`
				} `json:"nodeSelectorTerms"`
			} `json:"required"`
		} `json:"nodeAffinity"`
	} `json:"spec"`
}

func (v volume) addTo(ev *evidence.Evidence, _ evidence.Source, _ string) {
	for _, term := range v.Spec.NodeAffinity.Required.Terms {
		for _, r := range slices.Concat(term.Labels, term.Fields) {
			if !r.namesHost() {
				continue
			}
			for _, host := range r.Values {
				local := evidence.LocalVolume{Name: string(v.Metadata.Name), Hostname: string(host)}
				ev.LocalVolumes = append(ev.LocalVolumes, local)
				for i := range ev.Nodes {
					link(&ev.Nodes[i], local)
				}
			}
		}
	}
}

// LinkVolumes lists ev's local volumes on their nodes. Add does so itself; this
// is for nodes that came another way, such as a table or a merge.
func LinkVolumes(ev *evidence.Evidence) {
	for _, local := range ev.LocalVolumes {
		for i := range ev.Nodes {
			link(&ev.Nodes[i], local)
		}
	}
}

func link(node *evidence.Node, local evidence.LocalVolume) {
	onNode := local.Hostname == node.Name || node.Hostname != "" && local.Hostname == node.Hostname
	if onNode && !slices.Contains(node.LocalVolumes, local.Name) {
		node.LocalVolumes = append(node.LocalVolumes, local.Name)
	}
}
