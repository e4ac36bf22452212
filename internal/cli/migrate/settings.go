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

func (t *takeover) indexConfigMaps(configMaps []*corev1.ConfigMap) {
	t.configMaps = map[string]map[string]string{}
	for _, argument := range []string{ArgConfigMap, ArgTCP, ArgUDP} {
		name := t.Controller.Arguments[argument]
		i := slices.IndexFunc(configMaps, func(each *corev1.ConfigMap) bool { return each.Namespace+"/"+each.Name == name })
		switch {
		case i >= 0:
			t.configMaps[argument] = configMaps[i].Data
		case name != "":
			t.tell(Same, "NoConfigMap", "ConfigMap %s, the controller's --%s, does not exist, and counts as empty", name, argument)
		case argument == ArgConfigMap:
			t.tell(Same, "NoConfigMap", "no ConfigMap of settings was found, so the controller's defaults are assumed; if it has one, give --%s", argument)
		}
	}
}

func (t *takeover) setting(key string) string {
	return strings.TrimSpace(t.configMaps[ArgConfigMap][key])
}

// carrySettings gives every key of the controller's ConfigMap a place in the claim, or a finding.
func (t *takeover) carrySettings() {
	settings, where := t.configMaps[ArgConfigMap], "ConfigMap "+t.Controller.Arguments[ArgConfigMap]
	t.claim.AccessLog = new(!isTrue(t.setting("disable-access-log")) && !isTrue(t.setting("disable-http-access-log")))
	t.trustProxies()
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		value, annotation := t.setting(key), strings.TrimPrefix(key, "global-")
		switch {
		case value == "" && !strings.HasSuffix(key, "-locations"): // An empty list of those replaces the default one.
			t.tell(Same, "NotCarried", "%s is not carried over: it is empty", key)
		case slices.Contains([]string{"disable-access-log", "disable-http-access-log", "use-forwarded-headers", "enable-real-ip", "use-proxy-protocol", "proxy-real-ip-cidr"}, key):
			t.Carried = append(t.Carried, key)
		case isDefault(key) && annotations.TakesDefault(annotation):
			if t.claim.AnnotationDefaults == nil {
				t.claim.AnnotationDefaults = map[string]string{}
			}
			t.claim.AnnotationDefaults[annotation], t.Carried = value, append(t.Carried, key)
		case key == "forwarded-for-header" && !strings.EqualFold(value, "X-Forwarded-For") && t.believesHeaders():
			t.loseGuard(key, where, "Berth takes the client's address from X-Forwarded-For, so have the proxies in front set that")
		case guardsAccess(key) && value != "false":
			t.loseGuard(key, where, "guard the Ingresses in another way")
		case onlyTunesNginx(key):
			t.tell(Same, "NotCarried", "%s is not carried over: it tunes only nginx or its controller", key)
		default:
			t.tell(Different, "NotCarried", "%s is not carried over, so any effect that it had ends", key)
		}
	}
}

// isDefault leaves out keys such as enable-cors, which the controller reads only as annotations: carried over, they would start to act.
func isDefault(key string) bool {
	return hasPrefix(key, "global-auth-", "hsts", "limit-rate") || strings.HasPrefix(key, "proxy-") && !strings.HasPrefix(key, "proxy-ssl-") ||
		slices.Contains([]string{
			"client-body-buffer-size", "custom-http-errors", "denylist-source-range", "disable-proxy-intercept-errors", "force-ssl-redirect", "load-balance",
			"preserve-trailing-slash", "relative-redirects", "service-upstream", "ssl-ciphers", "ssl-redirect", "use-port-in-redirects", "whitelist-source-range",
		}, key)
}

func guardsAccess(key string) bool {
	return hasPrefix(key, "global-auth-", "block-", "global-rate-limit") || strings.HasSuffix(key, "-snippet") || strings.HasSuffix(key, "list-source-range") ||
		strings.Contains(key, "modsecurity") || slices.Contains([]string{"plugins", "bind-address", "annotation-value-word-blocklist"}, key)
}

func onlyTunesNginx(key string) bool {
	return hasPrefix(key, "worker-", "max-worker-", "server-name-hash-", "map-hash-", "variables-hash-", "proxy-headers-hash-", "lua-", "error-log-", "nginx-status-") ||
		slices.Contains([]string{"allow-snippet-annotations", "annotations-risk-level", "strict-validate-path-type", "enable-multi-accept", "reuse-port", "enable-serial-reloads"}, key)
}

func hasPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

func (t *takeover) loseGuard(key, where, remedy string) {
	if slices.Contains(t.options.Without, key) {
		t.tell(Different, "GuardGivenUp", "%s of %s is given up, as asked", key, where)
		return
	}
	t.tell(Blocked, "GuardNotCarried", "%s of %s may guard access, and is not carried over; %s, then pass --without %[1]s", key, where, remedy)
}

// trustProxies never trusts all for the sake of PROXY headers alone: Berth would believe every client's X-Forwarded-For too.
func (t *takeover) trustProxies() {
	forwarded, networks := isTrue(t.setting("use-forwarded-headers")), t.options.TrustedProxies
	if len(networks) == 0 && (t.believesHeaders() || t.takesProxyHeaders()) {
		for text := range strings.SplitSeq(cmp.Or(t.setting("proxy-real-ip-cidr"), "0.0.0.0/0"), ",") {
			text = strings.TrimSpace(text)
			network, err := netip.ParsePrefix(text)
			if address, notAddress := netip.ParseAddr(text); notAddress == nil {
				network, err = address.Prefix(address.BitLen())
			}
			if err != nil {
				t.tell(Blocked, "TrustedProxies", "proxy-real-ip-cidr has %.60q, which is not a CIDR; mend it, or give --trusted-proxies", text)
			} else if t.believesHeaders() || network.Bits() > 0 {
				networks = append(networks, network)
			}
		}
	}
	for _, network := range networks {
		t.claim.TrustedProxies = append(t.claim.TrustedProxies, network.Masked().String())
	}
	switch {
	case len(networks) == 0 && isTrue(t.setting("use-proxy-protocol")):
		t.tell(Blocked, "TrustedProxies", "use-proxy-protocol takes a PROXY header from anyone, but Berth believes the forwarded headers of those that it trusts too; name the proxies in front with --trusted-proxies")
	case len(networks) > 0 && !forwarded:
		t.tell(Different, "TrustedProxies", "all the forwarded headers of %s are believed, which the controller did not do", strings.Join(t.claim.TrustedProxies, ", "))
	}
}

// believesHeaders says that source ranges and limits go by a header's address, and not the peer's.
func (t *takeover) believesHeaders() bool {
	return isTrue(t.setting("use-forwarded-headers")) || isTrue(t.setting("enable-real-ip"))
}

func (t *takeover) takesProxyHeaders() bool {
	for port, value := range t.configMaps[ArgTCP] {
		if s, err := parseStream(port, value); err == nil && s.acceptsProxy {
			return true
		}
	}
	return isTrue(t.setting("use-proxy-protocol"))
}
