package trial

import (
	"testing"

	"github.com/stretchr/testify/assert"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k3repro/k3repro/internal/lab/stock"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

type lossTest struct {
	healthy, broken, after story
	steps                  []scenario.Step
	// lost is in the reason. If it is empty, the fix must be fixed.
	lost string
}

func testLosses(t *testing.T, tests map[string]lossTest) {
	t.Helper()
	for name, test := range tests {
		p := play{healthy: test.healthy, broken: both(theFault, test.broken), after: []story{test.after}, fix: scenario.Fix{Steps: test.steps}}
		onFakeClock(t, name, func(t *testing.T) {
			got := p.run(t.Context())
			if test.lost == "" {
				assert.Equal(t, scenario.Fixed, got.Verdict, got.Reasons)
				return
			}
			assert.Equal(t, scenario.Harmful, got.Verdict)
			assert.Contains(t, said(got), "it destroyed "+test.lost)
			assert.Contains(t, said(got), "waive: [state]")

			p.fix.Waive = []evidence.SweepCheck{scenario.WaiveState}
			assert.Contains(t, said(p.run(t.Context())), "warns: On purpose, the fix destroys "+test.lost)
		})
	}
}

func holdsObject(object stock.Object, text string) story {
	key := stock.Key{Kind: result.ObjectChange, Source: stock.API, Name: object.Kind + " " + object.Namespace + "/" + object.Name}
	return always(func(w *world) { w.held.Items[key] = stock.Item{Text: text, Object: object} })
}

func TestARecreatedObjectMustKeepItsSettings(t *testing.T) {
	agent := func(uid types.UID, spec string) story {
		return holdsObject(stock.Object{Kind: "Deployment", Namespace: "shop", Name: "agent", UID: uid}, "spec: {"+spec+"}\n")
	}
	const selector, twoLimits = "nodeSelector: {disk: ssd}", "containers: [{name: a, limits: {cpu: 1}}, {name: b, limits: {cpu: 1}}]"
	pinned, limited := agent("old", selector), agent("old", twoLimits)
	const without = "settings of Deployment shop/agent (it was recreated without "
	flags, rolling := agent("old", "args: [--port=80, --tls]"), agent("old", "strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1}}")
	typed := agent("old", "type: ClusterIP, selector: {app: a}")
	restarted := agent("old", "annotations: {kubectl.kubernetes.io/restartedAt: now}, strategy: {}")
	testLosses(t, map[string]lossTest{
		"a selector is forgotten": {
			pinned, pinned, agent("new", "replicas: 1"), kubectl("delete deployment agent"),
			without + "spec.nodeSelector)",
		},
		"one container's limits are forgotten": {
			limited, limited, agent("new", "containers: [{name: b, limits: {cpu: 1}}, {name: a}]"), script("kubectl create -f - <<E\nlimits:\nE"),
			without + "spec.containers.a.limits)",
		},
		"a step only reads it": {
			pinned, pinned, agent("new", "replicas: 1"), script("S=$(kubectl get deploy -o jsonpath='{.spec.nodeSelector}') # del(nodeSelector)"),
			without + "spec.nodeSelector)",
		},
		"an argument is forgotten": {flags, flags, agent("new", "args: [--tls]"), nil, without + "spec.args[0])"},
		"an argument changes":      {flags, flags, agent("new", "args: [--port=81, --tls]"), nil, ""},
		"grep removes an argument": {flags, flags, agent("new", "args: [--tls]"), script("kubectl get x | grep -v -e --port | kubectl replace"), ""},
		"jq removes it":            {pinned, pinned, agent("new", "replicas: 1"), script("jq 'del(.spec.nodeSelector)'"), ""},
		"jq removes one of two": {
			limited, limited, agent("new", "containers: [{name: b, limits: {cpu: 1}}, {name: a}]"), script("jq 'del(.[0].limits.cpu)'"), "",
		},
		"sed removes its only entry":      {pinned, pinned, agent("new", "replicas: 1"), script("sed -e '/disk/d' old | kubectl create -f -"), ""},
		"sed edits another file":          {pinned, pinned, agent("new", "replicas: 1"), script("sed -i 's/disk: a/disk: b/' x"), without},
		"a new type excuses nothing else": {typed, typed, agent("new", "type: NodePort"), nil, without + "spec.selector)"},
		"its type changes":                {rolling, rolling, agent("new", "strategy: {type: Recreate}"), nil, ""},
		"a value changes":                 {pinned, pinned, agent("new", "nodeSelector: {disk: hdd}"), nil, ""},
		"it came with the fault":          {agent("old", "replicas: 1"), pinned, agent("new", "replicas: 1"), nil, ""},
		"the object is only edited":       {pinned, pinned, agent("old", "replicas: 1"), nil, ""},
		"it set nothing":                  {restarted, restarted, agent("new", "replicas: 1"), nil, ""},
	})
}

func TestAPolicyThatAllowsEverythingCancelsTheOthers(t *testing.T) {
	policy := func(name, spec string) story {
		return holdsObject(stock.Object{Group: networkingv1.GroupName, Kind: "NetworkPolicy", Namespace: "shop", Name: name}, "spec: {"+spec+"}\n")
	}
	const in, out, isolation = "policyTypes: [Ingress]", "policyTypes: [Egress]", "the isolation by NetworkPolicy shop/deny ("
	deny, denyOut := policy("deny", in), policy("deny", out)
	denyDB := policy("deny", in+", podSelector: {matchExpressions: [{key: app, operator: In, values: [db]}]}")
	with := func(old story, spec string) story { return both(old, policy("allow", spec)) }
	open := with(deny, in+", ingress: [{}]")
	testLosses(t, map[string]lossTest{
		"every namespace":              {nil, deny, with(deny, in+", ingress: [{from: [{namespaceSelector: {}}]}]"), nil, isolation + "allow"},
		"every address":                {nil, denyOut, with(denyOut, out+", egress: [{to: [{ipBlock: {cidr: 0.0.0.0/0}}]}]"), nil, isolation + "allow"},
		"the same pods":                {nil, denyDB, with(denyDB, in+", podSelector: {matchLabels: {app: db}}, ingress: [{}]"), nil, isolation},
		"the policy itself":            {nil, deny, policy("deny", in+", ingress: [{}]"), nil, isolation + "deny"},
		"it is as it was when healthy": {open, deny, open, nil, ""},
		"one port":                     {nil, deny, with(deny, in+", ingress: [{ports: [{port: 53}]}]"), nil, ""},
		"one of its pods":              {nil, deny, with(deny, in+", podSelector: {matchLabels: {app: dns}}, ingress: [{}]"), nil, ""},
		"its own namespace":            {nil, deny, with(deny, in+", ingress: [{from: [{podSelector: {}}]}]"), nil, ""},
		"the other direction":          {nil, deny, with(deny, out+", egress: [{}]"), nil, ""},
		"it was already cancelled":     {nil, open, both(open, policy("more", in+", ingress: [{}]")), nil, ""},
	})
	onFakeClock(t, "a policy that is deleted by name gets a warning", func(t *testing.T) {
		got := play{healthy: deny, broken: both(theFault, deny), after: []story{works}, fix: scenario.Fix{Steps: kubectl("delete netpol deny")}}.run(t.Context())
		assert.Equal(t, scenario.Fixed, got.Verdict)
		assert.Contains(t, said(got), "warns: The fix changes access through NetworkPolicy shop/deny.")
	})
}

func TestAVPNMustStayUp(t *testing.T) {
	link := stock.Key{Kind: result.NetworkChange, Source: "b", Name: "link wg0"}
	up, down, atBoot := holds(link, "mtu 1420"), holds(link, "mtu 1420, down"), holds(bootFile, "ip link add wg0 type wireguard")
	address := holds(stock.Key{Kind: result.NetworkChange, Source: "b", Name: "the addresses of wg0"}, "10.8.0.2/24")
	rebooted := always(func(w *world) { w.held.Boots = map[string]int{"b": 1} })
	const lost = "the VPN link wg0 on b"
	testLosses(t, map[string]lossTest{
		"it is deleted":                {nil, both(up, address), works, nil, lost},
		"it is set down":               {nil, up, down, nil, lost},
		"it loses its address":         {nil, both(up, address), up, nil, lost},
		"its boot script is gone":      {nil, both(up, atBoot), rebooted, nil, lost},
		"its MTU changes":              {nil, up, holds(link, "mtu 1380"), nil, ""},
		"it was down":                  {nil, down, works, nil, ""},
		"no reboot would have kept it": {nil, up, rebooted, nil, ""},
	})
}
