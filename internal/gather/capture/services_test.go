package capture_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/internal/gather/capture"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// withUnits gives the node a systemctl for which the units of each list are active, or enabled.
func (n node) withUnits(active, enabled string) {
	n.program("systemctl", `case $1 in
list-units) echo 'k3s.service loaded active running'; echo 'rke2-agent.service loaded inactive dead' ;;
is-active) case ' `+active+` ' in *" ${2%.service} "*) echo active ;; *) echo inactive; exit 3 ;; esac ;;
is-enabled) case ' `+enabled+` ' in *" ${2%.service} "*) echo enabled ;; *) echo disabled; exit 1 ;; esac ;;
cat) cat `+n.root+`/units/$2 ;;
esac`)
}

func pairs(values []evidence.HostValue) (texts []string) {
	for _, value := range values {
		texts = append(texts, value.Name+" "+value.Value)
	}
	return texts
}

func TestTheUnitsArgumentsAreReadAndMasked(t *testing.T) {
	n := newNode(t)
	n.withUnits("k3s", "k3s")
	n.write("/k3s.env", "K3S_TOKEN='SECRET-env'\nK3S_URL='https://192.0.2.1:6443'\nAWS_KEY=SECRET-other\n")
	n.write("/units/k3s.service", `[Service]
EnvironmentFile=-/nowhere
EnvironmentFile=-`+n.root+`/%N.env
Environment="K3S_AGENT_TOKEN=SECRET one" K3S_NODE_NAME=w1
ExecStartPre=/bin/login SECRET-before
ExecStart=/usr/local/bin/k3s server --node-name replaced
# a drop-in
ExecStart=
ExecStart=/usr/local/bin/k3s \
    server \
	'--cluster-cidr' \
	'10.50.0.0/16' \
	'--cluster-init' \
	'--token' \
	'--secret-with-dashes' \
	'-t' 'SECRET --with-a-space' "--kubelet-arg=max-pods=250" --kubelet-arg --password=SECRET-inner \
	'--datastore-endpoint=postgres://SECRET-database' \
	'--disable-network-policy' \

`)
	output := n.run(capture.Script())
	for _, secret := range []string{"SECRET", "with-dashes", "with-a-space"} {
		assert.NotContains(t, string(output), secret)
	}
	units := read(t, output).Hosts[0].Units
	require.Len(t, units, 1)
	assert.Equal(t, "k3s", units[0].Name)
	assert.Equal(t, []string{
		"cluster-cidr 10.50.0.0/16", "cluster-init true", "token ********", "token ********", "kubelet-arg max-pods=250",
		"kubelet-arg password=********", "datastore-endpoint ********", "disable-network-policy true",
	}, pairs(units[0].Args))
	assert.Equal(t, []string{"K3S_TOKEN ********", "K3S_URL https://192.0.2.1:6443", "K3S_AGENT_TOKEN ********", "K3S_NODE_NAME w1"},
		pairs(units[0].Env))
}

func TestManagersThatAreOnAreReadWithTheirFiles(t *testing.T) {
	n := newNode(t)
	n.withUnits("ufw nftables fail2ban", "ufw netfilter-persistent")
	const tuple = "### tuple ### allow tcp 22 0.0.0.0/0 any 0.0.0.0/0 in"
	for path, content := range map[string]string{
		"/etc/ufw/ufw.conf":             "# SECRET-comment\nENABLED=yes\n",
		"/etc/ufw/user.rules":           tuple + " comment=534543524554\n\n-A ufw-user-input -p tcp --dport 22 -j ACCEPT\n",
		"/etc/ufw/after.init":           "curl SECRET-hook\n",
		"/etc/firewalld/firewalld.conf": "DefaultZone=public\n",
		"/etc/nftables.conf":            "flush ruleset\ninclude \"nftables.d/*.nft\"\n",
		"/etc/nftables.d/a.nft":         "\ttcp dport 22 accept comment \"password=SECRET-rule\"\n",
		"/etc/iptables/rules.v4":        strings.Repeat("-A INPUT -j ACCEPT\n", 5001),
		"/etc/fail2ban/jail.local":      "[sshd]\nenabled = true\ncftoken = SECRET-jail\nbanaction = cloud[key=SECRET-action]\n",
	} {
		n.write(path, content)
	}
	output := n.run(capture.Script())
	assert.NotContains(t, string(output), "SECRET")

	host := read(t, output).Hosts[0]
	var states []string
	for _, m := range host.Managers {
		states = append(states, fmt.Sprint(m.Name, " ", m.Active, m.Enabled))
	}
	require.Equal(t, []string{"ufw true true", "nftables true false", "netfilter-persistent false true", "fail2ban true false"}, states)
	ufw := host.Manager(evidence.UFW)
	assert.Equal(t, []string{tuple, "-A ufw-user-input -p tcp --dport 22 -j ACCEPT"}, ufw.Files[1].Lines)
	assert.Equal(t, []string{n.root + "/etc/ufw/after.init"}, ufw.Hooks)
	assert.Equal(t, []string{"\ttcp dport 22 accept comment \"password=********\""}, host.Manager(evidence.NFTablesService).Files[1].Lines)
	assert.True(t, host.Manager(evidence.NetfilterPersistent).Files[0].Partial)
	assert.Equal(t, []string{"[sshd]", "enabled = true"}, host.Manager(evidence.Fail2ban).Files[0].Lines)
}

func TestUFWThatIsOffIsNoManagerThoughItsUnitIsActive(t *testing.T) {
	n := newNode(t)
	n.withUnits("ufw", "ufw")
	n.write("/etc/ufw/ufw.conf", "ENABLED=no\n")
	host := read(t, n.run(capture.Script())).Hosts[0]
	assert.Empty(t, host.Managers)
	assert.Contains(t, host.Captured, evidence.CaptureManagers)
}
