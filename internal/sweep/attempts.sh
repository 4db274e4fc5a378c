# What a pod can try. Each function prints why it failed, and returns 0 (passed), 1 (failed) or 2 (not checked).
# It uses only what both Debian's busybox and the one in k3s's airgap set have. The first has no UDP server.

attempt() {
  number=$1
  shift
  # The shell reports each program that timeout ends.
  detail=$("$@" 2>/dev/null)
  status=$?
  echo "$number $status $(echo "$detail" | tr '\n' ' ')"
}

# ask runs a client, and leaves its output in $reply.
ask() {
  reply=$("$@" 2>&1) && return
  case $?:$reply in
    127:* | *"applet not found"*) echo "the image lacks a program: $reply"; return 2 ;;
    *"bad address"*) echo "its name does not resolve"; return 2 ;;
    *refused*) echo refused ;;
    *"No route to host"* | *"Host is unreachable"*) echo "no route to host" ;;
    *"etwork is unreachable"* | *"etwork unreachable"*) echo "network unreachable" ;;
    1:) echo "refused or unreachable" ;; # One of busybox's two kinds of nc does not say which.
    *: | *"timed out"*) echo "no answer" ;;
    *) echo "$reply" ;;
  esac
  return 1
}

# Debian's wget crashes on -T.
fetch() { ask timeout 2 wget -q -Y off -O - "$@"; }

connect() { ask timeout 2 nc "$1" "$2" -e true; }

# reach URL POD
reach() {
  fetch "$1/name" || return
  [ "$reply" = "$2" ] || { echo "another pod answers at its address"; return 1; }
}

# echoes ADDRESS SIZE: the size is that of the whole IP packet.
echoes() {
  case $1 in *:*) headers=48 ;; *) headers=28 ;; esac
  ping -q -c 1 -W 1 -s $(($2 - headers)) "$1" >/dev/null 2>&1
}

# large_packets URL POD ADDRESS: TCP alone would miss a small MTU wherever segmentation is offloaded.
# The first large packet may be spent on learning the path's MTU.
large_packets() {
  reach "$1" "$2" || return
  read -r mtu </sys/class/net/eth0/mtu || return 2
  if ! echoes "$3" "$mtu" && ! echoes "$3" "$mtu"; then
    largest=$(
      for size in 100 576 1000 1200 1250 1300 1350 1400 1450; do
        [ $size -lt "$mtu" ] && echoes "$3" $size && echo $size &
      done | sort -n | tail -n 1
    )
    # If none arrives, it is ping that is filtered.
    [ -z "$largest" ] || { echo "packets of $mtu bytes are lost; those of $largest arrive"; return 1; }
  fi
  timeout 3 wget -q -Y off -O /dev/null "$1/large" 2>/dev/null || { echo "a small reply arrives, and one of 128 kB stalls"; return 1; }
}

# udp URL POD ADDRESS: a pod answers a datagram to a closed port, and traceroute shows who answered.
udp() {
  reach "$1" "$2" || return
  hops=$(traceroute -n -f 30 -m 30 -q 1 -w 2 "$3" 2>&1)
  answerer=$(echo "$hops" | awk '$1 == 30 {print $2}')
  case $answerer in
    "$3") return 0 ;;
    "") echo "traceroute cannot run: $hops"; return 2 ;;
    "*") ;;
    *) echo "refused by $answerer"; return 1 ;;
  esac
  if ! echoes "$3" 100 && fetch "$1/cgi-bin/datagrams" >/dev/null && [ "$reply" != 0 ]; then
    echo "datagrams arrive there, but ICMP is filtered, so their sender cannot be told"
    return 2
  fi
  echo "no answer"
  return 1
}

# source_address URL OWN-ADDRESS
source_address() {
  fetch "$1/cgi-bin/sender" || return
  seen=${reply#[}
  seen=${seen%]}
  seen=${seen#::ffff:}
  [ "$seen" = "$2" ] || { echo "seen as $seen, not as $2"; return 1; }
}

# service URL POD-PREFIX REQUESTS: until kube-proxy has a new Service's endpoints, it refuses connections.
service() {
  urls=$(for _ in $(seq "$3"); do echo "$1/name"; done)
  for _ in 1 2 3 4 5 6 7; do
    fetch $urls >/dev/null && break
    case $reply in *refused*) usleep 200000 ;; *) break ;; esac
  done
  case $reply in
    *wget* | "") ;;
    "$2"-*) [ "$(echo "$reply" | wc -l)" -eq "$3" ] && return ;;
    *) echo "something else answers at its address"; return 1 ;;
  esac
  case $reply in *refused*) echo refused ;; *"No route"*) echo "no route to host" ;; *) echo "no answer" ;; esac
  return 1
}

# api connects several times, since kube-proxy picks a server for each connection.
api() {
  for _ in 1 2 3; do connect "$KUBERNETES_SERVICE_HOST" "$KUBERNETES_SERVICE_PORT" || return; done
}

# lookup TYPE NAME prints the addresses, or the error. Exit statuses differ between versions of nslookup.
lookup() {
  nslookup -type="$1" -timeout=2 "$2" 2>&1 | awk '
    /^Name:/ { named = 1 }
    named && /^Address/ { found = found " " $NF }
    /server can.t find/ { error = $NF }
    /no servers could be reached/ { error = "no answer" }
    /: (applet )?not found/ { error = "no nslookup" }
    END { if (found) print found " "; else print error ? error : "no address"; exit found ? 0 : error == "no nslookup" ? 2 : 1 }'
}

search_domains() { awk '$1 == "search" { for (i = 2; i <= NF; i++) print $i }' /etc/resolv.conf; }

services_domain() { search_domains | grep -m 1 '^svc\.'; }

# service_name SERVICE.NAMESPACE ADDRESS
service_name() {
  domain=$(services_domain) || { echo "the kubelet gives pods no cluster domain"; return 1; }
  case $2 in *:*) type=aaaa ;; *) type=a ;; esac
  found=$(lookup $type "$1.$domain") || { status=$?; echo "$found"; return $status; }
  case $found in *" $2 "*) ;; *) echo "it resolves to${found}instead of $2"; return 1 ;; esac
}

# outside_name NAME UNUSED-LABEL
outside_name() {
  found=$(lookup a "$1") || { [ "$found" = "no address" ] && found=$(lookup aaaa "$1"); } || { echo "$found"; return 1; }
  # CoreDNS may have had that in its cache. It cannot have this.
  fresh=$(lookup a "$2.$1")
  case $fresh in SERVFAIL | REFUSED | "no answer") echo "$fresh"; return 1 ;; esac
  # A pod's resolver tries the search domains first.
  cluster=$(services_domain)
  for domain in $(search_domains); do
    case $domain in *"${cluster#svc.}") continue ;; esac
    if captured=$(lookup a "${1%.}.$domain") && [ "$captured" != "$found" ]; then
      echo "the search domain $domain captures it"
      return 1
    fi
  done
}

# egress HOST PORT: a name that does not resolve is a matter for the dns check.
egress() {
  case $1 in *:*) ;; *[a-zA-Z]*) lookup a "$1" >/dev/null || lookup aaaa "$1" >/dev/null || { echo "$1 does not resolve"; return 2; } ;; esac
  ask timeout 3 nc "$1" "$2" -e true
}

# reserved ADDRESS=POD...: host-local keeps a file for each address that it has handed out.
reserved() {
  held=0 missing=0 example=
  for pod; do
    set -- /proc/1/root/var/lib/cni/networks/*/"${pod%%=*}"
    if [ -e "$1" ]; then held=$((held + 1)); else missing=$((missing + 1)) example="${pod#*=} (${pod%%=*})"; fi
  done
  [ $held -gt 0 ] || { echo "no pod's address is in /var/lib/cni/networks, so host-local may not be in use"; return 2; }
  [ $missing -eq 0 ] || { echo "no reservation for $missing of $((held + missing)) running pods, such as $example"; return 1; }
}
