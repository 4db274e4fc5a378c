package trial

import (
	"archive/tar"
	"errors"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3repro/k3repro/internal/k3s"
	"github.com/k3repro/k3repro/internal/lab/cluster"
	"github.com/k3repro/k3repro/internal/lab/stock"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

var (
	bootFile   = stock.Key{Kind: result.FileChange, Source: "b", Name: "/etc/boot.d/firewall"}
	k3sSetting = stock.Key{Kind: result.FileChange, Source: "a", Name: "/etc/rancher/k3s/config.yaml"}
	hostRules  = stock.Key{Kind: result.RulesChange, Source: "c", Name: "iptables filter"}
)

func loses(key stock.Key) story { return always(func(w *world) { delete(w.held.Items, key) }) }

func holds(key stock.Key, text string) story {
	return always(func(w *world) { w.held.Items[key] = stock.Item{Text: text + "\n"} })
}

func finds(id detector.ID, severity detector.Severity) story {
	return always(func(w *world) {
		w.causes = append(w.causes, detector.Finding{Detector: id, Severity: severity, Message: "it is there"})
	})
}

var serverRestarted = always(func(w *world) { w.restarted = []scenario.Target{"a"} })

func kubectl(line string) []scenario.Step { return []scenario.Step{{Kubectl: strings.Fields(line)}} }

func script(text string) []scenario.Step {
	return []scenario.Step{{Exec: &scenario.Exec{Node: scenario.Targets{"a"}, Script: text}}}
}

func said(got played) string {
	return strings.Join(got.Reasons, "\n") + "\nwarns: " + strings.Join(got.Warnings, "\n")
}

func TestLosses(t *testing.T) {
	const fixed, harmful = scenario.Fixed, scenario.Harmful
	faultsOwn := stock.Key{Kind: result.ObjectChange, Source: stock.API, Name: "ConfigMap default/bundle"}
	for name, test := range map[string]struct {
		broken, after story
		steps         []scenario.Step
		waive         []evidence.SweepCheck
		want          scenario.Verdict
		says          string
	}{
		"a Secret is gone": {
			after: loses(ownSecret), steps: kubectl("delete secret --all"), want: harmful, says: "it destroyed Secret shop/login",
		},
		"a step names it":      {after: loses(ownSecret), steps: kubectl("delete secret/login"), want: fixed},
		"a step names another": {after: loses(ownSecret), steps: kubectl("delete secret login-old"), want: harmful},
		"a step only reads it": {after: loses(ownSecret), steps: kubectl("get secret login"), want: harmful},
		"another line only mentions it": {
			after: loses(ownSecret), steps: script("# not login\nkubectl delete secret -l old; kubectl -n shop get secret login"),
			want: harmful,
		},
		"a loop names it": {
			after: loses(ownSecret), steps: script("for name in login; do\n kubectl delete secret $name\ndone"), want: fixed,
		},
		"it is made again":         {after: until(13*second, loses(ownSecret)), want: fixed},
		"it came with the fault":   {broken: both(theFault, holds(faultsOwn, "a")), after: works, want: fixed},
		"a volume is gone":         {after: loses(ownVolume), want: harmful, says: "it destroyed the data in /data on c"},
		"a volume was set up anew": {after: holds(ownVolume, "data"), want: harmful},
		"the fault stays besides":  {after: both(theFault, loses(ownVolume)), want: harmful},
		"the loss is waived": {
			after: loses(ownVolume), waive: []evidence.SweepCheck{scenario.WaiveState},
			want: fixed, says: "warns: On purpose, the fix destroys the data in /data",
		},
		"the node is retired": {after: cRetired, want: fixed, says: "warns: On purpose, the fix destroys the data in /data on c"},
		"the node is replaced": {
			after: loses(ownVolume), steps: []scenario.Step{{ReplaceNode: &scenario.ReplaceNode{Node: "c"}}}, want: fixed,
		},
		"another node is replaced": {
			after: loses(ownVolume), steps: []scenario.Step{{ReplaceNode: &scenario.ReplaceNode{Node: "b"}}}, want: harmful,
		},
		"the cluster is built anew": {
			after: loses(ownSecret), steps: []scenario.Step{{Rebuild: &scenario.Network{}}}, want: fixed, says: "On purpose",
		},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			fix := scenario.Fix{Steps: test.steps, Waive: test.waive, Verdict: test.want}
			got := play{broken: test.broken, after: []story{test.after}, fix: fix}.run(t.Context())
			require.NoError(t, got.err)
			assert.Contains(t, said(got), test.says)
		})
	}
	snapshotsOn := func(nodes ...string) story {
		return always(func(w *world) {
			for _, node := range nodes {
				w.held.Items[stock.Key{Kind: result.VolumeChange, Source: node, Name: k3s.SnapshotsDir}] = stock.Item{Text: "planted\n"}
			}
		})
	}
	for want, after := range map[scenario.Verdict]story{fixed: snapshotsOn("b"), harmful: snapshotsOn()} {
		onFakeClock(t, "etcd's snapshots are lost only if no server has one left", func(t *testing.T) {
			got := play{broken: both(theFault, snapshotsOn("a", "b")), after: []story{after}}.run(t.Context())
			assert.Equal(t, want, got.Verdict)
		})
	}
	onFakeClock(t, "by a step that then fails", func(t *testing.T) {
		got := play{after: []story{loses(ownSecret)}, stepErrs: map[int]error{1: errStep}}.run(t.Context())
		assert.Equal(t, harmful, got.Verdict)
	})
	onFakeClock(t, "no stock, no verdict", func(t *testing.T) {
		got := play{after: []story{always(func(w *world) { w.stockErr = errors.New("refused") })}}.run(t.Context())
		require.ErrorContains(t, got.err, "could not read the cluster to check for lost data")
		assert.Empty(t, got.Verdict)
	})
}

func TestAChangeThatChangedNothingIsNotSafe(t *testing.T) {
	restart := []scenario.Step{{RestartK3s: scenario.Targets{"a"}}}
	for name, test := range map[string]struct {
		after story
		steps []scenario.Step
		want  scenario.Verdict
	}{
		"no line ran":                 {works, script("if command -v ufw; then ufw enable; fi"), scenario.Ineffective},
		"an edit matched nothing":     {serverRestarted, append(script("sed -i s/a/b/ /etc/x"), restart...), scenario.Ineffective},
		"a restart is the change":     {serverRestarted, restart, scenario.Fixed},
		"a script that only restarts": {serverRestarted, script("systemctl restart k3s >/dev/null"), scenario.Fixed},
		"a file is written":           {holds(bootFile, "x"), script("echo x >/etc/boot.d/firewall"), scenario.Fixed},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			got := play{noFault: true, after: []story{test.after}, fix: scenario.Fix{Steps: test.steps}}.run(t.Context())
			assert.Equal(t, test.want, got.Verdict, got.Reasons)
		})
	}
}

func TestPodsAreRecreatedWhenTheirConfigChanged(t *testing.T) {
	reads := func(app string) story {
		return both(holds(ownConfig, "b"), always(func(w *world) {
			w.pods = []corev1.Pod{{
				ObjectMeta: metav1.ObjectMeta{
					Namespace: "shop", Labels: map[string]string{"k8s-app": app},
					OwnerReferences: []metav1.OwnerReference{{Controller: new(true)}},
				},
				Spec: corev1.PodSpec{Containers: []corev1.Container{{EnvFrom: []corev1.EnvFromSource{{
					ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "web"}},
				}}}}},
				Status: corev1.PodStatus{Phase: corev1.PodRunning},
			}}
		}))
	}
	crashes := both(ready(2), always(func(w *world) { w.crashes = map[string]string{"web": "web keeps exiting"} }))
	for name, test := range map[string]struct {
		after []story
		want  scenario.Verdict
		says  string
	}{
		"the new pod works": {
			[]story{reads("web")}, scenario.Fixed, "everything worked after the lab recreated the pods that read ConfigMap shop/web",
		},
		"the new pod crashes":               {[]story{reads("web"), crashes}, scenario.Harmful, "web keeps exiting\nthis worked before"},
		"the lab does not finish the fix":   {[]story{both(reads("web"), theFault), works}, scenario.Ineffective, ""},
		"CoreDNS would reread it by itself": {[]story{both(reads("kube-dns"), theFault), works}, scenario.Fixed, ""},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			got := play{after: test.after}.run(t.Context())
			assert.Equal(t, test.want, got.Verdict)
			assert.Contains(t, said(got), test.says)
		})
	}
}

func TestTheFirstReasonLeadsToTheHarm(t *testing.T) {
	cutOff := both(probeFails(bystanderPath), holds(hostRules, "-A INPUT -j ACCEPT\n-A OUTPUT -j DROP"))
	oldCrash := always(func(w *world) { w.crashes = map[string]string{"web": "web keeps exiting"} })
	for first, p := range map[string]play{
		"it changed the rules of iptables filter on c (-A OUTPUT -j DROP)": {
			broken: both(both(theFault, oldCrash), holds(stock.Key{Kind: result.RulesChange, Source: "a", Name: hostRules.Name}, "-A INPUT -j REJECT")),
			after:  []story{both(cutOff, oldCrash)},
		},
		"another: it is there": {after: []story{both(both(cutOff, theFault), finds("another", detector.Error))}},
		"culprit: it is there": {after: []story{theFault}},
	} {
		onFakeClock(t, first, func(t *testing.T) { assert.Equal(t, first, p.run(t.Context()).Reasons[0]) })
	}
}

func TestOnlyTheWarningsThatAFixBroughtAreItsOwn(t *testing.T) {
	onFakeClock(t, "each once", func(t *testing.T) {
		old, brought := finds("old", detector.Warning), finds("new", detector.Warning)
		got := play{
			broken: both(theFault, old), fix: scenario.Fix{Durable: true},
			after: []story{both(old, brought), brought, finds(headroomDetector, detector.Warning)},
		}.run(t.Context())
		require.NoError(t, got.err)
		assert.Equal(t, []string{"new: it is there"}, got.Warnings)
	})
}

func TestANewPolicyOrRoleBindingGetsAWarning(t *testing.T) {
	for object, warned := range map[stock.Object]bool{
		{Kind: "NetworkPolicy"}: true, {Kind: "RoleBinding", Group: "rbac.authorization.k8s.io"}: true, {Kind: "Service"}: false,
		{Kind: "ClusterRole", Group: "rbac.authorization.k8s.io", Expendable: true}: false,
	} {
		onFakeClock(t, object.Kind, func(t *testing.T) {
			key := stock.Key{Kind: result.ObjectChange, Source: stock.API, Name: object.Kind + " shop/all"}
			added := always(func(w *world) { w.held.Items[key] = stock.Item{Text: "a\n", Object: object} })
			got := play{after: []story{added}}.run(t.Context())
			assert.Equal(t, scenario.Fixed, got.Verdict)
			assert.Equal(t, warned, strings.Contains(strings.Join(got.Warnings, ""), key.Name))
		})
	}
}

func TestRemovingANetworkLinkGetsAWarning(t *testing.T) {
	onFakeClock(t, "Docker's bridge", func(t *testing.T) {
		link := stock.Key{Kind: result.NetworkChange, Source: "b", Name: "link docker0"}
		got := play{broken: both(theFault, holds(link, "mtu 1420")), after: []story{works}}.run(t.Context())
		assert.Contains(t, said(got), "warns: The fix removes link docker0 on b.")
	})
}

func TestDurability(t *testing.T) {
	setting, file := holds(k3sSetting, "flannel-backend: host-gw"), holds(bootFile, "x")
	for name, test := range map[string]struct {
		after   []story
		noFault bool
		want    scenario.Verdict
		says    string
	}{
		"it holds": {
			after: []story{works},
			want:  scenario.Fixed, says: "still worked after k3s was restarted, each node was rebooted and a new agent joined",
		},
		"a restart shows the fault": {
			after: []story{works, theFault, works}, want: scenario.Ineffective, says: "failed after k3s was restarted\n",
		},
		"a reboot undoes it": {
			after: []story{file, file, theFault},
			want:  scenario.Ineffective, says: "joined; a restart undid its change to file /etc/boot.d/firewall on b",
		},
		"the fault is back, and worse": {after: []story{file, file, both(theFault, ready(1))}, want: scenario.Ineffective},
		"there is other harm too": {
			after: []story{file, file, both(both(theFault, ready(1)), finds("another", detector.Error))}, want: scenario.Harmful,
		},
		"a needless part is undone": {
			after: []story{file, works}, want: scenario.Fixed, says: "the fault did not come back after k3s was restarted",
		},
		"a healthy change is undone": {
			after: []story{file, works}, noFault: true, want: scenario.Ineffective, says: "a restart undid its change to file",
		},
		"a healthy change holds": {after: []story{file}, noFault: true, want: scenario.Fixed, says: "still worked"},
		"a reboot destroys data": {
			after: []story{works, works, loses(ownVolume)}, want: scenario.Harmful, says: "it destroyed the data",
		},
		"a setting waits for a start": {
			after: []story{setting, both(setting, probeFails(bystanderPath)), setting},
			want:  scenario.Harmful, says: "failed after a alone was rebooted",
		},
		"the agents lag behind": {
			after: []story{both(setting, serverRestarted), both(setting, probeFails(bystanderPath))},
			want:  scenario.Harmful, says: "failed after b alone",
		},
		"no new agent works": {
			after: []story{works, works, checkFails(evidence.SweepUDP, string(newAgent))},
			want:  scenario.Ineffective, says: "udp fails on durable-newcomer",
		},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			got := play{after: test.after, noFault: test.noFault, fix: scenario.Fix{Durable: true, Verdict: test.want}}.run(t.Context())
			require.NoError(t, got.err)
			assert.Equal(t, []result.StageName{result.Applied, result.Judged, result.Durable}, got.stages)
			assert.Equal(t, new(test.want == scenario.Fixed), got.Durable)
			assert.Contains(t, said(got), test.says)
			assert.Equal(t, strings.Contains(name, "holds"), strings.Contains(said(got), "still worked"))
			assert.Empty(t, got.Caveats)
		})
	}
	onFakeClock(t, "each disruption gets the whole window", func(t *testing.T) {
		got := play{after: []story{works}, fix: scenario.Fix{Durable: true}}.run(t.Context())
		assert.GreaterOrEqual(t, got.Watched.Duration(), 30*time.Second)
	})
	onFakeClock(t, "an edit of CoreDNS's manifest is overwritten, as k3s does", func(t *testing.T) {
		manifest := stock.Key{Kind: result.FileChange, Source: "a", Name: cluster.DNSManifestPath}
		for edited, key := range map[bool]stock.Key{true: manifest, false: bootFile} {
			broken, after := both(theFault, holds(key, "old")), holds(key, "new")
			got := play{broken: broken, after: []story{after}, fix: scenario.Fix{Durable: true}}.run(t.Context())
			assert.Equal(t, edited, got.cluster.disruptions[0].restoreDNS)
		}
	})
	onFakeClock(t, "the new agent leaves before the rollback", func(t *testing.T) {
		got := play{after: []story{works}, fix: scenario.Fix{Durable: true, Rollback: make([]scenario.Step, 1)}}.run(t.Context())
		require.NoError(t, got.err)
		assert.True(t, got.cluster.disruptions[1].join)
		assert.False(t, got.cluster.joined)
	})
	onFakeClock(t, "a disruption that fails leaves no verdict", func(t *testing.T) {
		got := play{after: []story{works}, fix: scenario.Fix{Durable: true}, stepErrs: map[int]error{3: errStep}}.run(t.Context())
		require.ErrorIs(t, got.err, errStep)
		assert.Empty(t, got.Verdict)
	})
}

func TestANewAgentIsSetUpLikeTheOthersBeforeItCountsAgainstAFix(t *testing.T) {
	onFakeClock(t, "it then works", func(t *testing.T) {
		file := always(func(w *world) {
			w.held.Items[bootFile] = stock.Item{Text: "x\n", Header: &tar.Header{Name: bootFile.Name}, Data: []byte("mtu 1400")}
		})
		fails := both(file, checkFails(evidence.SweepLargePackets, string(newAgent)))
		got := play{after: []story{file, file, fails, file}, fix: scenario.Fix{Durable: true}}.run(t.Context())
		require.NoError(t, got.err)
		assert.Contains(t, string(got.cluster.disruptions[2].provisioning), "mtu 1400")
		assert.Contains(t, said(got), "warns: A new agent worked only after it was given the files of b")
	})
}

func TestANewAgentJoinsOnlyWhereEachRangeHasRoom(t *testing.T) {
	rangeWith := func(state result.SubnetState) result.AddressMap {
		return result.AddressMap{Runs: []result.SubnetRun{{State: result.SubnetLive}, {State: state}}}
	}
	assert.True(t, hasRoom([]result.AddressMap{rangeWith(result.SubnetFree)}))
	assert.False(t, hasRoom([]result.AddressMap{rangeWith(result.SubnetFree), rangeWith(result.SubnetDead)}))
}

func TestOpenedPorts(t *testing.T) {
	withPolicy := func(policy string) diagnosis {
		chain := evidence.Chain{Table: "filter", Name: "INPUT", Policy: policy, Rules: []evidence.Rule{
			{From: netip.MustParsePrefix("172.28.0.0/16"), Target: "ACCEPT"},
			{Protocol: "tcp", Ports: []evidence.PortRange{{First: 6443, Last: 6443}}, Target: "ACCEPT"},
		}}
		host := evidence.Host{Node: "a", Firewall: &evidence.Firewall{Chains: []evidence.Chain{chain}}}
		return diagnosis{evidence: &evidence.Evidence{Hosts: []evidence.Host{host}}}
	}
	listening := func(numbers ...int) stock.Stock {
		held := stock.New()
		held.Read["a"] = true
		for _, number := range numbers {
			held.Ports[stock.Port{Source: "a", Protocol: "tcp", Number: number}] = true
		}
		return held
	}
	opened := func(before, after string, now stock.Stock) (ports []string) {
		j := judge{
			healthyStock: listening(6443, 10250), stockBefore: listening(10250),
			diagnosedBefore: withPolicy(before), diagnosed: withPolicy(after),
		}
		for _, port := range j.openedPorts(now) {
			ports = append(ports, port.String())
		}
		return ports
	}
	assert.Equal(t, []string{"10250/tcp on a"}, opened("DROP", "ACCEPT", listening(6443, 10250)))
	assert.Equal(t, []string{"2381/tcp on a"}, opened("ACCEPT", "ACCEPT", listening(2381, 6443, 10250)))
	assert.Empty(t, opened("DROP", "DROP", listening(2381, 6443, 10250)))

	withNewNode := listening(10250)
	withNewNode.Read["late"] = true
	now := listening(10250)
	now.Ports[stock.Port{Source: "late", Protocol: "tcp", Number: 10250}] = true
	now.Ports[stock.Port{Source: "late", Protocol: "tcp", Number: 2381}] = true
	j := judge{healthyStock: listening(10250), stockBefore: withNewNode}
	assert.Equal(t, []result.OpenedPort{{Port: "2381/tcp", Nodes: []string{"late"}}}, j.openedPorts(now))
}
