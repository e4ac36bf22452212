package annotations

import (
	"slices"
	"strings"
)

// This file classifies annotations by their names. A misspelt access rule must close its routes, because ignoring it would
// admit every client. So several functions here also accept names that only look like the right one.

// NameOf returns an annotation's name if its prefix is ingress-nginx's, or looks like a misspelling of that prefix.
func NameOf(key string) (name string, found bool) {
	for _, prefix := range []string{Prefix, OldPrefix} {
		if name, found := strings.CutPrefix(key, prefix); found {
			return name, true
		}
	}
	return cutMisspeltPrefix(key)
}

// cutMisspeltPrefix returns an annotation's name if its prefix looks like a misspelling of ingress-nginx's.
// The prefixes of other controllers, such as nginx.org, do not count as misspellings.
func cutMisspeltPrefix(key string) (name string, misspelt bool) {
	domain, name, hasSlash := strings.Cut(key, "/")
	if !hasSlash {
		// The author may have typed a dot in place of the slash.
		return strings.CutPrefix(key, strings.TrimSuffix(Prefix, "/")+".")
	}
	prefix := domain + "/"
	if prefix == Prefix || prefix == OldPrefix {
		return "", false
	}
	if IsSimilar(prefix, Prefix) {
		return name, true
	}
	// A weaker likeness counts only together with the exact name of an annotation.
	_, known := lookup(name)
	underKubernetes := strings.HasSuffix(domain, ".kubernetes.io") || strings.HasSuffix(domain, ".k8s.io")
	namesNginx := underKubernetes && strings.Contains(domain, "nginx")
	return name, known && (namesNginx || IsSimilar(prefix, OldPrefix))
}

// KeepsClientsOut reports whether an annotation is an access rule that is switched on, or looks like a misspelling of such a rule.
func KeepsClientsOut(name, value string) bool {
	value = strings.ToLower(strings.TrimSpace(value))
	isEmptySnippet := value == "" && strings.HasSuffix(name, "snippet")
	switchedOff := value == "false" || value == "off" || isEmptySnippet
	// A fault in one of these annotations also closes an Ingress's routes. But they concern the backend, and admit every client.
	forBackends := name == "canary" || name == "backend-protocol" || strings.HasPrefix(name, "proxy-ssl-")
	return closesOnFault(name) && !switchedOff && !forBackends
}

// IsAccessRule reports whether ingress-nginx has an access rule of exactly this name.
func IsAccessRule(name string) bool {
	_, known := lookup(name)
	return known && KeepsClientsOut(name, "true")
}

// closesOnFault reports whether a fault in the named annotation must close the Ingress's routes.
// For an unknown name, it reports whether the name looks like a misspelling of such an annotation.
func closesOnFault(name string) bool {
	if entry, known := lookup(name); known {
		return entry.closesOnFault
	}
	name = normalizeName(name)
	accessWords := []string{"auth", "whitelist", "allowlist", "denylist", "blacklist", "blocklist", "source-range", "snippet", "modsec"}
	if slices.ContainsFunc(accessWords, func(word string) bool { return strings.Contains(name, word) }) {
		return true
	}
	return slices.ContainsFunc(Catalogue(), func(entry Annotation) bool {
		return entry.closesOnFault && IsSimilar(name, entry.Name)
	})
}

// resemblesHostAccessRule reports whether a name is, or looks like, the name of an access rule that applies to a whole host.
func resemblesHostAccessRule(name string) bool {
	name = normalizeName(name)
	if strings.HasPrefix(name, "auth-tls") {
		return true
	}
	hostRules := []string{"auth-tls-secret", "auth-tls-verify-client", "auth-tls-match-cn", "server-snippet"}
	return slices.ContainsFunc(hostRules, func(rule string) bool { return IsSimilar(name, rule) })
}

// resemblesUseRegex reports whether an unknown name looks like a misspelling of use-regex.
func resemblesUseRegex(name string) bool {
	name = strings.ToLower(name)
	return IsSimilar(name, "use-regex") || strings.Contains(name, "regex")
}

// normalizeName undoes two common mistakes in a name: capital letters, and underscores in place of dashes.
func normalizeName(name string) string {
	return strings.ReplaceAll(strings.ToLower(name), "_", "-")
}

// IsSimilar reports whether at most two edits turn one string into the other. An edit inserts, deletes or replaces one byte.
func IsSimilar(a, b string) bool { return isWithinEdits(a, b, 2) }

// isWithinEdits reports whether the edit distance between two strings is at most the given number.
func isWithinEdits(a, b string, edits int) bool {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	if a == "" || b == "" {
		return len(a)+len(b) <= edits
	}
	if edits <= 0 {
		return false
	}
	return isWithinEdits(a[1:], b, edits-1) || // delete
		isWithinEdits(a, b[1:], edits-1) || // insert
		isWithinEdits(a[1:], b[1:], edits-1) // replace
}
