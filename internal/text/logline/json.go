package logline

import (
	"bytes"
	"encoding/json"
	"strings"
	"time"
)

// readJSON picks fields out without decoding, which is faster and still works
// on a line that was cut.
func (e *Entry) readJSON() bool {
	line := e.Body
	if !hasPrefix(line, `{"`) && !hasPrefix(line, `{ "`) {
		return false
	}
	if hasPrefix(line, `{"log":"`) {
		message := leadingString(line[len(`{"log":`):])
		var at stamp
		at.readISO(leadingString(valueOf(line[len(message):], `"time"`)))
		return e.openEnvelope(Docker, &at, message)
	}
	if e.readZap() {
		return true
	}
	value := valueOf(line, `MESSAGE"`)
	if value == nil {
		return false
	}
	message := leadingString(value)
	if hasPrefix(value, "[") {
		message = byteArray(value)
	}
	e.Host = leadingString(valueOf(line, `_HOSTNAME"`))
	e.Program = leadingString(valueOf(line, `SYSLOG_IDENTIFIER"`))
	micros, _ := leadingNumber(leadingString(valueOf(line, `__REALTIME_TIMESTAMP"`)))
	at := unixStamp(micros/1e6, micros%1e6*1e3)
	return e.openEnvelope(JournalJSON, &at, message)
}

func (e *Entry) openEnvelope(format Format, at *stamp, message []byte) bool {
	e.text, e.escaped = message, true
	e.found(format, at, message)
	e.readHeaders(0)
	return true
}

// readZap reads the JSON of zap, slog and klog, whose time is among the first keys.
func (e *Entry) readZap() bool {
	line := e.Body
	if !hasPrefix(line, `{"`) || hasPrefix(line, `{"_`) {
		return false
	}
	const reach = 48
	for _, key := range []string{`"ts":`, `"time":`, `"timestamp":`} {
		i := bytes.Index(line[:min(len(line), reach)], []byte(key))
		if i < 0 {
			continue
		}
		value := line[i+len(key):]
		var at stamp
		n := at.readISO(leadingString(value))
		if n == 0 {
			var seconds int64
			if seconds, n = leadingNumber(value); seconds > 1e11 {
				seconds /= 1000
			}
			at = unixStamp(seconds, 0)
		}
		e.Program = line[:i]
		return e.found(ZapJSON, &at, bytes.TrimLeft(value[n:], `Z".0123456789e+`))
	}
	if !hasPrefix(line, `{"level":`) {
		return false
	}
	// Logrus sorts its keys, so the time is last.
	var at stamp
	at.readISO(leadingString(valueOf(line, `"time"`)))
	body, _, _ := bytes.Cut(line, []byte(`,"time":`))
	return e.found(ZapJSON, &at, body)
}

// valueOf returns the rest of a line, starting at a key's value. The key's opening quote may be left out, since the search
// is faster with a rare first byte.
func valueOf(line []byte, key string) []byte {
	for {
		i := bytes.Index(line, []byte(key))
		if i < 0 {
			return nil
		}
		followsQuote := i > 0 && line[i-1] == '"'
		whole := key[0] == '"' || followsQuote
		line = skipSpaces(line[i+len(key):])
		if whole && hasPrefix(line, ":") {
			return skipSpaces(line[1:])
		}
	}
}

// leadingString returns the inside of the string that b starts with, still escaped.
func leadingString(b []byte) []byte {
	if !hasPrefix(b, `"`) {
		return nil
	}
	for end := 1; ; end++ {
		quote := bytes.IndexByte(b[end:], '"')
		if quote < 0 {
			return b[1:]
		}
		end += quote
		slashes := 0
		for b[end-slashes-1] == '\\' {
			slashes++
		}
		if slashes%2 == 0 {
			return b[1:end]
		}
	}
}

func leadingNumber(b []byte) (value int64, length int) {
	const mostDigits = 18
	for length < min(len(b), mostDigits) && isDigit(b[length]) {
		value = value*10 + int64(b[length]-'0')
		length++
	}
	return value, length
}

// byteArray reads the form that journalctl gives a message with colour codes.
func byteArray(value []byte) []byte {
	var message []byte
	if json.NewDecoder(bytes.NewReader(value)).Decode(&message) != nil {
		return nil
	}
	quoted, _ := json.Marshal(string(message))
	return leadingString(quoted)
}

func unixStamp(seconds, nanos int64) stamp {
	const year2200 = 7258118400
	if seconds <= 0 || seconds > year2200 {
		return stamp{}
	}
	year, month, day := time.Unix(seconds, 0).UTC().Date()
	return stamp{year: year, month: int(month), day: day, seconds: int(seconds % secondsPerDay), nanos: int(nanos), zoned: true}
}

func decodeJSONString(inside []byte) string {
	var text string
	if json.Unmarshal([]byte(`"`+strings.TrimSuffix(string(inside), `\`)+`"`), &text) != nil {
		return string(inside)
	}
	return strings.TrimRight(text, "\r\n")
}
