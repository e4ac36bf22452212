package annotations

import (
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"golang.org/x/net/http/httpguts"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// This file parses the common types of value. Each read method takes an annotation's name without its prefix, uses the
// claim's default if the Ingress lacks the annotation, and reports a fault for a bad value.

// maxNumber is the upper bound for numbers that have no natural limit.
const maxNumber = math.MaxInt32

// readText returns an annotation's text, and marks the annotation as used.
// An empty value counts as not set, because Helm charts leave many annotations empty.
// An empty access rule is also a fault, since its author probably expects it to keep clients out.
func (r *reader) readText(name string) (text string, set bool) {
	v, present := r.values[name]
	if !present {
		return "", false
	}
	firstRead := !r.used[name]
	// Report an empty value only once. An empty snippet is harmless, so it is not reported.
	if v.text == "" && firstRead && closesOnFault(name) && !strings.HasSuffix(name, "snippet") {
		r.reportInvalid(name, fault.Errorf("it is empty").WithRemedy("give it a value, or remove it"))
	}
	r.used[name] = true
	return v.text, v.text != ""
}

// has reports whether an annotation or its default has a value that is not empty. It does not mark the annotation as used.
func (r *reader) has(name string) bool { return r.values[name].text != "" }

// readBool returns an annotation's truth value, or the fallback if the annotation is missing or invalid.
func (r *reader) readBool(name string, fallback bool) bool {
	text, set := r.readText(name)
	if !set {
		return fallback
	}
	switch strings.ToLower(text) {
	case "true", "t", "1", "on":
		return true
	case "false", "f", "0", "off":
		return false
	}
	r.reportInvalid(name, fault.Remedyf(`write "true" or "false"`))
	return fallback
}

// readChoice returns the choice that an annotation names, in any case. If the annotation is missing or invalid, it returns
// the first choice. Pass "" as the first choice for an annotation that has no default.
func (r *reader) readChoice(name string, choices ...string) string {
	text, set := r.readText(name)
	if i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, text) }); i >= 0 {
		return choices[i]
	}
	if set {
		r.reportInvalid(name, fault.Remedyf("write one of %s", strings.TrimPrefix(strings.Join(choices, ", "), ", ")))
	}
	return choices[0]
}

// readNumber returns an annotation's number, or the fallback if the annotation is missing, invalid or out of range.
func (r *reader) readNumber(name string, fallback, lowest, highest uint32) uint32 {
	text, set := r.readText(name)
	if !set {
		return fallback
	}
	n, err := strconv.ParseUint(text, 10, 32)
	if err != nil || uint32(n) < lowest || uint32(n) > highest {
		r.reportInvalid(name, fault.Remedyf("write a whole number from %d to %d, with no unit", lowest, highest))
		return fallback
	}
	return uint32(n)
}

// readSeconds is readNumber for a number of seconds.
func (r *reader) readSeconds(name string, fallback uint32) time.Duration {
	return time.Duration(r.readNumber(name, fallback, 0, maxNumber)) * time.Second
}

// readValue parses an annotation with the given function, and reports the function's error.
// It returns the zero value if the annotation is missing or invalid.
func readValue[T any](r *reader, name string, parse func(string) (T, error)) T {
	var zero T
	text, set := r.readText(name)
	if !set {
		return zero
	}
	result, err := parse(text)
	if err != nil {
		r.reportInvalid(name, err)
		return zero
	}
	return result
}

// splitList splits text at commas and white space.
func splitList(text string) []string {
	return strings.FieldsFunc(text, func(c rune) bool { return c == ',' || unicode.IsSpace(c) })
}

// parseRanges parses a list of CIDRs and single addresses. Like ingress-nginx, it reads 10.0.0.7/24 as 10.0.0.0/24.
func parseRanges(text string) ([]netip.Prefix, error) {
	items := splitList(text)
	if len(items) == 0 || len(items) > 1000 {
		return nil, fault.Errorf("it lists %d ranges", len(items)).WithRemedy("list 1 to 1000 ranges, such as 10.20.0.0/24")
	}
	var ranges []netip.Prefix
	for _, item := range items {
		network, err := netip.ParsePrefix(item)
		// A single IP becomes a range that has only that IP.
		if address, addressErr := netip.ParseAddr(item); addressErr == nil && address.Zone() == "" {
			network, err = address.Prefix(address.BitLen())
		}
		if err != nil || network.Addr().Is4In6() {
			return nil, fault.Errorf("%.64q is not an address or a CIDR", item).WithRemedy("write one such as 10.20.0.0/24")
		}
		ranges = append(ranges, network.Masked())
	}
	return ranges, nil
}

// parseObjectName parses NAME or NAMESPACE/NAME, and returns the name. It refuses any namespace other than the Ingress's.
func (r *reader) parseObjectName(text string) (string, error) {
	namespace, name, hasNamespace := strings.Cut(text, "/")
	if !hasNamespace {
		return text, nil
	}
	if namespace != r.Namespace {
		return "", fault.Errorf("it names another namespace").WithRemedy("copy the object to namespace %s, and name the copy", r.Namespace)
	}
	return name, nil
}

// findSecret returns the data of the Secret that an annotation's text names. A hidden Secret has no data, and is not an error.
func (r *reader) findSecret(text string) (data map[string][]byte, hidden bool, _ error) {
	name, err := r.parseObjectName(text)
	if err != nil {
		return nil, false, err
	}
	data, presence := r.Objects.Secret(name)
	if presence == Missing {
		return nil, false, fault.Errorf("that Secret does not exist in namespace %s", r.Namespace).WithRemedy("create it, or correct the name")
	}
	return data, presence == Hidden, nil
}

// parseHeaderValue accepts text that can be sent as a header's value.
func parseHeaderValue(text string) (string, error) {
	if len(text) > 1024 || !httpguts.ValidHeaderFieldValue(text) {
		return "", fault.Remedyf("write one line of at most 1024 bytes")
	}
	return text, nil
}

// parseToken accepts text that can be the name of a header, a cookie or a query parameter.
func parseToken(text string) (string, error) {
	if len(text) > 256 || !httpguts.ValidHeaderFieldName(text) {
		return "", fault.Remedyf("write a name of letters, digits, dashes and underscores")
	}
	return text, nil
}

// parseRegex accepts a regular expression that a proxy can compile.
func parseRegex(text string) (string, error) {
	return text, routing.CheckPattern(text)
}
