package engine

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
)

// What one node takes, with room for k3s, which is heavier than the offline image.
const (
	memoryPerNode  = 375 << 20
	inotifyPerNode = 16
	// A trial spends most of its time waiting on a window or a deadline.
	nodesPerCore = 10
	// inotifyOfHost is left to the machine's own services, since the limit is per user and nodes run as root.
	inotifyOfHost = 64
)

// What the usual cluster, of a server and two agents, takes.
const (
	MemoryPerCluster           = 4 * memoryPerNode
	InotifyInstancesPerCluster = 4 * inotifyPerNode
)

// Size is the most nodes that a cluster has at once.
type Size struct{ Servers, Agents int }

// nodes counts a server as two, for its control plane.
func (s Size) nodes() int { return 2*s.Servers + s.Agents }

// Capacity is how many nodes the engine can run at once. A server counts as two.
func (e *Engine) Capacity() int {
	nodes := min(nodesPerCore*e.Info.NCPU, int(e.Info.MemTotal/memoryPerNode))
	if instances, known := e.InotifyLimit("max_user_instances"); known {
		nodes = min(nodes, nodesWithinInotify(instances))
	}
	return max(1, nodes)
}

func nodesWithinInotify(instances int) int { return (instances - inotifyOfHost) / inotifyPerNode }

// InotifyAdvice says how to raise limits that nodes may run into. It is empty if they are high enough, or unknown.
func (e *Engine) InotifyAdvice() string {
	const enoughInstances, enoughWatches = 512, 65536
	instances, instancesKnown := e.InotifyLimit("max_user_instances")
	watches, watchesKnown := e.InotifyLimit("max_user_watches")
	if !instancesKnown || !watchesKnown || instances >= enoughInstances && watches >= enoughWatches {
		return ""
	}
	return fmt.Sprintf("kubelets die when they run out: sysctl fs.inotify.max_user_instances=%d fs.inotify.max_user_watches=%d",
		max(instances, enoughInstances), max(watches, enoughWatches))
}

// CheckFreeSpace returns an error below twice the level at which the nodes' kubelets evict pods.
func CheckFreeSpace(free uint64) error {
	if free < 200<<20 {
		return fmt.Errorf("the engine's disk is full: %d MiB are free", free>>20)
	}
	return nil
}

func (e *Engine) checkDisk() error {
	var disk syscall.Statfs_t
	if visible := e.sharesKernel() && syscall.Statfs(e.Info.DockerRootDir, &disk) == nil; !visible {
		return nil // A node is asked instead, before any verdict but fixed.
	}
	return CheckFreeSpace(disk.Bavail * uint64(disk.Bsize))
}

func (e *Engine) sharesKernel() bool {
	return runtime.GOOS == "linux" && e.RemoteHost() == "" && e.Info.OperatingSystem != "Docker Desktop"
}

// InotifyLimit is known only where the engine shares this machine's kernel.
func (e *Engine) InotifyLimit(name string) (int, bool) {
	if !e.sharesKernel() {
		return 0, false
	}
	text, err := os.ReadFile("/proc/sys/fs/inotify/" + name)
	if err != nil {
		return 0, false
	}
	limit, err := strconv.Atoi(strings.TrimSpace(string(text)))
	return limit, err == nil
}
