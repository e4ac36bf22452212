package routing

import (
	"fmt"
	"slices"

	"github.com/berth-lb/berth/internal/routing/features"
)

// Filter has exactly one field set. Each field has a row in the table in Filter.kind.
// A filter with no row, such as one of a later release, may guard access. So it closes its route on every provider.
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

// Role is what a kind of filter means for access, and who runs it.
type Role uint8

// The roles. The zero value is the safe one.
const (
	// Unknown closes the route.
	Unknown Role = iota
	// AddressRule and Login keep clients out, so a route that cannot have them is closed.
	AddressRule
	Login
	// Step changes or answers a request or its response, in the order of the route's filters.
	Step
	// Delivery says how a request gets to a backend, or how its connection is made. Its place among the filters does not matter.
	Delivery
)

// kind describes a filter to the code that does not run it.
type kind struct {
	role Role
	// feature is what every filter of the kind needs of a provider. It is empty only if all providers must have the kind.
	feature features.Feature
	// settings describes the filter's own settings.
	settings settings
}

// settings is implemented by the type of each field of Filter. String is the text form, which leaves out what may be secret.
// The type may also implement the interfaces below.
type settings = fmt.Stringer

// withOptions is for settings that can need more features than their kind does.
type withOptions interface{ needs() features.Set }

// withReferences is for settings that name a backend, or hold templates or regular expressions.
type withReferences interface{ references() references }

type references struct {
	// backend is an entry of Table.Backends. caller is the namespace that calls it, if it is a DNS name.
	backend, caller string
	templates       []Template
	patterns        []string
}

// kind is the table of the kinds of filters.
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

// Role is that of the filter's kind.
func (f Filter) Role() Role { return f.kind().role }

// Guards says that the filter may keep clients out, so a route that cannot have it must be closed.
func (f Filter) Guards() bool {
	role := f.Role()
	return role != Step && role != Delivery
}

// Needs lists the features that a provider must have to apply the filter.
func (f Filter) Needs() features.Set {
	kind := f.kind()
	var needs features.Set
	needs.Add(kind.feature, kind.feature != "")
	if options, has := kind.settings.(withOptions); has {
		needs = append(needs, options.needs()...)
	}
	return needs
}

// String is the filter in a route's line.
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

// Backend names the entry of Table.Backends that the filter sends to, if any.
func (f Filter) Backend() string { return f.references().backend }

// Caller is the namespace on whose behalf a filter calls a DNS name, if it does.
func (f Filter) Caller() string { return f.references().caller }

// Templates are those that a proxy expands for the filter.
func (f Filter) Templates() []Template { return f.references().templates }

// Patterns are the regular expressions that a proxy compiles for the filter.
func (f Filter) Patterns() []string {
	return slices.DeleteFunc(f.references().patterns, func(pattern string) bool { return pattern == "" })
}
