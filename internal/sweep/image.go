package sweep

import (
	"regexp"
	"slices"
)

// DefaultImage is the busybox of k3s's airgap set.
const DefaultImage = "rancher/mirrored-library-busybox:1.37.0"

// knownBusybox is k3s's under any tag and registry, or the one on a cluster that k3repro has kept.
var knownBusybox = regexp.MustCompile(`(^|/)(rancher/mirrored-library-busybox|k3repro/probe):[^@]+$`)

// heldBusybox gives the image that most nodes hold, since a cluster with no registry has only its own release's.
func (s *Sweep) heldBusybox() string {
	best, holders := "", map[string]int{}
	for _, object := range s.registered {
		for _, image := range object.Status.Images {
			if i := slices.IndexFunc(image.Names, knownBusybox.MatchString); i >= 0 {
				if holders[image.Names[i]]++; holders[image.Names[i]] > holders[best] {
					best = image.Names[i]
				}
			}
		}
	}
	return best
}
