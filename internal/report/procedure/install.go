package procedure

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

const installNote = "Fill in the words in capitals, and give the machine the config.yaml of its peers."

func (l *lab) addAgent(added scenario.AddAgent) result.Step {
	name := scenario.Target(added.Name)
	l.add(name, agent)
	var config string
	for _, key := range slices.Sorted(maps.Keys(added.Config)) {
		config += writeDropIn(key, key, added.Config[key])
	}
	if config != "" {
		config = makeDropIns + config
	}
	return result.Step{
		Summary: fmt.Sprintf("Join the agent %s%s.", name, atVersion(added.Version)),
		Actions: l.onEach(scenario.Targets{name}, always(config+install(added.Version, agent))),
		Notes:   []string{installNote},
	}
}

func (l *lab) replace(replaced scenario.ReplaceNode) result.Step {
	node := scenario.Targets{replaced.Node}
	l.setStopped(node, false)
	return result.Step{
		Summary: fmt.Sprintf("Replace the machine of %s, under the same name%s.", replaced.Node, atVersion(replaced.Version)),
		Actions: slices.Concat(
			l.onEach(node, always("systemctl poweroff")),
			withKubectl("kubectl delete node "+shellescape.Quote(string(replaced.Node))),
			l.onEach(node, func(r role) string { return install(replaced.Version, r) }),
		),
		Notes: []string{
			"The last command runs on the new machine. All that the old one held is lost, and the lab did not drain it.",
			installNote,
		},
	}
}

// upgrade replaces the binary, since k3s's installer would also rewrite the unit and drop its flags.
func (l *lab) upgrade(upgrade scenario.Upgrade) result.Step {
	url := "https://github.com/k3s-io/k3s/releases/download/" + strings.ReplaceAll(release(upgrade.Version), "+", "%2B") + "/k3s"
	download := "curl -fLo /usr/local/bin/k3s.new " + shellescape.Quote(url) +
		"\nchmod +x /usr/local/bin/k3s.new\nmv /usr/local/bin/k3s.new /usr/local/bin/k3s\n"
	step := result.Step{
		Summary: fmt.Sprintf("Upgrade %s to %s.", inTurn(upgrade.Node), upgrade.Version),
		Actions: l.onEach(upgrade.Node, func(r role) string { return download + restartScript(r) }),
		Notes:   []string{"On arm64 the file to download is k3s-arm64."},
	}
	if strings.Contains(url, anyPatch) {
		step.Notes = append(step.Notes, "Put the release that you want in place of "+anyPatch+".")
	}
	return step
}

func install(version scenario.Version, r role) string {
	command := "curl -sfL https://get.k3s.io | INSTALL_K3S_VERSION=" + shellescape.Quote(release(version)) +
		" K3S_URL=https://SERVER-ADDRESS:6443 K3S_TOKEN_FILE=TOKEN-FILE sh -s - "
	if r == server {
		return command + "server"
	}
	return command + "agent"
}

const anyPatch = "PATCH"

// release is k3s's name for a version. The operator fills in what the version leaves open.
func release(version scenario.Version) string {
	if version == "" {
		return "THE-SERVERS-VERSION"
	}
	name := "v" + strings.Replace(strings.TrimPrefix(string(version), "v"), "-k3s", "+k3s", 1)
	if strings.Count(name, ".") == 1 {
		name += "." + anyPatch
	}
	if !strings.Contains(name, "+") {
		name += "+k3s1"
	}
	return name
}

func atVersion(version scenario.Version) string {
	if version == "" {
		return ""
	}
	return " at version " + string(version)
}
