# The first process of a private engine's network, mount and process
# namespaces. When it ends, the kernel ends all that ran in them.
# It runs in the engine's folder. $1 is the cgroup parent; descriptor 3 is a
# pipe that closes when k3repro ends, however it ends.
set -e
mount -t proc proc /proc
mount -t tmpfs tmpfs /run
ip link set lo up
echo '{}' >/run/daemon.json

dockerd --config-file /run/daemon.json --data-root "$PWD/data" --host unix:///run/docker.sock \
  --cgroup-parent "$1" --exec-opt native.cgroupdriver=cgroupfs --shutdown-timeout 3 \
  --add-runtime "held=$PWD/runc" --default-runtime held 3<&- &
engine=$!

(
  read -r _ <&3 || :
  if [ -p kept ]; then read -r _ <kept || :; fi
  kill $engine
) &
wait $engine
