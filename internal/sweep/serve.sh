set -e
mkdir -p /tmp/www/cgi-bin
cd /tmp/www
hostname >name
head -c 131072 /dev/zero >large
dd of=bulk bs=1048576 seek=3 count=0 2>/dev/null
printf '%s\n' '#!/bin/sh' 'printf "\r\n%s\n" "$REMOTE_ADDR"' >cgi-bin/sender
printf '%s\n' '#!/bin/sh' 'printf "\r\n"' "awk '/^Udp: [0-9]/ {n += \$3} /^Udp6NoPorts/ {n += \$2} END {print n}' /proc/net/snmp*" >cgi-bin/datagrams
chmod +x cgi-bin/*
for port in $PORTS; do ! httpd -p "$port" || echo "$port"; done >ports
trap exit TERM
httpd -f -p 8080 &
wait $!
