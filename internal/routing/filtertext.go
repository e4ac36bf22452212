package routing

import "fmt"

// String is the filter in a route's line. Header values are left out, since they may be secret.
func (f Filter) String() string {
	switch {
	case f.SourceRanges != nil:
		return fmt.Sprintf("allow%v", f.SourceRanges.Allow)
	case f.HTTPSRedirect != nil:
		return fmt.Sprintf("httpsRedirect[%d]", f.HTTPSRedirect.Port)
	case f.ReplacePrefix != nil:
		return fmt.Sprintf("replacePrefix[%q]", f.ReplacePrefix.With)
	case f.RequestHeaders != nil:
		return "requestHeaders" + f.RequestHeaders.names()
	case f.ResponseHeaders != nil:
		return "responseHeaders" + f.ResponseHeaders.names()
	case f.DenyRanges != nil:
		return fmt.Sprintf("deny%v", f.DenyRanges.Deny)
	case f.Authentication != nil:
		return "authentication" + f.Authentication.parts()
	case f.ClientCertificate != nil:
		return fmt.Sprintf("clientCertificate[optional=%t]", f.ClientCertificate.Optional)
	case f.Ciphers != nil:
		return fmt.Sprintf("ciphers%x", f.Ciphers.Suites)
	case f.RateLimit != nil:
		return fmt.Sprintf("rateLimit[%d/s %d/min %d at once]", f.RateLimit.PerSecond, f.RateLimit.PerMinute, f.RateLimit.Concurrent)
	case f.Redirect != nil && f.Redirect.OnlyPath != "":
		return fmt.Sprintf("redirect[%q %d %q]", f.Redirect.OnlyPath, f.Redirect.Status, f.Redirect.Location)
	case f.Redirect != nil:
		return fmt.Sprintf("redirect[%d %q]", f.Redirect.Status, f.Redirect.Location)
	case f.Rewrite != nil:
		return fmt.Sprintf("rewrite[%q]", f.Rewrite.To)
	case f.TemplatedHeaders != nil:
		return "headers" + f.TemplatedHeaders.names()
	case f.CORS != nil:
		return fmt.Sprintf("cors%q", f.CORS.Origins)
	case f.ResponseRewrite != nil:
		return "responseRewrite"
	case f.Relocate != nil:
		return f.Relocate.text()
	case f.ReplacePath != nil:
		return fmt.Sprintf("replacePath[%q]", f.ReplacePath.With)
	case f.CORSPolicy != nil:
		return fmt.Sprintf("corsPolicy%q", f.CORSPolicy.Origins)
	}
	return f.delivery()
}

func (f Filter) delivery() string {
	switch {
	case f.BodyLimit != nil:
		return fmt.Sprintf("bodyLimit[%d]", f.BodyLimit.Bytes)
	case f.BufferRequest != nil:
		return "bufferRequest"
	case f.Throttle != nil:
		return fmt.Sprintf("throttle[%d bytes/s]", f.Throttle.BytesPerSecond)
	case f.Timeouts != nil:
		return fmt.Sprintf("timeouts[connect %s read %s send %s]", f.Timeouts.Connect, f.Timeouts.Read, f.Timeouts.Send)
	case f.Retries != nil:
		return fmt.Sprintf("retries[%d tries]", f.Retries.Tries)
	case f.Affinity != nil:
		return fmt.Sprintf("affinity[%q]", f.Affinity.Cookie)
	case f.HashBy != nil:
		return fmt.Sprintf("hashBy[%q]", f.HashBy.Key)
	case f.Canary != nil:
		return fmt.Sprintf("canary[%s %d/%d]", f.Canary.Backend, f.Canary.Weight, f.Canary.Total)
	case f.Mirror != nil:
		return "mirror[" + f.Mirror.Backend + "]"
	case f.ErrorPages != nil:
		return fmt.Sprintf("errorPages%v", f.ErrorPages.Statuses)
	case f.Dialect != nil:
		return fmt.Sprintf("dialect[http1.0=%t connection=%q]", f.Dialect.HTTP10, f.Dialect.Connection)
	case f.Deadlines != nil:
		return fmt.Sprintf("deadlines[request %v backend %v]", f.Deadlines.Request, f.Deadlines.Backend)
	case f.AccessLog != nil:
		return fmt.Sprintf("accessLog[%t]", f.AccessLog.On)
	}
	return "unknown"
}

func (r *Relocate) text() string {
	path := ""
	if r.Path != nil {
		path = fmt.Sprintf(" path %q", r.Path.With)
	} else if r.Prefix != nil {
		path = fmt.Sprintf(" prefix %q", r.Prefix.With)
	}
	return fmt.Sprintf("relocate[%d %s://%s:%d%s]", r.Status, r.Scheme, r.Host, r.Port, path)
}

func (a *Authentication) parts() string {
	var parts []string
	if a.Any {
		parts = append(parts, fmt.Sprint("any of: ", a.Ranges))
	}
	if a.Basic != nil {
		parts = append(parts, "basic")
	}
	if a.External != nil {
		parts = append(parts, "external "+a.External.Backend)
	}
	return fmt.Sprint(parts)
}

func (h *TemplatedHeaders) names() string {
	var names []string
	for _, header := range h.Request {
		names = append(names, ">"+header.Name)
	}
	for _, header := range h.Response {
		names = append(names, "<"+header.Name)
	}
	return fmt.Sprint(names)
}

func (c *HeaderChanges) names() string {
	var names []string
	for _, name := range c.Remove {
		names = append(names, "-"+name)
	}
	for _, header := range c.Set {
		names = append(names, "+"+header.Name)
	}
	for _, header := range c.Add {
		names = append(names, "++"+header.Name)
	}
	return fmt.Sprint(names)
}
