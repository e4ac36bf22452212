package gce

import (
	"fmt"
	"net/http"
)

// Failure is one way for a call to fail.
type Failure string

// These are the failures that a test can inject. Dropped closes the connection with no reply.
const (
	Dropped          Failure = "Dropped"
	Unavailable      Failure = "Unavailable"
	RateLimited      Failure = "RateLimited"
	RateLimited403   Failure = "RateLimited403"
	QuotaExceeded    Failure = "QuotaExceeded"
	NotReady         Failure = "NotReady"
	InUse            Failure = "InUse"
	StaleFingerprint Failure = "StaleFingerprint"
	PolicyViolated   Failure = "PolicyViolated"
	TooLarge         Failure = "TooLarge"
	Forbidden        Failure = "Forbidden"
	Unauthorized     Failure = "Unauthorized"
	NotFound         Failure = "NotFound"
)

// Fault is a failure to inject into one call. The zero value injects nothing.
type Fault struct {
	Failure Failure
	// After lets the call take effect first.
	After bool
	// InOperation accepts a write, and ends its operation with the error.
	InOperation bool
	// Reply, if set, is sent with status 200 in place of the call's own reply.
	Reply Resource
}

// SetFaults sets the function that chooses each call's fault. The function must not call the project. Nil turns faults
// off.
func (p *Project) SetFaults(choose func(Call) Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.faults = choose
}

// apiError is an error in both of Google's forms: a reply has its reason, and an operation has its code.
type apiError struct {
	status                int
	reason, code, message string
}

// toAPIError returns the error that Google sends for a failure. It returns nil for Dropped and for no failure.
func (f Failure) toAPIError() *apiError {
	return map[Failure]*apiError{
		Unavailable: {http.StatusServiceUnavailable, "backendError", "INTERNAL_ERROR", "Internal error. Please try again."},
		RateLimited: {http.StatusTooManyRequests, "rateLimitExceeded", "RATE_LIMIT_EXCEEDED", "Rate Limit Exceeded"},
		RateLimited403: {
			http.StatusForbidden,
			"rateLimitExceeded",
			"RESOURCE_OPERATION_RATE_EXCEEDED",
			"Quota exceeded for quota metric 'Queries' and limit 'Queries per minute'",
		},
		QuotaExceeded: {
			http.StatusForbidden,
			"quotaExceeded",
			"QUOTA_EXCEEDED",
			"Quota 'BACKEND_SERVICES' exceeded. Limit: 9.0 globally.",
		},
		NotReady: {http.StatusBadRequest, "resourceNotReady", "RESOURCE_NOT_READY", "The resource is not ready"},
		InUse: {
			http.StatusBadRequest,
			"resourceInUseByAnotherResource",
			"RESOURCE_IN_USE_BY_ANOTHER_RESOURCE",
			"The resource is already being used by another",
		},
		StaleFingerprint: {http.StatusPreconditionFailed, "conditionNotMet", "CONDITION_NOT_MET", "Invalid fingerprint."},
		PolicyViolated: {
			http.StatusPreconditionFailed,
			"conditionNotMet",
			"CONDITION_NOT_MET",
			"Constraint constraints/compute.restrictLoadBalancerCreationForTypes violated for projects/simulated.",
		},
		TooLarge: {
			http.StatusRequestEntityTooLarge,
			"fieldSizeTooLarge",
			"FIELD_SIZE_TOO_LARGE",
			"Value for field 'resource' is too large",
		},
		Forbidden:    {http.StatusForbidden, "forbidden", "PERMISSIONS_ERROR", "Required 'compute.urlMaps.create' permission"},
		Unauthorized: {http.StatusUnauthorized, "authError", "UNAUTHENTICATED", "Invalid Credentials"},
		NotFound:     notFound("projects/simulated"),
	}[f]
}

func invalid(format string, values ...any) *apiError {
	return &apiError{http.StatusBadRequest, "invalid", "INVALID_FIELD_VALUE", fmt.Sprintf(format, values...)}
}

func notFound(path string) *apiError {
	return &apiError{http.StatusNotFound, "notFound", "RESOURCE_NOT_FOUND", fmt.Sprintf("The resource '%s' was not found", path)}
}

func (e *apiError) reply() (int, Resource) {
	return e.status, Resource{"error": Resource{
		"code":    e.status,
		"message": e.message,
		"errors":  []Resource{{"domain": "global", "reason": e.reason, "message": e.message}},
	}}
}
