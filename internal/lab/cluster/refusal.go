package cluster

import "regexp"

// refusedSetting is the status with which the offline launcher refuses a setting that it does not know. k3s never uses it.
const refusedSetting = 78

// unknownKey is what k3s says of a key in config.yaml that it does not know: a server skips it, and an agent exits.
var unknownKey = regexp.MustCompile(`Unknown flag -*(\S+) found in config\.yaml|flag provided but not defined: -*([\w-]+)`)

// refusedSettings returns a MachineError if a node was given a setting that its image does not know,
// since the cluster is then not the one that the file describes.
func refusedSettings(nodes ...*Machine) error {
	for _, m := range nodes {
		// A k3s that a later step has made exit over a flag would exit on production too, so that is a result.
		exitsAfterAStep := m.bootLogSize > 0 && m.Log.process().deaths > 0
		if key := m.Log.process().unknownKey; key != "" && m.Role != Host && !exitsAfterAStep {
			return machineError("k3s on %s does not know the config key %q", m.Name, key)
		}
		if death := m.Death(); death != nil && death.Status == refusedSetting {
			return machineError("the image of %s cannot run this configuration; its log ends:%s", m.Name, death.tail)
		}
	}
	return nil
}
