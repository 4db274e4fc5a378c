package node

import (
	"context"
	"fmt"
	"os"

	"github.com/k3repro/k3repro/offline/internal/layout"
	"github.com/k3repro/k3repro/offline/internal/process"
)

const (
	containerdRoot   = layout.AgentDir + "/containerd"
	containerdConfig = layout.AgentDir + "/etc/containerd/config.toml"
)

// restrict_oom_score_adj lets pods start where the host withholds CAP_SYS_RESOURCE.
const containerdTemplate = `version = 2
root = %q
state = %q
disabled_plugins = [
  "io.containerd.internal.v1.opt",
  "io.containerd.snapshotter.v1.aufs",
  "io.containerd.snapshotter.v1.btrfs",
  "io.containerd.snapshotter.v1.devmapper",
  "io.containerd.snapshotter.v1.zfs",
]

[grpc]
address = %q

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = %q
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
enable_unprivileged_ports = true
enable_unprivileged_icmp = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = %q
conf_dir = %q
`

// The flannel plugin in the image predates CNI 1.0.0.
const cniConfList = `{
  "name": "cbr0",
  "cniVersion": "0.3.1",
  "plugins": [
    {"type": "flannel", "delegate": {"hairpinMode": true, "forceAddress": true, "isDefaultGateway": true}},
    {"type": "portmap", "capabilities": {"portMappings": true}}
  ]
}
`

// startContainerd writes the CNI config first, as k3s does, so a node turns Ready whether or not flannel runs.
func startContainerd(ctx context.Context, group *process.Group, pauseImage string) error {
	if err := os.MkdirAll(containerdRoot, 0o711); err != nil {
		return err
	}
	err := layout.WritePrivate(map[string][]byte{
		layout.CNIConfDir + "/10-flannel.conflist": []byte(cniConfList),
		containerdConfig: fmt.Appendf(nil, containerdTemplate,
			containerdRoot, layout.ContainerdState, layout.ContainerdSocket, pauseImage, layout.CNIBinDir, layout.CNIConfDir),
	})
	if err != nil {
		return err
	}
	group.Start(process.Component{
		Program: "containerd", Args: []string{"--config", containerdConfig},
		LogFile: containerdRoot + "/containerd.log", Stateful: true,
	})
	return process.WaitForSocket(ctx, layout.ContainerdSocket)
}
