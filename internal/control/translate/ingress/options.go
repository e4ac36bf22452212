package ingress

import (
	"time"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/translate/annotations"
	"github.com/berth-lb/berth/internal/control/translate/hosts"
	"github.com/berth-lb/berth/internal/routing"
)

func noHTTPSListener() error {
	return fault.Errorf("the claim has no HTTPS listener").WithRemedy("add one to its spec.listeners, or remove the annotation")
}

// options are what an Ingress's annotations ask of its routes.
type options struct {
	passthrough bool
	// closed leaves the routes with no backends, since their access rule cannot be applied.
	closed      bool
	idleTimeout time.Duration
	// own is what Berth's own annotations ask, and nginx what ingress-nginx's do.
	own   annotations.Own
	nginx annotations.Settings
	// filters gives all of the Ingress's routes one copy of each filter.
	filters routing.FilterPool
}

// readOptions takes the claim's HTTPS port, or 0 if it has none.
func readOptions(values map[string]string, httpsPort uint16) (options, []*fault.Fault) {
	a := &annotationReader{values: values}
	a.takeMisspeltAccessRules()
	a.reportUnknown("an Ingress", berthv1.AnnotationSourceRanges, berthv1.AnnotationHTTPSRedirect, berthv1.AnnotationReplacePrefix,
		berthv1.AnnotationAuthURLCASecret, berthv1.AnnotationAuthURLVerify, berthv1.AnnotationMirrorCASecret, berthv1.AnnotationMirrorVerify,
		berthv1.AnnotationRequestHeaders, berthv1.AnnotationResponseHeaders, berthv1.AnnotationIdleTimeout, berthv1.AnnotationTLSPassthrough,
		berthv1.AnnotationShareHostsWith)
	o := options{passthrough: a.isTrue(berthv1.AnnotationTLSPassthrough)}
	if value, set := a.get(berthv1.AnnotationSourceRanges); set {
		var err error
		if o.own.Ranges, err = parseSourceRanges(value); err != nil {
			a.close(ReasonInvalidAccessRule, berthv1.AnnotationSourceRanges, err)
		}
	}
	if value, set := a.get(berthv1.AnnotationIdleTimeout); set {
		if timeout, err := time.ParseDuration(value); err == nil && timeout >= time.Second && timeout <= 24*time.Hour {
			o.idleTimeout, o.own.SetsTimeout = timeout, true
		} else {
			a.ignore(berthv1.AnnotationIdleTimeout, fault.Remedyf("write a time from 1s to 24h with its unit, such as 90s or 10m"))
		}
	}
	if _, err := hosts.SharedWith(values); err != nil {
		a.problems = append(a.problems, fault.New(ReasonInvalidAnnotation, "annotation %s: %w", berthv1.AnnotationShareHostsWith, err))
	}
	if o.passthrough {
		checkPassthroughOptions(a, httpsPort)
	} else {
		o.readRequestOptions(a, httpsPort)
	}
	o.closed = a.closed
	return o, a.problems
}

func (o *options) readRequestOptions(a *annotationReader, httpsPort uint16) {
	redirectText, _ := a.get(berthv1.AnnotationHTTPSRedirect)
	o.own.SetsRedirect = redirectText == "false" || redirectText == "true" && httpsPort != 0
	if redirect := a.isTrue(berthv1.AnnotationHTTPSRedirect); redirect && httpsPort == 0 {
		a.ignore(berthv1.AnnotationHTTPSRedirect, noHTTPSListener())
	} else if redirect {
		o.own.Redirect = routing.ToHTTPS(httpsPort)
	}
	if value, set := a.get(berthv1.AnnotationReplacePrefix); set {
		var err error
		if o.own.ReplacePrefix, err = parseReplacePrefix(value); err != nil {
			a.ignore(berthv1.AnnotationReplacePrefix, err)
		}
	}
	o.own.Request = readHeaders(a, berthv1.AnnotationRequestHeaders)
	o.own.Response = readHeaders(a, berthv1.AnnotationResponseHeaders)
}

// readHeaders never repeats the annotation, since a header's value may be secret.
func readHeaders(a *annotationReader, key string) *routing.HeaderChanges {
	changes, errs := parseHeaders(a.values[key])
	for _, err := range errs {
		a.problems = append(a.problems, fault.New(ReasonInvalidAnnotation, "annotation %s: %w", key, err))
	}
	return changes
}

func checkPassthroughOptions(a *annotationReader, httpsPort uint16) {
	if httpsPort == 0 {
		a.problems = append(a.problems, fault.New(ReasonInvalidAnnotation, "annotation %s serves nothing: %w", berthv1.AnnotationTLSPassthrough, noHTTPSListener()))
	}
	for _, key := range []string{berthv1.AnnotationHTTPSRedirect, berthv1.AnnotationReplacePrefix, berthv1.AnnotationRequestHeaders, berthv1.AnnotationResponseHeaders} {
		if value, set := a.get(key); set && value != "false" {
			a.problems = append(a.problems, fault.New(ReasonInvalidAnnotation, "annotation %s is ignored: with %s the proxy sees no requests",
				key, berthv1.AnnotationTLSPassthrough).WithRemedy("remove one of the two"))
		}
	}
}
