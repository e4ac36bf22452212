package catalogue

// Section is the metrics of one program. Notes is Markdown, to follow their table in docs/reference/metrics.md.
type Section struct {
	Heading string
	Metrics []Metric
	Notes   string
}

// Metric is one row of that page. A histogram appears under its base name.
type Metric struct {
	Name    string
	Type    Type
	Labels  []string
	Meaning string
}

// Type is as on a scrape's TYPE line.
type Type string

const (
	counter   Type = "counter"
	gauge     Type = "gauge"
	histogram Type = "histogram"
)

// Sections lists every metric.
func Sections() []Section { return []Section{proxy(), engines(), operator(), speakers()} }

func proxy() Section {
	return Section{
		Heading: "Proxy",
		Metrics: []Metric{
			{"berth_proxy_requests_total", counter, []string{"route", "source", "code"}, "requests; `code` is `1xx` to `5xx`, or `none` if no reply was sent"},
			{"berth_proxy_request_duration_seconds", histogram, []string{"route", "source"}, "the time from a request's first byte to its reply's last"},
			{"berth_proxy_errors_total", counter, []string{"route", "source", "reason"}, "what the proxy could not forward: `closed`, `no_endpoint`, `connect`, `backend`, `timeout` or `overload`"},
			{"berth_proxy_retries_total", counter, nil, "attempts that were made again"},
			{"berth_proxy_endpoint_healthy", gauge, []string{"backend", "endpoint"}, "0 while an endpoint is ejected or has not passed its health check, else 1"},
			{"berth_proxy_certificate_expiry_timestamp_seconds", gauge, []string{"certificate"}, "when a certificate expires; `issued` is [the one that Berth renews](../certificates.md)"},
			{"berth_proxy_connections", gauge, []string{"listener"}, "open connections, or UDP sessions"},
			{"berth_proxy_connections_total", counter, []string{"listener"}, "all so far, including those shed"},
			{"berth_proxy_connections_shed_total", counter, []string{"listener"}, "those refused for want of memory"},
			{"berth_proxy_memory_budget_bytes", gauge, nil, "the memory that connections and requests may take"},
			{"berth_proxy_memory_reserved_bytes", gauge, nil, "how much of that they hold"},
			{"berth_proxy_routes", gauge, nil, "routes in the route table"},
			{"berth_proxy_log_lines_dropped_total", counter, nil, "access log lines that were dropped because the output was too slow"},
			{"process_cpu_seconds_total", counter, nil, "CPU time"},
			{"process_resident_memory_bytes", gauge, nil, "RSS"},
		},
		Notes: "`source` is the object that asked for a route, such as `Ingress shop/store`. `route` is `none` for a request that matches no\n" +
			"route, and `listener NAME` for a TCP or UDP listener. A route's series appear with its first request, and an error's with its\n" +
			"first occurrence.",
	}
}

func engines() Section {
	return Section{
		Heading: "nginx and Traefik",
		Metrics: []Metric{
			{"berth_engine_up", gauge, nil, "1 while nginx or Traefik answers"},
			{"berth_engine_restarts_total", counter, nil, "starts of nginx or Traefik after it had exited"},
			{"nginx_connections_active", gauge, nil, "open client connections"},
			{"nginx_connections_reading", gauge, nil, "connections whose request head is being read"},
			{"nginx_connections_writing", gauge, nil, "connections whose request is being served"},
			{"nginx_connections_waiting", gauge, nil, "idle client connections"},
			{"nginx_connections_accepted", counter, nil, "client connections accepted"},
			{"nginx_connections_handled", counter, nil, "accepted connections for which there was room"},
			{"nginx_http_requests_total", counter, nil, "HTTP requests"},
			{"berth_nginx_reloads_total", counter, nil, "reloads of nginx's configuration"},
			{"berth_nginx_old_workers", gauge, nil, "workers that only finish connections from before a reload"},
			{"berth_nginx_access_log_dropped_total", counter, nil, "access log lines dropped because the output was slow"},
		},
		Notes: "Such a proxy exports these in place of the builtin one's. Those named `nginx_*` come from `stub_status`, and count Berth's own probes\n" +
			"too; accepted and handled differ when `workerConnections` is used up. nginx has no metrics by route. Traefik adds\n" +
			"[its own](../traefik.md#metrics-and-logs).",
	}
}

func operator() Section {
	return Section{
		Heading: "Operator",
		Metrics: []Metric{
			{"berth_operator_leader", gauge, nil, "1 on the replica that writes"},
			{"berth_operator_in_touch", gauge, nil, "1 while the replica has a current view of the cluster"},
			{"berth_feed_connections", gauge, []string{"kind"}, "the `speaker` and `proxy` pods that report to this replica"},
			{"berth_claim_condition", gauge, []string{"claim_namespace", "claim", "condition"}, "1 or 0 for `Ready` and `Stalled`; once the claim has proxies, also for `HighlyAvailable` and `RoutesAccepted`"},
			{"berth_service_ready", gauge, []string{"service_namespace", "service_name"}, "1 or 0 for each Service of type LoadBalancer that Berth serves"},
			{"berth_pool_addresses", gauge, []string{"pool", "state"}, "`used` and `free` addresses"},
			{"controller_runtime_reconcile_errors_total", counter, []string{"controller"}, "passes in which a write failed; controller-runtime's other metrics are there too"},
		},
		Notes: "Every replica that is in touch exports all claims, Services, pools and speakers. Take their `max`, not their `sum`.",
	}
}

func speakers() Section {
	return Section{
		Heading: "Speakers",
		Metrics: []Metric{
			{"berth_speaker_up", gauge, []string{"node"}, "0 if the node has a speaker pod that reports to no operator, else 1"},
			{"berth_speaker_addresses_held", gauge, []string{"node"}, "the addresses that the node answers for"},
			{"berth_speaker_addresses_obstructed", gauge, []string{"node", "obstacle"}, "those that it may hold but cannot serve: `OffNetwork`, `LinkDown`, `NoProxy`, `NoServiceRules`, `ForeignMachine`, `HeartbeatsBlocked` or `FewerBackends`"},
			{"berth_speaker_peers", gauge, []string{"node", "state"}, "the `alive` and `silent` nodes that share an address with it"},
			{"berth_speaker_takeovers_total", counter, []string{"node", "speaker", "reason"}, "the addresses that a speaker pod has taken since it started"},
		},
		Notes: "The operators export these from what speakers report, so they are absent while no operator is in touch with the API server.\n" +
			"Speakers go on counting takeovers meanwhile.\n" +
			"\n" +
			"| A takeover's `reason` | The address |\n" +
			"|---|---|\n" +
			"| `vacant` | had no holder |\n" +
			"| `resumed`, `speaker_replaced` | stayed on its node: the same speaker took it up again, or a new one took over |\n" +
			"| `went_silent` | moved because the holder's heartbeats stopped |\n" +
			"| `link_lost`, `no_proxy` | moved because the holder lost its link or network, or its proxy |\n" +
			"| `no_endpoint` | moved because the holder lost its last local endpoint, or kube-proxy's rules there were out of date |\n" +
			"| `fewer_backends` | moved because another node's proxy reached clearly more of the backends |\n" +
			"| `speaker_stopped`, `unlisted`, `handed_over` | moved because the holder's speaker stopped, the node may no longer hold it, or it gave way for another cause |",
	}
}
