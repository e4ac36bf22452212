package nginx

import (
	"fmt"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
)

// This file renders request and response headers. Its main nginx variables are:
//   - $peer, the address at the other end of the connection, and $trusted, which is 1 if the peer is a trusted proxy;
//   - $client, which is the peer, or the client that a trusted proxy names in X-Forwarded-For;
//   - $secure, which is 1 if the client used HTTPS;
//   - $sent_for, $sent_host, $sent_port and $sent_proto, the values of the X-Forwarded headers for the backend;
//   - $vouched_NAME, the request header NAME if a trusted proxy sent it, and otherwise empty.

// declareForwarding declares who the client is, and the forwarded headers and access log fields that describe it.
func (r *renderer) declareForwarding() {
	r.add(unmapIPv4("remote_addr", "client") + "\n" + unmapIPv4("realip_remote_addr", "peer"))
	r.add("geo $peer $trusted {\n" + geoEntries(r.table.TrustedProxies) + "\n}")
	for _, network := range r.table.TrustedProxies {
		if isUsableNetwork(network) {
			r.add("set_real_ip_from " + network.Masked().String() + ";")
		}
	}
	r.add(`
real_ip_header X-Forwarded-For;
real_ip_recursive on;
map $sent_proto $secure { "~*^https$" 1; }
map $secure $client_scheme { 1 https; default http; }`)
	// Each of these variables takes a request header only if a trusted proxy sent it.
	declareTrusted := func(name, header, value, otherwise string) {
		r.add(fmt.Sprintf(`map "$trusted:$http_%s" $%s { "~^1:." "%s"; default "%s"; }`, header, name, value, otherwise))
	}
	declareTrusted("sent_for", "x_forwarded_for", "$http_x_forwarded_for, $peer", "$peer")
	declareTrusted("sent_host", "x_forwarded_host", "$http_x_forwarded_host", "$authority")
	declareTrusted("sent_port", "x_forwarded_port", "$http_x_forwarded_port", "$server_port")
	declareTrusted("sent_proto", "x_forwarded_proto", "$http_x_forwarded_proto", "$scheme")
	for _, name := range trustedOnlyHeaders() {
		declareTrusted("vouched_"+variableOf(name), variableOf(name), "$http_"+variableOf(name), "")
	}
	if r.table.AccessLog {
		// $id keeps a trusted proxy's request ID. $status_number is 0 if no response was sent, which nginx reports as
		// 000 or 499. accessLog.add removes the $pid at each end.
		r.add(`
map "$trusted:$http_x_request_id" $id { "~^1:.{1,128}$" $http_x_request_id; default $request_id; }
map $status $status_number { "~^0|^499$" 0; default $status; }
log_format berth escape=json '$pid{"time":"$time_iso8601","level":"INFO","msg":"request","id":"$id","client":"$client",'
'"listener":"$listener","protocol":"$server_protocol","method":"$request_method","host":"$authority","path":"$path",'
'"userAgent":"$http_user_agent","status":$status_number,"bytesSent":$body_bytes_sent,"seconds":$request_time,` +
			`"route":"$route_key","source":"$route_source","endpoint":"$upstream_addr"}$pid';`)
		r.declareListenerNames(routing.HTTP, routing.HTTPS)
	}
	// These are the default headers, which every location inherits unless its route changes headers.
	headers := r.requestHeaders(nil, nil) + "\n" + r.responseHeaders(nil, nil)
	r.add(headers)
	for line := range strings.Lines(headers) {
		if strings.HasPrefix(line, "proxy_") {
			r.add(forGRPC(line))
		}
	}
}

// trustedOnlyHeaders lists the headers that are passed on only from a trusted proxy. nginx cannot drop headers by
// prefix, so the list has the X-Forwarded headers in common use.
func trustedOnlyHeaders() []string {
	names := []string{"Forwarded"}
	const suffixes = "Scheme Ssl Protocol Server Prefix Path Uri Url Method By User Email Groups " +
		"Preferred-Username Access-Token Client-Cert Tls-Client-Cert"
	for suffix := range strings.FieldsSeq(suffixes) {
		names = append(names, "X-Forwarded-"+suffix)
	}
	return names
}

// variableOf returns a header's name as nginx spells it in variables.
func variableOf(header string) string { return strings.ToLower(strings.ReplaceAll(header, "-", "_")) }

// applyHeaderChanges removes and sets headers, whose values are already configuration words. A removed header stays in
// the list with an empty value, which tells nginx to drop it.
func applyHeaderChanges(headers []routing.Header, all []*routing.HeaderChanges) []routing.Header {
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

// requestHeaders returns the directives for all headers sent to a backend. It lists all, because a location that sets
// one header inherits no others.
func (r *renderer) requestHeaders(changes []*routing.HeaderChanges, settings []headerSetting) string {
	var headers []routing.Header
	add := func(name, value string) { headers = append(headers, routing.Header{Name: name, Value: value}) }
	add("Host", "$authority")
	add("Connection", "$upgrading")
	add("Upgrade", "$upgrade")
	add("TE", "$trailers")
	// An empty value makes nginx drop the header.
	add("Proxy", `""`)
	add("Proxy-Connection", `""`)
	add("HTTP2-Settings", `""`)
	add("X-Real-IP", "$client")
	for _, suffix := range []string{"For", "Host", "Port", "Proto"} {
		add("X-Forwarded-"+suffix, "$sent_"+variableOf(suffix))
	}
	for _, name := range trustedOnlyHeaders() {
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
	for _, header := range r.applySettings(applyHeaderChanges(headers, changes), settings, "http_") {
		// A request needs a Host header, so a route cannot remove it.
		if strings.EqualFold(header.Name, "Host") && header.Value == `""` {
			header.Value = "$authority"
		}
		text = append(text, "proxy_set_header "+quote(header.Name)+" "+header.Value+";")
	}
	return strings.Join(text, "\n")
}

// responseHeaders returns the directives that add, replace and pass on response headers.
func (r *renderer) responseHeaders(changes []*routing.HeaderChanges, settings []headerSetting) string {
	var headers []routing.Header
	if r.table.AccessLog {
		headers = append(headers, routing.Header{Name: "X-Request-ID", Value: "$id"})
	}
	var text []string
	// nginx hides these headers of the backend's response, unless it is told to pass them.
	passed := []string{"Server", "Date", "X-Accel-Buffering"}
	// replacing collects the settings that overwrite a header, and the appends that come before such a setting.
	var replacing []headerSetting
	for i, each := range settings {
		replaced := slices.ContainsFunc(settings[i:], func(later headerSetting) bool {
			return !later.appends && strings.EqualFold(later.name, each.name)
		})
		if replaced {
			replacing = append(replacing, each)
		} else { // Add a separate header line, since Set-Cookie values cannot be joined.
			text = append(text, "add_header "+quote(each.name)+" "+r.when(each.conditions, quote(each.value), `""`)+" always;")
		}
	}
	for _, header := range r.applySettings(applyHeaderChanges(headers, changes), replacing, "upstream_http_") {
		passed = slices.DeleteFunc(passed, func(name string) bool { return strings.EqualFold(name, header.Name) })
		text = append(text, "proxy_hide_header "+quote(header.Name)+";", "add_header "+quote(header.Name)+" "+header.Value+" always;")
	}
	if slices.Contains(passed, "Server") {
		text = append(text, "add_header Server $unnamed_server;")
	}
	// X-Pad keeps the list from being empty, since a location that passes no header would inherit the whole list.
	for _, name := range append(passed, "X-Pad") {
		text = append(text, "proxy_pass_header "+name+";")
	}
	return strings.Join(text, "\n")
}

// headerSetting sets or appends to a header. A setting is needed where the result depends on the request; fixed changes
// use applyHeaderChanges.
type headerSetting struct {
	// The header's value is nginx text for use inside quotes.
	name, value string
	// conditions lists nginx variables. The setting applies only if every one of them is 1.
	conditions []string
	appends    bool
}

// appendSettings returns a setting for each header that a filter adds.
func appendSettings(changes *routing.HeaderChanges) []headerSetting {
	var settings []headerSetting
	for _, header := range changes.Add {
		settings = append(settings, headerSetting{name: header.Name, value: escapeDollars(header.Value), appends: true})
	}
	return settings
}

// templatedSettings returns a setting for each templated header. source is the prefix of nginx's variables for the
// original headers: "http_" in a request, and "upstream_http_" in a response.
func (r *renderer) templatedSettings(route string, headers []routing.TemplatedHeader, source string) []headerSetting {
	var settings []headerSetting
	for _, header := range headers {
		next := headerSetting{name: header.Name, value: expand(header.Value), appends: header.Append}
		if header.OnlySecure {
			next.conditions = append(next.conditions, "${secure}")
		}
		// The expression lists the statuses to which nginx's add_header applies without "always".
		if header.OnlySuccess && source != "http_" {
			next.conditions = append(next.conditions, r.variable(route, "map", "$status", `"~^(?:20[0146]|30[1-478])$" 1;`))
		}
		if header.IfAbsent {
			next.conditions = append(next.conditions, r.variable(route, "map", quote(originalHeader(source, header.Name)), `"" 1;`))
		}
		settings = append(settings, next)
	}
	return settings
}

// originalHeader returns the variable that holds a header as nginx received it. It returns "" for a name with
// punctuation other than dashes and underscores, for which nginx has no variable.
func originalHeader(source, name string) string {
	if strings.Trim(variableOf(name), "abcdefghijklmnopqrstuvwxyz0123456789_") != "" {
		return ""
	}
	return "${" + source + variableOf(name) + "}"
}

// applySettings applies settings to headers whose values are already configuration words.
func (r *renderer) applySettings(headers []routing.Header, settings []headerSetting, source string) []routing.Header {
	for _, each := range settings {
		before := quote(originalHeader(source, each.name))
		value := quote(each.value)
		if i := slices.IndexFunc(headers, func(h routing.Header) bool { return strings.EqualFold(h.Name, each.name) }); i >= 0 {
			before = headers[i].Value
			headers = slices.Delete(headers, i, i+1)
		}
		// Join the two values with a comma. If either is empty, the result is the other one alone.
		if each.appends {
			earlier := r.variable("", "map", "$host", "default "+before+";")
			joined := r.variable("", "map", bare(earlier), `"" `+value+";\ndefault "+quote(earlier+", "+each.value)+";")
			value = quote(r.variable("", "map", quote("="+each.value), `"=" `+before+";\ndefault "+quote(joined)+";"))
		}
		headers = append(headers, routing.Header{Name: each.name, Value: r.when(each.conditions, value, before)})
	}
	return headers
}

// when returns a configuration word whose value is ifMet if every condition is 1, and ifNotMet in any other case.
func (r *renderer) when(conditions []string, ifMet, ifNotMet string) string {
	if len(conditions) == 0 {
		return ifMet
	}
	body := strings.Repeat("1", len(conditions)) + " " + ifMet + ";\ndefault " + ifNotMet + ";"
	return quote(r.variable("", "map", quote(strings.Join(conditions, "")), body))
}
