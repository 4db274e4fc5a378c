package cluster

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/pkg/stdcopy"
	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/wait"

	"github.com/k3repro/k3repro/pkg/scenario"
)

// The outside host represents everything outside the cluster. It has this name, and answers GET /health on this port.
const (
	OutsideName = "outside.example.test"
	OutsidePort = 8080
)

// outsideCorefile resolves OutsideName. In the denied zone it refuses every other name that has a dot, so that no query waits
// for an unreachable server. Other queries go to Docker's resolver, which knows the side hosts.
const outsideCorefile = `. {
    log . "answered {rcode} for {name}"
    health :%[1]d
    template IN A {
        match %[2]s
        answer "{{.Name}} 30 IN A %[3]s"
        fallthrough
    }
    template ANY ANY {
        match %[2]s
        rcode NOERROR
        fallthrough
    }
    template ANY ANY %[4]s {
        match [.]. ^[.]$
        rcode NXDOMAIN
        fallthrough
    }
    forward . /etc/resolv.conf
}
`

// OutsideAddress returns the address of the outside host. It is the nodes' name server, CoreDNS's upstream, and the target of
// the egress check.
func (c *Cluster) OutsideAddress() netip.Addr { return c.addressEndingIn(254) }

// outsideContainer has an underscore, which avoids a clash with a machine of the same name in a scenario.
func (c *Cluster) outsideContainer() string { return c.networkName() + "_outside" }

var failedLookup = regexp.MustCompile(`(?m)answered (?:NXDOMAIN|SERVFAIL) for ([\w.-]+\.([a-z]+))\.$`)

// UnresolvedNames returns the names that the outside host has failed to resolve so far, except for those in the lab's own
// domains.
func (c *Cluster) UnresolvedNames(ctx context.Context) (map[string]bool, error) {
	output, err := c.options.Engine.Docker.ContainerLogs(ctx, c.outsideContainer(), container.LogsOptions{ShowStdout: true})
	if err != nil {
		return nil, machineError("cannot read the log of the outside host: %w", err)
	}
	defer output.Close()
	var log strings.Builder
	_, err = stdcopy.StdCopy(&log, io.Discard, output)
	names := map[string]bool{}
	for _, match := range failedLookup.FindAllStringSubmatch(log.String(), -1) {
		if !slices.Contains([]string{"test", "local", "svc"}, match[2]) {
			names[match[1]] = true
		}
	}
	return names, err
}

func (c *Cluster) startOutside(ctx context.Context) error {
	image, err := c.options.Images.CoreDNS(ctx)
	if err != nil {
		return MachineError{err}
	}
	c.noteImage("coredns", image)
	deniedZone := "."
	if len(c.options.Spec.Addons) > 0 {
		deniedZone = "test." // Add-ons pull their images.
	}
	corefile := fmt.Sprintf(outsideCorefile, OutsidePort, "^"+regexp.QuoteMeta(OutsideName+".")+"$", c.OutsideAddress(), deniedZone)

	m := &Machine{Name: scenario.Outside, Container: c.outsideContainer(), Address: c.OutsideAddress()}
	request := c.sideHostRequest(m, image)
	request.NetworkAliases = nil
	request.Cmd = []string{"-conf", "/Corefile"}
	request.ExposedPorts = []string{fmt.Sprintf("127.0.0.1::%d/tcp", OutsidePort)}
	request.Files = []testcontainers.ContainerFile{{Reader: strings.NewReader(corefile), ContainerFilePath: "/Corefile", FileMode: 0o644}}
	outside, err := c.createSideHost(ctx, request)
	if err != nil {
		return err
	}
	if err := outside.Start(ctx); err != nil {
		return machineError("cannot start the outside host: %w", err)
	}
	if err := wait.ForLog("CoreDNS-").WithStartupTimeout(restartLimit).WaitUntilReady(ctx, outside); err != nil {
		return machineError("the DNS server on the outside host did not start: %w", err)
	}
	return nil
}

// resolverScript runs at each boot. It replaces k3d's rewriting of Docker's DNS rules, which a flush of iptables would undo. It
// also unmounts the resolv.conf and hosts files that Docker mounts at each boot, so that a change to them survives a reboot.
func (c *Cluster) resolverScript() []byte {
	return fmt.Appendf(nil, `#!/bin/sh
umount /etc/resolv.conf && [ -s /etc/resolv.conf ] || echo 'nameserver %s' >/etc/resolv.conf
hosts=$(cat /etc/hosts)
umount /etc/hosts && [ -s /etc/hosts ] || echo "$hosts" >/etc/hosts
`, c.OutsideAddress())
}
