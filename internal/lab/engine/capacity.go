package engine

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
)

// What one lab cluster of three nodes takes, with room for k3s, which is heavier than the offline image.
const (
	MemoryPerCluster           = 1500 << 20
	InotifyInstancesPerCluster = 64
	// A trial spends most of its time waiting on a window or a deadline.
	clustersPerCore = 3
)

// Capacity is how many clusters the engine can run at once.
func (e *Engine) Capacity() int {
	clusters := min(clustersPerCore*e.Info.NCPU, int(e.Info.MemTotal/MemoryPerCluster))
	if instances, known := e.InotifyLimit("max_user_instances"); known {
		clusters = min(clusters, instances/InotifyInstancesPerCluster)
	}
	return max(1, clusters)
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
