package migrate

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/internal/control/translate/annotations"
)

// This file carries the settings over: the keys of the ingress-nginx controller's main ConfigMap. A key becomes a field
// of the claim, a default for an annotation, or a finding that says what is lost.

// indexConfigMaps fills t.configMaps, and adds a note for each ConfigMap that is missing.
func (t *takeover) indexConfigMaps(configMaps []*corev1.ConfigMap) {
	t.configMaps = map[string]map[string]string{}
	for _, argument := range []string{ArgConfigMap, ArgTCP, ArgUDP} {
		name := t.Controller.Arguments[argument]
		i := slices.IndexFunc(configMaps, func(each *corev1.ConfigMap) bool { return each.Namespace+"/"+each.Name == name })
		switch {
		case i >= 0:
			t.configMaps[argument] = configMaps[i].Data
		case name != "":
			t.addFinding(Same, "NoConfigMap", "ConfigMap %s, the controller's --%s, does not exist, and counts as empty", name, argument)
		case argument == ArgConfigMap:
			t.addFinding(Same, "NoConfigMap",
				"no ConfigMap of settings was found, so the controller's defaults are assumed; if it has one, give --%s",
				argument)
		}
	}
}

// setting returns a value from the controller's ConfigMap of settings, or "".
func (t *takeover) setting(key string) string {
	return strings.TrimSpace(t.configMaps[ArgConfigMap][key])
}

// carrySettings copies the controller's settings to the claim. Each key that cannot be copied gets a finding.
func (t *takeover) carrySettings() {
	settings := t.configMaps[ArgConfigMap]
	sourceTitle := "ConfigMap " + t.Controller.Arguments[ArgConfigMap]
	t.claim.AccessLog = new(!isTrue(t.setting("disable-access-log")) && !isTrue(t.setting("disable-http-access-log")))
	t.setTrustedProxies()
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		value := t.setting(key)
		// A key such as global-auth-url is the default of the annotation auth-url.
		annotation := strings.TrimPrefix(key, "global-")
		switch {
		case value == "" && !strings.HasSuffix(key, "-locations"): // An empty list of locations replaces the default list.
			t.addFinding(Same, "NotCarried", "%s is not carried over: it is empty", key)
		case isLogOrProxySetting(key):
			t.Carried = append(t.Carried, key)
		case isAnnotationDefault(key) && annotations.TakesDefault(annotation):
			if t.claim.AnnotationDefaults == nil {
				t.claim.AnnotationDefaults = map[string]string{}
			}
			t.claim.AnnotationDefaults[annotation] = value
			t.Carried = append(t.Carried, key)
		case key == "forwarded-for-header" && !strings.EqualFold(value, "X-Forwarded-For") && t.trustsForwardedHeaders():
			t.reportLostAccessRule(key, sourceTitle, "Berth takes the client's address from X-Forwarded-For, so have the proxies in front set it")
		case mayRestrictAccess(key) && value != "false":
			t.reportLostAccessRule(key, sourceTitle, "protect the Ingresses in another way")
		case onlyTunesNginx(key):
			t.addFinding(Same, "NotCarried", "%s is not carried over: it tunes only nginx or its controller", key)
		default:
			t.addFinding(Different, "NotCarried", "%s is not carried over, so any effect that it had ends", key)
		}
	}
}

// isLogOrProxySetting reports whether the key is carried over by the claim's accessLog, trustedProxies or listeners.
func isLogOrProxySetting(key string) bool {
	return slices.Contains([]string{
		"disable-access-log", "disable-http-access-log",
		"use-forwarded-headers", "enable-real-ip", "use-proxy-protocol", "proxy-real-ip-cidr",
	}, key)
}

// isAnnotationDefault reports whether the controller uses the key as the default of an annotation.
// The controller ignores keys such as enable-cors in its ConfigMap, so carrying those over would change behaviour.
func isAnnotationDefault(key string) bool {
	isProxyOption := strings.HasPrefix(key, "proxy-") && !strings.HasPrefix(key, "proxy-ssl-")
	return isProxyOption || hasPrefix(key, "global-auth-", "hsts", "limit-rate") ||
		slices.Contains([]string{
			"client-body-buffer-size", "custom-http-errors", "denylist-source-range", "disable-proxy-intercept-errors",
			"force-ssl-redirect", "load-balance", "preserve-trailing-slash", "relative-redirects", "service-upstream",
			"ssl-ciphers", "ssl-redirect", "use-port-in-redirects", "whitelist-source-range",
		}, key)
}

// mayRestrictAccess reports whether the setting can keep some clients or requests out.
func mayRestrictAccess(key string) bool {
	return hasPrefix(key, "global-auth-", "block-", "global-rate-limit") ||
		strings.HasSuffix(key, "-snippet") ||
		strings.HasSuffix(key, "list-source-range") ||
		strings.Contains(key, "modsecurity") ||
		slices.Contains([]string{"plugins", "bind-address", "annotation-value-word-blocklist"}, key)
}

// onlyTunesNginx reports whether the setting has no effect that clients can see.
func onlyTunesNginx(key string) bool {
	prefixes := []string{
		"worker-", "max-worker-", "server-name-hash-", "map-hash-", "variables-hash-", "proxy-headers-hash-",
		"lua-", "error-log-", "nginx-status-",
	}
	keys := []string{
		"allow-snippet-annotations", "annotations-risk-level", "strict-validate-path-type",
		"enable-multi-accept", "reuse-port", "enable-serial-reloads",
	}
	return hasPrefix(key, prefixes...) || slices.Contains(keys, key)
}

func hasPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

// reportLostAccessRule adds a finding for an access setting that cannot be carried over. The finding blocks the
// migration unless the user named the key with --without.
func (t *takeover) reportLostAccessRule(key, sourceTitle, remedy string) {
	if slices.Contains(t.options.Without, key) {
		t.addFinding(Different, "GuardGivenUp", "%s of %s is given up, as you asked with --without", key, sourceTitle)
		return
	}
	t.addFinding(Blocked, "GuardNotCarried",
		"%s of %s may restrict access, and is not carried over; %s, then pass --without %[1]s", key, sourceTitle, remedy)
}

// setTrustedProxies fills the claim's trustedProxies from the options, or else from proxy-real-ip-cidr. It leaves
// out 0.0.0.0/0 and ::/0 if only the PROXY protocol needs them, because Berth would then trust every client's
// X-Forwarded-For too.
func (t *takeover) setTrustedProxies() {
	forwarded := isTrue(t.setting("use-forwarded-headers"))
	networks := t.options.TrustedProxies
	if len(networks) == 0 && (t.trustsForwardedHeaders() || t.acceptsProxyProtocol()) {
		for text := range strings.SplitSeq(cmp.Or(t.setting("proxy-real-ip-cidr"), "0.0.0.0/0"), ",") {
			text = strings.TrimSpace(text)
			network, err := netip.ParsePrefix(text)
			if address, addressErr := netip.ParseAddr(text); addressErr == nil {
				network, err = address.Prefix(address.BitLen())
			}
			if err != nil {
				t.addFinding(Blocked, "TrustedProxies",
					"proxy-real-ip-cidr has %.60q, which is not a CIDR; correct it, or give --trusted-proxies", text)
			} else if t.trustsForwardedHeaders() || network.Bits() > 0 {
				networks = append(networks, network)
			}
		}
	}
	for _, network := range networks {
		t.claim.TrustedProxies = append(t.claim.TrustedProxies, network.Masked().String())
	}
	switch {
	case len(networks) == 0 && isTrue(t.setting("use-proxy-protocol")):
		t.addFinding(Blocked, "TrustedProxies",
			"use-proxy-protocol accepts a PROXY header from any client, "+
				"but Berth also accepts forwarded headers from every proxy that it trusts; "+
				"name the proxies in front with --trusted-proxies")
	case len(networks) > 0 && !forwarded:
		t.addFinding(Different, "TrustedProxies",
			"Berth trusts all the forwarded headers of %s, which the controller did not do",
			strings.Join(t.claim.TrustedProxies, ", "))
	}
}

// trustsForwardedHeaders reports whether the controller takes the client's address from a header, and not from the
// connection.
func (t *takeover) trustsForwardedHeaders() bool {
	return isTrue(t.setting("use-forwarded-headers")) || isTrue(t.setting("enable-real-ip"))
}

// acceptsProxyProtocol reports whether any port of the controller expects a PROXY header.
func (t *takeover) acceptsProxyProtocol() bool {
	for port, value := range t.configMaps[ArgTCP] {
		if s, err := parseStream(port, value); err == nil && s.acceptsProxy {
			return true
		}
	}
	return isTrue(t.setting("use-proxy-protocol"))
}
