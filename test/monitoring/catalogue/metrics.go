package catalogue

// Section holds the metrics of one program. Notes is the Markdown that follows their table in docs/reference/metrics.md.
type Section struct {
	Heading string
	Metrics []Metric
	Notes   string
}

// Metric is one row of docs/reference/metrics.md. A histogram's name has no suffix such as _bucket.
type Metric struct {
	Name    string
	Type    Type
	Labels  []string
	Meaning string
}

// Type is a metric's type, as Prometheus's text format writes it on the TYPE line.
type Type string

const (
	counter   Type = "counter"
	gauge     Type = "gauge"
	histogram Type = "histogram"
)

// Sections lists every metric.
func Sections() []Section {
	return []Section{routes(), proxy(), engines(), operator(), speakers(), standalone()}
}

func routes() Section {
	ofSource := []string{"claim_namespace", "claim", "source"}
	return Section{
		Heading: "Routes and backends",
		Metrics: []Metric{
			{"berth_route_requests_per_second", gauge, ofSource, "Requests, or a TCP route's connections."},
			{"berth_route_errors_per_second", gauge, ofSource, "Requests that [failed](traffic.md#why-a-route-fails)."},
			{"berth_route_limited_per_second", gauge, ofSource, "Requests that a rate limit refused. They are not errors."},
			{"berth_route_mean_duration_seconds", gauge, ofSource, "The mean time from a request's first byte to its response's last byte."},
			{
				"berth_route_rejected", gauge, []string{"claim_namespace", "claim", "source", "reason"},
				"1 while a fault closes some of the source's routes, or leaves them out. `reason` is a [status reason](status-reasons.md).",
			},
			{
				"berth_route_certificate_expiry_timestamp_seconds", gauge, []string{"claim_namespace", "claim", "certificate"},
				"When a route's certificate expires. It is present only for the last 14 days, and while the certificate is invalid.",
			},
			{
				"berth_backend_down", gauge, []string{"claim_namespace", "claim", "backend"},
				"1 if the backend has no working endpoint, or fails every request. Otherwise 0. It is absent if the backend is not checked.",
			},
		},
		Notes: "The operators export these metrics for the builtin proxy, nginx and Traefik. The values are those of `berth status`,\n" +
			"which [Route health and traffic](traffic.md) explains. Combine the replicas with `max`, and not with `sum`.\n" +
			"\n" +
			"- `source` is the object that defines the routes, such as `Ingress shop/store`. For a claim's TCP listener, it is `listener NAME`.\n" +
			"- The first four metrics cover the last 30 seconds, and all of the claim's proxies. A source with no requests has none of them.\n" +
			"- A Gateway with a load balancer of its own appears as the claim `gateway.NAME`.\n" +
			"- `berth_route_rejected` has at most 100 series for the objects of one namespace.",
	}
}

func proxy() Section {
	return Section{
		Heading: "Proxy",
		Metrics: []Metric{
			{
				"berth_proxy_requests_total", counter, []string{"route", "source", "code"},
				"Requests. `code` is `1xx` to `5xx`, or `none` if the proxy sent no response.",
			},
			{
				"berth_proxy_responses_total", counter, []string{"route", "source", "code"},
				"Responses. `code` is the exact status, such as `404`. A rare status, such as 418, is counted under its class, `4xx`.",
			},
			{
				"berth_proxy_received_bytes_total", counter, []string{"route", "source"},
				"Bytes from clients, in forwarded request bodies, WebSockets, TCP connections and UDP datagrams.",
			},
			{
				"berth_proxy_sent_bytes_total", counter, []string{"route", "source"},
				"Bytes to clients, in response bodies, WebSockets, TCP connections and UDP datagrams.",
			},
			{
				"berth_proxy_request_duration_seconds", histogram, []string{"route", "source"},
				"The time from the first byte of a request to the last byte of its response.",
			},
			{
				"berth_proxy_errors_total", counter, []string{"route", "source", "reason"},
				"Failures to forward. `reason` is `closed`, `no_endpoint`, `connect`, `backend`, `timeout` or `overload`.",
			},
			{"berth_proxy_retries_total", counter, nil, "Retries of a request or connection to a backend."},
			{
				"berth_proxy_endpoint_healthy", gauge, []string{"backend", "endpoint"},
				"0 while the endpoint is ejected or has not passed its health check. Otherwise 1.",
			},
			{
				"berth_proxy_certificate_expiry_timestamp_seconds", gauge, []string{"certificate"},
				"When the certificate expires. The certificate `issued` is [the one that Berth renews](certificates.md).",
			},
			{"berth_proxy_connections", gauge, []string{"listener"}, "Open client connections or UDP sessions."},
			{
				"berth_proxy_connections_total", counter, []string{"listener"},
				"All client connections or UDP sessions so far, including refused ones.",
			},
			{
				"berth_proxy_connections_shed_total", counter, []string{"listener"},
				"Connections that the proxy refused for lack of memory.",
			},
			{"berth_proxy_memory_budget_bytes", gauge, nil, "The memory that connections and requests may use."},
			{"berth_proxy_memory_reserved_bytes", gauge, nil, "The memory that connections and requests use now."},
			{"berth_proxy_routes", gauge, nil, "Routes in the route table."},
			{"berth_proxy_log_lines_dropped_total", counter, nil, "Access log lines that were dropped because the output was too slow."},
			{"process_cpu_seconds_total", counter, nil, "The CPU time that the proxy has used."},
			{"process_resident_memory_bytes", gauge, nil, "The proxy's resident memory (RSS)."},
		},
		Notes: "- `source` is the object that defines the route, such as `Ingress shop/store`.\n" +
			"- `route` is `none` for a request that matches no route. For a TCP or UDP listener, it is `listener NAME`.\n" +
			"- The counts of bytes grow while a transfer runs. They leave out HTTP headers, and the overhead of the TLS that the proxy ends.\n" +
			"- A route's series appear after its first request. An error's series appears when that error first happens.",
	}
}

func engines() Section {
	return Section{
		Heading: "nginx and Traefik",
		Metrics: []Metric{
			{"berth_engine_up", gauge, nil, "1 while nginx or Traefik answers."},
			{"berth_engine_restarts_total", counter, nil, "Restarts of nginx or Traefik after it exited."},
			{"nginx_connections_active", gauge, nil, "Open client connections."},
			{"nginx_connections_reading", gauge, nil, "Connections on which nginx is reading request headers."},
			{"nginx_connections_writing", gauge, nil, "Connections on which nginx is serving a request."},
			{"nginx_connections_waiting", gauge, nil, "Idle client connections."},
			{"nginx_connections_accepted", counter, nil, "Client connections that nginx accepted."},
			{"nginx_connections_handled", counter, nil, "Accepted connections that nginx had the capacity to serve."},
			{"nginx_http_requests_total", counter, nil, "HTTP requests."},
			{"berth_nginx_reloads_total", counter, nil, "Reloads of nginx's configuration."},
			{"berth_nginx_old_workers", gauge, nil, "Workers from before a reload that are still finishing their connections."},
			{"berth_nginx_access_log_dropped_total", counter, nil, "Access log lines that were dropped because the output was too slow."},
		},
		Notes: "A proxy that runs nginx or Traefik exports these metrics instead of the builtin proxy's metrics.\n" +
			"\n" +
			"- The `nginx_*` metrics come from nginx's `stub_status`. They also count Berth's own probes.\n" +
			"- nginx handles fewer connections than it accepts when `workerConnections` is used up.\n" +
			"- nginx has no metrics for each route. Traefik also exports [its own metrics](traefik.md).",
	}
}

func operator() Section {
	return Section{
		Heading: "Operator",
		Metrics: []Metric{
			{"berth_operator_leader", gauge, nil, "1 on the leader, which is the replica that writes to the cluster."},
			{"berth_operator_in_touch", gauge, nil, "1 while the replica has a current view of the cluster."},
			{
				"berth_feed_connections", gauge, []string{"kind"},
				"Pods that are connected to this replica. `kind` is `speaker` or `proxy`.",
			},
			{
				"berth_claim_condition", gauge, []string{"claim_namespace", "claim", "condition"},
				"1 if true, else 0. Has `Ready` and `Stalled`. " +
					"A claim with proxies also has `Serving`, `HighlyAvailable` and `RoutesAccepted`.",
			},
			{
				"berth_claim_edit_refused", gauge, []string{"claim_namespace", "claim"},
				"1 while the claim keeps its earlier settings, because Berth refuses the current ones. Otherwise 0.",
			},
			{
				"berth_claim_replicas", gauge, []string{"claim_namespace", "claim"},
				"The proxies that the claim asks for. It is absent for exposure HostNetwork.",
			},
			{
				"berth_service_condition", gauge, []string{"service_namespace", "service_name", "condition"},
				"1 if true, else 0. Has `Serving` and `HighlyAvailable`, for each Service that has an address.",
			},
			{
				"berth_service_ready", gauge, []string{"service_namespace", "service_name"},
				"1 if ready, else 0, for each Service of type LoadBalancer that Berth serves.",
			},
			{"berth_pool_addresses", gauge, []string{"pool", "state"}, "The pool's addresses. `state` is `used` or `free`."},
			{
				"controller_runtime_reconcile_errors_total", counter, []string{"controller"},
				"Reconciles in which a write failed. The operator exports controller-runtime's other metrics too.",
			},
		},
		Notes: "Every replica that can read the API server exports the metrics of all claims, Services, pools and speakers.\n" +
			"Combine the replicas with `max`, and not with `sum`. The condition `Serving` has no series while a new load balancer starts.",
	}
}

func speakers() Section {
	return Section{
		Heading: "Speakers",
		Metrics: []Metric{
			{"berth_speaker_up", gauge, []string{"node"}, "0 if the node's speaker pod is not connected to any operator. Otherwise 1."},
			{"berth_speaker_addresses_held", gauge, []string{"node"}, "Addresses that the node answers for."},
			{
				"berth_speaker_addresses_obstructed", gauge, []string{"node", "obstacle"},
				"Addresses that the node is allowed to hold but cannot serve. `obstacle` says why.",
			},
			{
				"berth_speaker_peers", gauge, []string{"node", "state"},
				"Other nodes that may hold one of the same addresses. `state` is `alive` or `silent`.",
			},
			{
				"berth_speaker_takeovers_total", counter, []string{"node", "speaker", "reason"},
				"Addresses that the speaker pod has taken since it started.",
			},
		},
		Notes: "The operators export these metrics from the speakers' reports. The metrics are absent while no operator can read the\n" +
			"API server. The speakers keep counting takeovers during that time.\n" +
			"\n" +
			"`obstacle` is `OffNetwork`, `LinkDown`, `NoProxy`, `NoServiceRules`, `ForeignMachine`, `HeartbeatsBlocked` or\n" +
			"`FewerBackends`. [Status reasons](status-reasons.md) explains each one.\n" +
			"\n" +
			"| A takeover's `reason` | Why the speaker took the address |\n" +
			"|---|---|\n" +
			"| `vacant` | The address had no holder. |\n" +
			"| `resumed` | The same speaker took the address again. The address stayed on its node. |\n" +
			"| `speaker_replaced` | A new speaker replaced the old one. The address stayed on its node. |\n" +
			"| `went_silent` | The holder's heartbeats stopped. |\n" +
			"| `link_lost` | The holder lost its link or its network. |\n" +
			"| `no_proxy` | The holder lost its proxy. |\n" +
			"| `no_endpoint` | The holder lost its last local endpoint, or its kube-proxy rules were out of date. |\n" +
			"| `fewer_backends` | Another node's proxy reached clearly more of the backends. |\n" +
			"| `speaker_stopped` | The holder's speaker stopped. |\n" +
			"| `unlisted` | The holder was no longer allowed to hold the address. |\n" +
			"| `handed_over` | The holder handed the address over for another cause. |",
	}
}

func standalone() Section {
	return Section{
		Heading: "Standalone mode",
		Metrics: []Metric{
			{"berth_run_problems", gauge, nil, "Problems that `berth run` reports now, such as a broken file or a busy port."},
		},
		Notes: "With [`--metrics`](../guides/monitoring.md#monitor-berth-run), `berth run` also exports these metrics from above:\n" +
			"\n" +
			"- The metrics of routes and backends.\n" +
			"- Each proxy's metrics, with the further labels `claim_namespace`, `claim` and `address`. `process_*` and `go_*` appear once.\n" +
			"- `berth_claim_edit_refused`, and `berth_claim_condition` for `Ready` and `Serving`.",
	}
}
