package logline

import "bytes"

func hasMicroseconds(number []byte) bool { return len(number) > 7 && number[len(number)-7] == '.' }

// isUptime recognises the "   12.345678" of dmesg.
func isUptime(inside []byte) bool {
	return hasMicroseconds(inside) && len(bytes.Trim(inside, " .0123456789")) == 0
}

// isDelta recognises the "12.345678 < 0.000123 >" of journalctl -o short-delta. A star marks another boot.
func isDelta(inside []byte) bool {
	uptime, delta, _ := bytes.Cut(skipSpaces(inside), []byte(" "))
	return hasMicroseconds(uptime) && isDigit(uptime[0]) && len(bytes.Trim(delta, " <>*.0123456789")) == 0
}

// readUnixTime reads the header of journalctl -o short-unix.
func (e *Entry) readUnixTime() bool {
	const secondDigits, microDigits = 10, 6
	seconds, n := leadingNumber(e.Body)
	if n != secondDigits || !hasPrefix(e.Body[n:], ".") {
		return false
	}
	micros, fraction := leadingNumber(e.Body[n+1:])
	if fraction != microDigits {
		return false
	}
	at := unixStamp(seconds, micros*1e3)
	body, ok := e.readHostAndProgram(skipSpaces(e.Body[n+1+fraction:]), false)
	return ok && e.found(Journal, &at, body)
}

// readPriority reads syslog as it is sent: "<30>" before the usual header, or "<30>1 " before that of RFC 5424.
func (e *Entry) readPriority() bool {
	if !hasPrefix(e.Body, "<") {
		return false
	}
	_, digits := leadingNumber(e.Body[1:])
	if digits == 0 || digits > 3 || !hasPrefix(e.Body[1+digits:], ">") {
		return false
	}
	rest := e.Body[2+digits:]
	var at stamp
	if !hasPrefix(rest, "1 ") || at.readISO(rest[2:]) == 0 {
		return (at.readSyslog(rest) > 0 || at.readISO(rest) > 0) && e.found(Journal, nil, rest)
	}
	// The version, time, host, program, process and message id come before the structured data.
	var fields [6][]byte
	for i := range fields {
		fields[i], rest, _ = bytes.Cut(rest, []byte(" "))
	}
	if e.Host == nil && string(fields[2]) != "-" {
		e.Host, e.Program = fields[2], fields[3]
	}
	dataEnd := " "
	if hasPrefix(rest, "[") {
		dataEnd = "] "
	}
	_, rest, _ = bytes.Cut(rest, []byte(dataEnd))
	return e.found(Journal, &at, bytes.TrimPrefix(rest, []byte("\ufeff")))
}
