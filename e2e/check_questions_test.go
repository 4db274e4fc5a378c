package e2e

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/internal/lab/images"
)

// shopScript makes a client on agent-0, and on agent-1 one pod that works and others that it cannot reach.
const shopScript = `kubectl create namespace shop
until kubectl -n shop get serviceaccount default; do sleep 1; done
pod() {
  kubectl -n shop run $1 --image %s --labels app=$1 --command \
    --overrides "{\"spec\": {\"nodeName\": \"$2\", \"terminationGracePeriodSeconds\": 0}}" -- $3
}
service() { kubectl -n shop expose pod $2 --name $1 --port 80 --target-port $3 --selector app=${4:-$2}; }
pod client agent-0 "sleep 9999"
pod web agent-1 "httpd -f -p 9000"
pod guarded agent-1 "httpd -f -p 9000"
pod local agent-1 "httpd -f -p 127.0.0.1:9000"
service web web 9000
service typo web 9000 wbe
service wrong-port web 9001
service guarded guarded 9000
service local local 9000
echo '{"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "only-admins"}, "spec": {
  "podSelector": {"matchLabels": {"app": "guarded"}}, "ingress": [{"from": [{"podSelector": {"matchLabels": {"app": "admin"}}}]}]}}' |
  kubectl -n shop apply -f -
kubectl -n shop wait --for=condition=Ready pod --all --timeout=120s`

func (c checked) questionsAreAnswered(t *testing.T) {
	onlyInTestAll(t)
	t.Run("from", c.followsAConnection)
	t.Run("against", c.findsARegression)
	t.Run("for", c.findsLossAndOutages)
}

func (c checked) ask(flags ...string) *process {
	return c.start(c.command(append([]string{"check", "--yes", "--kubeconfig", c.kubeconfig, "--as", checker}, flags...)...))
}

func (c checked) keepsTrying(t *testing.T, duration string) *process {
	p := c.ask("--for", duration)
	require.Eventually(t, func() bool { return strings.Contains(p.stderr.String(), "Trying for") }, 2*time.Minute, 100*time.Millisecond)
	return p
}

func expectAnswer(t *testing.T, p *process, status int, patterns ...string) {
	t.Helper()
	assert.Equal(t, status, p.wait().status, p.stderr.String())
	t.Log("\n" + p.stdout.String())
	for _, pattern := range patterns {
		assert.Regexp(t, pattern, p.stdout.String())
	}
}

func (c checked) followsAConnection(t *testing.T) {
	c.plant(t, change{"server-0", fmt.Sprintf(shopScript, images.ProbeRef), "kubectl delete namespace shop --wait=false"})
	const versions = "kubectl -n shop get pods -o jsonpath='{.items[*].spec}{.items[*].status.containerStatuses}'"
	before := c.on(t, "server-0", versions)
	to := func(target string) *process { return c.ask("--hosts", "--from", "shop/client", "--to", target) }

	works, typo, wrongPort := to("web:80"), to("typo.shop:80"), to("wrong-port:80")
	expectAnswer(t, works, 0, `^shop/client reaches web:80`, `ok +name +web.shop.svc.cluster.local resolves to`)
	expectAnswer(t, typo, 1, `^.* cannot reach .*the selector app=wbe of Service shop/typo matches no pod`)
	expectAnswer(t, wrongPort, 1, `^.* cannot reach .*sends to port 9001, but pod shop/web listens on 9000`)

	guarded, local, nameless := to("guarded:80"), to("local:80"), to("nothing.shop.svc.cluster.local.:80")
	expectAnswer(t, guarded, 1, `^.* cannot reach .*NetworkPolicy shop/only-admins`, `ok +listener`, `ok +route`)
	assert.NotRegexp(t, `FAIL +firewall`, guarded.stdout.String())
	expectAnswer(t, local, 1, `^.* cannot reach .*pod shop/local listens only on 127.0.0.1:9000`)
	expectAnswer(t, nameless, 1, `^.* cannot reach .*no Service has the name nothing`)

	expectAnswer(t, c.ask("--from", "shop/client", "--to", "web:80"), 3, `^It is not known whether`)
	c.plant(t, firewallRule("agent-1", "mangle", "FORWARD -p tcp --dport 9000 -j DROP"))
	expectAnswer(t, to("web:80"), 1, `^.* cannot reach .*agent-1 drops it in chain FORWARD of the mangle table`, `--dport 9000 -j DROP`)
	assert.Equal(t, before, c.on(t, "server-0", versions), "the user's pods are as they were")
}

func (c checked) findsARegression(t *testing.T) {
	before := filepath.Join(t.ArtifactDir(), "before.json")
	expectAnswer(t, c.ask("--hosts", "--save", before), 0)
	same := c.ask("--hosts", "--against", before)
	expectAnswer(t, same, 0, `^No regression`)
	assert.NotContains(t, same.stdout.String(), "Changed on the nodes")

	c.plant(t, firewallRule("agent-1", "raw", "PREROUTING -i cni0 -p tcp --dport 10250 -j DROP"))
	expectAnswer(t, c.ask("--hosts", "--against", before), 1,
		`^\d+ regressions? since`, `kubelet \(port\), agent-1 to .*: it passed, and now fails`, `agent-1, firewall: \+ raw: .*--dport 10250 -j DROP`)
}

func (c checked) findsLossAndOutages(t *testing.T) {
	t.Run("a tenth is lost, until an interrupt", func(t *testing.T) {
		p := c.keepsTrying(t, "1h")
		c.plant(t, firewallRule("agent-0", "raw", "PREROUTING -i flannel.1 -m statistic --mode random --probability 0.1 -j DROP"))
		// Each connection sends several packets, and only a lost first one counts.
		require.EventuallyWithT(t, func(collect *assert.CollectT) {
			counter, _, _ := strings.Cut(strings.TrimSpace(c.try("agent-0", "iptables -t raw -nvxL PREROUTING | grep statistic").stdout.String()), " ")
			dropped, _ := strconv.Atoi(counter)
			assert.Greater(collect, dropped, 80)
		}, 2*time.Minute, 3*time.Second)
		p.signal(syscall.SIGINT)
		expectAnswer(t, p, 130, `^In .* pairs lost connections, .*agent-0`, `agent-1 to server-0 +0.0%`)
		assert.Empty(t, c.checkPods(t))
	})
	t.Run("an outage every 30 s", func(t *testing.T) {
		const rule = "PREROUTING -i flannel.1 -j DROP"
		p := c.keepsTrying(t, "45s")
		c.on(t, "agent-1", "for wait in 4 25; do /bin/sleep $wait; iptables -w -t raw -I "+rule+"; /bin/sleep 5; iptables -w -t raw -D "+rule+"; done")
		expectAnswer(t, p, 1, `^In 45s, 4 of 9 pairs lost connections, all to or from node agent-1`, `agent-0 to agent-1 +[0-9.]+% +[4-7](\.5)?s +.*XXX`)
	})
}
