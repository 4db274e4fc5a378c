package cluster

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/k3repro/k3repro/internal/lab/poll"
)

// requestLimit bounds one request of a loop that tries again.
const requestLimit = 5 * time.Second

// API reaches one server. A rebuild makes a new one.
type API struct {
	Config *rest.Config
	Client kubernetes.Interface

	server     *Machine
	host       string
	kubeconfig []byte
	// address is the published port, which changes when the server reboots.
	address atomic.Pointer[string]
}

// API is nil until the first server has answered.
func (c *Cluster) API() *API {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.api
}

func (c *Cluster) apiHost() string { return cmp.Or(c.options.Engine.RemoteHost(), "127.0.0.1") }

func (c *Cluster) connectAPI(ctx context.Context, server *Machine) error {
	reading, cancel := context.WithTimeout(ctx, bootLimit)
	defer cancel()
	kubeconfig, err := server.Exec(reading, nil,
		Script(`until grep -q client-key-data "$K3S_KUBECONFIG_OUTPUT" 2>/dev/null; do sleep 0.1; done; cat "$K3S_KUBECONFIG_OUTPUT"`)...)
	if err != nil {
		return fmt.Errorf("%s wrote no kubeconfig: %w; its log ends:%s", server.Name, err, server.Log.Tail())
	}
	api := &API{server: server, host: c.apiHost(), kubeconfig: []byte(kubeconfig)}
	if err := api.findPort(ctx); err != nil {
		return err
	}
	if api.Config, err = clientcmd.RESTConfigFromKubeConfig(api.kubeconfig); err != nil {
		return fmt.Errorf("the kubeconfig of %s: %w", server.Name, err)
	}
	api.Config.Host = "https://" + *api.address.Load()
	api.Config.Dial = func(ctx context.Context, _, _ string) (net.Conn, error) {
		return c.options.Engine.Dial(ctx, *api.address.Load())
	}
	api.Config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	api.Config.QPS = -1
	api.Config.WarningHandler = rest.NoWarnings{}

	compact := rest.CopyConfig(api.Config)
	compact.ContentType = runtime.ContentTypeProtobuf
	if api.Client, err = kubernetes.NewForConfig(compact); err != nil {
		return err
	}
	if err := api.awaitReady(ctx, bootLimit); err != nil {
		return fmt.Errorf("the API server is not ready %w; its log ends:%s", err, server.Log.Tail())
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.api = api
	return nil
}

func (a *API) findPort(ctx context.Context) error {
	inspected, err := a.server.docker.ContainerInspect(ctx, a.server.Container)
	if err != nil {
		return MachineError{err}
	}
	bindings := inspected.NetworkSettings.Ports[apiPort]
	if len(bindings) == 0 {
		return machineError("the engine did not publish the API port of %s", a.server.Name)
	}
	a.address.Store(new(net.JoinHostPort(a.host, bindings[0].HostPort)))
	return nil
}

func (a *API) awaitReady(ctx context.Context, limit time.Duration) error {
	return poll.Until(ctx, limit, func() error {
		return a.Client.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Timeout(requestLimit).Do(ctx).Error()
	})
}

// Kubeconfig is the admin's, pointed at the published port.
func (a *API) Kubeconfig() ([]byte, error) {
	config, err := clientcmd.Load(a.kubeconfig)
	if err != nil {
		return nil, err
	}
	for _, cluster := range config.Clusters {
		cluster.Server = "https://" + *a.address.Load()
	}
	return clientcmd.Write(*config)
}

func (c *Cluster) awaitRegistration(ctx context.Context, node *Machine, limit time.Duration) error {
	err := poll.Until(ctx, limit, func() error {
		_, err := c.API().Client.CoreV1().Nodes().Get(ctx, string(node.Name), metav1.GetOptions{})
		return err
	})
	if err != nil {
		return fmt.Errorf("%s has not registered %w; its log ends:%s", node.Name, err, node.Log.Tail())
	}
	return nil
}
