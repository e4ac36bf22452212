package nginx

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/berth-lb/berth/internal/routing"
)

// Problem is an annotation that is not applied.
type Problem struct {
	// Reason is one of ingress's.
	Reason, Message string
	// Closes says that no traffic may pass without it.
	Closes bool
}

// The reasons of problems.
const (
	ReasonInvalid     = "InvalidAnnotation"
	ReasonUnknown     = "UnknownAnnotation"
	ReasonUnsupported = "UnsupportedAnnotation"
	ReasonAccess      = "InvalidAccessRule"
)

// value is an annotation as it was written. A default has no key.
type value struct{ key, text string }

type reader struct {
	Context
	values map[string]value
	used   map[string]bool
	s      *Settings
}

// canonical takes an older name for the newer.
func canonical(name string) string {
	switch name {
	case "whitelist-source-range":
		return "allowlist-source-range"
	case "limit-whitelist":
		return "limit-allowlist"
	}
	return name
}

// collect lets each source overwrite those that it wins over.
func (r *reader) collect(annotations map[string]string) {
	// Backwards, so that an older name comes before the newer.
	backwards := func(m map[string]string) []string {
		keys := slices.Sorted(maps.Keys(m))
		slices.Reverse(keys)
		return keys
	}
	for _, name := range backwards(r.Defaults) {
		if TakesDefault(name) {
			r.values[canonical(name)] = value{text: strings.TrimSpace(r.Defaults[name])}
		} else if mightGuard(name) {
			r.note(ReasonAccess, true, "the claim's annotationDefaults key %.100q", "it takes no default, and may be meant to guard access; correct or remove it", name)
		}
	}
	keys := backwards(annotations)
	for _, prefix := range []string{OldPrefix, Prefix} {
		for _, key := range keys {
			if name, ours := strings.CutPrefix(key, prefix); ours {
				r.take(key, name, strings.TrimSpace(annotations[key]))
			}
		}
	}
	for _, key := range keys {
		if name, slip := cutMisspeltPrefix(key); slip {
			r.unknown(key, name, "its prefix is misspelt; write "+Prefix)
		}
	}
}

// cutMisspeltPrefix leaves alone the prefixes of other controllers, such as nginx.org.
func cutMisspeltPrefix(key string) (name string, slip bool) {
	domain, name, slashed := strings.Cut(key, "/")
	if !slashed {
		return strings.CutPrefix(key, strings.TrimSuffix(Prefix, "/")+".")
	}
	if domain += "/"; domain == Prefix || domain == OldPrefix {
		return "", false
	}
	_, known := lookup(name)
	return name, near(domain, Prefix) || known && (near(domain, OldPrefix) ||
		strings.Contains(domain, "nginx") && (strings.HasSuffix(domain, ".kubernetes.io/") || strings.HasSuffix(domain, ".k8s.io/")))
}

// unknown closes the host too for what may be a host's guard, since the neighbours rely on that.
func (r *reader) unknown(key, name, why string) {
	closes := mightGuard(name)
	r.note(ReasonUnknown, closes, "annotation %.100q", why, key)
	r.s.Host.Closed = r.s.Host.Closed || closes && mightGuardHost(name)
}

func (r *reader) take(key, name, text string) {
	switch a, known := lookup(name); {
	case !known:
		why := "ingress-nginx has none of that name; correct or remove it"
		all := Catalogue()
		if i := slices.IndexFunc(all, func(a Annotation) bool { return near(name, a.Name) }); i >= 0 {
			why += ", perhaps for " + all[i].Name
		}
		r.unknown(key, name, why)
	case a.Status != NoEffect:
		r.values[canonical(name)] = value{key: key, text: text}
	}
}

func (r *reader) note(reason string, closes bool, format, why, subject string) {
	effect := " is ignored: "
	if closes {
		effect, r.s.Closed = " cannot be applied, so no traffic is let through: ", true
	}
	r.s.Problems = append(r.s.Problems, Problem{Reason: reason, Closes: closes, Message: fmt.Sprintf(format, subject) + effect + why})
}

func (r *reader) subject(name string) string {
	v := r.values[name]
	subject := "annotation " + v.key
	if v.key == "" {
		subject = "the claim's default for " + name
	}
	if a, _ := lookup(name); !a.private {
		subject += fmt.Sprintf(" (%.100q)", v.text)
	}
	return subject
}

// bad reports a value that cannot be used. why has the cause and the remedy.
func (r *reader) bad(name, why string) {
	reason := ReasonInvalid
	a, _ := lookup(name)
	if a.guards {
		reason = ReasonAccess
	}
	r.note(reason, a.guards, "%s", why, r.subject(name))
}

func (r *reader) refuse(name string, closes bool, why string) {
	r.note(ReasonUnsupported, closes, "%s", why, r.subject(name))
}

// get takes an empty value for none, as charts leave many so. An empty guard is a fault.
func (r *reader) get(name string) (string, bool) {
	v, set := r.values[name]
	if set && v.text == "" && !r.used[name] && mightGuard(name) && !strings.HasSuffix(name, "snippet") {
		r.bad(name, "it is empty; give it a value, or remove it")
	}
	if set {
		r.used[name] = true
	}
	return v.text, v.text != ""
}

func (r *reader) has(name string) bool { return r.values[name].text != "" }

func (r *reader) flag(name string, otherwise bool) bool {
	text, set := r.get(name)
	if !set {
		return otherwise
	}
	switch strings.ToLower(text) {
	case "true", "t", "1", "on":
		return true
	case "false", "f", "0", "off":
		return false
	}
	r.bad(name, `write "true" or "false"`)
	return otherwise
}

// choice gives the first of the choices if there is no good value.
func (r *reader) choice(name string, choices ...string) string {
	text, set := r.get(name)
	if i := slices.IndexFunc(choices, func(c string) bool { return strings.EqualFold(c, text) }); i >= 0 {
		return choices[i]
	}
	if set {
		r.bad(name, "write one of "+strings.TrimPrefix(strings.Join(choices, ", "), ", "))
	}
	return choices[0]
}

func (r *reader) number(name string, otherwise, least, most uint32) uint32 {
	text, set := r.get(name)
	if !set {
		return otherwise
	}
	n, err := strconv.ParseUint(text, 10, 32)
	if err != nil || uint32(n) < least || uint32(n) > most {
		r.bad(name, fmt.Sprintf("write a whole number from %d to %d, with no unit", least, most))
		return otherwise
	}
	return uint32(n)
}

const largest = 1<<31 - 1

func (r *reader) seconds(name string, otherwise uint32) time.Duration {
	return time.Duration(r.number(name, otherwise, 0, largest)) * time.Second
}

// parsed gives the zero value if there is no good one.
func parsed[T any](r *reader, name string, parse func(string) (T, error)) (result T) {
	text, set := r.get(name)
	if !set {
		return result
	}
	got, err := parse(text)
	if err != nil {
		r.bad(name, err.Error())
		return result
	}
	return got
}

func (r *reader) template(name string) routing.Template {
	return parsed(r, name, func(text string) (routing.Template, error) { return parseTemplate(text, r.constants()) })
}

func list(text string) []string {
	return strings.FieldsFunc(text, func(c rune) bool { return c == ',' || unicode.IsSpace(c) })
}

// parseRanges drops host bits, as ingress-nginx does.
func parseRanges(text string) ([]netip.Prefix, error) {
	items := list(text)
	if len(items) == 0 || len(items) > 1000 {
		return nil, fmt.Errorf("it lists %d ranges; list 1 to 1000, such as 10.20.0.0/24", len(items))
	}
	var ranges []netip.Prefix
	for _, item := range items {
		network, err := netip.ParsePrefix(item)
		if address, notOne := netip.ParseAddr(item); notOne == nil && address.Zone() == "" {
			network, err = address.Prefix(address.BitLen())
		}
		if err != nil || network.Addr().Is4In6() {
			return nil, fmt.Errorf("%.64q is no address or CIDR; write one such as 10.20.0.0/24", item)
		}
		ranges = append(ranges, network.Masked())
	}
	return ranges, nil
}

// local is the name of an object in the Ingress's namespace, written with that namespace or without.
func (r *reader) local(text string) (string, error) {
	namespace, name, both := strings.Cut(text, "/")
	if !both {
		return text, nil
	}
	if namespace != r.Namespace {
		return "", fmt.Errorf("it names another namespace; copy the object to %s, and name it there", r.Namespace)
	}
	return name, nil
}

// reportUnused tells of what was set on the Ingress but never asked for.
func (r *reader) reportUnused() {
	for _, name := range slices.Sorted(maps.Keys(r.values)) {
		v := r.values[name]
		a, _ := lookup(name)
		off := v.text == "" || strings.EqualFold(v.text, "false") || v.text == "off"
		switch {
		case r.used[name] || off:
		case a.Status == Refused:
			r.refuse(name, a.guards, a.Note)
		case r.s.Passthrough && (v.key != "" || name == "denylist-source-range" || name == "auth-url"):
			r.bad(name, "with passthrough the proxy sees no requests; remove one of the two")
		case v.key != "":
			r.bad(name, "it does nothing without "+needs(name)+"; set that too, or remove it")
			r.s.Host.Closed = r.s.Host.Closed || a.guards && mightGuardHost(name)
		}
	}
}

func needs(name string) string {
	for _, pair := range [][2]string{
		{"auth-tls-", "auth-tls-secret"}, {"auth-secret", "auth-type"}, {"auth-realm", "auth-type"}, {"auth-", "auth-url"},
		{"canary", "canary"}, {"cors-", "enable-cors"}, {"session-", "affinity"}, {"affinity-", "affinity"}, {"mirror-", "mirror-target"},
		{"proxy-ssl-", "a backend that speaks TLS"}, {"upstream-hash", "upstream-hash-by"}, {"limit-rate", "limit-rate"},
		{"permanent-", "permanent-redirect"}, {"temporal-", "temporal-redirect"}, {"x-forwarded", "rewrite-target"}, {"disable-", "custom-http-errors"},
	} {
		if strings.HasPrefix(name, pair[0]) {
			return pair[1]
		}
	}
	return "the annotation that it refines"
}
