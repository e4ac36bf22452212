package explain

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/filter"
)

// admits reports whether a route's ranges let the client in.
func admits(route routing.Route, request Request) bool {
	chain, _ := filter.Compile(route) // The ranges hold even after an error.
	return chain.Admits(request.Client)
}

// alwaysApplies is true of the filters that act even where an earlier one has answered.
func alwaysApplies(spec routing.Filter) bool {
	return spec.Role() == routing.AddressRule || spec.ResponseHeaders != nil || spec.CORS != nil || spec.Ciphers != nil ||
		spec.AccessLog != nil || spec.ErrorPages != nil || spec.TemplatedHeaders != nil && len(spec.TemplatedHeaders.Request) == 0
}

// conditionOf is what it takes to pass a filter, if that cannot be known from the request.
func conditionOf(spec routing.Filter, subject *filter.Subject) string {
	asked := subject.Connection != nil && subject.Connection.Asked
	switch certificate := spec.ClientCertificate; {
	case spec.RateLimit != nil && !filter.Within(spec.RateLimit.Exempt, subject.Client):
		return "the client is within its limits"
	case certificate != nil && asked && (certificate.Optional || certificate.Unverified) && certificate.Subject == "":
		return "the client shows no certificate, or one that is accepted"
	case certificate != nil && asked:
		return "the client's certificate is accepted"
	case spec.Authentication != nil:
		return loginCondition(spec.Authentication, subject.Client)
	}
	return ""
}

func loginCondition(spec *routing.Authentication, client netip.Addr) string {
	if spec.Any && filter.Within(spec.Ranges, client) {
		return ""
	}
	var parts []string
	if spec.Any && len(spec.Ranges) > 0 && !client.IsValid() {
		parts = append(parts, fmt.Sprint("the client is within ", spec.Ranges))
	}
	if spec.Basic != nil {
		parts = append(parts, "the password is right")
	}
	if spec.External != nil {
		parts = append(parts, "the auth service agrees")
	}
	if spec.Any && len(parts) > 1 {
		return "either " + strings.Join(parts, " or ")
	}
	return strings.Join(parts, " and ")
}
