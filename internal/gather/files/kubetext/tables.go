package kubetext

import (
	"cmp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/gather/files/transcript"
	"github.com/k3repro/k3repro/internal/gather/objects"
	"github.com/k3repro/k3repro/pkg/evidence"
)

func isHeader(f []string) bool {
	has := func(column string) bool { return slices.Contains(f, column) }
	startsAsUsual := slices.Contains([]string{"NAME", "NAMESPACE", "EVENT", "LAST", "NODENAME", "NODE_NAME"}, f[0])
	// The wrapped end of the header of kubectl get pods -o wide starts with NODE too.
	startsWithNode := f[0] == "NODE" && !has("NOMINATED") && !has("READINESS")
	isReordered := has("NAME") && has("STATUS") && has("VERSION")
	isProse := func(word string) bool { return word != strings.ToUpper(word) && !strings.Contains(word, "CIDR") }
	isKnown := startsAsUsual || startsWithNode || isReordered
	return len(f) > 1 && isKnown && !slices.ContainsFunc(f, isProse)
}

// row is a table row, split into the object and the cells after its name.
type row struct {
	source evidence.Source
	object evidence.Ref
	cells  []string
}

func (p *Parser) readRow(line transcript.Line) bool {
	f := p.inKubectlOrder(line.Fields)
	if f[0] == "ADDED" || f[0] == "MODIFIED" || f[0] == "DELETED" {
		f = f[1:]
	}
	known := p.readCustomColumns(line)
	// The name is first, or second after a namespace.
	for name := 0; !known && name < 2 && name+2 < len(f); name++ {
		hasNamespace := name == 1
		if !isName(f[name][strings.IndexByte(f[name], '/')+1:]) {
			continue
		}
		if hasNamespace && !isName(f[0]) {
			break
		}
		r := row{line.Source, parseRef(f[name]), f[name+1:]}
		r.object.Namespace = p.t.Command.Namespace()
		if hasNamespace {
			r.object.Namespace = strings.Clone(f[0])
		}
		isNode := !hasNamespace && p.readNodeRow(r)
		known = isNode || p.readPodRow(r) || p.readServiceRow(r) || p.readWorkloadRow(r)
	}
	if known {
		p.closeSubject()
		p.t.NoteFormat("kubectl table")
	}
	return known
}

// kubectlTables are the columns that readNodeRow and readPodRow expect. A column with a value for missing is optional.
var kubectlTables = [][]struct{ name, missing string }{
	{
		{"NAME", ""},
		{"STATUS", ""},
		{"ROLES", "<none>"},
		{"AGE", "<unknown>"},
		{"VERSION", ""},
		{"INTERNAL-IP", "<none>"},
		{"EXTERNAL-IP", "<none>"},
	},
	{{"NAME", ""}, {"READY", ""}, {"STATUS", ""}, {"RESTARTS", ""}, {"AGE", "<unknown>"}, {"IP", "<none>"}, {"NODE", "<none>"}},
}

// inKubectlOrder rearranges a row of nodes or pods from k9s or a spreadsheet, which have columns of their own.
func (p *Parser) inKubectlOrder(cells []string) []string {
	if len(cells) != len(p.header) {
		return cells
	}
	position := func(name string) int {
		return slices.IndexFunc(p.header, func(column string) bool { return column == name || column+"S" == name })
	}
tables:
	for _, columns := range kubectlTables {
		var ordered []string
		if namespace := position("NAMESPACE"); namespace >= 0 {
			ordered = append(ordered, cells[namespace])
		}
		inOrder := true
		for _, column := range columns {
			switch at := position(column.name); {
			case at >= 0:
				inOrder = inOrder && at == len(ordered)
				ordered = append(ordered, cells[at])
			case column.missing == "":
				continue tables
			default:
				ordered = append(ordered, column.missing)
			}
		}
		// A row under kubectl's own header stays as it is, since it may belong to another table whose header was lost.
		if !inOrder {
			return ordered
		}
	}
	return cells
}

// looksLikeRow reports whether a line has a node's or a pod's status where a table has it.
func looksLikeRow(f []string) bool {
	for i := 1; i < min(len(f)-2, 4); i++ {
		_, isNodeStatus := parseNodeStatus(f[i])
		_, _, isFraction := parseFraction(f[i])
		isNode := isNodeStatus && slices.ContainsFunc(f[i:], isVersion)
		isPod := isFraction && isCamelCase(f[i+1]) && slices.ContainsFunc(f[i:], isAge)
		if isNode || isPod {
			return true
		}
	}
	return false
}

func parseNodeStatus(text string) (evidence.Readiness, bool) {
	status, _, _ := strings.Cut(text, ",")
	readiness := evidence.Readiness(status)
	return readiness, readiness == evidence.Ready || readiness == evidence.NotReady || readiness == evidence.Unreachable
}

func isServerRole(roles string) bool {
	return strings.Contains(roles, "master") || strings.Contains(roles, "control") || strings.Contains(roles, "etcd")
}

func isVersion(text string) bool { return strings.HasPrefix(text, "v1.") }

// readNodeRow reads STATUS [ROLES] AGE VERSION [INTERNAL-IP EXTERNAL-IP].
func (p *Parser) readNodeRow(r row) bool {
	readiness, ok := parseNodeStatus(r.cells[0])
	age := slices.IndexFunc(r.cells, isAge)
	if !ok || age < 1 || age > 2 {
		return false
	}
	rest := r.cells[age+1:]
	hasRoles, hasVersion := age == 2, len(rest) > 0 && strings.HasPrefix(rest[0], "v")
	endsAtAge := hasRoles && len(rest) == 0
	if !hasVersion && !endsAtAge {
		return false
	}
	node := evidence.Node{Source: r.source, Name: r.object.Name, Readiness: readiness, Server: isServerRole(r.cells[1])}
	if len(rest) > 0 && isVersion(rest[0]) && strings.Count(rest[0], ".") > 1 {
		node.KubeletVersion = strings.Clone(rest[0])
	}
	// Before 1.11 there was no INTERNAL-IP column. A cell that ends the line may be cut.
	if len(rest) > 2 && (rest[2] == "<none>" || objects.Addresses(rest[2]) != nil) {
		node.InternalIPs, node.ExternalIPs = objects.Addresses(rest[1]), objects.Addresses(rest[2])
	}
	p.t.Evidence.Nodes, p.listed.nodes = append(p.t.Evidence.Nodes, node), true
	return true
}

func parseFraction(text string) (ready, desired int, ok bool) {
	top, bottom, _ := strings.Cut(text, "/")
	ready, topOK := parseCount(top)
	desired, bottomOK := parseCount(bottom)
	return ready, desired, topOK && bottomOK
}

// readPodRow reads READY STATUS RESTARTS AGE [IP NODE].
func (p *Parser) readPodRow(r row) bool {
	ready, containers, ok := parseFraction(r.cells[0])
	if !ok || !isCamelCase(r.cells[1]) {
		return false
	}
	pod := evidence.Pod{
		Source: r.source, Namespace: r.object.Namespace, Name: r.object.Name,
		Status: strings.Clone(r.cells[1]), Ready: ready == containers && ready > 0,
	}
	rest := r.cells[2:]
	if len(rest) > 0 {
		if pod.Restarts, ok = parseCount(rest[0]); !ok {
			return false
		}
		rest = rest[1:]
	}
	if len(rest) > 1 && rest[1] == "ago)" {
		rest = rest[2:]
	}
	if len(rest) > 0 {
		if age, _ := parseAge(rest[0]); age != nil {
			pod.Age = *age
		}
	}
	if len(rest) > 2 && (rest[1] == "<none>" || strings.ContainsAny(rest[1], ".:")) {
		pod.IPs = objects.Addresses(rest[1])
		if isName(rest[2]) {
			pod.Node = strings.Clone(rest[2])
		}
	}
	p.t.Evidence.Pods, p.listed.pods = append(p.t.Evidence.Pods, pod), true
	return true
}

// readServiceRow reads TYPE CLUSTER-IP.
func (p *Parser) readServiceRow(r row) bool {
	if !slices.Contains([]string{"ClusterIP", "NodePort", "LoadBalancer", "ExternalName"}, r.cells[0]) || len(r.cells) < 3 {
		return false
	}
	addresses := objects.Addresses(r.cells[1])
	if addresses == nil && r.cells[1] != "None" && r.cells[1] != "<none>" {
		return false
	}
	p.t.Evidence.Services = append(p.t.Evidence.Services,
		evidence.Service{Source: r.source, Namespace: r.object.Namespace, Name: r.object.Name, ClusterIPs: addresses})
	return true
}

// workloadShapes identify a row's kind by its number of counts. ready is the position of the count of ready pods, for rows
// with no fraction.
var workloadShapes = []struct {
	kind          string
	fraction      bool
	counts, ready int
}{
	{"Deployment", true, 2, 0},
	{"StatefulSet", true, 0, 0},
	{"ReplicaSet", false, 3, 2},
	{"Deployment", false, 4, 3},
	{"DaemonSet", false, 5, 2},
}

func (p *Parser) readWorkloadRow(r row) bool {
	ready, desired, fraction := parseFraction(r.cells[0])
	rest := r.cells
	if fraction {
		rest = rest[1:]
	}
	var counts []int
	for ; len(rest) > 0; rest = rest[1:] {
		count, ok := parseCount(rest[0])
		if !ok {
			break
		}
		counts = append(counts, count)
	}
	for _, shape := range workloadShapes {
		if shape.fraction != fraction || shape.counts != len(counts) || cmp.Or(r.object.Kind, shape.kind) != shape.kind {
			continue
		}
		if shape.kind == "DaemonSet" && len(rest) > 0 {
			rest = rest[1:]
		}
		if len(rest) == 0 {
			return false
		}
		age, ok := parseAge(rest[0])
		// A Job's row looks like a StatefulSet's with a second age.
		isJob := len(rest) > 1 && isAge(rest[1])
		isUnderOtherHeader := len(counts) == 0 && p.header != nil && !slices.Contains(p.header, "READY")
		if !ok || isJob || isUnderOtherHeader {
			return false
		}
		if !fraction {
			desired, ready = counts[0], counts[shape.ready]
		}
		r.object.Kind = shape.kind
		p.t.Evidence.Workloads = append(p.t.Evidence.Workloads,
			evidence.Workload{Source: r.source, Object: r.object, Age: age, Desired: desired, Ready: ready})
		return true
	}
	return false
}
