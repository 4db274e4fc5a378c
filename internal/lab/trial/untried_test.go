package trial

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/internal/lab/steps"
	"github.com/k3repro/k3repro/internal/lab/stock"
	"github.com/k3repro/k3repro/pkg/evidence"
	"github.com/k3repro/k3repro/pkg/result"
	"github.com/k3repro/k3repro/pkg/scenario"
)

func writesFile(name, text string) story {
	return holds(stock.Key{Kind: result.FileChange, Source: "b", Name: name}, text)
}

func TestAPartThatOnlyProductionWouldActOn(t *testing.T) {
	savedRules, setting := writesFile("/etc/iptables/rules.v4", "*filter"), holds(k3sSetting, "changed")
	for name, test := range map[string]struct {
		after story
		text  string
		want  scenario.Verdict
		says  string
	}{
		"a cron job": {
			after: writesFile("/etc/cron.d/flush", "@reboot root iptables -F"), says: "/etc/cron.d/flush is read by cron",
		},
		"a cron job, and no cure":  {after: both(theFault, writesFile("/etc/cron.d/mend", "x")), says: "read by cron"},
		"a cron job, and harm now": {after: both(ready(1), writesFile("/etc/cron.d/x", "x")), want: scenario.Harmful},
		"saved rules":              {after: savedRules, says: "read by netfilter-persistent"},
		"rules that a unit loads": {
			after: both(savedRules, writesFile("/etc/systemd/system/rules.service", "ExecStart=iptables-restore /etc/iptables/rules.v4")),
			want:  scenario.Fixed,
		},
		"a cron job that a comment names": {
			after: both(writesFile("/etc/cron.d/fw", "x"), writesFile("/etc/fw.sh", "# run from /etc/cron.d/fw")), says: "read by cron",
		},
		"a blacklist": {
			after: writesFile("/etc/modprobe.d/x.conf", "blacklist vxlan"),
			want:  scenario.Fixed, says: "warns: Not tried: /etc/modprobe.d/x.conf",
		},
		"CoreDNS is disabled": {
			after: setting, text: "cat >config.yaml <<END\ndisable:\n  - traefik\n  - coredns\nEND", says: "it disables coredns",
		},
		"Traefik is disabled": {
			after: setting, text: "sh -s - --disable traefik --debug\nkubectl rollout restart deploy coredns",
			want: scenario.Fixed, says: "warns: Not tried: it disables traefik",
		},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			got := play{after: []story{test.after}, fix: scenario.Fix{Steps: script(test.text), Verdict: test.want}}.run(t.Context())
			assert.Equal(t, test.want, got.Verdict)
			if test.want == "" {
				require.ErrorIs(t, got.err, steps.ErrNotTried)
				assert.ErrorContains(t, got.err, test.says)
			} else {
				assert.Contains(t, said(got), test.says)
			}
		})
	}
}

func TestARollbackThatOnlyProductionWouldActOnHasNoVerdict(t *testing.T) {
	onFakeClock(t, "a cron job", func(t *testing.T) {
		got := play{
			after: []story{works, writesFile("/etc/cron.d/undo", "x")}, fix: scenario.Fix{Steps: script("a"), Rollback: script("b")},
		}.run(t.Context())
		assert.Equal(t, scenario.Fixed, got.Verdict)
		require.ErrorIs(t, got.err, steps.ErrNotTried)
		assert.Empty(t, got.Rollback.Verdict)
	})
}

func TestRulesForThePresentNodesAreNotBlamedForANewOne(t *testing.T) {
	address := holds(stock.Key{Kind: result.NetworkChange, Source: "a", Name: "the addresses of eth0"}, "172.28.0.2/24")
	for source, want := range map[string]scenario.Verdict{"172.28.0.2/32": scenario.Fixed, "172.28.0.20/32": scenario.Ineffective} {
		onFakeClock(t, source, func(t *testing.T) {
			mended := both(address, holds(hostRules, "-A INPUT -s "+source+" -p udp --dport 8472 -j ACCEPT"))
			got := play{
				broken: both(theFault, address), fix: scenario.Fix{Durable: true, Verdict: want},
				after: []story{both(mended, checkFails(evidence.SweepUDP, string(newAgent)))},
			}.run(t.Context())
			require.NoError(t, got.err)
			if want == scenario.Fixed {
				assert.Contains(t, said(got), "warns: A new agent did not work, because the fix's firewall rules")
				assert.NotContains(t, said(got), "a new agent joined")
			}
		})
	}
}

func TestAFixThatTheLabCouldNotRunHasNoVerdict(t *testing.T) {
	failed := map[int]error{1: steps.ErrNotTried}
	for name, p := range map[string]play{
		"though all works":             {after: []story{works}, stepErrs: failed},
		"though harm followed":         {after: []story{probeFails(bystanderPath)}, stepErrs: failed},
		"for its background processes": {after: []story{always(func(w *world) { w.untried = steps.ErrNotTried })}},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			got := p.run(t.Context())
			assert.ErrorIs(t, got.err, steps.ErrNotTried)
			assert.Empty(t, got.Verdict)
		})
	}
}
