package controlplane

import (
	"slices"
	"strconv"

	"github.com/k3repro/k3repro/offline/internal/config"
	"github.com/k3repro/k3repro/offline/internal/datastore"
	"github.com/k3repro/k3repro/offline/internal/layout"
	"github.com/k3repro/k3repro/offline/internal/process"
)

func apiServer(cfg config.Config) process.Component {
	flags := config.Flags{
		"advertise-address":                slices.Concat(cfg.Node.ExternalIPs, cfg.Node.IPs)[0].String(),
		"allow-privileged":                 "true",
		"anonymous-auth":                   "false",
		"authorization-mode":               "Node,RBAC",
		"bind-address":                     "127.0.0.1",
		"client-ca-file":                   authorityCert,
		"enable-admission-plugins":         "NodeRestriction",
		"enable-priority-and-fairness":     "false",
		"etcd-servers":                     datastore.URL,
		"kubelet-certificate-authority":    authorityCert,
		"kubelet-client-certificate":       kubeletClientCert,
		"kubelet-client-key":               apiServerKey,
		"kubelet-preferred-address-types":  "InternalIP,ExternalIP,Hostname",
		"permit-port-sharing":              "true", // The launcher takes the same port on the other addresses.
		"profiling":                        "false",
		"secure-port":                      layout.APIPort,
		"service-account-issuer":           "https://kubernetes.default.svc." + cfg.Cluster.Domain,
		"service-account-key-file":         serviceAccountKey,
		"service-account-signing-key-file": serviceAccountKey,
		"service-cluster-ip-range":         config.Commas(cfg.Cluster.ServiceCIDRs),
		"tls-cert-file":                    servingCert,
		"tls-private-key-file":             apiServerKey,
	}
	return process.Component{Program: "kube-apiserver", Args: flags.With(cfg.ControlPlane.APIServerArgs)}
}

func controllerManager(cfg config.Config, elect bool) process.Component {
	return process.Component{Program: "kube-controller-manager", Args: config.Flags{
		"allocate-node-cidrs":              "true",
		"cluster-cidr":                     config.Commas(cfg.Cluster.PodCIDRs),
		"configure-cloud-routes":           "false",
		"kube-api-burst":                   "400", // The default throttles the first lists by seconds.
		"kube-api-qps":                     "200",
		"kubeconfig":                       controllerKubeconfig,
		"leader-elect":                     strconv.FormatBool(elect),
		"root-ca-file":                     authorityCert,
		"secure-port":                      "0",
		"service-account-private-key-file": serviceAccountKey,
		"service-cluster-ip-range":         config.Commas(cfg.Cluster.ServiceCIDRs),
	}.With(cfg.ControlPlane.ControllerManagerArgs)}
}

func scheduler(cfg config.Config, elect bool) process.Component {
	return process.Component{Program: "kube-scheduler", Args: config.Flags{
		"kubeconfig":   schedulerKubeconfig,
		"leader-elect": strconv.FormatBool(elect),
		"secure-port":  "0",
	}.With(cfg.ControlPlane.SchedulerArgs)}
}
