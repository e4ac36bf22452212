package feed

import (
	"errors"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/berth-lb/berth/internal/routing"
)

func TestVirtualHostsCrossTheFeed(t *testing.T) {
	hosted := routing.Route{
		VirtualHost: "web", Order: "1", Path: routing.PathMatch{Type: routing.PathWholeRegex, Value: "/a.*"},
		When: routing.Conditions{
			Method:  "GET",
			Headers: []routing.ValueMatch{{Name: "a", Value: "b", Regex: true}},
			Query:   []routing.ValueMatch{{Name: "c"}},
		},
		Filters: []routing.Filter{
			{Timeouts: &routing.Timeouts{Request: new(time.Duration(0))}}, // A timeout of zero must not come back as nil.
			{CORS: &routing.CORS{}},
			{Redirect: &routing.Redirect{Status: 301, Scheme: "https", Port: 443, Path: &routing.ReplacePath{With: "/"}}},
			{Mirror: &routing.Mirror{Backend: "b", Unchanged: true, Share: &routing.Fraction{Denominator: 100}}},
			{Retries: &routing.Retries{SameEndpoint: true, Backoff: time.Second}},
		},
		Backends: []routing.WeightedBackend{{
			Weight:  1,
			Filters: []routing.Filter{{RequestHeaders: &routing.HeaderChanges{Add: []routing.Header{{Name: "A"}}}}},
		}},
	}
	for name, hosts := range map[string]map[string]routing.VirtualHost{
		"with its virtual host": {"web": {
			Port: 443, Protocol: routing.HTTPS, Host: "*.test",
			Certificates: []string{"c"}, Clients: &routing.ClientValidation{},
		}},
		"without": nil,
	} {
		table := &routing.Table{VirtualHosts: hosts, Routes: map[string]routing.Route{"plain": {Host: "a.test"}, "hosted": hosted}}
		table.Listeners = []routing.Listener{{Port: 443, Protocol: routing.HTTPS, OnlyVirtualHosts: true}}
		encoded, err := EncodeTable(table)
		decoded, decodeErr := DecodeTable(encoded)
		if diff := cmp.Diff(table, decoded, cmpopts.EquateEmpty()); diff != "" || errors.Join(err, decodeErr) != nil {
			t.Error(name, diff, err, decodeErr)
		}
	}
}
