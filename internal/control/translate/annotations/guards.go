package annotations

import "strings"

// NameOf returns an annotation's name if its prefix is ingress-nginx's, or looks like a misspelling of that.
func NameOf(key string) (name string, found bool) {
	for _, prefix := range []string{Prefix, OldPrefix} {
		if name, found = strings.CutPrefix(key, prefix); found {
			return name, true
		}
	}
	return cutMisspeltPrefix(key)
}

// KeepsClientsOut reports whether an annotation decides who is admitted, or looks like a misspelling of one that does.
func KeepsClientsOut(name, value string) bool {
	value = strings.ToLower(strings.TrimSpace(value))
	switchedOff := value == "false" || value == "off" || value == "" && strings.HasSuffix(name, "snippet")
	// A fault in one of these closes an Ingress too, but they choose a backend and admit every client.
	forBackends := name == "canary" || name == "backend-protocol" || strings.HasPrefix(name, "proxy-ssl-")
	return mightGuard(name) && !switchedOff && !forBackends
}

// IsAccessRule reports whether ingress-nginx has an annotation of exactly this name that decides who is admitted.
func IsAccessRule(name string) bool {
	_, known := lookup(name)
	return known && KeepsClientsOut(name, "true")
}

// mightAskForRegex reports whether an unknown name looks like a misspelling of use-regex.
func mightAskForRegex(name string) bool {
	name = strings.ToLower(name)
	return Near(name, "use-regex") || strings.Contains(name, "regex")
}

// PathReading is what an Ingress's use-regex says of its paths.
type PathReading int

// The readings.
const (
	// PathsUnstated means that the Ingress has no use-regex.
	PathsUnstated PathReading = iota
	// PathsStated means that use-regex is true or false.
	PathsStated
	// PathsInDoubt means that use-regex is misspelt or cannot be applied. The paths are read literally, and may be meant as expressions.
	PathsInDoubt
)

func (r *reader) readRegex() {
	before := len(r.s.Problems)
	r.s.Regex = r.flag("use-regex", false)
	switch {
	case len(r.s.Problems) > before:
		r.s.Paths = PathsInDoubt
	case r.has("use-regex"):
		r.s.Paths = PathsStated
	}
}
