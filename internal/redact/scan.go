package redact

import (
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/k3repro/k3repro/internal/analysis/facts"
)

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isLetter(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' }

func isAlphanumeric(c byte) bool { return isDigit(c) || isLetter(c) }

func isHex(c byte) bool { return isDigit(c) || (c|0x20)-'a' < 6 }

// span counts the bytes at the start of a text that are of one class.
func span(text string, is func(byte) bool) (length int) {
	for length < len(text) && is(text[length]) {
		length++
	}
	return length
}

// escapes matches what is joined to the word after it, as in "\nweb", "%2Fweb" or a colour code.
var (
	escapes       = regexp.MustCompile(`\\(?:[nrt]|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2})|%[0-9a-fA-F]{2}|\[[0-9;]*m`)
	leadingEscape = regexp.MustCompile(`^(?:` + escapes.String() + `)`)
)

// escapeAt returns how much of the word at a position belongs to an escape.
func escapeAt(text string, at int) int {
	if at == 0 || strings.IndexByte(`\%[`, text[at-1]) < 0 {
		return 0
	}
	return max(0, len(leadingEscape.FindString(text[at-1:]))-1)
}

// eachWord calls take at the start of each word. take returns how many bytes it has used, or 0.
func eachWord(text string, take func(at int) int) {
	for at := 0; at < len(text); {
		if !isAlphanumeric(text[at]) {
			at++
			continue
		}
		if length := take(at); length > 0 {
			at += length
			continue
		}
		if length := escapeAt(text, at); length > 0 {
			at += length
			continue
		}
		word := text[at : at+span(text[at:], isAlphanumeric)]
		at += len(word)
		// An address can be glued to letters, as in "addr10.0.0.1". After a v it is a version.
		if at < len(text) && text[at] == '.' {
			if letters := strings.TrimRight(word, "0123456789"); letters != "" && letters != word && letters != "v" {
				at -= len(word) - len(letters)
			}
		}
	}
}

// written is an address with the way that a text spells it. A single address has a full-length prefix, and an interface's
// address keeps its host bits.
type written struct {
	netip.Prefix
	hasLength bool
	// isDashed is for 10-0-0-1 in a name, and isReversed for a name under in-addr.arpa.
	isDashed, isReversed bool
	// mac is the only field that is set for a MAC address.
	mac string
}

func (w written) spell(prefix netip.Prefix) string {
	switch {
	case w.hasLength:
		return prefix.String()
	case w.isDashed:
		return strings.ReplaceAll(prefix.Addr().String(), ".", "-")
	case w.isReversed:
		return reversed(prefix.Addr()).String()
	}
	return prefix.Addr().String()
}

func reversed(address netip.Addr) netip.Addr {
	bytes := address.As4()
	slices.Reverse(bytes[:])
	return netip.AddrFrom4(bytes)
}

var macStart = regexp.MustCompile(`^[0-9a-fA-F]{2}(?::[0-9a-fA-F]{2}){5}\b`)

// addressAt reads the address at a position. Its length is 0 if there is none.
func addressAt(text string, at int) (found written, length int) {
	rest := text[at:]
	first := span(rest, isHex)
	if first == 0 || first > 4 || first == len(rest) {
		return found, 0
	}
	var address netip.Addr
	switch separator := rest[first]; separator {
	case '.':
		address, length = ipv4At(rest, separator)
		found.isReversed = length > 0 && strings.HasPrefix(rest[length:], ".in-addr.arpa")
		if found.isReversed {
			address = reversed(address)
		}
	case '-':
		// A date and a time are longer rows of numbers.
		if !followsNumber(text[:at]) {
			address, length = ipv4At(rest, separator)
			found.isDashed = true
		}
	case ':':
		if first == 2 {
			found.mac = macStart.FindString(rest)
			return found, len(found.mac)
		}
		address, length = ipv6At(rest)
	}
	if length == 0 {
		return written{}, 0
	}
	found.Prefix = facts.Single(address)
	if after, isCut := strings.CutPrefix(rest[length:], "/"); isCut && !found.isDashed {
		digits := span(after, isAlphanumeric)
		isNetmask := digits+1 < len(after) && after[digits] == '.' && isDigit(after[digits+1])
		if bits, err := strconv.Atoi(after[:digits]); err == nil && bits <= address.BitLen() && !isNetmask {
			found.Prefix, found.hasLength, length = netip.PrefixFrom(address, bits), true, length+1+digits
		}
	}
	return found, length
}

// followsNumber is true after "2025-", and false after "ec2-".
func followsNumber(before string) bool {
	word, isDashed := strings.CutSuffix(before, "-")
	letters := strings.TrimRight(word, "0123456789")
	return isDashed && letters != word && (letters == "" || !isLetter(letters[len(letters)-1]))
}

func ipv4At(text string, separator byte) (address netip.Addr, length int) {
	for part := range 4 {
		if part > 0 {
			if length == len(text) || text[length] != separator {
				return address, 0
			}
			length++
		}
		length += span(text[length:], isDigit)
	}
	address, err := netip.ParseAddr(strings.ReplaceAll(text[:length], "-", "."))
	if err != nil {
		return address, 0
	}
	return address, length
}

// ipv6At allows for a colon or a port after the address. Every address that is replaced starts with four digits.
func ipv6At(text string) (netip.Addr, int) {
	run := text[:span(text, func(c byte) bool { return isHex(c) || c == ':' })]
	for range 3 {
		isWholeWord := len(run) == len(text) || !isAlphanumeric(text[len(run)])
		if address, err := netip.ParseAddr(run); err == nil && isWholeWord {
			return address, len(run)
		}
		run = run[:max(0, strings.LastIndexByte(run, ':'))]
	}
	return netip.Addr{}, 0
}
