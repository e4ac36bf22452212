package filter

import (
	"net/http"
	"slices"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

// This file sets headers whose values are templates, which are text with variables such as $host. A step is the
// function that the filter runs on a request or on a response.

// compileTemplatedHeaders returns the steps that set templated headers. A step is nil if it has no headers to set.
func compileTemplatedHeaders(spec *routing.TemplatedHeaders) (request requestStep, response responseStep, err error) {
	if len(spec.Request) > 0 {
		hasInput := slices.ContainsFunc(spec.Request, func(header routing.TemplatedHeader) bool { return header.Input })
		request = func(rc *RequestContext) Answer {
			if !rc.setRequestHeaders(rc.Request, spec.Request) {
				return Answer{Status: http.StatusBadRequest}
			}
			if hasInput && rc.savedHeader != nil { // Later variables read the saved header, so it must get the new values.
				rc.savedHeader = append(rc.savedHeader[:0], rc.Request.Header...)
			}
			return Answer{}
		}
	}
	if len(spec.Response) > 0 {
		response = func(rc *RequestContext, r *message.Response) {
			for _, header := range spec.Response {
				if header.OnlySuccess && !isSuccess(r.Status) || header.OnlySecure && !rc.Secure {
					continue
				}
				rc.setHeader(&r.Header, header)
			}
		}
	}
	return request, response, checkTemplated(slices.Concat(spec.Request, spec.Response))
}

// checkTemplated applies routing.CheckHeader to each header's name, and to each value that has no variables.
func checkTemplated(headers []routing.TemplatedHeader) error {
	for _, header := range headers {
		text, _ := header.Value.Text()
		if err := routing.CheckHeader(header.Name, text); err != nil {
			return err
		}
	}
	return nil
}

// isSuccess reports whether a status is one that nginx's add_header directive applies to.
func isSuccess(status int) bool {
	switch status {
	case http.StatusOK, http.StatusCreated, http.StatusNoContent, http.StatusPartialContent, http.StatusMovedPermanently, http.StatusFound,
		http.StatusSeeOther, http.StatusNotModified, http.StatusTemporaryRedirect, http.StatusPermanentRedirect:
		return true
	}
	return false
}

// setRequestHeaders sets templated headers on a request or a subrequest.
// It returns false if a Host header expands to an invalid host.
func (rc *RequestContext) setRequestHeaders(request *message.Request, headers []routing.TemplatedHeader) bool {
	for _, header := range headers {
		switch {
		case header.OnlySecure && !rc.Secure: // The header is skipped.
		case message.RoleOf(header.Name) != message.Host:
			removeLookalikes(&request.Header, header.Name)
			rc.setHeader(&request.Header, header)
		// The header is Host, which the request keeps in a field of its own.
		case !header.IfAbsent || request.Host == "":
			var trial message.Request // This request exists only so that SetTarget can validate the host.
			if trial.SetTarget(http.MethodGet, rc.Expand(header.Value), "/") != nil {
				return false
			}
			if trial.Host != "" {
				request.Host = trial.Host
			}
		}
	}
	return true
}

// setHeader expands one templated header, and sets it in a request's or response's header.
// An empty value adds nothing, and so removes the header unless Append is set.
func (rc *RequestContext) setHeader(fields *message.Header, header routing.TemplatedHeader) {
	if header.IfAbsent && fields.Get(header.Name) != "" {
		return
	}
	value := message.TrimSpace(rc.Expand(header.Value))
	if !header.Append {
		fields.Remove(header.Name)
	}
	if value != "" {
		fields.Add(header.Name, value)
	}
}
