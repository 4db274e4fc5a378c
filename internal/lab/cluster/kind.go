package cluster

import (
	"context"
	_ "embed"
	"sync"

	k3dclient "github.com/k3d-io/k3d/v5/pkg/client"
	"github.com/k3d-io/k3d/v5/pkg/runtimes"
	k3d "github.com/k3d-io/k3d/v5/pkg/types"
	"github.com/k3d-io/k3d/v5/pkg/types/fixes"

	"github.com/k3repro/k3repro/pkg/scenario"
)

// nodeKind is how a plain node and a host node are made and entered.
type nodeKind interface {
	image(ctx context.Context, options Options, version scenario.Version) (string, error)
	// create makes the container, and returns the files that it needs to boot k3s with these variables.
	create(ctx context.Context, node *k3d.Node, variables []string) (files map[string][]byte, err error)
	// packaged gives the path at which to lay a file that k3s would bring or fetch by itself, such as an image.
	packaged(path string) string
	// enter gives the command line that runs a command in the node.
	enter(command []string) []string
}

func kindOf(kind scenario.NodeKind) nodeKind {
	if kind == scenario.HostNode {
		return hostNode{}
	}
	return plainNode{}
}

//go:embed supervisor.sh
var supervisor []byte

// k3dFixes fills k3d's unlocked cache once, before nodes are made in parallel.
var k3dFixes = sync.OnceValue(func() map[fixes.K3DFixEnv]bool {
	enabled, _ := fixes.GetFixes(runtimes.Docker)
	return enabled
})

// k3dEnvironment guards the variable by which k3d is told to leave Docker's init out. It has no other way.
var k3dEnvironment sync.RWMutex

// plainNode is the k3s image as k3d runs it, under supervisor.sh.
type plainNode struct{}

func (plainNode) image(ctx context.Context, options Options, version scenario.Version) (string, error) {
	return options.Images.Node(ctx, version, options.ExactVersions)
}

func (plainNode) create(ctx context.Context, node *k3d.Node, variables []string) (map[string][]byte, error) {
	files := map[string][]byte{"/bin/k3d-entrypoint.sh": supervisor}
	if k3dFixes()[fixes.EnvFixCgroupV2] {
		files["/bin/k3d-entrypoint-cgroupv2.sh"] = fixes.CgroupV2Entrypoint
	}
	if k3dFixes()[fixes.EnvFixMounts] {
		files["/bin/k3d-entrypoint-mounts.sh"] = fixes.MountsEntrypoint
	}
	node.Env = variables
	k3dEnvironment.RLock()
	defer k3dEnvironment.RUnlock()
	return files, k3dclient.NodeCreate(ctx, runtimes.Docker, node, k3d.NodeCreateOpts{})
}

func (plainNode) packaged(path string) string { return path }

func (plainNode) enter(command []string) []string { return command }

// HasSystemd reports whether a machine is a host node, and so can run all the commands of a runbook.
func (m *Machine) HasSystemd() bool { return m.kind == hostNode{} }
