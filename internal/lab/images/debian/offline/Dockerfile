# A host node with the offline launcher in the place of k3s. BASE is a root that mmdebstrap has made with provision.sh.
ARG BASE
ARG PROGRAMS
FROM $PROGRAMS AS programs
FROM $BASE
ARG RELEASE
COPY --from=programs /bin /usr/local/bin /opt/k3s/$RELEASE/bin/
COPY --from=programs /opt/cni /opt/cni
COPY offline/k3s offline/*.sh /opt/k3s/$RELEASE/
RUN set -e; \
    cd "/opt/k3s/$RELEASE"; \
    sed -i "s/^release=.*/release=$RELEASE/" k3s; \
    chmod +x k3s; \
    ln -s /opt/cni/bin/* bin/; \
    architecture=$(dpkg --print-architecture); \
    ln -s k3s "k3s-$architecture"; \
    sha256sum k3s "k3s-$architecture" >"sha256sum-$architecture.txt"; \
    ln -s "$RELEASE" /opt/k3s/first
# containerd cannot keep its files on an overlay. One volume for all lets a fix remove a folder such as /var/lib/cni.
VOLUME /var
# systemd takes SIGTERM as a request to run itself again.
STOPSIGNAL SIGRTMIN+3
