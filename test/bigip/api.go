package bigip

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"
)

const (
	tokenLife = 1200 * time.Second
	maxTokens = 100
)

// reply is the simulator's answer to a management request.
type reply struct {
	status int
	text   string
	// broken, if set, is the way in which the connection fails instead of delivering the reply.
	broken Kind
}

// jsonReply returns a reply whose body is the JSON of body.
func jsonReply[T any](status int, body T) reply {
	text, _ := json.Marshal(body) // These types always encode.
	return reply{status: status, text: string(text)}
}

func errorReply(status int, message string) reply {
	return jsonReply(status, result{Code: status, Message: message})
}

func (d *Device) now() time.Time { return time.Now().Add(d.clockOffset) }

// serveManagement is the HTTP handler of the management interface.
func (d *Device) serveManagement(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	answer := d.handleStep(r, body)
	switch answer.broken {
	case Hang:
		<-r.Context().Done()
	case Garbled:
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			fmt.Fprintf(conn, "%s\r\n\r\n", answer.text)
			_ = conn.Close()
		}
	}
	if answer.broken != "" {
		panic(http.ErrAbortHandler)
	}
	if answer.status == http.StatusTemporaryRedirect {
		w.Header().Set("Location", "/moved")
	}
	w.WriteHeader(answer.status)
	_, _ = io.WriteString(w, answer.text)
}

// handleStep counts a request, advances the running task, and returns the reply. If an injected fault is due at this
// step, the fault decides the reply.
func (d *Device) handleStep(r *http.Request, body []byte) reply {
	defer d.lock()()
	if d.unreachable {
		return reply{broken: Cut}
	}
	d.requests++
	var fault Fault
	if d.fault.Step == d.requests {
		fault = d.fault
		if fault.Then != nil {
			defer fault.Then()
		}
	}
	if slices.Contains(taskKinds(), fault.Kind) {
		d.taskFault = fault
		fault = Fault{}
	}
	d.tick()
	if fault.Kind == "" {
		return d.answer(r, body)
	}
	if fault.After {
		d.answer(r, body)
	}
	return d.faultReply(fault.Kind, body)
}

// answer returns the normal reply to a request, as a device with no injected fault would.
func (d *Device) answer(r *http.Request, body []byte) reply {
	if r.Method == http.MethodPost && r.URL.Path == "/mgmt/shared/authn/login" {
		return d.login(body)
	}
	if !d.now().Before(d.tokens[r.Header.Get("X-F5-Auth-Token")]) {
		return errorReply(http.StatusUnauthorized, "X-F5-Auth-Token does not exist.")
	}
	for key := range r.URL.Query() {
		if key != "async" || r.Method == http.MethodGet {
			return errorReply(http.StatusBadRequest, "query parameter "+key+" is unrecognized, or not modelled")
		}
	}
	path, isAS3 := strings.CutPrefix(r.URL.Path, "/mgmt/shared/appsvcs/")
	endpoint, argument, _ := strings.Cut(path, "/")
	var names []string
	if argument != "" && argument != "*" {
		names = strings.Split(argument, ",")
	}
	if isAS3 {
		switch r.Method + " " + endpoint {
		case "GET info":
			return reply{
				status: http.StatusOK,
				text:   `{"version":"3.56.0","release":"10","schemaCurrent":"3.56.0","schemaMinimum":"3.0.0"}`,
			}
		case "GET task":
			return d.showTasks(argument)
		case "GET declare":
			if d.overloaded {
				return errorReply(http.StatusNotFound, "unable to retrieve declaration")
			}
			return d.showDeclaration(names)
		case "POST declare":
			return d.submit(&task{names: names, body: body}, r.URL.Query().Get("async") == "true")
		case "DELETE declare":
			return d.submit(&task{body: d.removalDeclaration(names)}, r.URL.Query().Get("async") == "true")
		}
	}
	return errorReply(http.StatusNotFound, "Public URI path not registered: "+r.URL.Path)
}

func (d *Device) login(body []byte) reply {
	var given map[string]string
	err := json.Unmarshal(body, &given)
	if err != nil || given["username"] != username || given["password"] != d.password || given["loginProviderName"] != "tmos" {
		return errorReply(http.StatusUnauthorized, "Authentication failed.")
	}
	if len(slices.DeleteFunc(slices.Collect(maps.Values(d.tokens)), d.now().After)) >= maxTokens {
		return errorReply(http.StatusBadRequest, "user "+username+" has reached maximum active login tokens")
	}
	token := rand.Text()
	d.tokens[token] = d.now().Add(tokenLife)
	text := fmt.Sprintf(`{"token":{"token":%q,"timeout":%.0f,"expirationMicros":%d}}`,
		token, tokenLife.Seconds(), d.tokens[token].UnixMicro())
	return reply{status: http.StatusOK, text: text}
}

// emptyADC returns a declaration with no tenant. ADC is AS3's class for a declaration.
func emptyADC() object { return object{"class": []byte(`"ADC"`), "schemaVersion": []byte(`"3.0.0"`)} }

// showDeclaration answers a GET for the named tenants, or for all tenants if names is nil.
func (d *Device) showDeclaration(names []string) reply {
	if d.writes == 0 && len(d.stored) == 0 && names != nil {
		return errorReply(http.StatusNotFound, "declaration in specified path not found")
	}
	if len(d.stored) == 0 {
		return reply{status: http.StatusNoContent}
	}
	declaration := emptyADC()
	if names == nil {
		maps.Copy(declaration, d.stored)
	}
	for _, name := range names {
		declaration[name] = d.stored[name]
		if declaration[name] == nil {
			return errorReply(http.StatusNotFound, "specified Tenant(s) '"+name+"' not found in declaration")
		}
	}
	return jsonReply(http.StatusOK, declaration)
}

// removalDeclaration returns the declaration that has the same effect as a DELETE. With no names, it empties every
// tenant.
func (d *Device) removalDeclaration(names []string) []byte {
	if names == nil {
		names = slices.Collect(maps.Keys(d.stored))
	}
	declaration := emptyADC()
	for _, name := range names {
		declaration[name] = []byte(`{"class":"Tenant"}`)
	}
	return []byte(jsonReply(0, declaration).text)
}
