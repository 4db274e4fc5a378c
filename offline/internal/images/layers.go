package images

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/k3repro/k3repro/offline/internal/images/layer"
	"github.com/k3repro/k3repro/offline/internal/images/parts"
	"github.com/k3repro/k3repro/offline/internal/layout"
)

type layerRecipe struct {
	name string
	fill func(*workshop, context.Context, *layer.Tree) error
}

// workshop makes each layer once in a build.
type workshop struct {
	store           parts.Store
	source, scratch string
	debian          string
	made            map[string]v1.Layer
}

func (w *workshop) layer(ctx context.Context, recipe layerRecipe) (v1.Layer, error) {
	if made, found := w.made[recipe.name]; found {
		return made, nil
	}
	var err error
	if w.debian, err = w.store.Debian(ctx, debianPackages, []string{staticBusybox}); err != nil {
		return nil, err
	}
	tree := layer.NewTree(w.debian)
	if err := recipe.fill(w, ctx, tree); err != nil {
		return nil, err
	}
	made, err := tree.Write(w.scratch)
	if err != nil {
		return nil, fmt.Errorf("the %s layer: %w", recipe.name, err)
	}
	w.made[recipe.name] = made
	return made, nil
}

func addSkeleton(tree *layer.Tree) {
	tree.Dir("/tmp", 0o1777)
	tree.Dir("/root", 0o700)
	tree.Text("/etc/passwd", "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n")
	tree.Text("/etc/group", "root:x:0:\nnogroup:x:65534:\n")
	// Without this file, programs built with an old Go ask DNS for localhost.
	tree.Text("/etc/nsswitch.conf", "hosts: files dns\n")
}

func (w *workshop) probe(ctx context.Context, tree *layer.Tree) error {
	busybox := filepath.Join(w.debian, staticBusybox, "bin/busybox")
	if _, err := os.Stat(busybox); err != nil {
		busybox = filepath.Join(w.debian, staticBusybox, "usr/bin/busybox")
	}
	applets, err := exec.CommandContext(ctx, busybox, "--list").Output()
	if err != nil {
		return fmt.Errorf("listing busybox's applets: %w", err)
	}
	addSkeleton(tree)
	tree.Dir("/var/www", 0o755)
	tree.Program("/bin/busybox", busybox)
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			tree.Links("/bin", "busybox", applet)
		}
	}
	return nil
}

// base holds a shell and the network tools, at the paths that they have in rancher/k3s.
func (w *workshop) base(_ context.Context, tree *layer.Tree) error {
	addSkeleton(tree)
	tree.Dir("/run", 0o755)
	tree.Links("/var", "../run", "run")
	tree.DebianFile("/etc/protocols")
	tree.DebianPrograms("/bin", "busybox", "ip")
	tree.Links("/bin", "busybox", nodeApplets...)
	tree.DebianPrograms("/bin/aux", "xtables-nft-multi")
	tree.DebianPlugins("usr/lib/*/xtables/*.so")
	for _, command := range []string{"iptables", "ip6tables"} {
		tree.Links("/bin/aux", "xtables-nft-multi", command, command+"-save", command+"-restore")
	}
	return nil
}

func (w *workshop) etcdAndCNI(ctx context.Context) (string, error) {
	return w.store.Conda(ctx, "etcd="+etcdVersion, "cni-plugins="+cniPluginsVersion)
}

func etcdLayer(program string) layerRecipe {
	return layerRecipe{program, func(w *workshop, ctx context.Context, tree *layer.Tree) error {
		dir, err := w.etcdAndCNI(ctx)
		tree.Program("/usr/local/bin/"+program, filepath.Join(dir, "bin", program))
		return err
	}}
}

func (w *workshop) coreDNS(ctx context.Context, tree *layer.Tree) error {
	return w.compile(ctx, tree, "./cmd/coredns", "/coredns")
}

func (w *workshop) containerRuntime(ctx context.Context, tree *layer.Tree) error {
	dir, err := w.etcdAndCNI(ctx)
	for _, plugin := range []string{"bridge", "host-local", "loopback", "portmap"} {
		tree.Program(layout.CNIBinDir+"/"+plugin, filepath.Join(dir, "lib/cni", plugin))
	}
	tree.DebianPrograms("/bin", "conntrack", "containerd", "containerd-shim-runc-v2", "ctr", "ethtool", "ipset", "runc")
	tree.DebianPrograms("/bin/aux", "mount", "nft", "umount")
	tree.Text("/etc/crictl.yaml", "runtime-endpoint: unix://"+layout.ContainerdSocket+"\n")
	return errors.Join(err, w.compile(ctx, tree, flannelPlugin, layout.CNIBinDir+"/flannel"), w.compile(ctx, tree, crictl, "/bin/crictl"))
}

func kubernetesLayer(version string) layerRecipe {
	return layerRecipe{"Kubernetes " + version, func(w *workshop, ctx context.Context, tree *layer.Tree) error {
		dir, err := w.store.Conda(ctx, "kubernetes-server="+version, "kubernetes-node="+version, "kubernetes-client="+version)
		for _, program := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "kubelet", "kubectl"} {
			tree.Program("/bin/"+program, filepath.Join(dir, "bin", program))
		}
		tree.Text(layout.VersionFile, "v"+version)
		return err
	}}
}

func (w *workshop) launcher(ctx context.Context, tree *layer.Tree) error {
	tree.Dir(filepath.Dir(layout.ConfigFile), 0o755)
	return w.compile(ctx, tree, "./cmd/k3s", "/bin/k3s")
}

func (w *workshop) flanneld(ctx context.Context, tree *layer.Tree) error {
	return w.compile(ctx, tree, "./cmd/flanneld", "/opt/bin/flanneld")
}

// compile adds a Go program, whose name must be that of its package.
func (w *workshop) compile(ctx context.Context, tree *layer.Tree, pkg, name string) error {
	if err := w.store.Go(ctx, w.source, pkg, w.scratch); err != nil {
		return err
	}
	tree.Program(name, filepath.Join(w.scratch, filepath.Base(name)))
	return nil
}
