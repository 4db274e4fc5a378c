package kubetext

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/k3repro/k3repro/internal/gather/files/transcript"
	"github.com/k3repro/k3repro/internal/gather/objects"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// subject is the object that the current describe output, YAML or JSON is about. Only its keys reveal its kind, so it
// collects fields for every kind.
type subject struct {
	source    evidence.Source
	object    evidence.Ref
	created   time.Time
	described bool
	// keys are those seen so far that an object has only once.
	keys map[string]bool
	// elided means that the paste omits some of its lines.
	elided bool
	// block is the last key with no value, and last the last key of all.
	block, last entry
	// nameIndent is where metadata's own keys are, or 0 outside metadata.
	nameIndent int

	annotations map[string]string
	node        evidence.Node
	pod         evidence.Pod
	workload    evidence.Workload
	// address is an item of status.addresses whose type has not been read yet.
	address string
}

var (
	nodeAnnotations = []string{"flannel.alpha.coreos.com/", "k3s.io/", "projectcalico.org/", "io.cilium.", "network.cilium.io/"}
	uniqueKeys      = []string{"metadata", "podCIDR", "podCIDRs", "PodCIDR", "PodCIDRs", "Kubelet Version", "InternalIP", "Events"}
)

func isNodeAnnotation(key string) bool {
	return slices.ContainsFunc(nodeAnnotations, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// endsAt reports whether an entry must belong to the next object.
func (s *subject) endsAt(e entry) bool {
	switch {
	case e.key == "Name":
		// A volume has a Name too. It is indented further, or follows the volume's Type.
		isTopLevel := e.indent <= s.nameIndent && s.last.key != "Type"
		return !s.described || isTopLevel
	case e.key == "Annotations":
		return len(s.annotations) > 0
	case e.key == "metadata":
		return s.keys[e.key] || len(s.annotations) > 0 || s.object.Name != ""
	case e.key == "InternalIP" && s.last.key == e.key:
		return s.object.Name == ""
	}
	return s.keys[e.key]
}

func (s *subject) read(e entry, line transcript.Line, command transcript.Command) {
	if isNodeAnnotation(e.key) || slices.Contains(uniqueKeys, e.key) {
		s.keys[e.key] = true
	}
	if s.last.key == "metadata" {
		s.nameIndent = e.indent
	} else if !s.described && e.indent < s.nameIndent {
		s.nameIndent = 0
	}
	s.last = e
	if e.value == "" || e.value == "[" {
		s.block = e
	}
	value := strings.Clone(e.value)
	switch {
	case e.key == "Name" && !s.described:
		s.described, s.object.Name, s.nameIndent = isName(value), value, e.indent
	case e.key == "name" && s.object.Name == "" && s.nameIndent > 0 && e.indent == s.nameIndent && !e.item:
		s.object.Name = value
	case e.key == "Namespace" && s.object.Namespace == "" && isName(value):
		s.object.Namespace = value
	case e.key == "namespace" && s.nameIndent > 0 && e.indent == s.nameIndent:
		s.object.Namespace = value
	case e.key == "CreationTimestamp" || e.key == "Start Time":
		s.created = parseDescribedTime(value)
	case s.readNodeEntry(e, value):
		if s.object.Kind == "" {
			s.object.Kind, s.source = "Node", line.Source
			if named := command.Operands("describe"); s.object.Name == "" && len(named) == 2 && isName(named[1]) {
				s.object.Name = named[1]
			}
		}
	case s.described:
		s.readWorkloadEntry(e, value)
	}
}

// readNodeEntry reports whether the entry is one that only a Node has.
func (s *subject) readNodeEntry(e entry, value string) bool {
	node := &s.node
	switch e.key {
	case "Roles":
		node.Server = isServerRole(value)
	case "podCIDR", "podCIDRs", "PodCIDR", "PodCIDRs":
		// k0s's configuration and the kubelet's have a podCIDR that is no node's.
		if s.block.key != "network" {
			s.addPodCIDRs(value)
		}
		return len(node.PodCIDRs) > 0
	case "Kubelet Version", "kubeletVersion":
		if isVersion(value) {
			node.KubeletVersion = value
		}
	case "InternalIP":
		node.InternalIPs = append(node.InternalIPs, objects.Addresses(value)...)
	case "ExternalIP":
		node.ExternalIPs = append(node.ExternalIPs, objects.Addresses(value)...)
	case "address":
		s.address = value
		return false
	case "type":
		return (value == "InternalIP" || value == "ExternalIP") && s.readNodeEntry(entry{key: value}, s.address)
	case "Taints":
		s.addTaint(value)
	case "pods":
		if s.block.key == "Allocatable" || s.block.key == "Capacity" {
			node.MaxPods, _ = parseCount(value)
		}
		return false
	case "Non-terminated Pods":
		// describe prints PodCIDR between Kubelet Version and this key, if the node has one.
		if s.keys["Kubelet Version"] && !s.keys["PodCIDR"] && !s.elided {
			node.PodCIDRsSeen = true
		}
	default:
		if !isNodeAnnotation(e.key) {
			return false
		}
		s.annotations[strings.Clone(e.key)] = value
		return s.object.Namespace == ""
	}
	return true
}

func (s *subject) addPodCIDRs(list string) {
	for _, podCIDR := range objects.Prefixes(list) {
		if !slices.Contains(s.node.PodCIDRs, podCIDR) {
			s.node.PodCIDRs, s.node.PodCIDRsSeen, s.object.Kind = append(s.node.PodCIDRs, podCIDR), true, "Node"
		}
	}
}

func (s *subject) addTaint(text string) {
	if strings.Contains(text, ":No") || strings.Contains(text, ":PreferNo") {
		s.node.Taints = append(s.node.Taints, strings.Clone(text))
	}
}

// readContinuation reads a line that has no key of its own.
func (s *subject) readContinuation(line string) bool {
	text := strings.TrimSpace(line)
	switch key := s.last.key; {
	case strings.Trim(text, ".…[]()<> ") == "":
		s.elided = true
		return false
	case key == "podCIDRs":
		s.addPodCIDRs(text)
	case key == "Taints":
		s.addTaint(text)
	case isNodeAnnotation(key) && s.annotations[key] == "":
		s.annotations[strings.Clone(key)] = strings.Clone(transcript.Unquote(text))
	}
	return line[0] == ' '
}

var desiredReplicas = regexp.MustCompile(`^(\d+) desired .* (\d+) available`)

func (s *subject) readWorkloadEntry(e entry, value string) {
	pod, top := &s.pod, e.indent == s.nameIndent
	switch {
	case e.key == "Node" && top:
		s.object.Kind = "Pod"
		if name, _, _ := strings.Cut(value, "/"); isName(name) {
			pod.Node = name
		}
	case e.key == "Status" && pod.Status == "" && isCamelCase(value):
		pod.Status, _, _ = strings.Cut(value, " ")
	case e.key == "IP" && pod.IPs == nil:
		pod.IPs = objects.Addresses(value)
	case e.key == "Controlled By":
		pod.Owner = parseRef(value)
		pod.Owner.Namespace = s.object.Namespace
	case e.key == "State":
		s.block = entry{key: value}
	case e.key == "Reason" && s.block.key == "Waiting" && pod.Status != "Terminating":
		pod.Status, s.block = value, entry{}
	case e.key == "Restart Count":
		restarts, _ := parseCount(value)
		pod.Restarts += restarts
	case e.key == "CATTLE_SERVER":
		pod.ManagementURL = value
	case e.key == "deployment.kubernetes.io/revision":
		s.workload.Revision, _ = strconv.ParseInt(value, 10, 64)
	case e.key == "Replicas":
		if counts := desiredReplicas.FindStringSubmatch(value); counts != nil {
			s.object.Kind = "Deployment"
			s.workload.Desired, _ = parseCount(counts[1])
			s.workload.Ready, _ = parseCount(counts[2])
		}
	}
}

func parseDescribedTime(text string) time.Time {
	at, _ := time.Parse(time.RFC1123Z, text)
	return at.UTC()
}

// readCondition reads a row of describe's Conditions. A node's has two times.
func (p *Parser) readCondition(line transcript.Line) {
	const timeFields = 6
	f := line.Fields
	if f[0] != "Ready" {
		return
	}
	if len(f) < 2+2*timeFields {
		if p.subject != nil {
			p.subject.pod.Ready = f[1] == "True"
		}
		return
	}
	if s := p.subject; s == nil || s.node.Readiness != "" || s.object.Namespace != "" {
		p.openSubject(line.Source)
	}
	p.subject.object.Kind = "Node"
	node := &p.subject.node
	node.Readiness = objects.ReadinessOf[f[1]]
	node.LastHeartbeat = parseDescribedTime(strings.Join(f[2:2+timeFields], " "))
	node.ReadinessSince = parseDescribedTime(strings.Join(f[2+timeFields:2+2*timeFields], " "))
	node.ReadinessMessage = p.tidy(strings.Join(f[min(len(f), 3+2*timeFields):], " "))
}

func (p *Parser) openSubject(source evidence.Source) {
	p.closeSubject()
	p.subject = &subject{source: source, keys: map[string]bool{}, annotations: map[string]string{}}
}

func (p *Parser) closeSubject() {
	s, ev := p.subject, p.t.Evidence
	p.subject = nil
	if s == nil {
		return
	}
	switch s.object.Kind {
	case "Node":
		node := s.node
		node.Source, node.Created = s.source, s.created
		if name := cmp.Or(s.object.Name, s.annotations["k3s.io/hostname"]); isName(name) {
			node.Name = name
		}
		objects.AnnotateNode(ev, &node, s.annotations)
		hasNetwork := node.Flannel != nil || node.PodCIDRs != nil || node.InternalIPs != nil || node.OtherCNI != ""
		if !hasNetwork && node.Name == "" && node.KubeletVersion == "" && node.Readiness == "" {
			return
		}
		ev.Nodes = append(ev.Nodes, node)
	case "Pod":
		pod := s.pod
		pod.Source, pod.Namespace, pod.Name, pod.Created = s.source, s.object.Namespace, s.object.Name, s.created
		ev.Pods = append(ev.Pods, pod)
	case "Deployment":
		workload := s.workload
		workload.Source, workload.Object, workload.Created = s.source, s.object, s.created
		ev.Workloads = append(ev.Workloads, workload)
	default:
		return
	}
	if s.described {
		p.t.NoteFormat("kubectl describe")
	} else {
		p.t.NoteFormat("part of a Node")
	}
}
