package cost

import (
	"maps"

	"k8s.io/apimachinery/pkg/types"
)

// This file lets one namespace's demands be decided again without the demands of all the others. A Limiter reports what
// each namespace asks for, and another Limiter takes those totals as Limits.Others.

// Requests has the proxy memory that each namespace asks of each load balancer, by claim and then by namespace.
type Requests map[types.NamespacedName]map[string]Request

// Request is the proxy memory that one namespace asks of one load balancer.
type Request struct {
	// Bytes is the memory for the objects that fit in the namespace's limit.
	Bytes int64
	// ClosingBytes is the memory that closes the hosts of every object that has an access rule.
	ClosingBytes int64
}

// Requests returns the requests that the last Decide found. The caller must not modify them.
func (l *Limiter) Requests() Requests {
	l.requestsAreShared = true
	return l.requests
}

// recordRequests updates the requests of one load balancer from its accounts.
func (l *Limiter) recordRequests(claim types.NamespacedName) {
	byNamespace := make(map[string]Request, len(l.accounts[claim]))
	for name, a := range l.accounts[claim] {
		byNamespace[name] = Request{Bytes: a.requested, ClosingBytes: a.closing}
	}
	if l.requestsAreShared {
		l.requests = maps.Clone(l.requests)
		l.requestsAreShared = false
	}
	l.requests[claim] = byNamespace
	if len(byNamespace) == 0 {
		delete(l.requests, claim)
	}
}

// competingAccounts returns the accounts among which a load balancer's capacity is divided. A namespace of Limits.Others
// gets an account with no entries.
func (l *Limiter) competingAccounts(claim types.NamespacedName) []*account {
	others := l.limits.Others[claim]
	accounts := make([]*account, 0, len(l.accounts[claim])+len(others))
	for name, a := range l.accounts[claim] {
		if _, isReplaced := others[name]; !isReplaced {
			accounts = append(accounts, a)
		}
	}
	for name, request := range others {
		accounts = append(accounts, &account{namespace: name, requested: request.Bytes, closing: request.ClosingBytes})
	}
	return accounts
}
