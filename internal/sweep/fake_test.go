package sweep

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/k3repro/k3repro/internal/lists"
)

// fakeAPI imitates an API server with its controllers and kubelets. It answers scripts without running them; e2e runs them.
type fakeAPI struct {
	*httptest.Server
	nodes []corev1.Node
	// serviceLB has a pod with a hostPort for each node, as k3s has by default.
	serviceLB []corev1.Pod
	// refuse may answer a request with an error.
	refuse func(call) *apierrors.StatusError
	// admit may give the words of a policy that refuses a new object.
	admit func(runtime.Object) string
	// forwarding holds, by node, what its switches read if that is not 1.
	forwarding map[string]string
	// start may change a pod before it is seen, or replace it with an event.
	start func(*corev1.Pod) *corev1.Event
	// answer gives "STATUS DETAIL" for a command on a node.
	answer func(node, command string) string
	// policies are those of kube-system (true), and of any other namespace.
	policies map[bool][]networkingv1.NetworkPolicy
	slices   []discoveryv1.EndpointSlice
	// timers gives the generations of other sweeps' Jobs.
	timers map[string]func() int64
	// discoveryFails keeps a deleted namespace until it is finalized.
	discoveryFails bool
	// allowsAnyone is the answer to each access review.
	allowsAnyone bool

	mu         sync.Mutex
	calls      []call
	created    []runtime.Object
	pods       []corev1.Pod
	classes    map[string]bool
	namespaces map[string]bool // by name, whether it is being deleted
	watches    map[string]chan watch.Event
}

// call is a request as RBAC sees it.
type call struct{ verb, group, resource, namespace, name string }

func newFakeAPI(t testing.TB, nodes int) *fakeAPI {
	f := &fakeAPI{
		refuse:     func(call) *apierrors.StatusError { return nil },
		start:      func(*corev1.Pod) *corev1.Event { return nil },
		answer:     func(_, _ string) string { return "0 " },
		namespaces: map[string]bool{},
		classes:    map[string]bool{},
		admit:      func(runtime.Object) string { return "" },
		forwarding: map[string]string{},
		watches:    map[string]chan watch.Event{"pods": make(chan watch.Event, 32*nodes), "events": make(chan watch.Event, 32*nodes)},
	}
	for i := range nodes {
		f.nodes = append(f.nodes, corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("n%d", i), Labels: map[string]string{"half": fmt.Sprint(i % 2)}},
			Spec:       corev1.NodeSpec{PodCIDRs: []string{fmt.Sprintf("10.%d.%d.0/24", 40+i/256, i%256)}},
			Status: corev1.NodeStatus{
				Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
				Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: fmt.Sprintf("198.18.%d.%d", i/256, i%256)}},
			},
		})
		containers := []corev1.Container{{Ports: []corev1.ContainerPort{{HostPort: 80}}}}
		f.serviceLB = append(f.serviceLB, corev1.Pod{
			Spec: corev1.PodSpec{NodeName: f.nodes[i].Name, Containers: containers}, Status: corev1.PodStatus{PodIP: "10.39.0.1"},
		})
	}
	f.Server = httptest.NewServer(f)
	t.Cleanup(f.Close)
	return f
}

func callOf(r *http.Request) call {
	parts := strings.Split(strings.Trim(r.URL.Path, "/"), "/")
	var c call
	switch parts[0] {
	case "api":
		parts = parts[2:]
	case "apis":
		c.group, parts = parts[1], parts[3:]
	}
	if len(parts) > 2 && parts[0] == "namespaces" && parts[2] != "finalize" {
		c.namespace, parts = parts[1], parts[2:]
	}
	parts = append(parts, "", "", "")
	c.resource, c.name = strings.TrimSuffix(parts[0]+"/"+parts[2], "/"), parts[1]
	c.verb = map[string]string{"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}[r.Method]
	switch {
	case r.URL.Query().Has("watch"):
		c.verb = "watch"
	case c.name == "" && c.verb == "get":
		c.verb = "list"
	case c.name == "" && c.verb == "delete":
		c.verb = "deletecollection"
	}
	return c
}

func encode(object runtime.Object) []byte {
	kinds, _, _ := scheme.Scheme.ObjectKinds(object)
	object.GetObjectKind().SetGroupVersionKind(kinds[0])
	data, _ := json.Marshal(object)
	return data
}

func (f *fakeAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/api" || r.URL.Path == "/apis" {
		f.serveDiscovery(w)
		return
	}
	if r.URL.Path == "/version" {
		fmt.Fprint(w, `{"gitVersion": "v1.32.0"}`)
		return
	}
	c := callOf(r)
	body, _ := io.ReadAll(r.Body)
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	f.mu.Lock()
	f.calls = append(f.calls, c)
	var answer runtime.Object
	if refusal := f.refuse(c); refusal != nil {
		answer = &refusal.ErrStatus
	} else if c.verb != "watch" && c.resource != "pods/exec" {
		answer = f.handle(c, body, r.URL.Query().Has("dryRun"))
	}
	var data []byte
	if answer != nil {
		data = encode(answer)
	}
	f.mu.Unlock()
	switch {
	case answer != nil:
		if status, ok := answer.(*metav1.Status); ok {
			w.WriteHeader(int(status.Code))
		}
		_, _ = w.Write(data)
	case c.verb == "watch":
		f.stream(w, r, f.watches[c.resource])
	case c.verb == "get":
		w.WriteHeader(http.StatusBadRequest) // It is a server without WebSockets.
	default:
		f.exec(w, r, c.name)
	}
}

func (f *fakeAPI) serveDiscovery(w http.ResponseWriter) {
	w.Header().Set("Content-Type", discovery.AcceptV2)
	freshness := map[bool]string{false: "Current", true: "Stale"}[f.discoveryFails]
	const answer = `{"items": [{"metadata": {"name": "metrics.k8s.io"}, "versions": [{"version": "v1beta1", "freshness": %q}]}]}`
	fmt.Fprintf(w, answer, freshness)
}

func (f *fakeAPI) handle(c call, body []byte, dryRun bool) runtime.Object {
	success := &metav1.Status{Status: metav1.StatusSuccess, Code: http.StatusOK}
	switch c.verb + " " + c.resource {
	case "list nodes":
		return &corev1.NodeList{Items: f.nodes}
	case "list pods":
		inNamespace := func(pod corev1.Pod) bool { return c.namespace == "" || pod.Namespace == c.namespace }
		return &corev1.PodList{Items: lists.Filter(slices.Concat(f.serviceLB, f.pods), inNamespace)}
	case "list events":
		return &corev1.EventList{}
	case "delete priorityclasses":
		delete(f.classes, c.name)
		return success
	case "list networkpolicies":
		return &networkingv1.NetworkPolicyList{Items: f.policies[c.namespace == metav1.NamespaceSystem]}
	case "list endpointslices":
		return &discoveryv1.EndpointSliceList{Items: f.slices}
	case "get endpointslices":
		return &discoveryv1.EndpointSlice{
			Ports:     []discoveryv1.EndpointPort{{Port: new(int32(6443))}},
			Endpoints: []discoveryv1.Endpoint{{Addresses: []string{"198.18.0.0"}}},
		}
	case "patch jobs":
		return &batchv1.Job{}
	case "get jobs":
		if timer := f.timers[c.namespace]; timer != nil {
			return &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Generation: timer()}}
		}
	case "deletecollection pods":
		f.removePods(c.namespace)
		return success
	}
	switch {
	case c.verb == "create":
		return f.create(body, dryRun)
	case c.verb == "deletecollection":
		return success
	case strings.HasPrefix(c.resource, "namespaces"):
		if answer := f.handleNamespace(c); answer != nil {
			return answer
		}
	}
	return &apierrors.NewNotFound(schema.GroupResource{Resource: c.resource}, c.name).ErrStatus
}

func (f *fakeAPI) removePods(namespace string) {
	f.pods = slices.DeleteFunc(f.pods, func(pod corev1.Pod) bool {
		if pod.Namespace == namespace {
			f.watches["pods"] <- watch.Event{Type: watch.Deleted, Object: &pod}
		}
		return pod.Namespace == namespace
	})
}

func (f *fakeAPI) handleNamespace(c call) runtime.Object {
	if c.verb == "list" {
		list := &corev1.NamespaceList{}
		for name := range f.namespaces {
			list.Items = append(list.Items, corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
		}
		return list
	}
	if _, exists := f.namespaces[c.name]; !exists {
		return nil
	}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: c.name}}
	switch {
	case c.verb == "update", c.verb == "delete" && !f.discoveryFails:
		delete(f.namespaces, c.name)
		f.removePods(c.name)
	case c.verb == "delete":
		f.namespaces[c.name] = true
	case f.namespaces[c.name]:
		namespace.Status.Conditions = []corev1.NamespaceCondition{
			{Type: corev1.NamespaceDeletionDiscoveryFailure, Status: corev1.ConditionTrue},
		}
	}
	return namespace
}

func (f *fakeAPI) create(body []byte, dryRun bool) runtime.Object {
	object, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
	if err != nil {
		return &apierrors.NewBadRequest(err.Error()).ErrStatus
	}
	if words := f.admit(object); words != "" {
		return &apierrors.NewForbidden(schema.GroupResource{}, "", errors.New(words)).ErrStatus
	}
	if dryRun {
		return object
	}
	f.created = append(f.created, object)
	switch object := object.(type) {
	case *authorizationv1.SubjectAccessReview:
		object.Status.Allowed = f.allowsAnyone
	case *corev1.Namespace:
		f.namespaces[object.Name] = false
	case *schedulingv1.PriorityClass:
		f.classes[object.Name] = true
	case *corev1.Service:
		object.Spec.ClusterIP, object.Spec.Ports[0].NodePort = "10.43.0.9", 30000
	case *corev1.Pod:
		f.run(*object)
	case *appsv1.Deployment:
		pod := corev1.Pod{ObjectMeta: object.Spec.Template.ObjectMeta, Spec: object.Spec.Template.Spec}
		pod.Name, pod.Namespace = object.Name+"-hash-abcde", object.Namespace
		required := pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
		pod.Spec.NodeName = required.NodeSelectorTerms[0].MatchFields[0].Values[0]
		f.run(pod)
	}
	return object
}

func runningStatus(address string) corev1.PodStatus {
	return corev1.PodStatus{
		Phase: corev1.PodRunning, PodIP: address, PodIPs: []corev1.PodIP{{IP: address}},
		ContainerStatuses: []corev1.ContainerStatus{{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}},
	}
}

func (f *fakeAPI) run(pod corev1.Pod) {
	pod.Status = runningStatus(fmt.Sprintf("10.42.%d.%d", len(f.pods)/256, len(f.pods)%256))
	if event := f.start(&pod); event != nil {
		event.Name, event.InvolvedObject.Name = pod.Name, pod.Name
		f.watches["events"] <- watch.Event{Type: watch.Added, Object: event}
		return
	}
	f.pods = append(f.pods, pod)
	f.watches["pods"] <- watch.Event{Type: watch.Added, Object: &pod}
}

func (*fakeAPI) stream(w http.ResponseWriter, r *http.Request, changes chan watch.Event) {
	for {
		w.(http.Flusher).Flush()
		select {
		case change := <-changes:
			object := runtime.RawExtension{Raw: encode(change.Object)}
			_ = json.NewEncoder(w).Encode(metav1.WatchEvent{Type: string(change.Type), Object: object})
		case <-r.Context().Done():
			return
		}
	}
}

// nodeOf needs the lock. It is empty for a pod that was removed while its exec was on the way.
func (f *fakeAPI) nodeOf(pod string) string {
	if i := slices.IndexFunc(f.pods, func(p corev1.Pod) bool { return p.Name == pod }); i >= 0 {
		return f.pods[i].Spec.NodeName
	}
	return ""
}

func (f *fakeAPI) exec(w http.ResponseWriter, r *http.Request, pod string) {
	if _, err := httpstream.Handshake(r, w, []string{"v4.channel.k8s.io"}); err != nil {
		return
	}
	opened := make(chan httpstream.Stream, 4)
	connection := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replied <-chan struct{}) error {
		go func() {
			<-replied
			opened <- stream
		}()
		return nil
	})
	defer connection.Close()
	streams := map[string]httpstream.Stream{}
	for len(streams) < cap(opened) {
		select {
		case stream := <-opened:
			streams[stream.Headers().Get(corev1.StreamType)] = stream
		case <-connection.CloseChan():
			return
		}
	}
	fmt.Fprintln(streams[corev1.StreamTypeStderr])
	script, _ := io.ReadAll(streams[corev1.StreamTypeStdin])
	var output strings.Builder
	f.mu.Lock()
	for line := range strings.Lines(string(script)) {
		if rest, found := strings.CutPrefix(line, "attempt "); found {
			number, command, _ := strings.Cut(rest, " ")
			fmt.Fprintln(&output, number, f.answer(f.nodeOf(pod), command))
		} else if strings.HasPrefix(line, "tail -c +1 ") {
			fmt.Fprint(&output, f.answer(f.nodeOf(pod), line))
		} else if strings.HasPrefix(line, "cat ") {
			fmt.Fprintln(&output, cmp.Or(f.forwarding[f.nodeOf(pod)], "1"))
		}
	}
	f.mu.Unlock()
	fmt.Fprint(streams[corev1.StreamTypeStdout], output.String())
	for _, stream := range streams {
		_ = stream.Close()
	}
	<-connection.CloseChan()
}

func (f *fakeAPI) count(wanted func(call) bool) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(lists.Filter(f.calls, wanted))
}
