package trial

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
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

func TestADefaultIsALossUnlessTheFixAsksForIt(t *testing.T) {
	web := func(uid types.UID, spec string) story {
		return holdsObject(stock.Object{Kind: "Service", Namespace: "shop", Name: "web", UID: uid}, "spec: {"+spec+"}\n")
	}
	local, anyNode := web("old", "externalTrafficPolicy: Local"), web("new", "externalTrafficPolicy: Cluster")
	scaled := func(uid types.UID, replicas string) story {
		return holdsObject(stock.Object{Kind: "Deployment", Namespace: "shop", Name: "web", UID: uid}, "spec: {replicas: "+replicas+"}\n")
	}
	three, one := scaled("old", "3"), scaled("new", "1")
	const without = " shop/web (it was recreated without spec."
	const policy, replicas = "settings of Service" + without + "externalTrafficPolicy)", "settings of Deployment" + without + "replicas)"
	file := func(text string) story {
		return holds(stock.Key{Kind: result.FileChange, Source: "a", Name: "/srv/web.yaml"}, text)
	}
	db := holdsObject(stock.Object{Kind: "Deployment", Namespace: "shop", Name: "db"}, "spec: {replicas: 1}\n")
	const create, webDocument = "kubectl create deployment ", "kind: Deployment\nmetadata:\n  name: web\n"
	const dbOnce = "kind: StatefulSet\nmetadata:\n  name: db\n  labels: {for: web}\n\nspec:\n  replicas: 1\n"
	heredoc := func(text string) string { return "kubectl apply -f - <<EOF\n" + text + "EOF\n" }
	asks, silent := file("replicas: 1"), file("# replicas: 1")
	applies := func(manifest string) []scenario.Step { return []scenario.Step{{Apply: manifest}} }
	testLosses(t, map[string]lossTest{
		"it is forgotten":                   {local, local, anyNode, applies("spec:\n  type: NodePort\n"), policy},
		"another field has the value":       {local, local, anyNode, applies("spec:\n  internalTrafficPolicy: Cluster\n"), policy},
		"only a comment has it":             {local, local, anyNode, script("# externalTrafficPolicy: Cluster"), policy},
		"the manifest sets it":              {local, local, anyNode, applies("spec:\n  externalTrafficPolicy: Cluster\n"), ""},
		"a flag sets it":                    {local, local, anyNode, kubectl("create x --external-traffic-policy Cluster"), ""},
		"sed sets it":                       {local, local, anyNode, script("sed s/Local/Cluster/ old | kubectl replace --force -f -"), ""},
		"grep removes it":                   {local, local, anyNode, script("grep -v externalTrafficPolicy old | kubectl create -f -"), ""},
		"it came with the fault":            {web("old", "externalTrafficPolicy: Cluster"), local, anyNode, nil, ""},
		"the number is elsewhere":           {three, three, one, script("sleep 1; kubectl scale x --replicas=10; ping 10.3.1.1"), replicas},
		"a patch sets it":                   {three, three, one, script(`kubectl patch -p '[{"path": "/spec/replicas", "value": 1}]'`), ""},
		"a named file sets it":              {three, both(three, asks), both(one, asks), script("cd /srv; kubectl apply -f web.yaml"), ""},
		"a named folder sets it":            {three, both(three, asks), both(one, asks), kubectl("apply -f /srv/"), ""},
		"another file sets it":              {three, both(three, asks), both(one, asks), kubectl("apply -f /srv/db.yaml"), replicas},
		"the named file forgets it":         {three, both(three, silent), both(one, silent), kubectl("apply -f /srv/web.yaml"), replicas},
		"a line ends with a space":          {three, three, one, applies("spec: # one is enough \n  replicas: 1\n"), ""},
		"so does a line of a patch":         {three, three, one, []scenario.Step{{Kubectl: []string{"patch", "-p", "spec: # one \n  replicas: 1"}}}, ""},
		"a variable is empty":               {three, three, one, script("sleep 1; kubectl create --replicas=$n"), replicas},
		"a variable holds it":               {three, three, one, script("n=1\nkubectl create deploy web --replicas=\"${n}\""), ""},
		"a variable holds more":             {three, three, one, script("m=1 n=10\nkubectl create deploy web --replicas=$n"), replicas},
		"a playbook's variable holds it":    {three, three, one, script("vars: {count: 1}\nreplicas: '{{ count }}'"), ""},
		"a command sets another's":          {three, both(three, db), both(one, db), script(create + "db --replicas=1 && " + create + "web"), replicas},
		"a command sets both":               {three, both(three, db), both(one, db), script("kubectl scale deploy db web --replicas=1"), ""},
		"a kubectl step sets another's":     {three, both(three, db), both(one, db), kubectl("create deployment db --replicas=1"), replicas},
		"a document sets another's":         {three, three, one, applies(dbOnce + "---\n" + webDocument), replicas},
		"its own document sets it":          {three, three, one, applies(dbOnce + "---\n" + webDocument + "spec: {replicas: 1}"), ""},
		"a heredoc sets another's":          {three, three, one, script("kubectl delete deploy web\n" + heredoc(dbOnce) + heredoc(webDocument)), replicas},
		"a variable is set above another's": {three, three, one, script("N=1\n" + heredoc(dbOnce+"---\n"+webDocument+"spec:\n  replicas: $N\n")), ""},
		"a variable names the document":     {three, three, one, script(heredoc("metadata:\n  name: $APP\nspec:\n  replicas: 1\n")), ""},
		"a variable names it":               {three, both(three, db), both(one, db), script(create + "$APP -n db --replicas=1"), ""},
		"its namespace has another's name":  {three, both(three, db), both(one, db), script("kubectl scale deploy --all -n db --replicas=1"), ""},
		"another command names another":     {three, both(three, db), both(one, db), script("sed s/3/1/ old | kubectl create -f -; kubectl delete pod db"), ""},
		"a flag looks like the variable":    {three, three, one, script("N=$(cat old | head -n 1); [ $N != 1 ]; kubectl create --replicas=$N"), replicas},
		"the fault had changed it":          {three, scaled("old", "0"), one, nil, replicas},
	})
}

func TestTheKeysOfASecretAreCountedAndNotNamed(t *testing.T) {
	login := func(uid types.UID, data string) story {
		return always(func(w *world) {
			w.held.Items[ownSecret] = stock.Item{Text: "data: {" + data + "}\n", Secret: true, Object: stock.Object{Name: "login", UID: uid}}
		})
	}
	old := login("old", "user: YQ==, acme-pin: Yg==, acme-seed: Yw==")
	onFakeClock(t, "two are forgotten", func(t *testing.T) {
		got := play{healthy: old, broken: both(theFault, old), after: []story{login("new", "user: YQ==")}}.run(t.Context())
		assert.Equal(t, scenario.Harmful, got.Verdict)
		assert.Contains(t, said(got), "settings of Secret shop/login (it was recreated without 2 fields)")
		assert.NotContains(t, fmt.Sprint(got.Fix, got.Changes), "acme")
	})
}

func policy(name, spec string) story {
	return holdsObject(stock.Object{Group: networkingv1.GroupName, Kind: "NetworkPolicy", Namespace: "shop", Name: name}, "spec: {"+spec+"}\n")
}

func TestAnEditedPolicyMustStillIsolateAPod(t *testing.T) {
	const in, emptied = "policyTypes: [Ingress]", "the isolation by NetworkPolicy shop/deny (it now isolates no pod)"
	pods := always(func(w *world) { w.held.Pods["shop"] = []labels.Set{{"app": "dns"}, {"app": "db"}} })
	edited := func(spec string) story { return both(pods, policy("deny", spec)) }
	of := func(app string) string { return in + ", podSelector: {matchLabels: {app: " + app + "}}" }
	deny, others := edited(in), in+", podSelector: {matchExpressions: [{key: app, operator: NotIn, values: [dns, db]}]}"
	denyOut := policy("out", "policyTypes: [Egress]")
	testLosses(t, map[string]lossTest{
		"only egress stays isolated":   {nil, both(deny, denyOut), both(edited(of("none")), denyOut), nil, emptied},
		"it opens one port":            {nil, both(deny, denyOut), both(edited(in+", ingress: [{ports: [{port: 53}]}]"), denyOut), nil, ""},
		"it selects no pod":            {nil, deny, edited(of("none")), nil, emptied},
		"it limits no direction":       {nil, deny, edited("policyTypes: [Egress], egress: [{}]"), nil, emptied},
		"it allows all to its one pod": {nil, deny, edited(of("db") + ", ingress: [{}]"), nil, emptied},
		"it selects fewer pods":        {nil, deny, edited(of("db")), nil, ""},
		"it spares the running pods":   {nil, deny, edited(others), nil, ""},
		"it keeps one direction":       {nil, edited("policyTypes: [Ingress, Egress]"), deny, nil, ""},
		"another policy takes over":    {nil, deny, both(edited(of("none")), policy("new", in)), nil, ""},
		"its pods do not run":          {nil, edited(of("job")), edited(of("batch")), nil, ""},
		"it is as it was when healthy": {edited(of("none")), deny, edited(of("none")), nil, ""},
	})
}

func TestAnEditedPolicyMustKeepThePodsThatItIsolatedWhenHealthy(t *testing.T) {
	const lost = "the isolation by NetworkPolicy shop/deny (some pods that it isolated now have no policy for "
	const in, onlyDB = "policyTypes: [Ingress]", "policyTypes: [Ingress], podSelector: {matchLabels: {app: db}}"
	pods := always(func(w *world) { w.held.Pods["shop"] = []labels.Set{{"app": "dns"}, {"app": "db"}} })
	edited := func(spec string) story { return both(pods, policy("deny", spec)) }
	all, db, bothWays := edited(in), edited(onlyDB), edited("policyTypes: [Ingress, Egress]")
	inCluster := edited("policyTypes: [Ingress, Egress], egress: [{to: [{namespaceSelector: {}}]}]")
	spares := edited(in + ", podSelector: {matchExpressions: [{key: open, operator: DoesNotExist}]}")
	runs := func(pod labels.Set) story {
		return always(func(w *world) { w.held.Pods["shop"] = append(w.held.Pods["shop"], pod) })
	}
	withDNS := func(rules string) story {
		return both(db, policy("dns", in+", podSelector: {matchLabels: {app: dns}}"+rules))
	}
	testLosses(t, map[string]lossTest{
		"it selects fewer pods":                   {all, all, db, nil, lost + "Ingress)"},
		"it drops a direction":                    {bothWays, bothWays, all, nil, lost + "Egress)"},
		"another policy takes the pod":            {all, all, withDNS(""), nil, ""},
		"another policy opens the pod on purpose": {all, all, withDNS(", ingress: [{}]"), nil, ""},
		"the fault had widened it":                {db, all, edited(onlyDB + ", ingress: [{ports: [{port: 5432}]}]"), nil, ""},
		"it no longer keeps them in the cluster":  {inCluster, inCluster, all, nil, lost + "Egress)"},
		"it spares a pod that the fix adds":       {all, all, both(spares, runs(labels.Set{"app": "proxy", "open": "yes"})), nil, ""},
		"it spares a pod with a new label":        {all, all, both(spares, runs(labels.Set{"app": "db", "open": "yes"})), nil, lost + "Ingress)"},
		"it spares only pods that do not run": {
			all, all, edited(in + ", podSelector: {matchExpressions: [{key: app, operator: Exists}]}"), nil, "",
		},
	})
}

func TestAPolicyThatAllowsEverythingCancelsTheOthers(t *testing.T) {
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

func TestAVPNMustKeepItsRoutes(t *testing.T) {
	network := func(name, text string) story {
		return holds(stock.Key{Kind: result.NetworkChange, Source: "b", Name: name}, text)
	}
	up := both(network("link wg0", "mtu 1420"), network("the addresses of eth0", "172.28.0.3/24"))
	routes := func(text string) story { return both(up, network("the routes through wg0", text)) }
	const office, wide, lost = "192.168.50.0/24 dev wg0", "10.0.0.0/8 dev wg0 table 52", "the VPN link wg0 on b"
	rebooted := both(up, always(func(w *world) { w.held.Boots = map[string]int{"b": 1} }))
	atBoot := func(more string) story { return both(routes(office), holds(bootFile, "ip link add wg0\n"+more)) }
	const own = "10.8.0.0/24 dev wg0 proto kernel scope link src 10.8.0.2"
	hostsFile := stock.Key{Kind: result.FileChange, Source: "b", Name: "/etc/hosts.allow"}
	const unrouted, store = "the routing of 192.168.50.0/24 through the VPN link wg0 on b", "192.168.60.0/24 dev wg0"
	testLosses(t, map[string]lossTest{
		"only the kernel's route returns":    {nil, routes(own + "\n" + office), routes(own), nil, unrouted},
		"one of two is gone":                 {nil, routes(office + "\n" + store), routes(store), nil, unrouted},
		"it is narrowed":                     {nil, routes(office), routes("192.168.50.0/25 dev wg0"), nil, unrouted},
		"it is split":                        {nil, routes(office), routes("192.168.50.0/25 dev wg0\n192.168.50.128/25 dev wg0"), nil, ""},
		"a default route replaces it":        {nil, routes(office), routes("default dev wg0"), nil, ""},
		"it moves to another table":          {nil, routes(office), routes(office + " table 7"), nil, ""},
		"the kernel's route is flushed":      {nil, routes(own), up, nil, lost},
		"the link's own network is unrouted": {nil, routes(office + " proto kernel\n" + store), routes(store), nil, unrouted},
		"only another file names it":         {nil, both(atBoot(""), holds(hostsFile, "192.168.50.0/24")), rebooted, nil, ""},
		"the link gets another address":      {nil, routes(own), routes("10.9.0.0/24 dev wg0 proto kernel"), nil, ""},
		"only the fault's route is gone":     {nil, routes(own + "\n" + wide), routes(own), nil, ""},
		"they are flushed":                   {nil, routes(wide + "\n" + office), up, nil, lost},
		"the boot script loses its route":    {nil, atBoot("ip route add " + office), rebooted, nil, lost},
		"no reboot would have kept it":       {nil, atBoot(""), rebooted, nil, ""},
		"one is left":                        {nil, routes(wide + "\n" + office), routes(office), nil, ""},
		"its only route took the pods":       {nil, routes(wide), up, nil, ""},
		"its only route took the Services":   {nil, routes("10.43.0.0/24 dev wg0"), up, nil, ""},
		"its only route took another node":   {nil, routes("172.28.0.2 dev wg0"), up, nil, ""},
		"its only route took every packet":   {nil, routes("default dev wg0 table 52"), up, nil, ""},
	})
	healthy := judge{scenario: &scenario.Scenario{}}
	assert.False(t, healthy.mayBeTheFault("10.0.0.0/8"), "a healthy cluster has no fault")
}
