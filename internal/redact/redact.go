// Package redact replaces a cluster's names and addresses in evidence, archives and logs, so that they can be posted.
//
// It reads an input twice. The first pass learns the names and networks. The second replaces them.
package redact

import (
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/lists"
	"github.com/k3repro/k3repro/internal/namemap"
	"github.com/k3repro/k3repro/internal/text/safetext"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// redactor first learns names and addresses, then settles their aliases, and then replaces them.
type redactor struct {
	names     *names
	addresses *addresses
}

// newRedactor reuses the aliases of a map, and adds its own to it. The words of the signs are never treated as names.
func newRedactor(aliases *namemap.Map, signs []evidence.Sign) (*redactor, error) {
	r := &redactor{names: newNames(aliases, signs), addresses: newAddresses(aliases)}
	for _, entry := range aliases.Entries {
		if entry.Kind != namemap.Network && entry.Kind != namemap.Address {
			r.names.give(strings.ToLower(entry.Real), entry.Alias)
		} else if !r.addresses.restore(entry) {
			return nil, fmt.Errorf("the map's alias %q for %q must be an address, or a network of the same size", entry.Alias, entry.Real)
		}
	}
	return r, nil
}

func (r *redactor) learnText(text string) {
	for line := range strings.Lines(text) {
		r.names.learnLine(line)
	}
	eachWord(text, func(at int) int {
		if certificate, length := certificateAt(text[at:]); certificate != nil {
			r.learnCertificate(certificate)
			return length
		}
		if escapeAt(text, at) == 0 {
			r.names.see(text[at : at+span(text[at:], isAlphanumeric)])
		}
		found, length := addressAt(text, at)
		if length > 0 && found.mac == "" {
			r.addresses.see(found.Prefix)
			if rest := text[at+length:]; strings.HasPrefix(rest, "-") {
				if last, _ := addressAt(rest, 1); last.IsValid() {
					r.addresses.seeRange(found.Addr(), last.Addr())
				}
			}
		}
		return length
	})
}

var (
	// Certificates are masked, because they hold names that a reader would not notice in base64.
	pemBody     = regexp.MustCompile(`(?s)-----BEGIN CERTIFICATE[A-Z ]*-----.*?(?:-----END|$)`)
	encodedLine = regexp.MustCompile(`[A-Za-z0-9+/]{40,}=*`)
	encodedPEM  = regexp.MustCompile(`LS0tLS1CRUdJTi[A-Za-z0-9+/]+=*`)
)

// text replaces names and addresses, and masks secrets. It keeps the columns of a table aligned where there is room.
func (r *redactor) text(text string) string {
	text = pemBody.ReplaceAllStringFunc(text, func(body string) string { return encodedLine.ReplaceAllString(body, safetext.Masked) })
	text = safetext.Mask(encodedPEM.ReplaceAllString(text, safetext.Masked))
	var out strings.Builder
	copied, drift := 0, 0
	eachWord(text, func(at int) int {
		alias, length := r.aliasAt(text, at)
		if length > 0 {
			drift = copyAligned(&out, text[copied:at], drift) + len(alias) - length
			out.WriteString(alias)
			copied = at + length
		}
		return length
	})
	copyAligned(&out, text[copied:], drift)
	return out.String()
}

func (r *redactor) aliasAt(text string, at int) (alias string, length int) {
	if certificate, length := certificateAt(text[at:]); length > 0 {
		return r.reissue(certificate), length
	}
	// A name may start like an address, and an address like a name. The longer one counts.
	alias, length = r.names.aliasAt(text[at:])
	if found, longer := addressAt(text, at); longer > 0 && longer >= length {
		if found.mac != "" {
			return r.addresses.macAlias(found.mac), longer
		}
		if moved := r.addresses.alias(found.Prefix); moved != found.Prefix {
			return found.spell(moved), longer
		}
		return text[at : at+longer], longer
	}
	return alias, length
}

// copyAligned copies text, and narrows its first gap between columns by drift, which is how much longer the aliases have
// made the line. It returns the drift that is left.
func copyAligned(out *strings.Builder, text string, drift int) int {
	line, _, endsLine := strings.Cut(text, "\n")
	if gap := strings.Index(line, "  "); drift != 0 && gap >= 0 {
		rest := strings.TrimLeft(text[gap:], " ")
		width := len(text) - gap - len(rest)
		out.WriteString(text[:gap] + strings.Repeat(" ", max(2, width-drift)))
		return copyAligned(out, rest, drift+max(2, width-drift)-width)
	}
	out.WriteString(text)
	if endsLine {
		return 0
	}
	return drift
}

// kept lists the names and networks that may be the user's own, but were not replaced.
func (r *redactor) kept() []string {
	slices.SortFunc(r.addresses.kept, netip.Prefix.Compare)
	return append(slices.Sorted(maps.Keys(r.names.kept)), lists.Map(r.addresses.kept, netip.Prefix.String)...)
}
