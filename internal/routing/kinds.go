package routing

import (
	"fmt"
	"slices"

	"github.com/berth-lb/berth/internal/routing/features"
)

// This file lets other code handle every kind of filter alike. A filter's settings are the struct in its one field that
// is set. A feature is something that some provider lacks, and a filter's needs are the features that a provider must
// have to apply the filter. Package capability closes or simplifies a route whose needs are not met.

// Filter is one step that a route applies to a request or its response. Exactly one field is set.
//
// Each field needs a case in Filter.kind. A filter with no case there, such as a filter from a later release, might be
// an access rule. So it closes its route on every provider.
type Filter struct {
	SourceRanges      *SourceRanges      `json:"sourceRanges,omitempty"`
	DenyRanges        *DenyRanges        `json:"denyRanges,omitempty"`
	Authentication    *Authentication    `json:"authentication,omitempty"`
	ClientCertificate *ClientCertificate `json:"clientCertificate,omitempty"`
	Ciphers           *Ciphers           `json:"ciphers,omitempty"`
	RateLimit         *RateLimit         `json:"rateLimit,omitempty"`

	Redirect         *Redirect         `json:"redirect,omitempty"`
	Rewrite          *Rewrite          `json:"rewrite,omitempty"`
	ReplacePrefix    *ReplacePrefix    `json:"replacePrefix,omitempty"`
	ReplacePath      *ReplacePath      `json:"replacePath,omitempty"`
	RequestHeaders   *HeaderChanges    `json:"requestHeaders,omitempty"`
	ResponseHeaders  *HeaderChanges    `json:"responseHeaders,omitempty"`
	TemplatedHeaders *TemplatedHeaders `json:"templatedHeaders,omitempty"`
	CORS             *CORS             `json:"cors,omitempty"`
	ResponseRewrite  *ResponseRewrite  `json:"responseRewrite,omitempty"`

	BodyLimit     *BodyLimit     `json:"bodyLimit,omitempty"`
	BufferRequest *BufferRequest `json:"bufferRequest,omitempty"`
	Throttle      *Throttle      `json:"throttle,omitempty"`
	Timeouts      *Timeouts      `json:"timeouts,omitempty"`
	Retries       *Retries       `json:"retries,omitempty"`
	Affinity      *Affinity      `json:"affinity,omitempty"`
	HashBy        *HashBy        `json:"hashBy,omitempty"`
	Canary        *Canary        `json:"canary,omitempty"`
	Mirror        *Mirror        `json:"mirror,omitempty"`
	ErrorPages    *ErrorPages    `json:"errorPages,omitempty"`
	Dialect       *Dialect       `json:"dialect,omitempty"`
	AccessLog     *AccessLog     `json:"accessLog,omitempty"`
}

// Role classifies a kind of filter. It says whether the filter is an access rule, and which code runs it.
type Role uint8

// The roles. The zero value is Unknown, so a filter that was never classified fails closed.
const (
	// Unknown is the role of a filter that this release does not know. Such a filter closes its route.
	Unknown Role = iota
	// AddressRule is an access rule that checks the client's address.
	AddressRule
	// Login is an access rule that checks a password, a client certificate or the reply of an auth service.
	Login
	// Step changes a request or its response, or answers the request. Steps run in the order of the route's filters.
	Step
	// Delivery controls how a request gets to a backend, or how its connection is made.
	// The position of such a filter among the route's filters does not matter.
	Delivery
)

// kind has the facts about a filter that code needs in order to handle filters of every kind alike.
type kind struct {
	role Role
	// feature is the feature that a provider needs for any filter of this kind.
	// It is empty if every provider must support the kind, or if the method withOptions.needs names the feature.
	feature features.Feature
	// settings is the value of the field of Filter that is set.
	settings settings
}

// settings is implemented by the type of each field of Filter.
// String returns the text form, and must leave out anything that may be secret.
// The type may also implement withOptions and withReferences.
type settings = fmt.Stringer

// withOptions is implemented by settings that need further features when some options are set.
type withOptions interface{ needs() features.Set }

// withReferences is implemented by settings that name a backend, or contain templates or regular expressions.
type withReferences interface{ references() references }

// references lists what a filter's settings contain that other code must resolve, compile or account for.
type references struct {
	// backend is a key of Table.Backends.
	backend string
	// caller is the namespace on whose behalf the proxy connects, if the backend is a DNS name; see Cluster.
	caller    string
	templates []Template
	patterns  []string
}

// kind classifies the filter. This switch is the only list of all kinds of filter, with one row for each.
func (f Filter) kind() kind {
	switch {
	case f.SourceRanges != nil:
		return kind{AddressRule, features.SourceRanges, f.SourceRanges}
	case f.DenyRanges != nil:
		return kind{AddressRule, features.DenyRanges, f.DenyRanges}
	case f.Authentication != nil && f.Authentication.isKnown():
		return kind{Login, "", f.Authentication}
	case f.ClientCertificate != nil:
		return kind{Login, features.ClientCertificates, f.ClientCertificate}
	case f.Ciphers != nil:
		return kind{Delivery, features.Ciphers, f.Ciphers}
	case f.RateLimit != nil:
		return kind{Step, features.RateLimit, f.RateLimit}
	case f.Redirect != nil:
		return kind{Step, "", f.Redirect}
	case f.Rewrite != nil:
		return kind{Step, features.Rewrite, f.Rewrite}
	case f.ReplacePrefix != nil:
		return kind{Step, features.ReplacePrefix, f.ReplacePrefix}
	case f.ReplacePath != nil:
		return kind{Step, features.ReplacePath, f.ReplacePath}
	case f.RequestHeaders != nil:
		return kind{Step, "", requestHeaders{f.RequestHeaders}}
	case f.ResponseHeaders != nil:
		return kind{Step, "", responseHeaders{f.ResponseHeaders}}
	case f.TemplatedHeaders != nil:
		return kind{Step, "", f.TemplatedHeaders}
	case f.CORS != nil && f.CORS.IngressNginx:
		return kind{Step, features.CORS, f.CORS}
	case f.CORS != nil:
		return kind{Step, features.CORSPolicies, f.CORS}
	case f.ResponseRewrite != nil:
		return kind{Step, features.ResponseRewrite, f.ResponseRewrite}
	case f.BodyLimit != nil:
		return kind{Delivery, features.BodyLimit, f.BodyLimit}
	case f.BufferRequest != nil:
		return kind{Delivery, features.BufferRequest, f.BufferRequest}
	case f.Throttle != nil:
		return kind{Delivery, features.Throttle, f.Throttle}
	case f.Timeouts != nil && f.Timeouts.HasDeadline():
		return kind{Delivery, features.Deadlines, f.Timeouts}
	case f.Timeouts != nil:
		return kind{Delivery, features.Timeouts, f.Timeouts}
	case f.Retries != nil:
		return kind{Delivery, features.Retries, f.Retries}
	case f.Affinity != nil:
		return kind{Delivery, features.Affinity, f.Affinity}
	case f.HashBy != nil:
		return kind{Delivery, features.HashTemplate, f.HashBy}
	case f.Canary != nil:
		return kind{Delivery, features.Canary, f.Canary}
	case f.Mirror != nil:
		return kind{Delivery, features.Mirror, f.Mirror}
	case f.ErrorPages != nil:
		return kind{Delivery, features.ErrorPages, f.ErrorPages}
	case f.Dialect != nil:
		return kind{Delivery, features.Dialect, f.Dialect}
	case f.AccessLog != nil:
		return kind{Delivery, features.RouteAccessLog, f.AccessLog}
	}
	return kind{Unknown, features.UnknownFilter, nil}
}

// Role returns the role of the filter's kind.
func (f Filter) Role() Role { return f.kind().role }

// IsAccessRule reports whether the filter may keep clients out. An unknown filter counts as an access rule.
// If a provider cannot apply an access rule, it must close the route.
func (f Filter) IsAccessRule() bool {
	role := f.Role()
	return role != Step && role != Delivery
}

// Needs returns the features that a provider must have to apply the filter.
func (f Filter) Needs() features.Set {
	kind := f.kind()
	var needs features.Set
	needs.Add(kind.feature, kind.feature != "")
	if options, ok := kind.settings.(withOptions); ok {
		needs = append(needs, options.needs()...)
	}
	return needs
}

// String returns the filter's text form, as it appears in Route.String.
func (f Filter) String() string {
	if settings := f.kind().settings; settings != nil {
		return settings.String()
	}
	return "unknown"
}

func (f Filter) references() references {
	if settings, has := f.kind().settings.(withReferences); has {
		return settings.references()
	}
	return references{}
}

// Backend returns the key in Table.Backends of the backend that the filter sends requests to, or "".
func (f Filter) Backend() string { return f.references().backend }

// Caller returns the namespace on whose behalf the filter calls a DNS name, or "".
func (f Filter) Caller() string { return f.references().caller }

// Templates returns the templates that a proxy expands for the filter.
func (f Filter) Templates() []Template { return f.references().templates }

// Patterns returns the regular expressions that a proxy compiles for the filter.
func (f Filter) Patterns() []string {
	return slices.DeleteFunc(f.references().patterns, func(pattern string) bool { return pattern == "" })
}
