package netpol

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
)

const web, db, monitor = "10.42.0.2", "10.42.0.3", "10.42.1.2"

func shop(t *testing.T, spec string) *ruleset {
	t.Helper()
	pod := func(namespace, name, node, address string) *corev1.Pod {
		return &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"app": name}},
			Spec:       corev1.PodSpec{NodeName: node}, Status: corev1.PodStatus{PodIP: address},
		}
	}
	c := cluster{pods: []*corev1.Pod{pod("shop", "web", "here", web), pod("shop", "db", "here", db), pod("ops", "web", "there", monitor)}}
	c.pods[1].Spec.Containers = []corev1.Container{{Ports: []corev1.ContainerPort{{Name: "sql", ContainerPort: 5432, Protocol: "TCP"}}}}
	for _, name := range []string{"shop", "ops"} {
		c.namespaces = append(c.namespaces, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"team": name}}})
	}
	if spec != "" {
		c.policies = []*networkingv1.NetworkPolicy{{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "p"}}}
		require.NoError(t, yaml.UnmarshalStrict([]byte(spec), &c.policies[0].Spec))
	}
	return render(c, "here", netip.MustParsePrefix("10.43.0.0/16"))
}

// syn is the first packet of a forwarded TCP connection.
type syn struct {
	from, to string
	port     int
}

func (r *ruleset) holds(set, address string) (holds bool) {
	longest := -1
	for _, member := range r.sets[set] {
		text, excepted := strings.CutSuffix(member, " nomatch")
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			prefix = netip.MustParsePrefix(text + "/32")
		}
		if prefix.Contains(netip.MustParseAddr(address)) && prefix.Bits() > longest {
			longest, holds = prefix.Bits(), !excepted
		}
	}
	return holds
}

func (r *ruleset) matches(words []string, p syn, matched bool) bool {
	for i, word := range words[:len(words)-1] {
		value := words[i+1]
		low, high, _ := strings.Cut(value+":"+value, ":")
		first, _ := strconv.Atoi(low)
		last, _ := strconv.Atoi(strings.Split(high, ":")[0])
		switch {
		case word == "-s" && value != p.from, word == "-d" && value != p.to, word == "-p" && value != "tcp",
			word == "--ctstate", word == "--src-type", word == "--dport" && (p.port < first || p.port > last),
			word == "--mark" && matched == (words[i-1] == "!"),
			word == "--match-set" && !r.holds(value, map[string]string{"src": p.from, "dst": p.to}[words[i+2]]):
			return false
		}
	}
	return true
}

func (r *ruleset) rejects(chain string, p syn, matched *bool) bool {
	for _, rule := range r.rules {
		words := strings.Fields(rule)
		if words[1] != chain || !r.matches(words, p, *matched) {
			continue
		}
		switch target := words[slices.Index(words, "-j")+1]; {
		case target == "MARK":
			*matched = words[len(words)-1] == matchedMark
		case target == "RETURN":
			return false
		case target == "REJECT", r.rejects(target, p, matched):
			return true
		}
	}
	return false
}

func TestPoliciesPassOnlyWhatTheyAllow(t *testing.T) {
	const onDB = "podSelector: {matchLabels: {app: db}}, policyTypes: [Ingress], ingress: "
	const onWeb = "podSelector: {matchLabels: {app: web}}, policyTypes: [Egress], egress: "
	for spec, passes := range map[string]map[syn]bool{
		"policyTypes: [Ingress, Egress]": {{web, db, 80}: false, {web, "192.0.2.1", 80}: false, {monitor, web, 80}: false},
		onDB + "[]":                      {{web, db, 80}: false, {db, web, 80}: true},
		onDB + "[{}]":                    {{"192.0.2.1", db, 80}: true},

		onDB + "[{from: [{podSelector: {matchLabels: {app: web}}}]}]":                        {{web, db, 80}: true, {monitor, db, 80}: false},
		onDB + "[{from: [{namespaceSelector: {matchLabels: {team: ops}}}]}]":                 {{web, db, 80}: false, {monitor, db, 80}: true},
		onDB + "[{from: [{namespaceSelector: {}, podSelector: {matchLabels: {app: db}}}]}]":  {{web, db, 80}: false},
		onDB + "[{from: [{namespaceSelector: {}}, {podSelector: {matchLabels: {app: x}}}]}]": {{web, db, 80}: true, {"192.0.2.1", db, 80}: false},

		onDB + "[{ports: [{protocol: TCP, port: 80, endPort: 90}]}]": {{web, db, 90}: true, {web, db, 91}: false},
		onDB + "[{ports: [{protocol: UDP}]}]":                        {{web, db, 80}: false},
		onDB + "[{ports: [{protocol: TCP, port: unknown}]}]":         {{web, db, 5432}: false},
		onWeb + "[{ports: [{protocol: TCP, port: sql}]}]":            {{web, db, 5432}: true, {web, db, 80}: false, {web, monitor, 5432}: false},
		onWeb + "[{to: [{ipBlock: {cidr: '::/0'}}]}]":                {{web, db, 80}: false},

		onWeb + "[{to: [{ipBlock: {cidr: 0.0.0.0/0, except: [10.42.0.0/24]}}]}]": {
			{web, "192.0.2.1", 80}: true, {web, monitor, 80}: true, {web, db, 80}: false, {db, web, 80}: true,
		},
	} {
		r := shop(t, "{"+spec+"}")
		for packet, want := range passes {
			assert.Equal(t, want, !r.rejects("KUBE-ROUTER-FORWARD", packet, new(false)), "%s: %v", spec, packet)
		}
	}
}

func TestTheJumpComesFirstAndTheAcceptAfterKubernetesRules(t *testing.T) {
	const jump, proxy, reject = `-m comment --comment "kube-router netpol" -j KUBE-ROUTER-FORWARD`, "-j KUBE-FORWARD", "-j REJECT"
	saved := func(rules ...string) string { return "-A FORWARD " + strings.Join(rules, "\n-A FORWARD ") + "\n" }
	assert.Equal(t, []string{"-I FORWARD 1 " + jump, "-I FORWARD 3 " + acceptAllowed}, hook("FORWARD", saved(proxy, reject)))
	assert.Equal(t, []string{"-D FORWARD " + jump, "-I FORWARD 1 " + jump}, hook("FORWARD", saved(reject, jump, proxy, acceptAllowed)))
	assert.Equal(t, []string{"-D FORWARD " + acceptAllowed, "-I FORWARD 3 " + acceptAllowed}, hook("FORWARD", saved(jump, acceptAllowed, proxy, reject)))
	assert.Empty(t, hook("FORWARD", saved(jump, proxy, acceptAllowed, reject)))
}

func TestWhatAPolicyLeavesIsRemoved(t *testing.T) {
	before := shop(t, "{policyTypes: [Ingress], ingress: [{from: [{podSelector: {}}]}]}").updateOf("")
	require.Contains(t, before.createSets, " "+web+"\n")
	after := shop(t, "").updateOf(before.rules)
	assert.Equal(t, "destroy "+strings.Fields(before.createSets)[1]+"\n", after.destroySets)
	assert.Equal(t, 1, strings.Count(after.rules, "\n-X "))
	assert.Contains(t, after.rules, "\n-X KUBE-NWPLCY-")
}

func TestTheModelIsNamedOnlyWhereItDecides(t *testing.T) {
	plain := shop(t, "{podSelector: {matchLabels: {app: none}}, policyTypes: [Ingress]}")
	plain.updateOf(":INPUT ACCEPT [0:0]\n-A INPUT -p udp -m udp --dport 8472 -j DROP\n")
	assert.Empty(t, plain.decides)
	plain.updateOf(":INPUT DROP [0:0]\n")
	assert.Len(t, plain.decides, 1)
	assert.Len(t, shop(t, "{policyTypes: [Ingress]}").decides, 1)
}
