package images

import (
	"runtime"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/k3repro/k3repro/offline/internal/config"
	"github.com/k3repro/k3repro/offline/internal/layout"
)

const searchPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/bin/aux:" + layout.CNIBinDir

// recipe describes one image.
type recipe struct {
	name, version string
	// sources are the module's files and folders that its content depends on, beyond the builder's own.
	sources []string
	// layers start alike where they can, since Docker shares only a common prefix.
	layers []layerRecipe
	config v1.Config
	record func(*manifest, entry)
}

func probeRecipe() recipe {
	return recipe{
		name: "probe", version: "busybox",
		layers: []layerRecipe{{"probe", (*workshop).probe}},
		config: v1.Config{Cmd: []string{"sh"}, Env: []string{searchPath}},
		record: func(m *manifest, e entry) { m.Probe = e },
	}
}

func flannelRecipe() recipe {
	return recipe{
		name: "flannel", version: "etcd-mode",
		sources: []string{"cmd/flanneld", "internal/overlay"},
		layers:  []layerRecipe{{"base", (*workshop).base}, {"flanneld", (*workshop).flanneld}},
		config:  v1.Config{Entrypoint: []string{"/opt/bin/flanneld"}, Env: []string{searchPath}},
		record:  func(m *manifest, e entry) { m.Flannel = e },
	}
}

func etcdRecipe() recipe {
	env := []string{searchPath}
	if runtime.GOARCH != "amd64" {
		env = append(env, "ETCD_UNSUPPORTED_ARCH="+runtime.GOARCH)
	}
	return recipe{
		name: "etcd", version: "v" + etcdVersion,
		layers: []layerRecipe{{"base", (*workshop).base}, etcdLayer("etcd"), etcdLayer("etcdctl")},
		config: v1.Config{Cmd: []string{"/usr/local/bin/etcd"}, Env: env, ExposedPorts: map[string]struct{}{"2379/tcp": {}, "2380/tcp": {}}},
		record: func(m *manifest, e entry) { m.Etcd = e },
	}
}

func coreDNSRecipe() recipe {
	return recipe{
		name: "coredns", version: "v" + coreDNSVersion,
		sources: []string{"cmd/coredns"},
		layers:  []layerRecipe{{"coredns", (*workshop).coreDNS}},
		config:  v1.Config{Entrypoint: []string{"/coredns"}},
		record:  func(m *manifest, e entry) { m.CoreDNS = e },
	}
}

func nodeRecipe(minor, patch string) recipe {
	return recipe{
		name: "node", version: "v" + patch,
		sources: []string{"cmd/k3s", "internal"},
		layers: []layerRecipe{
			{"base", (*workshop).base},
			etcdLayer("etcd"),
			{"runtime", (*workshop).containerRuntime},
			kubernetesLayer(patch),
			{"launcher", (*workshop).launcher},
		},
		config: v1.Config{
			Entrypoint: []string{"/bin/k3s"},
			Cmd:        []string{"agent"},
			Env: []string{
				searchPath,
				"GOGC=400", // Much of a boot is otherwise spent collecting garbage.
				"KUBECONFIG=" + layout.AdminKubeconfig,
				"CONTAINERD_ADDRESS=" + layout.ContainerdSocket,
				"CONTAINERD_NAMESPACE=k8s.io",
			},
			Volumes: map[string]struct{}{"/var/lib/rancher/k3s": {}, "/var/lib/kubelet": {}, "/var/lib/cni": {}, "/var/log": {}},
		},
		record: func(m *manifest, e entry) { m.Nodes[minor] = nodeEntry{e, config.Keys(), config.FlannelBackends} },
	}
}
