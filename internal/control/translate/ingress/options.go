package ingress

import (
	"time"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/translate/annotations"
	"github.com/berth-lb/berth/internal/control/translate/hosts"
	"github.com/berth-lb/berth/internal/routing"
)

// This file parses an Ingress's berth.dev annotations. Package annotations parses ingress-nginx's, and readAnnotations in
// ingresses.go combines the two.

// options are one Ingress's parsed annotations.
type options struct {
	// passthrough is true if the proxy forwards TLS connections without decrypting them.
	passthrough bool
	// closed is true if an access rule cannot be applied. The Ingress's routes then get no backends.
	closed      bool
	idleTimeout time.Duration
	// berth has the values of the berth.dev annotations.
	berth annotations.BerthSettings
	// nginx has the values of ingress-nginx's annotations.
	nginx annotations.Settings
	// filterPool lets the Ingress's routes share one copy of each equal filter.
	filterPool routing.FilterPool
}

// authUsesRouteHost reports whether the host in auth-url is $host, so that each of the Ingress's hosts has its own auth backend.
func (o *options) authUsesRouteHost() bool {
	return o.nginx.Auth != nil && o.nginx.Auth.Host == ""
}

// readOptions parses an Ingress's berth.dev annotations. httpsPort is the port of the claim's HTTPS listener, or 0 if it has none.
func readOptions(values map[string]string, httpsPort uint16) (options, []*fault.Fault) {
	a := &annotationReader{values: values}
	a.reportMisspeltAccessRules()
	a.reportUnknown("an Ingress",
		berthv1.AnnotationSourceRanges, berthv1.AnnotationHTTPSRedirect, berthv1.AnnotationReplacePrefix,
		berthv1.AnnotationAuthURLCASecret, berthv1.AnnotationAuthURLVerify,
		berthv1.AnnotationMirrorCASecret, berthv1.AnnotationMirrorVerify,
		berthv1.AnnotationRequestHeaders, berthv1.AnnotationResponseHeaders,
		berthv1.AnnotationIdleTimeout, berthv1.AnnotationTLSPassthrough, berthv1.AnnotationShareHostsWith)
	o := options{passthrough: a.readBool(berthv1.AnnotationTLSPassthrough)}
	if value, set := a.get(berthv1.AnnotationSourceRanges); set {
		ranges, err := parseSourceRanges(value)
		if err != nil {
			a.reportClosed(ReasonInvalidAccessRule, berthv1.AnnotationSourceRanges, err)
		}
		o.berth.Ranges = ranges
	}
	if value, set := a.get(berthv1.AnnotationIdleTimeout); set {
		timeout, err := time.ParseDuration(value)
		if err == nil && timeout >= time.Second && timeout <= 24*time.Hour {
			o.idleTimeout = timeout
			o.berth.SetsTimeout = true
		} else {
			a.reportIgnored(berthv1.AnnotationIdleTimeout, fault.Remedyf("write a time from 1s to 24h with its unit, such as 90s or 10m"))
		}
	}
	if _, err := hosts.SharedWith(values); err != nil {
		a.report(fault.New(ReasonInvalidAnnotation, "annotation %s: %w", berthv1.AnnotationShareHostsWith, err))
	}
	if o.passthrough {
		checkPassthroughOptions(a, httpsPort)
	} else {
		o.readRequestOptions(a, httpsPort)
	}
	o.closed = a.closed
	return o, a.problems
}

// readRequestOptions parses the annotations that act on HTTP requests. A passthrough Ingress cannot use them.
func (o *options) readRequestOptions(a *annotationReader, httpsPort uint16) {
	redirectText, _ := a.get(berthv1.AnnotationHTTPSRedirect)
	wantsRedirect := a.readBool(berthv1.AnnotationHTTPSRedirect)
	switch {
	case wantsRedirect && httpsPort == 0:
		a.reportIgnored(berthv1.AnnotationHTTPSRedirect, noHTTPSListenerError())
	case wantsRedirect:
		o.berth.SetsRedirect = true
		o.berth.Redirect = routing.ToHTTPS(httpsPort)
	case redirectText == "false":
		o.berth.SetsRedirect = true // This also switches off the redirect that ingress-nginx's annotations ask for.
	}
	if value, set := a.get(berthv1.AnnotationReplacePrefix); set {
		prefix, err := parseReplacePrefix(value)
		if err != nil {
			a.reportIgnored(berthv1.AnnotationReplacePrefix, err)
		}
		o.berth.ReplacePrefix = prefix
	}
	o.berth.RequestHeaders = readHeaders(a, berthv1.AnnotationRequestHeaders)
	o.berth.ResponseHeaders = readHeaders(a, berthv1.AnnotationResponseHeaders)
}

func noHTTPSListenerError() error {
	return fault.Errorf("the claim has no HTTPS listener").
		WithRemedy("add an HTTPS listener to the claim's spec.listeners, or remove the annotation")
}

// readHeaders parses an annotation that lists header changes. Its faults never quote the annotation, since a header may be secret.
func readHeaders(a *annotationReader, key string) *routing.HeaderChanges {
	changes, errs := parseHeaders(a.values[key])
	for _, err := range errs {
		a.report(fault.New(ReasonInvalidAnnotation, "annotation %s: %w", key, err))
	}
	return changes
}

// checkPassthroughOptions reports a fault if a passthrough Ingress's claim has no HTTPS listener. It also reports each
// annotation that acts on HTTP requests, which the proxy cannot see in a passthrough.
func checkPassthroughOptions(a *annotationReader, httpsPort uint16) {
	passthrough := passthroughAnnotation(a.values)
	if httpsPort == 0 {
		a.report(fault.New(ReasonInvalidAnnotation, "annotation %s cannot be applied: %w", passthrough, noHTTPSListenerError()))
	}
	needRequests := []string{
		berthv1.AnnotationHTTPSRedirect, berthv1.AnnotationReplacePrefix, berthv1.AnnotationRequestHeaders, berthv1.AnnotationResponseHeaders,
	}
	for _, key := range needRequests {
		if value, set := a.get(key); set && value != "false" {
			a.report(fault.New(ReasonInvalidAnnotation, "annotation %s is ignored: with %s the proxy cannot read requests", key, passthrough).
				WithRemedy("remove either annotation"))
		}
	}
}

// passthroughAnnotation names, for a message, the annotation that made an Ingress a passthrough. Berth's own wins if it is set.
func passthroughAnnotation(values map[string]string) string {
	if _, set := values[berthv1.AnnotationTLSPassthrough]; set {
		return berthv1.AnnotationTLSPassthrough
	}
	return "ssl-passthrough"
}
