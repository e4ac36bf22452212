package filter

import (
	"net/http"
	"slices"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

func templatedHeaders(spec *routing.TemplatedHeaders) (request requestStep, response responseStep, err error) {
	if len(spec.Request) > 0 {
		input := slices.ContainsFunc(spec.Request, func(header routing.TemplatedHeader) bool { return header.Input })
		request = func(s *Subject) Answer {
			if !s.setOn(s.Request, spec.Request) {
				return Answer{Status: http.StatusBadRequest}
			}
			if input && s.header != nil {
				s.header = append(s.header[:0], s.Request.Header...)
			}
			return Answer{}
		}
	}
	if len(spec.Response) > 0 {
		response = func(s *Subject, r *message.Response) {
			for _, header := range spec.Response {
				if (!header.OnlySuccess || isSuccess(r.Status)) && (!header.OnlySecure || s.Secure) {
					s.set(&r.Header, header)
				}
			}
		}
	}
	return request, response, checkTemplated(slices.Concat(spec.Request, spec.Response))
}

func checkTemplated(headers []routing.TemplatedHeader) error {
	for _, header := range headers {
		text, _ := header.Value.Text()
		if err := routing.CheckHeader(header.Name, text); err != nil {
			return err
		}
	}
	return nil
}

// isSuccess is true of the statuses that nginx's add_header applies to.
func isSuccess(status int) bool {
	switch status {
	case http.StatusOK, http.StatusCreated, http.StatusNoContent, http.StatusPartialContent, http.StatusMovedPermanently, http.StatusFound,
		http.StatusSeeOther, http.StatusNotModified, http.StatusTemporaryRedirect, http.StatusPermanentRedirect:
		return true
	}
	return false
}

// setOn is false if a Host comes out that is no host.
func (s *Subject) setOn(request *message.Request, headers []routing.TemplatedHeader) bool {
	for _, header := range headers {
		switch {
		case header.OnlySecure && !s.Secure:
		case message.RoleOf(header.Name) != message.Host:
			removeLookalikes(&request.Header, header.Name)
			s.set(&request.Header, header)
		case !header.IfAbsent || request.Host == "":
			var trial message.Request
			if trial.SetTarget(http.MethodGet, s.Expand(header.Value), "/") != nil {
				return false
			}
			if trial.Host != "" {
				request.Host = trial.Host
			}
		}
	}
	return true
}

func (s *Subject) set(fields *message.Header, header routing.TemplatedHeader) {
	if header.IfAbsent && fields.Get(header.Name) != "" {
		return
	}
	value := message.TrimSpace(s.Expand(header.Value))
	if !header.Append {
		fields.Remove(header.Name)
	}
	if value != "" {
		fields.Add(header.Name, value)
	}
}
