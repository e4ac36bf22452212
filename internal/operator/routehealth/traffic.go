package routehealth

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/routing"
)

// Traffic is the recent traffic of a route. For a TCP route, a request is a connection. It is printed as JSON.
type Traffic struct {
	// These three are about the last 30 seconds. A request that a rate limit refused is not an error.
	RequestsPerSecond float64 `json:"requestsPerSecond"`
	ErrorPercent      float64 `json:"errorPercent"`
	LimitedPercent    float64 `json:"limitedPercent"`
	// Errors has the number of errors in that time, by cause.
	Errors map[string]uint32 `json:"errors"`
	// MeanMilliseconds is the mean latency, and 95% of the requests took at most P95Milliseconds. Both are zero if no
	// request was timed. P95Milliseconds is also zero if it is above a minute.
	MeanMilliseconds float64 `json:"meanMilliseconds"`
	P95Milliseconds  float64 `json:"p95Milliseconds"`
	// Graph has the last five minutes in steps of ten seconds, oldest first. It is empty if they had no request.
	Graph []Rates `json:"graph"`
}

// Rates are the requests and the errors in each second of one step of a graph.
type Rates struct {
	Requests float64 `json:"requests"`
	Errors   float64 `json:"errors"`
}

// RouteTraffic adds up the traffic of some keys of the table's Routes. It returns nil if the proxies cannot count it.
func (j *Judge) RouteTraffic(names ...string) *Traffic {
	var ids []trafficapi.RouteID
	for _, name := range names {
		route := j.table.Routes[name]
		isStream := route.Path.Type == routing.PathStream || route.Path.Type == routing.PathPassthrough
		if isStream && !j.countsStreams(j.table.VirtualHosts[route.VirtualHost].Protocol) {
			return nil
		}
		ids = append(ids, trafficapi.IDOfRoute(name, route.Source))
	}
	return j.traffic(ids)
}

// ListenerTraffic is like RouteTraffic, for a claim's TCP or UDP listener.
func (j *Judge) ListenerTraffic(name string) *Traffic {
	if slices.ContainsFunc(j.table.Listeners, func(l routing.Listener) bool { return l.Name == name && !j.countsStreams(l.Protocol) }) {
		return nil
	}
	return j.traffic([]trafficapi.RouteID{trafficapi.IDOfListener(name)})
}

// countsStreams reports whether the proxies count traffic that they do not read as HTTP. No proxy counts UDP.
func (j *Judge) countsStreams(protocol routing.Protocol) bool {
	return !j.evidence.OnlyHTTP && protocol != routing.UDP
}

func (j *Judge) traffic(ids []trafficapi.RouteID) *Traffic {
	if !j.evidence.CountsRequests {
		return nil
	}
	traffic := &Traffic{Errors: map[string]uint32{}, Graph: []Rates{}}
	var recent trafficapi.Counts
	for _, id := range ids {
		evidence, hadRequests := j.evidence.Routes[id]
		if !hadRequests {
			continue
		}
		recent.Add(evidence.Recent)
		if len(traffic.Graph) == 0 {
			traffic.Graph = make([]Rates, trafficapi.GraphPoints)
		}
		for i, point := range evidence.Graph {
			traffic.Graph[i].Requests += float64(point.Requests) / trafficapi.GraphStep.Seconds()
			traffic.Graph[i].Errors += float64(point.Errors) / trafficapi.GraphStep.Seconds()
		}
	}
	total := float64(recent.Outcomes.Total())
	if total == 0 {
		return traffic
	}

	traffic.RequestsPerSecond = math.Round(100*total/max(j.evidence.Period, trafficapi.Interval).Seconds()) / 100
	traffic.ErrorPercent = percent(float64(recent.Outcomes.Errors()) / total)
	traffic.LimitedPercent = percent(float64(recent.Outcomes[trafficapi.Limited]) / total)
	for i, count := range recent.Outcomes {
		if outcome := trafficapi.Outcome(i); outcome.IsError() && count > 0 {
			traffic.Errors[outcome.String()] = count
		}
	}
	mean, bound := recent.Latency()
	traffic.MeanMilliseconds = float64(mean) / float64(time.Millisecond)
	traffic.P95Milliseconds = float64(bound.Milliseconds())
	return traffic
}

// String returns text such as "12.5 req/s, 2% errors, 3.1 ms mean, 95% within 25 ms". A nil Traffic was not checked.
func (t *Traffic) String() string {
	switch {
	case t == nil:
		return "traffic not checked"
	case t.RequestsPerSecond == 0:
		return "no requests"
	}
	parts := []string{shortNumber(t.RequestsPerSecond) + " req/s", shortNumber(t.ErrorPercent) + "% errors"}
	if t.LimitedPercent > 0 {
		parts = append(parts, shortNumber(t.LimitedPercent)+"% rate-limited")
	}
	if t.MeanMilliseconds > 0 {
		parts = append(parts, shortNumber(t.MeanMilliseconds)+" ms mean")
	}
	if t.P95Milliseconds > 0 {
		parts = append(parts, fmt.Sprintf("95%% within %.0f ms", t.P95Milliseconds))
	}
	return strings.Join(parts, ", ")
}

// shortNumber formats a number with no more decimal places than a reader needs.
func shortNumber(value float64) string {
	scale := 1.0
	if value < 1 {
		scale = 100
	} else if value < 100 {
		scale = 10
	}
	return strconv.FormatFloat(math.Round(value*scale)/scale, 'f', -1, 64)
}
