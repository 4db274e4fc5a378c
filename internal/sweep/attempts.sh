# The tests that a pod can run. Each function prints why it failed, and returns 0 (passed), 1 (failed), 2 (not checked),
# 3 (does not apply) or 4 (undecided). Every result is reported as a line "ID STATUS DETAIL".
# The script must work with both Debian's busybox and the one in k3s's airgap set. Debian's has no UDP server.

attempt() {
  number=$1
  shift
  # Hide the message that the shell prints when timeout kills a program.
  detail=$("$@" 2>/dev/null)
  status=$?
  [ -z "$detail" ] || detail=$(echo "$detail" | tr '\n' ' ')
  echo "$number $status $detail"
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
    1:) echo "refused or unreachable" ;; # One of busybox's two versions of nc prints no reason.
    *: | *"timed out"*) echo "no answer" ;;
    *) echo "$reply" ;;
  esac
  return 1
}

# Debian's wget crashes on -T.
fetch() { ask timeout 2 wget -q -Y off -O - "$@"; }

connect() { ask timeout 2 nc "$1" "$2" -e true; }

# connect_all ADDRESS PORT...
connect_all() {
  address=$1
  shift
  closed=$(for port; do { why=$(connect "$address" "$port") || echo "port $port: $why"; } & done | sort | tr '\n' ,)
  [ -z "$closed" ] || { echo "${closed%,}" | sed 's/,/, /g'; return 1; }
}

# reach URL POD
reach() {
  fetch "$1/name" || return
  [ "$reply" = "$2" ] || { echo "another pod answers at its address"; return 1; }
}

# echoes ADDRESS SIZE sends one ping. SIZE is the size of the whole IP packet.
echoes() {
  case $1 in *:*) headers=48 ;; *) headers=28 ;; esac
  ping -q -c 1 -W 1 -s $(($2 - headers)) "$1" >/dev/null 2>&1
}

# large_packets URL POD ADDRESS uses ping, because segmentation offload can hide a small MTU from TCP.
# It pings twice, because path MTU discovery may use up the first packet.
large_packets() {
  reach "$1" "$2" || return
  read -r mtu </sys/class/net/eth0/mtu || return 2
  if ! echoes "$3" "$mtu" && ! echoes "$3" "$mtu"; then
    largest=$(
      for size in 100 576 1000 1200 1250 1300 1350 1400 1450; do
        [ $size -lt "$mtu" ] && echoes "$3" $size && echo $size &
      done | sort -n | tail -n 1
    )
    # If no size arrives, ping is filtered and the MTU is not the cause.
    [ -z "$largest" ] || { echo "packets of $mtu bytes are lost; those of $largest arrive"; return 1; }
  fi
  timeout 3 wget -q -Y off -O /dev/null "$1/large" 2>/dev/null || { echo "a small reply arrives, and one of 128 kB stalls"; return 1; }
}

# datagram ADDRESS PORT sends UDP to a closed port, and sets $answerer to the sender of the ICMP reply. traceroute adds 1 to the port.
datagram() {
  hops=$(traceroute -n -f 30 -m 30 -q 1 -w 2 -p $(($2 - 1)) "$1" 2>&1)
  answerer=$(echo "$hops" | awk '$1 == 30 {print $2}')
}

# udp URL POD ADDRESS uses a different port for each attempt, so that parallel attempts do not confuse their replies.
udp() {
  reach "$1" "$2" || return
  datagram "$3" $((33434 + 3 * number))
  case $answerer in
    "$3") return 0 ;;
    "") echo "traceroute cannot run: $hops"; return 2 ;;
    "*") ;;
    *) echo "refused by $answerer"; return 1 ;;
  esac
  if ! echoes "$3" 100 && fetch "$1/cgi-bin/datagrams" >/dev/null && [ "$reply" != 0 ]; then
    echo "datagrams arrive there, but ICMP is filtered, so their sender cannot be told"
    return 3
  fi
  echo "no answer"
  return 1
}

# ports URL ADDRESS UDP-PORT... asks the receiving pod for its TCP ports, and tests those and the UDP ports.
ports() {
  url=$1 address=$2
  shift 2
  fetch "$url/ports" || return
  blocked=$(for port in $reply; do { fetch "${url%:*}:$port/name" >/dev/null || echo "$port/tcp"; } & done | sort -n)
  # Linux rate-limits its ICMP replies, so UDP is tested only when TCP passes. If ICMP is filtered, UDP cannot be judged.
  if [ -z "$blocked" ]; then
    blocked=$(for port; do { datagram "$address" "$port"; [ "${answerer:-$address}" = "$address" ] || echo "$port/udp"; } & done | sort -n)
    [ -n "$blocked" ] && echoes "$address" 100 || return 0
  fi
  echo "these ports are blocked: $(echo $blocked | sed 's/ /, /g')"
  return 1
}

# count_echoes sets $sent and $answered from the kernel's counters, since a ping that lacks CPU misses replies.
count_echoes() {
  set -- $(cat /proc/net/snmp /proc/net/snmp6 | awk '
    $1 == "Icmp:" && !columns { columns = split($0, names); next }
    $1 == "Icmp:" { for (i = 2; i <= NF; i++) count[names[i]] = $i }
    /^Icmp6/ { count[$1] = $2 }
    END { printf "%d %d", count["OutEchos"] + count["Icmp6OutEchos"], count["InEchoReps"] + count["Icmp6InEchoReplies"] }')
  sent=$(($1 - sent_before)) answered=$(($2 - answered_before))
}

# burst URL POD ADDRESS sends up to 2000 pings, more than usual flood limits allow. It fails if 10 or more are lost.
burst() {
  sent_before=0 answered_before=0
  count_echoes
  sent_before=$sent answered_before=$answered
  complaint=$(ping -q -A -i 0.002 -c 2000 -w 3 "$3" 2>&1 >/dev/null)
  count_echoes
  case $sent:$complaint in 0:*invalid* | 0:*Usage* | 0:*permi*) echo "ping cannot send a burst: $complaint"; return 3 ;; esac
  [ $sent -ge 200 ] || { echo "only $sent packets could be sent $complaint"; return 4; }
  # The last replies may be on their way.
  [ $((sent - answered)) -lt 10 ] || { usleep 500000; count_echoes; }
  [ $((sent - answered)) -ge 10 ] || return 0
  if [ $answered -eq 0 ] && reach "$1" "$2" >/dev/null; then
    echo "ICMP is filtered, so lost packets cannot be counted"
    return 3
  fi
  echo "$((sent - answered)) of $sent packets are lost"
  return 1
}

centiseconds() {
  read -r uptime _ </proc/uptime
  echo "${uptime%.*}${uptime#*.}"
}

# has_cpu OWN-URL fails if a request over loopback takes most of the time that an attempt is given.
has_cpu() {
  began=$(centiseconds)
  fetch "$1/cgi-bin/sender" >/dev/null
  [ $(($(centiseconds) - began)) -lt 150 ]
}

# transfer URL SECONDS OWN-URL times a download. A slow one fails only if the same download over loopback is ten times as fast.
transfer() {
  timeout "$2" wget -q -Y off -O /dev/null "$1/bulk" && return
  began=$(centiseconds)
  if ! timeout "$2" wget -q -Y off -O /dev/null "$3/bulk" || [ $(($(centiseconds) - began)) -gt $(($2 * 10)) ]; then
    echo "the pod has too little CPU to time a download"
    return 4
  fi
  echo "3 MB do not arrive within $2 s"
  return 1
}

has_socket() {
  for descriptor in /proc/"$1"/fd/*; do [ ! -S "$descriptor" ] || return 0; done
  return 1
}

# is_unanswered CLIENT succeeds if a client's connection has failed, or has sent its first packet and got no answer. That wait is
# the only one in which the client sleeps (state S), so a client that lacks CPU cannot look blocked.
is_unanswered() {
  case " $failed " in *" $1 "*) return 0 ;; esac
  while kill -0 "$1" 2>/dev/null; do
    has_socket "$1" && read -r _ _ state _ </proc/"$1"/stat && [ "$state" = S ] && return
    [ "$(centiseconds)" -lt "$give_up" ] || return 1
  done
  wait "$1"
  [ $? -eq 1 ] && failed="$failed $1"
}

# is_blocked ADDRESS FORBIDDEN-PORT ALLOWED-URL POD opens two connections, and succeeds if neither has an answer, though a later
# one to the allowed port has ended. It does not wait for them to fail: the kernel can ignore a REJECT until it sends again after
# a second.
is_blocked() {
  failed= give_up=$(($(centiseconds) + 200))
  nc "$1" "$2" -e true >/dev/null 2>&1 &
  first=$!
  nc "$1" "$2" -e true >/dev/null 2>&1 &
  second=$!
  is_unanswered $first && is_unanswered $second && { control=$(reach "$3" "$4"); is_unanswered $first && is_unanswered $second; }
  status=$?
  kill $first $second 2>/dev/null
  return $status
}

# policy takes the arguments of is_blocked. It retries, because the controller needs time to apply a new policy. It asks for two
# blocked rounds in a row, because lost packets or a busy receiver can imitate one.
policy() {
  for _ in $(seq 20); do
    if is_blocked "$@" && is_blocked "$@"; then
      [ -z "$control" ] || { echo "a connection that a policy allows fails: $control"; return 1; }
      return 0
    fi
    usleep 100000
  done
  echo "a connection that a policy forbids passes"
  return 1
}

# stays_closed URL CONTROL-HOST CONTROL-PORT
stays_closed() {
  why=$(connect "$2" "$3") || { echo "the kubelet cannot be reached from its own host: $why"; return 4; }
  ! timeout 2 wget -q -Y off -O /dev/null "$1" || { echo "$1 is served to anyone, without credentials"; return 1; }
}

# ask_sender URL sets $seen to the source address that the receiving pod sees.
ask_sender() {
  fetch "$1/cgi-bin/sender" || return
  seen=${reply#[}
  seen=${seen%]}
  seen=${seen#::ffff:}
}

# source_address URL OWN-ADDRESS
source_address() {
  ask_sender "$1" || return
  [ "$seen" = "$2" ] || { echo "seen as $seen, not as $2"; return 1; }
}

# client_address URL POD ADDRESS-OF-ITS-NODE...
client_address() {
  service "$1" "$2" && ask_sender "$1" || return
  ! ip -o addr | grep -qF -e " $seen/" -e " $seen peer " || return 0
  shift 2
  case " $* " in *" $seen "*) echo "the client is seen as $seen, an address of the pod's node"; return 1 ;; esac
  echo "the client is seen as $seen, so something between the nodes rewrites it"
  return 3
}

# service URL POD retries refused connections, because kube-proxy refuses them until it has a new Service's endpoints.
service() {
  for _ in $(seq 14); do
    fetch "$1/name" >/dev/null && break
    case $reply in *refused*) usleep 100000 ;; *) break ;; esac
  done
  case $reply in
    "$2") return 0 ;;
    *refused*) echo refused ;;
    *"No route"*) echo "no route to host" ;;
    *wget* | "") echo "no answer" ;;
    *) echo "something else answers at its address" ;;
  esac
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
  # That answer may come from CoreDNS's cache. A random name has to go to the upstream server.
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

# egress HOST PORT does not fail on a name that does not resolve. The dns check reports that.
egress() {
  case $1 in *:*) ;; *[a-zA-Z]*) lookup a "$1" >/dev/null || lookup aaaa "$1" >/dev/null || { echo "$1 does not resolve"; return 2; } ;; esac
  ask timeout 3 nc "$1" "$2" -e true
}

# agent_server HOST PORT [SERVICE] fails on a name that does not resolve, as the agent would.
agent_server() {
  [ -n "$3" ] && connect "$3" "$2" >/dev/null && return
  ask timeout 3 nc "$1" "$2" -e true
  status=$?
  case $reply in *"bad address"*) return 1 ;; esac
  return $status
}

# reserved FOLDER ADDRESS=POD... looks for the file that host-local keeps for each address in use.
reserved() {
  networks=$1 held=0 missing=0 example=
  shift
  for pod; do
    set -- /proc/1/root"$networks"/*/"${pod%%=*}"
    if [ -e "$1" ]; then held=$((held + 1)); else missing=$((missing + 1)) example="${pod#*=} (${pod%%=*})"; fi
  done
  [ $held -gt 0 ] || { echo "no pod's address is in $networks, so host-local may not be in use"; return 3; }
  [ $missing -eq 0 ] || { echo "no reservation for $missing of $((held + missing)) running pods, such as $example"; return 1; }
}

# The rest is for the lab's probes. A standing pod sends a request to each of its targets twice a second.
# That needs neither the API nor the container runtime, so it continues while k3s restarts.
# Starting processes is the main cost, so a request uses one wget and otherwise only builtins.
folder=/var/lib/k3repro/probe
replies=/dev/shm/k3repro-reply

# The pipe is opened for reading too, so that a write does not block when nobody listens.
tell() { echo "$*" 1<>$folder/results; }

# collect PROCESS SENT NUMBER ID [EXPECTED] reports a request's result. A request that still runs gets up to 2 s.
collect() {
  if kill -0 "$1" 2>/dev/null; then
    if [ $((now - $2)) -lt 200 ]; then
      open="$open $1/$2/$3/$4/$5"
      return
    fi
    kill "$1"
  fi
  result=1 reply=
  if wait "$1"; then
    read -r reply <"$replies$3"
    if [ -z "$5" ] || [ "$reply" = "$5" ]; then result=0; fi
  fi
  tell "$4" $result
}

collect_all() {
  earlier=$open open=
  for request in $earlier; do
    IFS=/
    set -- $request
    unset IFS
    collect "$@"
  done
}

# keep_asking SENDER
keep_asking() {
  sender=$1 began= open= number=0
  while :; do
    read -r uptime _ </proc/uptime
    now=${uptime%.*}${uptime#*.}
    # A round never waits for answers. If it takes three times as long as planned, the pod is short of CPU.
    if [ $((now - ${began:-$now})) -ge 150 ]; then tell "$sender" 2 starved of CPU; fi
    began=$now

    collect_all
    if [ -f $folder/targets ]; then
      while read -r from id url expected; do
        [ "$from" = "$sender" ] || continue
        number=$(((number + 1) % 256))
        wget -qO- "$url" >"$replies$number" &
        open="$open $!/$now/$number/$id/$expected"
      done <$folder/targets
    fi
    # The builtin sleep of k3s's shell ends as soon as any request does.
    [ -n "$open" ] || { /bin/sleep 0.5; continue; }
    /bin/sleep 0.1
    collect_all
    /bin/sleep 0.4
  done 2>/dev/null
}
