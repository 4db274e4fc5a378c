package cluster

import (
	"fmt"
	"regexp"
)

// statusRefusedSetting is the status with which the offline launcher refuses a setting that it does not know. k3s never uses it.
const statusRefusedSetting = 78

// unknownKey matches k3s's message for an unknown key in config.yaml. A server skips the key, and an agent exits.
var unknownKey = regexp.MustCompile(`Unknown flag -*(\S+) found in config\.yaml|flag provided but not defined: -*([\w-]+)`)

// unsupportedSetting matches the offline launcher's message for a key, a flag or a value that it lacks.
var unsupportedSetting = regexp.MustCompile(`the offline launcher (?:does not know the (?:key|flag)|has .*?, not) [\\"]*([\w-]+)`)

// LauncherLacksError means that the offline launcher refused a configuration which k3s might accept.
type LauncherLacksError struct{ death *DeathError }

func (e LauncherLacksError) Error() string {
	return fmt.Sprintf("the image of %s cannot run this configuration; its log ends:%s", e.death.Node.Name, e.death.tail)
}

// Setting returns the key, flag or value that the launcher named, or "".
func (e LauncherLacksError) Setting() string {
	if match := unsupportedSetting.FindStringSubmatch(e.death.tail); match != nil {
		return match[1]
	}
	return ""
}

// refusedSettings returns a MachineError if a node was given a setting that its image does not know,
// since the cluster is then not the one that the file describes.
func refusedSettings(nodes ...*Machine) error {
	for _, m := range nodes {
		// If a step's unknown key makes k3s exit, it would also exit in production. That is judged, and is no error of the lab.
		exitsAfterAStep := m.bootLogSize > 0 && m.Log.process().deaths > 0
		if key := m.Log.process().unknownKey; key != "" && m.Role != SideHost && !exitsAfterAStep {
			return machineError("k3s on %s does not know the config key %q", m.Name, key)
		}
		if death := m.Death(); death != nil && death.Status == statusRefusedSetting {
			return MachineError{LauncherLacksError{death}}
		}
	}
	return nil
}
