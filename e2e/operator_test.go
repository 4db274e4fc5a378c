package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/k3repro/k3repro/internal/lab/engine"
	"github.com/k3repro/k3repro/pkg/detector"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// production is a kept cluster of testdata/production.yaml.
type production struct{ *user }

var (
	productionServers = []string{"server-0", "server-1", "server-2"}
	productionAgents  = []string{"late"}
)

func readFile(t testing.TB, path ...string) string {
	data, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(data)
}

func (p production) on(node, script, stdin string) string {
	p.t.Helper()
	command := p.command("shell", "production", "--node", node, "--", "timeout", "300", "sh", "-ec", script)
	command.Stdin = strings.NewReader(stdin)
	ran := p.finish(command)
	require.Zero(p.t, ran.status, "on %s: %s\n%s", node, script, ran.all())
	return ran.stdout.String()
}

func (p production) writeReaderKubeconfig(name string) {
	p.on("server-0", "kubectl apply -f -", readFile(p.t, "../deploy/rbac.yaml"))
	config, err := clientcmd.Load([]byte(p.succeed("shell", "production", "--", "sh", "-c", `cat "$KUBECONFIG"`)))
	require.NoError(p.t, err)
	token := strings.TrimSpace(p.on("server-0", "kubectl create token k3repro-reader -n kube-system --duration 1h", ""))
	for user := range config.AuthInfos {
		config.AuthInfos[user] = &clientcmdapi.AuthInfo{Token: token}
	}
	require.NoError(p.t, clientcmd.WriteToFile(*config, filepath.Join(p.dir, name)))
}

func (p production) assertOnlyRead() {
	verbs := map[string]bool{}
	for line := range strings.Lines(p.on("server-0", "cat /var/log/audit.log", "")) {
		var request struct {
			Verb       string
			RequestURI string
		}
		require.NoError(p.t, json.Unmarshal([]byte(line), &request))
		verbs[request.Verb] = true
		assert.NotContains(p.t, request.RequestURI, "secrets")
		if request.Verb == "list" {
			assert.Contains(p.t, request.RequestURI, "limit=")
		}
	}
	assert.Equal(p.t, map[string]bool{"get": true, "list": true, "watch": true}, verbs)
}

// block is a script in a runbook, and the sentence before it.
type block struct{ caption, script string }

var blockPattern = regexp.MustCompile("(.*)\n\n```sh\n((?s:.*?))\n```")

func blocksOf(t testing.TB, runbook, heading string) (blocks []block) {
	_, section, _ := strings.Cut(runbook, "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, match := range blockPattern.FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, block{match[1], match[2]})
	}
	require.NotEmpty(t, blocks, "no commands under %q in:\n%s", heading, runbook)
	return blocks
}

// follow runs each block, as it is written, where its caption says.
func (p production) follow(blocks []block) {
	for _, node := range append(productionServers, productionAgents...) {
		p.on(node, "cat >/bin/systemctl; chmod +x /bin/systemctl", readFile(p.t, "testdata/systemctl"))
	}
	for _, b := range blocks {
		place, _, _ := strings.Cut(b.caption, ",")
		nodes := map[string][]string{"On every server": productionServers, "On every agent": productionAgents}[place]
		require.NotEmpty(p.t, nodes, b.caption)
		for _, node := range nodes {
			p.on(node, b.script, "")
		}
	}
}

// TestTheOperatorsWholeJob is docs/validating-a-fix.md, whose output it logs.
func TestTheOperatorsWholeJob(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.reserve(engine.Size{Servers: 6, Agents: 3})
	u.write("production.yaml", readFile(t, "testdata/production.yaml"))
	made := u.startRun(u.command("run", "production.yaml", "--keep", "--out", "prod")).wait()
	require.Zero(t, made.status, made.all())
	prod := production{u}
	prod.writeReaderKubeconfig("reader")

	cause := u.diagnose("--kubeconfig", "reader", "--watch", "2s").Findings[0]
	require.Equal(t, detector.ID("cidr-exhaustion"), cause.Detector)
	assert.Equal(t, u.report("prod").Scenarios[0].Diagnosis.Findings[0].Message, cause.Message)
	t.Log(u.finish(u.command("diagnose", "--kubeconfig", "reader")).all())

	copied := u.finish(u.command("replicate", "--kubeconfig", "reader"))
	require.Zero(t, copied.status, copied.all())
	t.Log(copied.stderr.String())
	u.write("replica.yaml", copied.stdout.String())
	prod.assertOnlyRead()

	rehearsed := u.startRun(u.command("run", "replica.yaml", "--fix", "widen-to-14", "--out", "rehearsal")).wait()
	require.Zero(t, rehearsed.status, rehearsed.all())
	t.Log(rehearsed.all())
	rehearsal := u.report("rehearsal").Scenarios[0]
	assert.Equal(t, 3, rehearsal.Servers)
	assert.Equal(t, cause.Message, rehearsal.Diagnosis.Findings[0].Message)
	require.Equal(t, scenario.Fixed, rehearsal.Fixes[0].Verdict)
	assert.Greater(t, rehearsal.Fixes[0].Cost.NodesRestarted, 3)
	runbook := readFile(t, u.dir, "rehearsal", rehearsal.Fixes[0].Folder, "runbook.md")
	t.Log(runbook)

	// Minutes have passed, so the first failure also shows that production stayed as it was.
	verification := `PATH=` + filepath.Dir(binary) + `:$PATH; ` + blocksOf(t, runbook, "Verify")[0].script
	verify := func() *process { return u.finish(u.command("shell", "production", "--", "sh", "-ec", verification)) }
	before := verify()
	require.Equal(t, 1, before.status, before.all())
	require.Contains(t, before.all(), "14 of 270")

	prod.follow(blocksOf(t, runbook, "Steps"))
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		after := verify()
		assert.Zero(t, after.status, after.all())
	}, patience, 3*time.Second)
	t.Log(verify().all())
	subnets := prod.on("server-2", `kubectl get nodes --output=jsonpath='{.items[*].spec.podCIDR}'`, "")
	assert.Len(t, strings.Fields(subnets), 270)
	prod.on("server-2", "kubectl wait -n k3repro --for=condition=Available deployment --all --timeout=120s", "")
}
