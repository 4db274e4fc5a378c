# A host node with real k3s. The stage "provisioned" alone, with ROLE=ansible, is the side host that runs Ansible.
ARG BASE=debian:12
FROM $BASE AS provisioned
ARG ROLE=host
COPY provision.sh /tmp/
RUN sh /tmp/provision.sh download $ROLE && sh /tmp/provision.sh install $ROLE && rm /tmp/provision.sh

# As in k3s's own Docker tests, a node gets the release's binary and runs the release's installer.
FROM provisioned
ARG RELEASE
ARG BINARIES=https://github.com/k3s-io/k3s/releases/download
ARG SOURCES=https://raw.githubusercontent.com/k3s-io/k3s
WORKDIR /opt/k3s/$RELEASE
RUN set -e; \
    tag=$(echo "$RELEASE" | sed 's/+/%2B/'); \
    architecture=$(dpkg --print-architecture); \
    binary=k3s; [ "$architecture" = amd64 ] || binary=k3s-$architecture; \
    curl -fsSL --retry 3 --remote-name-all \
      "$BINARIES/$tag/$binary" "$BINARIES/$tag/sha256sum-$architecture.txt" "$SOURCES/$tag/install.sh"; \
    grep " $binary\$" "sha256sum-$architecture.txt" | sha256sum --check; \
    chmod +x "$binary"; \
    [ -e k3s ] || ln -s "$binary" k3s; \
    ln -s "$RELEASE" /opt/k3s/first
WORKDIR /
# containerd cannot keep its files on an overlay. One volume for all lets a fix remove a folder such as /var/lib/cni.
VOLUME /var
# systemd takes SIGTERM as a request to run itself again.
STOPSIGNAL SIGRTMIN+3
