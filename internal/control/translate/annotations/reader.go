package annotations

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/base/fault"
)

// The reasons of problems.
const (
	ReasonInvalid     = "InvalidAnnotation"
	ReasonUnknown     = "UnknownAnnotation"
	ReasonUnsupported = "UnsupportedAnnotation"
	ReasonAccess      = "InvalidAccessRule"
)

// AppRoot is the annotation that redirects a host's path /.
const AppRoot = "app-root"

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
			r.note(ReasonAccess, true, fmt.Sprintf("the claim's annotationDefaults key %.100q", name), fault.Errorf("it takes no default, and may be meant to "+
				"guard access").WithRemedy("correct or remove it"))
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
			r.unknown(key, name, fault.Errorf("its prefix is misspelt").WithRemedy("write %s", Prefix))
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
	return name, Near(domain, Prefix) || known && (Near(domain, OldPrefix) ||
		strings.Contains(domain, "nginx") && (strings.HasSuffix(domain, ".kubernetes.io/") || strings.HasSuffix(domain, ".k8s.io/")))
}

// unknown closes the host too for what may be a host's guard, since the neighbours rely on that.
func (r *reader) unknown(key, name string, why error) {
	closes := mightGuard(name)
	if mightAskForRegex(name) {
		r.s.Paths = PathsInDoubt
	}
	r.note(ReasonUnknown, closes, fmt.Sprintf("annotation %.100q", key), why)
	r.s.Host.Closed = r.s.Host.Closed || closes && mightGuardHost(name)
}

func (r *reader) take(key, name, text string) {
	switch a, known := lookup(name); {
	case !known:
		why := fault.Errorf("ingress-nginx has none of that name").WithRemedy("correct or remove it")
		all := Catalogue()
		if i := slices.IndexFunc(all, func(a Annotation) bool { return Near(name, a.Name) }); i >= 0 {
			why.Remedy += ", perhaps for " + all[i].Name
		}
		r.unknown(key, name, why)
	case a.Status != NoEffect:
		r.values[canonical(name)] = value{key: key, text: text}
	}
}

func (r *reader) note(reason string, closes bool, subject string, why error) {
	effect := " is ignored: "
	if closes {
		effect, r.s.Closed = " cannot be applied, so no traffic is let through: ", true
	}
	problem := fault.New(reason, "%s%s%w", subject, effect, why)
	problem.Closes = closes
	r.s.Problems = append(r.s.Problems, problem)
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
func (r *reader) bad(name string, why error) {
	reason := ReasonInvalid
	a, _ := lookup(name)
	if a.guards {
		reason = ReasonAccess
	}
	r.note(reason, a.guards, r.subject(name), why)
}

func (r *reader) refuse(name string, closes bool, why error) {
	r.note(ReasonUnsupported, closes, r.subject(name), why)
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
			r.refuse(name, a.guards, fault.Errorf("%s", a.Note))
		case r.s.Passthrough && (v.key != "" || name == "denylist-source-range" || name == "auth-url"):
			r.bad(name, fault.Errorf("with passthrough the proxy sees no requests").WithRemedy("remove one of the two"))
		case v.key != "":
			r.bad(name, fault.Errorf("it does nothing without %s", needs(name)).WithRemedy("set that too, or remove it"))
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
