package steps

import (
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/k3repro/k3repro/pkg/scenario"
)

const installNote = "Fill in the words in capitals, and give the machine the config.yaml of its peers."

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
