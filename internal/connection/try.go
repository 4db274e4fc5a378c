package connection

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"al.essio.dev/pkg/shellescape"
	corev1 "k8s.io/api/core/v1"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/sweep"
	"github.com/k3repro/k3repro/internal/text/say"
	"github.com/k3repro/k3repro/pkg/evidence"
)

//go:embed try.sh
var functions string

const (
	// frontendTries is the number of connections to a Service's address.
	frontendTries = 3
	// maxSocketReads limits the failing backends whose listening sockets are read.
	maxSocketReads = 4
)

// Runner runs a script in the network of a pod on a node, or with no pod in the node's own.
type Runner func(ctx context.Context, node string, pod *corev1.Pod, script string) ([]byte, error)

// sidecars take over every connection that begins or ends in their pod.
var sidecars = []string{"istio-proxy", "linkerd-proxy", "consul-dataplane", "envoy-sidecar", "kuma-sidecar"}

// meshProxy names the service mesh proxy that accepts connections for a pod. It returns "" if the pod has none.
func meshProxy(pod *corev1.Pod) string {
	if pod == nil {
		return ""
	}
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		if slices.Contains(sidecars, container.Name) {
			return container.Name
		}
	}
	if pod.Annotations["ambient.istio.io/redirection"] == "enabled" {
		return "ztunnel"
	}
	return ""
}

// answeredByMesh explains that an open connection proves nothing, if a mesh proxy accepted it. Otherwise it returns "".
func (b *backend) answeredByMesh() string {
	if proxy := meshProxy(b.pod); proxy != "" && !b.attempt.failed() {
		return fmt.Sprintf("the %s of %s accepts every connection itself, even if the application is down", proxy, b)
	}
	return ""
}

// Try looks the name up and connects, from the pod's own network. It sends no data.
func (p *Path) Try(ctx context.Context, run Runner) error {
	if proxy := meshProxy(p.source); proxy != "" {
		p.untried = "the pod's " + proxy + " accepts every connection itself, so a test would show nothing"
		return nil
	}
	if p.needsLookup() {
		if err := p.lookUp(ctx, run); err != nil {
			return err
		}
	}
	p.connect(ctx, run)
	failing := lists.Filter(p.backends, func(b *backend) bool { return b.attempt.failed() && b.node != "" })
	for _, b := range failing[:min(len(failing), maxSocketReads)] {
		b.readListeners(ctx, run)
	}
	return ctx.Err()
}

// attempts runs functions of try.sh in parallel.
func attempts(ctx context.Context, run Runner, node string, pod *corev1.Pod, commands ...[]string) []attempt {
	var script strings.Builder
	for i, command := range commands {
		fmt.Fprintf(&script, "attempt %d %s &\n", i, shellescape.QuoteCommand(command))
	}
	output, err := run(ctx, node, pod, functions+script.String()+"wait\n")
	why := "the script gave no result"
	if err != nil {
		why = err.Error()
	}
	made := slices.Repeat([]attempt{{evidence.SweepNotChecked, why}}, len(commands))
	statuses := map[sweep.LineStatus]evidence.SweepStatus{sweep.LinePassed: evidence.SweepPassed, sweep.LineFailed: evidence.SweepFailed}
	for text := range strings.Lines(string(output)) {
		line := sweep.ReadLine(text)
		if i, err := strconv.Atoi(line.ID); err == nil && i >= 0 && i < len(made) {
			made[i] = attempt{cmp.Or(statuses[line.Status], evidence.SweepNotChecked), line.Detail}
		}
	}
	return made
}

// lookUp resolves the name from the pod. If the answer differs from the API's, it follows the answer.
func (p *Path) lookUp(ctx context.Context, run Runner) error {
	recordType := "a"
	if cmp.Or(p.frontend.Addr(), addressOf(p.source, netip.Addr{})).Is6() {
		recordType = "aaaa"
	}
	lookup := attempts(ctx, run, p.source.Spec.NodeName, p.source, []string{"resolve", recordType, p.Host})[0]
	found, rest, _ := strings.Cut(lookup.detail, " ")
	var addresses []netip.Addr
	for word := range strings.FieldsSeq(rest) {
		if address, err := netip.ParseAddr(word); err == nil {
			addresses = append(addresses, address)
		}
	}
	switch {
	case !lookup.passed() && p.name.Status == evidence.SweepFailed:
	case lookup.failed():
		p.name = failed(nil, "the name %s does not resolve: %s", p.Host, lookup.detail)
		if p.service == nil {
			p.name.Detail += p.sameNameHint()
		}
	case !lookup.passed() || len(addresses) == 0:
		p.name = notChecked("%s", lookup.detail)
	default:
		p.name, p.isResolved = passed("%s resolves to %s", strings.TrimSuffix(found, "."), say.List(addresses)), true
		isBackend := slices.ContainsFunc(p.backends, func(b *backend) bool { return b.address.Addr() == addresses[0] })
		isHeadlessBackend := isBackend && !p.frontend.IsValid()
		if addresses[0] != p.frontend.Addr() && !isHeadlessBackend {
			return p.findDestination(ctx, addresses[0])
		}
	}
	return nil
}

func (p *Path) connect(ctx context.Context, run Runner) {
	var commands [][]string
	var results []*attempt
	plan := func(result *attempt, address netip.AddrPort, times int) {
		if address.IsValid() && address.Port() != 0 {
			commands = append(commands, []string{"connect_often", fmt.Sprint(times), address.Addr().String(), fmt.Sprint(address.Port())})
			results = append(results, result)
		}
	}
	plan(&p.atFrontend, p.frontend, frontendTries)
	for _, b := range p.backends {
		plan(&b.attempt, b.address, 1)
	}
	p.untried = "there is no address to connect to"
	if len(commands) == 0 {
		return
	}
	for i, made := range attempts(ctx, run, p.source.Spec.NodeName, p.source, commands...) {
		*results[i] = made
		if made.status == evidence.SweepNotChecked {
			p.untried = made.detail
		}
	}
}

func (b *backend) readListeners(ctx context.Context, run Runner) {
	read := attempts(ctx, run, b.node, b.pod, []string{"listeners"})[0]
	if !read.passed() {
		b.unread = read.detail
		return
	}
	b.listeners = []netip.AddrPort{}
	for word := range strings.FieldsSeq(read.detail) {
		if listener, ok := parseSocket(word); ok {
			b.listeners = append(b.listeners, listener)
		}
	}
}

// parseSocket reads /proc/net/tcp's ADDRESS:PORT. Each four bytes of the address are reversed on the CPUs that k3s runs on.
func parseSocket(text string) (netip.AddrPort, bool) {
	addressText, portText, _ := strings.Cut(text, ":")
	raw, _ := hex.DecodeString(addressText) // What is not hexadecimal gives no address below.
	for word := range slices.Chunk(raw, 4) {
		slices.Reverse(word)
	}
	address, ok := netip.AddrFromSlice(raw)
	port, err := strconv.ParseUint(portText, 16, 16)
	return netip.AddrPortFrom(address.Unmap(), uint16(port)), ok && err == nil
}
