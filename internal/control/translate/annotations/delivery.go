package annotations

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

const mebibyte = 1 << 20

// compatible is ingress-nginx's default if the claim asks for those, and else none.
func (r *reader) compatible(n uint32) uint32 {
	if r.Compatible {
		return n
	}
	return 0
}

func (r *reader) readDelivery() {
	s := r.s
	add := func(f routing.Filter) { s.delivery = append(s.delivery, f) }
	size := int64(r.compatible(mebibyte))
	if own := parsed(r, "proxy-body-size", parseSize); own != nil {
		size = *own
	}
	if size > 0 {
		add(routing.Filter{BodyLimit: &routing.BodyLimit{Bytes: size}})
	}
	if r.flag("proxy-request-buffering", r.Compatible) {
		add(routing.Filter{BufferRequest: &routing.BufferRequest{Bytes: mebibyte}})
	}
	if rate, after := r.number("limit-rate", 0, 0, largest), r.number("limit-rate-after", 0, 0, largest); rate > 0 {
		add(routing.Filter{Throttle: &routing.Throttle{BytesPerSecond: int64(rate) << 10, After: int64(after) << 10}})
	}
	s.timeouts = routing.Timeouts{
		Connect: r.seconds("proxy-connect-timeout", r.compatible(5)),
		Read:    r.seconds("proxy-read-timeout", r.compatible(60)), Send: r.seconds("proxy-send-timeout", r.compatible(60)),
	}
	if r.Compatible || r.has("proxy-next-upstream") || r.has("proxy-next-upstream-tries") || r.has("proxy-next-upstream-timeout") {
		retries := cmp.Or(parsed(r, "proxy-next-upstream", parseRetries), &routing.Retries{OnError: true, OnTimeout: true})
		retries.Tries, retries.Within = cmp.Or(retries.Tries, r.number("proxy-next-upstream-tries", 3, 0, 1000)), r.seconds("proxy-next-upstream-timeout", 0)
		add(routing.Filter{Retries: retries})
	}
	if key := r.template("upstream-hash-by"); key != nil {
		hash := &routing.HashBy{Key: key}
		if group := r.number("upstream-hash-by-subset-size", 3, 1, 1000); r.flag("upstream-hash-by-subset", false) {
			hash.Subset = group
		}
		s.hash = hash
	}
	dialect := routing.Dialect{HTTP10: r.choice("proxy-http-version", "1.1", "1.0") == "1.0"}
	// The proxy sends "upgrade" by itself, where it is due.
	if connection := r.choice("connection-proxy-header", "upgrade", "close", "keep-alive"); connection != "upgrade" {
		dialect.Connection = connection
	}
	if dialect != (routing.Dialect{}) {
		add(routing.Filter{Dialect: &dialect})
	}
	if before := len(s.Problems); r.has("enable-access-log") {
		if on := r.flag("enable-access-log", true); len(s.Problems) == before {
			add(routing.Filter{AccessLog: &routing.AccessLog{On: on}})
		}
	}
	mirror := &routing.Mirror{}
	if s.Mirror, mirror.Host, mirror.Target = r.destination("mirror-target"); s.Mirror != nil {
		if host := r.template("mirror-host"); host != nil {
			mirror.Host = host
		}
		mirror.Body, s.mirror = r.flag("mirror-request-body", true), mirror
	}
	s.DefaultBackend = parsed(r, "default-backend", r.local)
	if s.Errors = parsed(r, "custom-http-errors", parseStatuses); s.Errors != nil {
		s.ownErrors = r.flag("disable-proxy-intercept-errors", false)
	}
}

func parseSize(text string) (*int64, error) {
	shift := 10 * (strings.IndexByte("kmg", text[len(text)-1]|0x20) + 1)
	if shift > 0 {
		text = text[:len(text)-1]
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 || n > 1<<(62-shift) {
		return nil, fault.Remedyf("write a size such as 512k, 8m or 1g, or 0 for no limit")
	}
	return new(n << shift), nil
}

func parseStatuses(text string) (statuses []int, err error) {
	for _, word := range list(text) {
		status, err := strconv.Atoi(word)
		if err != nil || status < 300 || status > 599 {
			return nil, fault.Remedyf("list statuses from 300 to 599, such as 404,503")
		}
		statuses = append(statuses, status)
	}
	slices.Sort(statuses)
	return slices.Compact(statuses), nil
}

func parseRetries(text string) (*routing.Retries, error) {
	retries := &routing.Retries{}
	for _, word := range list(text) {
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
			return nil, fault.Remedyf("write off, or some of error, timeout, invalid_header, non_idempotent and statuses such as http_502")
		}
	}
	return retries, nil
}

func (r *reader) readAffinity() {
	r.s.LegacyCanary = r.choice("affinity-canary-behavior", "sticky", "legacy") == "legacy"
	if r.choice("affinity", "", "cookie") == "" {
		return
	}
	r.s.affinity = &routing.Affinity{
		Cookie: cmp.Or(parsed(r, "session-cookie-name", token), "INGRESSCOOKIE"),
		Path:   parsed(r, "session-cookie-path", attribute), Domain: parsed(r, "session-cookie-domain", attribute),
		SameSite: r.choice("session-cookie-samesite", "", "None", "Lax", "Strict"),
		MaxAge:   r.seconds("session-cookie-max-age", 0), Expires: r.seconds("session-cookie-expires", 0),
		Secure:              r.flag("session-cookie-secure", false),
		ConditionalSameSite: r.flag("session-cookie-conditional-samesite-none", false),
		Persistent:          r.choice("affinity-mode", "balanced", "persistent") == "persistent",
		ChangeOnFailure:     r.flag("session-cookie-change-on-failure", false),
	}
}

func attribute(text string) (string, error) {
	if len(text) > 1024 || strings.ContainsFunc(text, func(c rune) bool { return c <= ' ' || c > '~' || c == ';' }) {
		return "", fault.Remedyf("write it in ASCII, with no space or semicolon")
	}
	return text, nil
}

func (r *reader) readCanary() {
	if !r.flag("canary", false) {
		return
	}
	c := &routing.Canary{
		Header: parsed(r, "canary-by-header", token), Cookie: parsed(r, "canary-by-cookie", token),
		Total: max(100, r.number("canary-weight-total", 100, 0, largest)),
	}
	c.Weight = min(c.Total, r.number("canary-weight", 0, 0, largest))
	if c.Header != "" {
		c.HeaderValue = parsed(r, "canary-by-header-value", plainText)
		if pattern := parsed(r, "canary-by-header-pattern", expression); c.HeaderValue == "" {
			c.HeaderPattern = pattern
		}
	}
	r.s.Canary = c
}
