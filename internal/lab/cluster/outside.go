package cluster

import (
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"strings"

	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/wait"

	"github.com/k3repro/k3repro/pkg/scenario"
)

// The host that stands for all that lies beyond the cluster has this name, and answers GET /health on this port.
const (
	OutsideName = "outside.example.test"
	OutsidePort = 8080
)

// outsideCorefile answers for OutsideName and denies every other name with a dot in a zone, so that no query waits
// for a route out. The rest goes to Docker's resolver, which knows the side hosts.
const outsideCorefile = `. {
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

// OutsideAddress is that of the nodes' name server, which is also CoreDNS's upstream and the target of egress.
func (c *Cluster) OutsideAddress() netip.Addr {
	address := c.subnet.Addr().As4()
	address[3] = 254
	return netip.AddrFrom4(address)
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

	// The underscore keeps it apart from a machine that a file calls the same.
	request := c.hostRequest(&Machine{Name: scenario.Outside, Container: c.networkName() + "_outside", Address: c.OutsideAddress()}, image)
	request.NetworkAliases = nil
	request.Cmd = []string{"-conf", "/Corefile"}
	request.ExposedPorts = []string{fmt.Sprintf("127.0.0.1::%d/tcp", OutsidePort)}
	request.Files = []testcontainers.ContainerFile{{Reader: strings.NewReader(corefile), ContainerFilePath: "/Corefile", FileMode: 0o644}}
	outside, err := c.createHost(ctx, request)
	if err != nil {
		return err
	}
	if err := outside.Start(ctx); err != nil {
		return machineError("cannot start the outside host: %w", err)
	}
	if err := wait.ForLog("CoreDNS-").WithStartupTimeout(comebackLimit).WaitUntilReady(ctx, outside); err != nil {
		return machineError("the outside host does not serve names: %w", err)
	}
	return nil
}

// resolverScript runs at each boot, in place of k3d's rewriting of Docker's DNS rules, which a flush of iptables would undo.
// Docker mounts a fresh resolv.conf and hosts file at each boot. The file beneath each keeps a change, as a host's does.
func (c *Cluster) resolverScript() []byte {
	return fmt.Appendf(nil, `#!/bin/sh
umount /etc/resolv.conf && [ -s /etc/resolv.conf ] || echo 'nameserver %s' >/etc/resolv.conf
hosts=$(cat /etc/hosts)
umount /etc/hosts && [ -s /etc/hosts ] || echo "$hosts" >/etc/hosts
`, c.OutsideAddress())
}
