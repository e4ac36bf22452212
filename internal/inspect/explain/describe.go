package explain

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/filter"
)

// This file has the words for each kind of filter, for the "filter" lines of `berth explain`.

// describeFilter says what a filter does to a request. A kind of filter that has no case here is shown in its own text
// form.
//
// If running the filter answers or rewrites the request, the caller uses runFilter's description instead. So the cases
// for redirects and rewrites mostly say why the filter did nothing. The client's address is not valid if the user gave no
// --from.
func describeFilter(spec routing.Filter, request Request) string {
	switch {
	case spec.SourceRanges != nil && !request.Client.IsValid():
		return "refuses clients outside these ranges; pass --from to try one"
	case spec.DenyRanges != nil && !request.Client.IsValid():
		return "refuses clients within these ranges; pass --from to try one"
	// The filter allows or denies ranges of client IPs.
	case spec.Role() == routing.AddressRule:
		chain, _ := filter.Compile(routing.Route{Filters: []routing.Filter{spec}}) // Even after an error, the chain checks the ranges.
		if chain.Admits(request.Client) {
			return "admits " + request.Client.String()
		}
		return "refuses " + request.Client.String()
	case spec.ClientCertificate != nil:
		return describeClientCertificate(spec.ClientCertificate)
	case spec.Authentication != nil:
		return describeLogin(spec.Authentication, request)
	case spec.RateLimit != nil && filter.Within(spec.RateLimit.Exempt, request.Client):
		return "exempts " + request.Client.String()
	case spec.RateLimit != nil:
		return "answers 503 to a client over a limit; each proxy counts for itself"
	case spec.Redirect != nil && spec.Redirect.OnlyPlain && request.Secure:
		return "does nothing, since the request is HTTPS"
	case spec.Redirect != nil && spec.Redirect.OnlyPlain:
		return "does nothing, since the path is an ACME solver's"
	case spec.Redirect != nil && spec.Redirect.OnlyPath != "":
		return "does nothing, since the path is not " + spec.Redirect.OnlyPath
	case spec.ReplacePrefix != nil, spec.Rewrite != nil:
		return "leaves the path as it is"
	case spec.RequestHeaders != nil:
		return describeHeaderChanges(spec.RequestHeaders) + " in the request"
	case spec.ResponseHeaders != nil:
		return describeHeaderChanges(spec.ResponseHeaders) + " in the response"
	case spec.TemplatedHeaders != nil:
		inRequest := describeTemplatedHeaders(spec.TemplatedHeaders.Request, "request", request)
		inResponse := describeTemplatedHeaders(spec.TemplatedHeaders.Response, "response", request)
		return strings.Join(append(inRequest, inResponse...), ", ")
	case spec.CORS != nil && spec.CORS.IngressNginx:
		return "for these origins, adds CORS headers and answers OPTIONS itself"
	case spec.ResponseRewrite != nil:
		return describeResponseRewrite(spec.ResponseRewrite)
	case spec.Redirect != nil:
		return fmt.Sprintf("answers %d, with a redirect to the request's URL with these parts replaced", spec.Redirect.Status)
	case spec.ReplacePath != nil:
		return "replaces the whole path with " + spec.ReplacePath.With
	case spec.CORS != nil:
		return "answers preflight requests itself, and adds CORS headers for these origins"
	case spec.Timeouts != nil && spec.Timeouts.HasDeadline():
		return "answers 504, or cuts the response, once the exchange or one try of a backend takes longer"
	case spec.Ciphers != nil:
		return "takes only these cipher suites with TLS 1.2"
	case spec.BodyLimit != nil:
		return fmt.Sprintf("answers 413 to a body over %d bytes", spec.BodyLimit.Bytes)
	case spec.BufferRequest != nil:
		return fmt.Sprintf("reads a body of up to %d bytes before it asks a backend", spec.BufferRequest.Bytes)
	case spec.Throttle != nil:
		return fmt.Sprintf("slows the response down after %d bytes", spec.Throttle.After)
	case spec.Timeouts != nil:
		return "answers 504 if the backend takes longer; 0s is the proxy's own limit"
	case spec.Retries != nil:
		return "decides which failures are tried on another endpoint"
	case spec.Affinity != nil:
		return "keeps a client on one endpoint with this cookie"
	case spec.HashBy != nil:
		return "picks the endpoint by this key"
	case spec.Canary != nil:
		return "may send the request to " + spec.Canary.Backend + " instead, by header, cookie or weight"
	case spec.Mirror != nil:
		return "sends a copy to " + spec.Mirror.Backend + ", and ignores the reply"
	case spec.ErrorPages != nil:
		return "has " + cmp.Or(spec.ErrorPages.Backend, "the proxy") + " answer in place of these statuses"
	case spec.Dialect != nil:
		return "talks to the backend with these protocol settings"
	case spec.AccessLog != nil && spec.AccessLog.On:
		return "logs the request"
	case spec.AccessLog != nil:
		return "keeps the request out of the access log"
	}
	return spec.String()
}

func describeClientCertificate(spec *routing.ClientCertificate) string {
	text := "requires a certificate from the rule's CA"
	if spec.Unverified {
		text = "asks for a certificate, but admits every client"
	} else if spec.Optional {
		text = "admits a client with no certificate, or with one from the rule's CA"
	}
	if len(spec.ErrorPage) > 0 {
		text += "; otherwise redirects to " + spec.ErrorPage.String()
	} else {
		text += "; otherwise answers 400"
	}
	if spec.Subject != "" {
		text += fmt.Sprintf(", or 403 unless the subject matches %q", spec.Subject)
	}
	return text
}

func describeLogin(spec *routing.Authentication, request Request) string {
	if spec.Any && filter.Within(spec.Ranges, request.Client) {
		return "admits " + request.Client.String() + " with no login"
	}
	var parts []string
	if spec.Basic != nil {
		parts = append(parts, "asks for a password with a 401")
	}
	if service := spec.External; service != nil {
		parts = append(parts, "asks "+service.Backend+", and passes on its 401 or 403")
		if len(service.SignIn) > 0 {
			parts = append(parts, "turns a 401 into a redirect to "+service.SignIn.String())
		}
	}
	return cmp.Or(strings.Join(parts, "; "), "refuses clients outside these ranges")
}

func describeResponseRewrite(spec *routing.ResponseRewrite) string {
	var parts []string
	add := func(replacement *routing.Replacement, where string) {
		if replacement != nil {
			from := cmp.Or(replacement.Pattern, replacement.From.String())
			parts = append(parts, fmt.Sprintf("replaces %q with %q in %s", from, replacement.To, where))
		}
	}
	add(spec.Location, "Location and Refresh")
	add(spec.CookieDomain, "a cookie's domain")
	add(spec.CookiePath, "a cookie's path")
	return strings.Join(parts, ", ")
}

// describeTemplatedHeaders says what happens to each header. It leaves out the values, which may be secret.
func describeTemplatedHeaders(headers []routing.TemplatedHeader, where string, request Request) (parts []string) {
	for _, header := range headers {
		verb := "sets "
		text, isLiteral := header.Value.Text()
		switch {
		case header.OnlySecure && !request.Secure:
			verb = "over HTTPS would set "
		case header.Append:
			verb = "adds "
		case isLiteral && text == "":
			verb = "removes "
		case header.IfAbsent:
			verb = "fills in "
		}
		parts = append(parts, verb+header.Name+" in the "+where)
	}
	return parts
}

// describeHeaderChanges says which headers are removed, set and added. It leaves out the values, which may be secret.
func describeHeaderChanges(changes *routing.HeaderChanges) string {
	var parts []string
	for _, name := range changes.Remove {
		parts = append(parts, "removes "+name)
	}
	for _, header := range changes.Set {
		parts = append(parts, "sets "+header.Name)
	}
	for _, header := range changes.Add {
		parts = append(parts, "adds "+header.Name)
	}
	return strings.Join(parts, ", ")
}
