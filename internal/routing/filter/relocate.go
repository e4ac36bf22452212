package filter

import (
	"cmp"
	"fmt"
	"net/http"

	"golang.org/x/net/http/httpguts"

	"github.com/berth-lb/berth/internal/routing"
)

func relocate(matched string, spec *routing.Relocate) (step requestStep, err error) {
	if spec.Status < http.StatusMultipleChoices || spec.Status > http.StatusPermanentRedirect ||
		spec.Scheme != "http" && spec.Scheme != "https" || !httpguts.ValidHostHeader(spec.Host) {
		return nil, fmt.Errorf("its redirect has status %d, scheme %.16q and host %.64q, of which one is unusable", spec.Status, spec.Scheme, spec.Host)
	}
	changePath := func(*Subject) Answer { return Answer{} }
	if spec.Path != nil {
		changePath, err = replacePath(spec.Path.With)
	} else if spec.Prefix != nil {
		changePath, err = replacePrefix(matched, spec.Prefix.With)
	}

	return func(s *Subject) Answer {
		host := cmp.Or(spec.Host, withoutPort(s.Request.Host))
		if answer := changePath(s); answer.Status != 0 || host == "" {
			return Answer{Status: http.StatusBadRequest}
		}
		return Answer{Status: spec.Status, Location: spec.Origin(host) + s.Request.Path + s.Request.Query}
	}, err
}
