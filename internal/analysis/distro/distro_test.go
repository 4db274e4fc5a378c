package distro_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/k3repro/k3repro/internal/analysis/distro"
	"github.com/k3repro/k3repro/pkg/evidence"
)

func cluster(name, version string) *evidence.Evidence {
	return &evidence.Evidence{Nodes: []evidence.Node{{Name: name, KubeletVersion: version}, {Name: "cp", Server: true}}}
}

func TestEachDistributionGetsItsOwnCommands(t *testing.T) {
	for _, c := range []struct {
		ev      *evidence.Evidence
		name    distro.Name
		assumed bool
		restart string
	}{
		{cluster("w", "v1.31.5+k3s1"), distro.K3s, false, "sudo systemctl restart k3s-agent  # on w"},
		{cluster("w", "v1.31.5+rke2r1"), distro.RKE2, false, "sudo systemctl restart rke2-agent  # on w"},
		{cluster("k3d-w", "v1.31.5+k3s1"), distro.K3d, false, "docker restart k3d-w"},
		{cluster("w", "v1.31.5"), distro.Kubeadm, true, "sudo systemctl restart kubelet  # on w"},
		{cluster("w", ""), distro.K3s, true, "sudo systemctl restart k3s-agent  # on w"},
	} {
		d := distro.Of(c.ev)
		restart := d.Service("restart", c.ev.Nodes[0].Name)
		assert.Equal(t, c.name, d.Name)
		assert.Equal(t, []string{c.restart}, restart)
		assert.Equal(t, c.assumed, d.Caveat(restart) != "", c.name)
		assert.Empty(t, d.Caveat([]string{"kubectl get nodes"}), "a command that fits any cluster needs no caveat")
	}
}

func TestTheJournalNamesTheDistributionUnlessTheNodesDo(t *testing.T) {
	journal := []evidence.Input{{Programs: []string{"systemd", "rke2"}}}
	assert.Equal(t, distro.RKE2, distro.Of(&evidence.Evidence{Inputs: journal}).Name)

	ev := cluster("w", "v1.31.5+k3s1")
	ev.Inputs = journal
	assert.Equal(t, distro.K3s, distro.Of(ev).Name)
}
