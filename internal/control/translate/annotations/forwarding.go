package annotations

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// This file reads the annotations that control how a request is forwarded: body limits, timeouts, retries, mirrors, error
// pages, affinity and canaries. "Compatibility" is the claim's setting compatibility: IngressNginx. Without it, a missing
// annotation leaves the proxy's own behavior as it is.

const mebibyte = 1 << 20

// nginxDefault returns ingress-nginx's default for a setting if the claim asks for compatibility, and otherwise 0.
func (r *reader) nginxDefault(value uint32) uint32 {
	if r.Compatible {
		return value
	}
	return 0
}

// readForwarding reads the annotations that control how the proxy forwards a request that it has admitted.
func (r *reader) readForwarding() {
	r.readBodyLimits()
	r.settings.timeouts = routing.Timeouts{
		Connect: r.readSeconds("proxy-connect-timeout", r.nginxDefault(5)),
		Read:    r.readSeconds("proxy-read-timeout", r.nginxDefault(60)),
		Send:    r.readSeconds("proxy-send-timeout", r.nginxDefault(60)),
	}
	r.readRetries()
	r.readHashBy()
	r.readHTTPVersion()
	r.readAccessLog()
	r.readMirror()
	r.readErrorPages()
}

func (r *reader) addForwardingFilter(filter routing.Filter) {
	r.settings.forwardingFilters = append(r.settings.forwardingFilters, filter)
}

// readBodyLimits reads the size limit and the buffering of request bodies, and the rate limit of response bodies.
func (r *reader) readBodyLimits() {
	maxBytes := int64(r.nginxDefault(mebibyte))
	if size := readValue(r, "proxy-body-size", parseSize); size != nil {
		maxBytes = *size
	}
	if maxBytes > 0 {
		r.addForwardingFilter(routing.Filter{BodyLimit: &routing.BodyLimit{Bytes: maxBytes}})
	}
	if r.readBool("proxy-request-buffering", r.Compatible) {
		r.addForwardingFilter(routing.Filter{BufferRequest: &routing.BufferRequest{Bytes: mebibyte}})
	}
	rateKiB := r.readNumber("limit-rate", 0, 0, maxNumber)
	afterKiB := r.readNumber("limit-rate-after", 0, 0, maxNumber)
	if rateKiB > 0 {
		throttle := &routing.Throttle{BytesPerSecond: int64(rateKiB) << 10, After: int64(afterKiB) << 10}
		r.addForwardingFilter(routing.Filter{Throttle: throttle})
	}
}

// parseSize parses a size such as 512k, 8m or 1g into bytes. The result is a pointer, so that a size of 0 differs from no value.
func parseSize(text string) (*int64, error) {
	unit := text[len(text)-1] | 0x20 // This bit makes a letter lower case.
	// k, m and g shift the number by 10, 20 and 30 bits. With no unit, the shift is 0.
	shift := 10 * (strings.IndexByte("kmg", unit) + 1)
	if shift > 0 {
		text = text[:len(text)-1]
	}
	n, err := strconv.ParseInt(text, 10, 64)
	// The upper bound keeps the shifted number from overflowing.
	if err != nil || n < 0 || n > 1<<(62-shift) {
		return nil, fault.Remedyf("write a size such as 512k, 8m or 1g, or 0 for no limit")
	}
	return new(n << shift), nil
}

// readRetries reads the proxy-next-upstream annotations. With none of them and no compatibility, the proxy's own rules apply.
func (r *reader) readRetries() {
	isSet := r.has("proxy-next-upstream") || r.has("proxy-next-upstream-tries") || r.has("proxy-next-upstream-timeout")
	if !isSet && !r.Compatible {
		return
	}
	retries := readValue(r, "proxy-next-upstream", parseRetries)
	if retries == nil {
		retries = &routing.Retries{OnError: true, OnTimeout: true}
	}
	// The value "off" has set Tries to 1 already, and wins over proxy-next-upstream-tries.
	retries.Tries = cmp.Or(retries.Tries, r.readNumber("proxy-next-upstream-tries", 3, 0, 1000))
	retries.Within = r.readSeconds("proxy-next-upstream-timeout", 0)
	r.addForwardingFilter(routing.Filter{Retries: retries})
}

// parseRetries parses the list of failures after which the proxy tries another endpoint.
func parseRetries(text string) (*routing.Retries, error) {
	retries := &routing.Retries{}
	for _, word := range splitList(text) {
		switch word {
		case "off":
			return &routing.Retries{Tries: 1}, nil
		case "error", "invalid_header":
			retries.OnError = true
		case "timeout":
			retries.OnTimeout = true
		case "non_idempotent":
			retries.NonIdempotent = true
		case "http_403", "http_404", "http_429", "http_500", "http_502", "http_503", "http_504":
			status, _ := strconv.Atoi(word[len("http_"):])
			retries.OnStatus = append(retries.OnStatus, status)
		default:
			return nil, fault.Remedyf("write off, or one or more of error, timeout, invalid_header, non_idempotent and statuses such as http_502")
		}
	}
	return retries, nil
}

// readHashBy reads upstream-hash-by, the text whose hash picks a request's endpoint.
func (r *reader) readHashBy() {
	key := r.readTemplate("upstream-hash-by")
	if key == nil {
		return
	}
	hashBy := &routing.HashBy{Key: key}
	subsetSize := r.readNumber("upstream-hash-by-subset-size", 3, 1, 1000)
	if r.readBool("upstream-hash-by-subset", false) {
		hashBy.Subset = subsetSize
	}
	r.settings.hashBy = hashBy
}

// readHTTPVersion reads the HTTP version and the Connection header of requests to the backend.
func (r *reader) readHTTPVersion() {
	dialect := routing.Dialect{HTTP10: r.readChoice("proxy-http-version", "1.1", "1.0") == "1.0"}
	// The value "upgrade" needs no filter, because the proxy sends it whenever a client asks for an upgrade.
	if connection := r.readChoice("connection-proxy-header", "upgrade", "close", "keep-alive"); connection != "upgrade" {
		dialect.Connection = connection
	}
	if dialect != (routing.Dialect{}) {
		r.addForwardingFilter(routing.Filter{Dialect: &dialect})
	}
}

// readAccessLog reads enable-access-log. If the annotation is missing or invalid, the claim's own setting applies.
func (r *reader) readAccessLog() {
	if !r.has("enable-access-log") {
		return
	}
	earlierProblems := len(r.settings.Problems)
	on := r.readBool("enable-access-log", true)
	// readBool has reported no fault, so the value is valid.
	if len(r.settings.Problems) == earlierProblems {
		r.addForwardingFilter(routing.Filter{AccessLog: &routing.AccessLog{On: on}})
	}
}

func (r *reader) readMirror() {
	destination, hostHeader, target := r.readDestination("mirror-target")
	if destination == nil {
		return
	}
	if host := r.readTemplate("mirror-host"); host != nil {
		hostHeader = host
	}
	r.settings.Mirror = destination
	r.settings.mirror = &routing.Mirror{Host: hostHeader, Target: target, Body: r.readBool("mirror-request-body", true)}
}

// readErrorPages reads the default backend, and the statuses for which that backend serves an error page.
func (r *reader) readErrorPages() {
	s := r.settings
	s.DefaultBackend = readValue(r, "default-backend", r.parseObjectName)
	s.ErrorStatuses = readValue(r, "custom-http-errors", parseStatuses)
	if s.ErrorStatuses != nil {
		s.onlyProxyErrors = r.readBool("disable-proxy-intercept-errors", false)
	}
}

// parseStatuses parses a list of HTTP statuses, and returns them sorted and without duplicates.
func parseStatuses(text string) (statuses []int, err error) {
	for _, word := range splitList(text) {
		status, err := strconv.Atoi(word)
		if err != nil || status < 300 || status > 599 {
			return nil, fault.Remedyf("list statuses from 300 to 599, such as 404,503")
		}
		statuses = append(statuses, status)
	}
	slices.Sort(statuses)
	return slices.Compact(statuses), nil
}

// readAffinity reads the settings of the cookie that keeps a client on one endpoint.
func (r *reader) readAffinity() {
	r.settings.LegacyCanary = r.readChoice("affinity-canary-behavior", "sticky", "legacy") == "legacy"
	if r.readChoice("affinity", "", "cookie") == "" {
		return
	}
	r.settings.affinity = &routing.Affinity{
		Cookie:              cmp.Or(readValue(r, "session-cookie-name", parseToken), "INGRESSCOOKIE"),
		Path:                readValue(r, "session-cookie-path", parseCookieAttribute),
		Domain:              readValue(r, "session-cookie-domain", parseCookieAttribute),
		SameSite:            r.readChoice("session-cookie-samesite", "", "None", "Lax", "Strict"),
		MaxAge:              r.readSeconds("session-cookie-max-age", 0),
		Expires:             r.readSeconds("session-cookie-expires", 0),
		Secure:              r.readBool("session-cookie-secure", false),
		ConditionalSameSite: r.readBool("session-cookie-conditional-samesite-none", false),
		Persistent:          r.readChoice("affinity-mode", "balanced", "persistent") == "persistent",
		ChangeOnFailure:     r.readBool("session-cookie-change-on-failure", false),
	}
}

// parseCookieAttribute accepts text that can be the Path or the Domain in a Set-Cookie header.
func parseCookieAttribute(text string) (string, error) {
	isForbidden := func(c rune) bool { return c <= ' ' || c > '~' || c == ';' }
	if len(text) > 1024 || strings.ContainsFunc(text, isForbidden) {
		return "", fault.Remedyf("write at most 1024 ASCII characters, with no space or semicolon")
	}
	return text, nil
}

// readCanary reads which requests a canary Ingress takes from its main Ingress.
func (r *reader) readCanary() {
	if !r.readBool("canary", false) {
		return
	}
	canary := &routing.Canary{
		Header: readValue(r, "canary-by-header", parseToken),
		Cookie: readValue(r, "canary-by-cookie", parseToken),
		Total:  max(100, r.readNumber("canary-weight-total", 100, 0, maxNumber)),
	}
	canary.Weight = min(canary.Total, r.readNumber("canary-weight", 0, 0, maxNumber))
	if canary.Header != "" {
		canary.HeaderValue = readValue(r, "canary-by-header-value", parseHeaderValue)
		pattern := readValue(r, "canary-by-header-pattern", parseRegex)
		if canary.HeaderValue == "" { // An exact value wins over a pattern.
			canary.HeaderPattern = pattern
		}
	}
	r.settings.Canary = canary
}
