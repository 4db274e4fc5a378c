# Asks each of this sender's targets twice a second. It needs neither the API nor the container runtime,
# so it goes on while k3s restarts. Processes are the probes' main cost, so a request is one wget and builtins.
folder=/var/lib/k3repro/probe
replies=/dev/shm/k3repro-reply

# Opened for reading too, the pipe does not block when nobody listens.
tell() { echo "$1 $2" 1<>$folder/results; }

# collect PROCESS SENT NUMBER ID [EXPECTED] tells a request's result, or keeps it open for up to 2 s.
collect() {
  if kill -0 "$1" 2>/dev/null; then
    if [ $((now - $2)) -lt 200 ]; then
      open="$open $1/$2/$3/$4/$5"
      return
    fi
    kill "$1"
  fi
  result=fail reply=
  if wait "$1"; then
    read -r reply <"$replies$3"
    if [ -z "$5" ] || [ "$reply" = "$5" ]; then result=pass; fi
  fi
  tell "$4" $result
}

loop() {
  sender=$1 began= open= number=0
  while :; do
    read -r uptime _ </proc/uptime
    now=${uptime%.*}${uptime#*.}
    # A round that takes three times its length shows a lack of CPU, since it waits for no answer.
    if [ $((now - ${began:-$now})) -ge 150 ]; then tell "$sender" starved; fi
    began=$now

    earlier=$open open=
    for request in $earlier; do
      IFS=/
      set -- $request
      unset IFS
      collect "$@"
    done
    if [ -f $folder/targets ]; then
      while read -r from id url expected; do
        [ "$from" = "$sender" ] || continue
        number=$(((number + 1) % 256))
        wget -qO- "$url" >"$replies$number" &
        open="$open $!/$now/$number/$id/$expected"
      done <$folder/targets
    fi
    # The builtin sleep of k3s's shell ends as soon as any request does.
    /bin/sleep 0.5
  done 2>/dev/null
}
