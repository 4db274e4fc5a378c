package images

var kubernetesVersions = map[string]string{
	"1.29": "1.29.4",
	"1.30": "1.30.3",
	"1.31": "1.31.4",
	"1.32": "1.32.3",
	"1.33": "1.33.4",
	"1.34": "1.34.3",
}

const (
	etcdVersion       = "3.4.16"
	coreDNSVersion    = "1.13.2" // As in go.mod.
	cniPluginsVersion = "1.3.0"
	// The plugin's earlier home. It cannot share a go.mod with flannel.
	flannelPlugin = "github.com/containernetworking/plugins/plugins/meta/flannel@v0.9.1"
	crictl        = "sigs.k8s.io/cri-tools/cmd/crictl" // A tool in go.mod, so that it shares the launcher's compiled libraries.
	staticBusybox = "busybox-static"
)

// Debian keeps only the current build of a package, so these have no versions.
// Nodes get the dynamic busybox: the static one's shell prefers its own applets to the real ip and mount.
var debianPackages = []string{"busybox", "conntrack", "containerd", "ethtool", "iproute2", "ipset", "iptables", "mount", "netbase", "nftables", "runc"}

// nodeApplets are commands that rancher/k3s has too, so that a step cannot pass here and fail there.
var nodeApplets = []string{
	"[", "ash", "awk", "base64", "basename", "cat", "chgrp", "chmod", "chown", "cmp", "cp", "cut", "date", "dd", "df",
	"diff", "dirname", "dmesg", "du", "echo", "egrep", "env", "expr", "false", "fgrep", "find", "free", "grep", "gunzip",
	"gzip", "head", "hostname", "id", "kill", "killall", "ln", "ls", "md5sum", "mkdir", "mkfifo", "mknod", "mktemp", "mv",
	"netstat", "nproc", "nslookup", "od", "paste", "pidof", "ping", "printf", "ps", "pwd", "readlink", "realpath", "rm",
	"rmdir", "sed", "seq", "setsid", "sh", "sha256sum", "sleep", "sort", "stat", "sync", "sysctl", "tac", "tail", "tar",
	"tee", "test", "timeout", "top", "touch", "tr", "true", "truncate", "uname", "uniq", "uptime", "usleep", "vi", "wc",
	"wget", "which", "whoami", "xargs", "yes", "zcat",
}
