package ingress

import (
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// This file parses the values of the berth.dev annotations that become filters.

// These limits keep filters small, because a proxy may need a copy of them for every route of an Ingress.
const (
	maxSourceRanges = 1000
	maxPrefixBytes  = 1024
	maxHeaderBytes  = 8 << 10
	maxHeaderLines  = 64
)

// parseSourceRanges parses a list of CIDRs and single addresses, which commas or white space separate.
func parseSourceRanges(text string) (*routing.SourceRanges, error) {
	items := strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	if len(items) == 0 || len(items) > maxSourceRanges {
		return nil, fault.Errorf("it lists %d ranges", len(items)).
			WithRemedy("list 1 to %d ranges, such as 10.20.0.0/24, or remove the annotation to admit every client", maxSourceRanges)
	}
	ranges := &routing.SourceRanges{}
	for _, item := range items {
		cidr := item
		if address, err := netip.ParseAddr(item); err == nil {
			cidr = fmt.Sprintf("%s/%d", item, address.BitLen())
		}
		network, err := routing.ParseNetwork(cidr)
		if err != nil {
			return nil, fmt.Errorf("%.64q is %w", item, err)
		}
		ranges.Allow = append(ranges.Allow, network)
	}
	return ranges, nil
}

func parseReplacePrefix(path string) (*routing.ReplacePrefix, error) {
	if len(path) > maxPrefixBytes || !isEscapedPath(path) || routing.ResolveDots(path) != path {
		return nil, fault.Remedyf(`write an escaped path of at most %d bytes, such as / or /v2, with no query and no "." or ".." segment`,
			maxPrefixBytes)
	}
	return &routing.ReplacePrefix{With: path}, nil
}

// isEscapedPath reports whether a path is absolute, and has only the characters and escapes that RFC 3986 allows in a path.
func isEscapedPath(path string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~!$&'()*+,;=:@/%"
	_, err := url.PathUnescape(path)
	return err == nil && strings.HasPrefix(path, "/") && strings.Trim(path, allowed) == ""
}

// parseHeaders parses lines of the form "Name: value", which sets a header, and "-Name", which removes one.
// It returns an error for each invalid line, and still applies the valid lines, since they may remove a header that the backend trusts.
// The changes are nil if no line is valid.
func parseHeaders(text string) (*routing.HeaderChanges, []error) {
	var changes routing.HeaderChanges
	var errs []error
	var number, size int
	for line := range strings.Lines(text) {
		number++
		size += len(line)
		if number > maxHeaderLines || size > maxHeaderBytes {
			errs = append(errs, fault.Errorf("line %d and the rest are ignored, since the annotation is too long", number).
				WithRemedy("write at most %d lines and %d bytes", maxHeaderLines, maxHeaderBytes))
			break
		}
		line = strings.TrimSpace(line)
		if line == "" {
			continue
		}
		if err := addHeaderChange(&changes, line); err != nil {
			errs = append(errs, fmt.Errorf("line %d is ignored: %w", number, err))
		}
	}
	if len(changes.Remove)+len(changes.Set) == 0 {
		return nil, errs
	}
	return &changes, errs
}

// addHeaderChange parses one line, and adds it to the changes.
func addHeaderChange(changes *routing.HeaderChanges, line string) error {
	name, value, sets := strings.Cut(line, ":")
	name, removes := strings.CutPrefix(name, "-")
	value = strings.TrimSpace(value)
	// A line must either set or remove. A name with a space or an equals sign may contain a secret value,
	// so it is refused here, before CheckHeader can quote it.
	if sets == removes || strings.ContainsAny(name, " \t=") {
		return fault.Remedyf(`write "Name: value" to set a header or "-Name" to remove one, with no space in the name`)
	}
	if err := routing.CheckHeader(name, value); err != nil {
		return err
	}
	switch {
	case strings.EqualFold(name, "Host") && value == "":
		return fault.Errorf("a request needs a Host header").WithRemedy("set Host to a name such as shop.example.com, or remove the line")
	case removes:
		changes.Remove = append(changes.Remove, name)
	case slices.ContainsFunc(changes.Set, func(header routing.Header) bool { return strings.EqualFold(header.Name, name) }):
		return fault.Errorf("header %.64s is set twice", name).WithRemedy("join the values with a comma")
	default:
		changes.Set = append(changes.Set, routing.Header{Name: name, Value: value})
	}
	return nil
}
