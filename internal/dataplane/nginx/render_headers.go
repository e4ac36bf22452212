package nginx

import (
	"fmt"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

// forwarding settles who the client is, and what the backend and the log are told of it.
func (r *renderer) forwarding() {
	r.add(unmapped("remote_addr", "client") + "\n" + unmapped("realip_remote_addr", "peer"))
	r.add("geo $peer $trusted {\n" + networks(r.table.TrustedProxies) + "\n}")
	for _, network := range r.table.TrustedProxies {
		if nameable(network) {
			r.add("set_real_ip_from " + network.Masked().String() + ";")
		}
	}
	r.add(`
real_ip_header X-Forwarded-For;
real_ip_recursive on;
map $sent_proto $secure { "~*^https$" 1; }
map $secure $client_scheme { 1 https; default http; }`)
	believe := func(name, said, value, otherwise string) {
		r.add(fmt.Sprintf(`map "$trusted:$http_%s" $%s { "~^1:." "%s"; default "%s"; }`, said, name, value, otherwise))
	}
	believe("sent_for", "x_forwarded_for", "$http_x_forwarded_for, $peer", "$peer")
	believe("sent_host", "x_forwarded_host", "$http_x_forwarded_host", "$authority")
	believe("sent_port", "x_forwarded_port", "$http_x_forwarded_port", "$server_port")
	believe("sent_proto", "x_forwarded_proto", "$http_x_forwarded_proto", "$scheme")
	for _, name := range vouchedHeaders() {
		believe("vouched_"+variableOf(name), variableOf(name), "$http_"+variableOf(name), "")
	}
	if r.table.AccessLog {
		r.add(`
map "$trusted:$http_x_request_id" $id { "~^1:.{1,128}$" $http_x_request_id; default $request_id; }
map $status $status_number { "~^0|^499$" 0; default $status; }
log_format berth escape=json '{"time":"$time_iso8601","level":"INFO","msg":"request","id":"$id","client":"$client","listener":"$listener",'
'"protocol":"$server_protocol","method":"$request_method","host":"$authority","path":"$path","userAgent":"$http_user_agent",'
'"status":$status_number,"bytesSent":$body_bytes_sent,"seconds":$request_time,"route":"$route_key","source":"$route_source","endpoint":"$upstream_addr"}';`)
		r.listenerNames(routing.HTTP, routing.HTTPS)
	}
	headers := r.requestHeaders(nil, nil) + "\n" + r.responseHeaders(nil, nil)
	r.add(headers)
	for line := range strings.Lines(headers) {
		if strings.HasPrefix(line, "proxy_") {
			r.add(forGRPC(line))
		}
	}
}

// vouchedHeaders pass only from a trusted proxy. nginx cannot drop headers by a prefix, so these are the ones in common use.
func vouchedHeaders() []string {
	names := []string{"Forwarded"}
	for suffix := range strings.FieldsSeq("Scheme Ssl Protocol Server Prefix Path Uri Url Method By User Email Groups Preferred-Username Access-Token Client-Cert Tls-Client-Cert") {
		names = append(names, "X-Forwarded-"+suffix)
	}
	return names
}

func variableOf(header string) string { return strings.ToLower(strings.ReplaceAll(header, "-", "_")) }

// changed applies filters to headers whose values are already words of the file. One that is removed stays, with no value.
func changed(headers []routing.Header, all []*routing.HeaderChanges) []routing.Header {
	set := func(name, value string) {
		headers = slices.DeleteFunc(headers, func(h routing.Header) bool { return strings.EqualFold(h.Name, name) })
		headers = append(headers, routing.Header{Name: name, Value: literal(value)})
	}
	for _, changes := range all {
		for _, name := range changes.Remove {
			set(name, "")
		}
		for _, header := range changes.Set {
			set(header.Name, header.Value)
		}
	}
	return headers
}

// requestHeaders is the whole list, since a location that sets one header inherits none.
func (r *renderer) requestHeaders(changes []*routing.HeaderChanges, settings []setting) string {
	var headers []routing.Header
	add := func(name, value string) { headers = append(headers, routing.Header{Name: name, Value: value}) }
	add("Host", "$authority")
	add("Connection", "$upgrading")
	add("Upgrade", "$upgrade")
	add("TE", "$trailers")
	add("Proxy", `""`)
	add("Proxy-Connection", `""`)
	add("HTTP2-Settings", `""`)
	add("X-Real-IP", "$client")
	for _, suffix := range []string{"For", "Host", "Port", "Proto"} {
		add("X-Forwarded-"+suffix, "$sent_"+variableOf(suffix))
	}
	for _, name := range vouchedHeaders() {
		if len(r.table.TrustedProxies) > 0 {
			add(name, "$vouched_"+variableOf(name))
		} else {
			add(name, `""`)
		}
	}
	if r.table.AccessLog {
		add("X-Request-ID", "$id")
	}
	var text []string
	for _, header := range r.settled(changed(headers, changes), settings, "http_") {
		if strings.EqualFold(header.Name, "Host") && header.Value == `""` {
			header.Value = "$authority"
		}
		text = append(text, "proxy_set_header "+quote(header.Name)+" "+header.Value+";")
	}
	return strings.Join(text, "\n")
}

func (r *renderer) responseHeaders(changes []*routing.HeaderChanges, settings []setting) string {
	var headers []routing.Header
	if r.table.AccessLog {
		headers = append(headers, routing.Header{Name: "X-Request-ID", Value: "$id"})
	}
	var text []string
	passed := []string{"Server", "Date", "X-Accel-Buffering"}
	var replacing []setting
	for i, each := range settings {
		replaced := slices.ContainsFunc(settings[i:], func(later setting) bool { return !later.appends && strings.EqualFold(later.name, each.name) })
		if replaced {
			replacing = append(replacing, each)
		} else { // A field of its own, since those of Set-Cookie cannot be joined.
			text = append(text, "add_header "+quote(each.name)+" "+r.when(each.conditions, quote(each.value), `""`)+" always;")
		}
	}
	for _, header := range r.settled(changed(headers, changes), replacing, "upstream_http_") {
		passed = slices.DeleteFunc(passed, func(name string) bool { return strings.EqualFold(name, header.Name) })
		text = append(text, "proxy_hide_header "+quote(header.Name)+";", "add_header "+quote(header.Name)+" "+header.Value+" always;")
	}
	if slices.Contains(passed, "Server") {
		text = append(text, "add_header Server $unnamed_server;")
	}
	// A location that passes none would inherit them all.
	for _, name := range append(passed, "X-Pad") {
		text = append(text, "proxy_pass_header "+name+";")
	}
	return strings.Join(text, "\n")
}

// setting is a header whose value is text for use inside quotes. It holds only while each of its conditions is 1.
type setting struct {
	name, value string
	conditions  []string
	appends     bool
}

func added(changes *routing.HeaderChanges) []setting {
	var settings []setting
	for _, header := range changes.Add {
		settings = append(settings, setting{name: header.Name, value: inert(header.Value), appends: true})
	}
	return settings
}

func (r *renderer) templated(route string, headers []routing.TemplatedHeader, source string) []setting {
	var settings []setting
	for _, header := range headers {
		made := setting{name: header.Name, value: expand(header.Value), appends: header.Append}
		if header.OnlySecure {
			made.conditions = append(made.conditions, "${secure}")
		}
		if header.OnlySuccess && source != "http_" {
			made.conditions = append(made.conditions, r.variable(route, "map", "$status", `"~^(?:20[0146]|30[1-478])$" 1;`))
		}
		if header.IfAbsent {
			made.conditions = append(made.conditions, r.variable(route, "map", quote(received(source, header.Name)), `"" 1;`))
		}
		settings = append(settings, made)
	}
	return settings
}

// received is the variable with a header as it came. nginx has none for a name with other signs than dashes.
func received(source, name string) string {
	if strings.Trim(variableOf(name), "abcdefghijklmnopqrstuvwxyz0123456789_") != "" {
		return ""
	}
	return "${" + source + variableOf(name) + "}"
}

// settled applies settings to headers whose values are already words of the file.
func (r *renderer) settled(headers []routing.Header, settings []setting, source string) []routing.Header {
	for _, each := range settings {
		before, value := quote(received(source, each.name)), quote(each.value)
		if i := slices.IndexFunc(headers, func(h routing.Header) bool { return strings.EqualFold(h.Name, each.name) }); i >= 0 {
			before, headers = headers[i].Value, slices.Delete(headers, i, i+1)
		}
		if each.appends {
			earlier := r.variable("", "map", "$host", "default "+before+";")
			joined := r.variable("", "map", bare(earlier), `"" `+value+";\ndefault "+quote(earlier+", "+each.value)+";")
			value = quote(r.variable("", "map", quote("="+each.value), `"=" `+before+";\ndefault "+quote(joined)+";"))
		}
		headers = append(headers, routing.Header{Name: each.name, Value: r.when(each.conditions, value, before)})
	}
	return headers
}

func (r *renderer) when(conditions []string, value, otherwise string) string {
	if len(conditions) == 0 {
		return value
	}
	return quote(r.variable("", "map", quote(strings.Join(conditions, "")), strings.Repeat("1", len(conditions))+" "+value+";\ndefault "+otherwise+";"))
}
