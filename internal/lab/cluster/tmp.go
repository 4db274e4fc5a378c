package cluster

import (
	"context"

	"golang.org/x/sync/errgroup"
)

// keptInTmp lists the entries of /tmp that a reboot keeps.
const keptInTmp = "/var/tmp/k3repro-kept-in-tmp"

// clearTmp runs at each boot.
const clearTmp = `#!/bin/sh
[ -s ` + keptInTmp + ` ] || exit 0
ls -A /tmp | grep -vxFf ` + keptInTmp + ` | while IFS= read -r name; do rm -rf "/tmp/$name"; done
`

// ClearTmpFromNowOn makes each later reboot delete what is added to /tmp after this call, as Debian and Ubuntu would.
// What is there already stays, because it belongs to the scenario.
func (c *Cluster) ClearTmpFromNowOn(ctx context.Context) error {
	c.clearsTmp.Store(true)
	var nodes errgroup.Group
	for _, m := range c.LiveNodes() {
		nodes.Go(func() error { return c.listTmp(ctx, m) })
	}
	return nodes.Wait()
}

// listTmp writes keptInTmp, once for each node. A node that is off or new gets it when it starts.
func (c *Cluster) listTmp(ctx context.Context, m *Machine) error {
	if !c.clearsTmp.Load() || m.Role == SideHost || !m.Up() || m.hasListedTmp.Swap(true) {
		return nil
	}
	_, err := m.Exec(ctx, nil, Script(`mkdir -p /tmp /var/tmp; ls -a /tmp >"$1"`, keptInTmp)...)
	return err
}
