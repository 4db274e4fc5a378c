package e2e

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"
	dockerimage "github.com/docker/docker/api/types/image"
	"github.com/stretchr/testify/require"

	"github.com/k3repro/k3repro/internal/lab/images"
	"github.com/k3repro/k3repro/pkg/scenario"
)

// BenchmarkRunAgainstBareK3d times, in turn and on one engine, k3d's own
// command making two nodes, and one whole scenario with one fix, with restarts and without.
// Last, it times several trials in one run, where the next cluster boots while another waits.
func BenchmarkRunAgainstBareK3d(b *testing.B) {
	const pairs, several = 3, 6
	u := newUser(b)
	k3d := filepath.Join(b.TempDir(), "k3d")
	built, err := exec.CommandContext(b.Context(), "go", "build", "-o", k3d, "./k3d").CombinedOutput()
	require.NoError(b, err, string(built))
	set, err := images.Choose(b.Context(), lab, image, func(string) {})
	require.NoError(b, err)
	node, err := set.Node(b.Context(), "", false)
	require.NoError(b, err)
	u.env = append(u.env, "K3D_IMAGE_TOOLS="+toolsImage(b, set))

	u.timed(u.command("run", "healthy", "--out", "out")) // It loads the other images into the engine, which happens only once.

	var bare, quick, whole time.Duration
	stages := map[string]float64{}
	name := fmt.Sprintf("k3repro-bench-%d", os.Getpid())
	b.Cleanup(func() { u.finish(u.program(k3d, "cluster", "delete", name)) })
	for range pairs {
		bare += u.timed(u.program(k3d, "cluster", "create", name, "--image", node, "--agents", "1", "--no-lb",
			"--k3s-arg", "--disable=coredns@server:*", "--kubeconfig-update-default=false"))
		u.timed(u.program(k3d, "cluster", "delete", name))
		quick += u.timed(u.command("run", "cidr-exhaustion", "--fix", "delete-dead-node", "--durable=false", "--out", "out"))
		whole += u.timed(u.command("run", "cidr-exhaustion", "--fix", "delete-dead-node", "--out", "out"))
		for _, stage := range u.report("out").Scenarios[0].Fixes[0].Stages {
			stages[string(stage.Name)] += float64(stage.Duration)
		}
	}
	repeat := fmt.Sprint("--repeat=", several)
	each := u.timed(u.command("run", "cidr-exhaustion", "--fix", "delete-dead-node", "--durable=false", repeat, "--out", "out")) / several
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(each)/float64(bare/pairs), "each-of-several/k3d")
	b.ReportMetric(each.Seconds(), "s-each-of-several")
	b.ReportMetric(float64(whole)/float64(bare), "run/k3d")
	b.ReportMetric(float64(quick)/float64(bare), "run-without-restarts/k3d")
	b.ReportMetric(quick.Seconds()/pairs, "s-run-without-restarts")
	b.ReportMetric(bare.Seconds()/pairs, "s-k3d")
	b.ReportMetric(whole.Seconds()/pairs, "s-run")
	for stage, seconds := range stages {
		b.ReportMetric(seconds/pairs, "s-"+stage)
	}
}

func (u *user) timed(command *exec.Cmd) time.Duration {
	began := time.Now()
	p := u.finish(command)
	require.Zero(u.t, p.status, p.all())
	return time.Since(began)
}

// toolsImage stands in for k3d's helper image, which it only needs to stay up.
func toolsImage(b *testing.B, set *images.Set) string {
	ctx := b.Context()
	busybox, err := set.Host(ctx, scenario.ProbeImage)
	require.NoError(b, err)
	created, err := lab.Docker.ContainerCreate(ctx, &container.Config{Image: busybox}, nil, nil, nil, "")
	require.NoError(b, err)
	defer lab.Docker.ContainerRemove(ctx, created.ID, container.RemoveOptions{}) //nolint:errcheck // It never ran, and holds nothing.

	const script = "#!/bin/sh\nexec sleep 999\n"
	var files bytes.Buffer
	archive := tar.NewWriter(&files)
	require.NoError(b, archive.WriteHeader(&tar.Header{Name: "app/k3d-tools", Mode: 0o755, Size: int64(len(script))}))
	_, err = archive.Write([]byte(script))
	require.NoError(b, errors.Join(err, archive.Close()))
	require.NoError(b, lab.Docker.CopyToContainer(ctx, created.ID, "/", &files, container.CopyToContainerOptions{}))

	const ref = "k3repro/bench-tools:1"
	_, err = lab.Docker.ContainerCommit(ctx, created.ID, container.CommitOptions{Reference: ref, Changes: []string{`ENTRYPOINT ["/app/k3d-tools"]`}})
	require.NoError(b, err)
	b.Cleanup(func() {
		_, err := lab.Docker.ImageRemove(context.Background(), ref, dockerimage.RemoveOptions{})
		require.NoError(b, err)
	})
	return ref
}
