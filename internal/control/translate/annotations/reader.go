package annotations

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/base/fault"
)

// This file collects an Ingress's annotations and the claim's defaults, and words their faults. A default is a value in
// the claim's annotationDefaults. A name is a key without its prefix. The catalogue, in catalogue.txt, says which names
// exist, and which must close the routes if their value is bad.

// The reasons of the faults in Settings.Problems.
const (
	ReasonInvalid     = "InvalidAnnotation"
	ReasonUnknown     = "UnknownAnnotation"
	ReasonUnsupported = "UnsupportedAnnotation"
	ReasonAccess      = "InvalidAccessRule"
)

// AppRoot is the name of the annotation that redirects a host's path /.
const AppRoot = "app-root"

// value is an annotation or a claim's default, as it was written.
type value struct {
	// key is the annotation's full key, with its prefix. It is empty for a default.
	key  string
	text string
}

// isOnIngress reports whether the Ingress itself sets the value. It is false for a default, and for a missing value.
func (v value) isOnIngress() bool { return v.key != "" }

// reader is the state of one call of Read. Its read methods parse values into the settings.
type reader struct {
	Context
	// values has the value that wins for each name. The names are canonical, and have no prefix.
	values map[string]value
	// used has the names that some read method has asked for. reportUnused reports the rest.
	used     map[string]bool
	settings *Settings
}

// canonicalName returns the current name of an annotation that also has an older name.
func canonicalName(name string) string {
	switch name {
	case "whitelist-source-range":
		return "allowlist-source-range"
	case "limit-whitelist":
		return "limit-allowlist"
	}
	return name
}

// collect fills r.values, and reports unknown and misspelt keys. A later source overwrites an earlier one.
// The order is the claim's defaults, the annotations with OldPrefix, and the annotations with Prefix.
func (r *reader) collect(annotations map[string]string) {
	for _, name := range keysInReverse(r.Defaults) {
		if TakesDefault(name) {
			r.values[canonicalName(name)] = value{text: strings.TrimSpace(r.Defaults[name])}
		} else if closesOnFault(name) {
			subject := fmt.Sprintf("the claim's annotationDefaults key %.100q", name)
			r.report(ReasonAccess, closeRoutes, subject, fault.Errorf("it may be meant as an access rule, and %w", CheckDefault(name)))
		}
	}
	keys := keysInReverse(annotations)
	for _, prefix := range []string{OldPrefix, Prefix} {
		for _, key := range keys {
			if name, hasPrefix := strings.CutPrefix(key, prefix); hasPrefix {
				r.collectAnnotation(key, name, strings.TrimSpace(annotations[key]))
			}
		}
	}
	for _, key := range keys {
		if name, misspelt := cutMisspeltPrefix(key); misspelt {
			r.reportUnknown(key, name, fault.Errorf("its prefix is misspelt").WithRemedy("write %s", Prefix))
		}
	}
}

// keysInReverse returns a map's keys in reverse alphabetical order.
// That order puts an older name (whitelist) before the newer name (allowlist), so the newer name overwrites it.
func keysInReverse(values map[string]string) []string {
	keys := slices.Sorted(maps.Keys(values))
	slices.Reverse(keys)
	return keys
}

func (r *reader) collectAnnotation(key, name, text string) {
	entry, known := lookup(name)
	switch {
	case !known:
		r.reportUnknown(key, name, unknownNameError(name))
	case entry.Status != NoEffect:
		r.values[canonicalName(name)] = value{key: key, text: text}
	}
}

// These are the values for the argument closes of report and reportUnsupported.
const (
	closeRoutes = true
	keepServing = false
)

// report adds a fault to the settings. The subject names what is at fault, and the error has the cause and the remedy.
// If closes is true, the fault closes the Ingress's routes. Otherwise the message says that the subject is ignored.
func (r *reader) report(reason string, closes bool, subject string, why error) {
	effect := "is ignored"
	if closes {
		effect = "cannot be applied, so no traffic is let through"
		r.settings.Closed = true
	}
	problem := fault.New(reason, "%s %s: %w", subject, effect, why)
	problem.Closes = closes
	r.settings.Problems = append(r.settings.Problems, problem)
}

// describe names an annotation or a default for a message. It quotes the value unless the value may hold a secret.
func (r *reader) describe(name string) string {
	v := r.values[name]
	subject := "the claim's default for " + name
	if v.isOnIngress() {
		subject = "annotation " + v.key
	}
	if entry, _ := lookup(name); !entry.private {
		subject += fmt.Sprintf(" (%.100q)", v.text)
	}
	return subject
}

// reportUnknown reports a key with an unknown name or a misspelt prefix. If the name looks like an access rule, the routes are closed.
// If it looks like an access rule for a whole host, the host is closed too, because other Ingresses on the host may rely on the rule.
func (r *reader) reportUnknown(key, name string, why error) {
	if resemblesUseRegex(name) {
		r.settings.RegexIntent = RegexUnclear
	}
	closes := closesOnFault(name)
	r.report(ReasonUnknown, closes, fmt.Sprintf("annotation %.100q", key), why)
	if closes && resemblesHostAccessRule(name) {
		r.settings.Host.Closed = true
	}
}

// reportInvalid reports a value that cannot be used. The catalogue decides whether the fault closes the routes.
func (r *reader) reportInvalid(name string, why error) {
	reason := ReasonInvalid
	entry, _ := lookup(name)
	if entry.closesOnFault {
		reason = ReasonAccess
	}
	r.report(reason, entry.closesOnFault, r.describe(name), why)
}

// reportUnsupported reports a value that ingress-nginx accepts, but that needs a feature which Berth lacks.
func (r *reader) reportUnsupported(name string, closes bool, why error) {
	r.report(ReasonUnsupported, closes, r.describe(name), why)
}

// reportUnused reports the values that no read method has asked for, so that nothing is ignored silently.
// It skips values that are empty or switched off. It skips a claim's defaults too, since not every Ingress needs each default.
func (r *reader) reportUnused() {
	for _, name := range slices.Sorted(maps.Keys(r.values)) {
		v := r.values[name]
		switchedOff := v.text == "" || strings.EqualFold(v.text, "false") || v.text == "off"
		if r.used[name] || switchedOff {
			continue
		}
		entry, _ := lookup(name)
		// Passthrough would bypass these two access rules, so they are reported even when they are defaults.
		bypassed := name == "denylist-source-range" || name == "auth-url"
		switch {
		case entry.Status == Refused:
			cause, remedy := entry.splitNote()
			r.reportUnsupported(name, entry.closesOnFault, fault.Errorf("%s", cause).WithRemedy("%s", remedy))
		case r.settings.Passthrough && (v.isOnIngress() || bypassed):
			r.reportInvalid(name, fault.Errorf("with TLS passthrough the proxy cannot read requests").
				WithRemedy("remove this setting, or turn off passthrough"))
		case v.isOnIngress():
			r.reportInvalid(name, r.missingPrerequisiteError(name))
			if entry.closesOnFault && resemblesHostAccessRule(name) {
				r.settings.Host.Closed = true
			}
		}
	}
}

// missingPrerequisiteError explains an annotation that was never read, because the annotation that switches it on is not in effect.
func (r *reader) missingPrerequisiteError(name string) error {
	needed := prerequisiteOf(name)
	if r.settings.Canary != nil && strings.HasPrefix(name, "canary-by-header-") {
		needed = "canary-by-header"
	}
	if r.has(needed) {
		return fault.Errorf("it does nothing while %s is off or cannot be applied", needed).
			WithRemedy("correct %s, or remove this annotation", needed)
	}
	return fault.Errorf("it does nothing without %s", needed).WithRemedy("add what is missing, or remove this annotation")
}

// prerequisiteOf names what an annotation needs in order to have any effect. That is usually another annotation.
func prerequisiteOf(name string) string {
	// The first entry that matches wins.
	prerequisites := []struct{ namePrefix, needs string }{
		{"auth-tls-", "auth-tls-secret"},
		{"auth-secret", "auth-type"},
		{"auth-realm", "auth-type"},
		{"auth-", "auth-url"},
		{"canary", "canary"},
		{"cors-", "enable-cors"},
		{"session-", "affinity"},
		{"affinity-", "affinity"},
		{"mirror-", "mirror-target"},
		{"proxy-ssl-", "a backend that speaks TLS"},
		{"upstream-hash", "upstream-hash-by"},
		{"limit-rate", "limit-rate"},
		{"permanent-", "permanent-redirect"},
		{"temporal-", "temporal-redirect"},
		{"x-forwarded", "rewrite-target"},
		{"disable-", "custom-http-errors"},
	}
	for _, each := range prerequisites {
		if strings.HasPrefix(name, each.namePrefix) {
			return each.needs
		}
	}
	return "the annotation that it refines"
}
