package shell

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheFilesThatMayLieBesideAScript(t *testing.T) {
	for text, want := range map[string]string{
		`"$(dirname "$0")/harden"; here=${BASH_SOURCE%/*}; . "$here/lib.sh"`: "harden lib.sh",
		`./harden; bash ../lib.sh; iptables-restore <rules.v4`:               "harden ../lib.sh rules.v4",
		`kubectl apply --filename=policy.yaml -f manifests/; cp *.nft /etc`:  "policy.yaml manifests *.nft",
		`systemctl restart k3s; cp /etc/a.conf .; ls ..; echo "see undo.sh"`: "",
		`dir=/etc/rancher/k3s; cat "$dir/config.yaml"`:                       "",
		`cd /etc/rancher/k3s; cat config.yaml`:                               "",
		`iptables-save >rules.v4; iptables-restore <rules.v4`:                "",
		`[ -f .env ] && . ./site.conf; cd /etc; cat a.conf`:                  ".env site.conf",
		`f="$(dirname "$0")/rules/$(hostname).nft"`:                          "rules/*.nft",
		`find /var -name '*.yaml'; sudo systemctl enable fw.service`:         "",
		`echo "usage: $0"; cat "$K3S_DIR/config.yaml" "$name.yaml"`:          "",
	} {
		assert.Equal(t, want, strings.Join(RelativeFiles(text), " "), text)
	}
}

func TestTheUnitsThatAScriptActsOn(t *testing.T) {
	parsed, err := Parse(`sudo systemctl -q disable --now a b.timer 2>/dev/null; systemctl is-active c; systemctl stop "$d"; docker stop e`)
	require.NoError(t, err)
	assert.Equal(t, []string{"a", "b.timer"}, parsed.Units())
}
