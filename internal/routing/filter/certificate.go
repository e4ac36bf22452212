package filter

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

// maxVerdicts bounds what a connection remembers, should it outlive many CAs.
const maxVerdicts = 8

func clientCertificate(spec *routing.ClientCertificate) (requestStep, error) {
	trusted, err := newAuthority(spec)
	if err != nil {
		return nil, err
	}
	var subject *regexp.Regexp
	if spec.Subject != "" {
		if subject, err = routing.CompilePattern(spec.Subject); err != nil {
			return nil, fmt.Errorf("the pattern for its clients' subjects is unusable: %w", err)
		}
	}
	none := &verdict{result: "NONE"}
	return func(s *Subject) Answer {
		shown := none
		if s.Connection != nil && !s.Connection.Asked {
			return Answer{Status: http.StatusMisdirectedRequest}
		} else if s.Connection != nil && len(s.Connection.Peer) > 0 {
			shown = s.Connection.verdict(trusted)
		}
		admitted := shown.verified || shown == none && (spec.Optional || spec.Unverified) || shown.stranger && spec.Unverified
		switch {
		case !admitted && len(spec.ErrorPage) > 0:
			return sendTo(http.StatusFound, s.ExpandURL(spec.ErrorPage))
		case !admitted:
			return Answer{Status: http.StatusBadRequest}
		case subject != nil && !subject.MatchString(shown.subject):
			return Answer{Status: http.StatusForbidden}
		}
		header := &s.Request.Header
		*header = slices.DeleteFunc(*header, SpeaksOfCertificate)
		header.Add("ssl-client-verify", shown.result)
		if shown != none {
			header.Add("ssl-client-subject-dn", shown.subject)
			header.Add("ssl-client-issuer-dn", shown.issuer)
			if spec.Pass {
				header.Add("ssl-client-cert", shown.escaped)
			}
		}
		return Answer{}
	}, nil
}

// SpeaksOfCertificate reports whether a backend might take a field for the proxy's word on a client certificate.
func SpeaksOfCertificate(field message.Field) bool {
	const family = "ssl-client-"
	return len(field.Name) >= len(family) && strings.EqualFold(dashed(field.Name[:len(family)]), family)
}

func (c *Connection) verdict(trusted *authority) *verdict {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.verdicts[trusted.id] == nil {
		if c.verdicts == nil || len(c.verdicts) == maxVerdicts {
			c.verdicts = map[digest]*verdict{}
		}
		c.verdicts[trusted.id] = trusted.judge(c.Peer)
	}
	return c.verdicts[trusted.id]
}
