package filter

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/berth-lb/berth/internal/proxy/message"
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
	port := ":" + strconv.Itoa(int(spec.Port))
	if spec.Scheme+port == "http:80" || spec.Scheme+port == "https:443" {
		port = ""
	}
	return func(s *Subject) Answer {
		host := cmp.Or(spec.Host, withoutPort(s.Request.Host))
		if answer := changePath(s); answer.Status != 0 || host == "" {
			return Answer{Status: http.StatusBadRequest}
		}
		return Answer{Status: spec.Status, Location: spec.Scheme + "://" + host + port + s.Request.Path + s.Request.Query}
	}, err
}

func replacePath(with string) (requestStep, error) {
	var target message.Request
	if !strings.HasPrefix(with, "/") || target.SetTarget(http.MethodGet, "", with) != nil || target.Query != "" {
		return nil, errors.New("its new path is not an escaped, absolute path")
	}
	return func(s *Subject) Answer {
		s.Request.Path = target.Path
		return Answer{}
	}, nil
}
