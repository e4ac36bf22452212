package bigip

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
)

func declaration(tenant, items string) string {
	return `{"class":"ADC","schemaVersion":"3.47.0","` + tenant + `":{"class":"Tenant","app":{"class":"Application",` + items + `}}}`
}

// The driver's tests mean something only if the simulator refuses what a device would.
func TestDeviceEnforcesItsRules(t *testing.T) {
	d := Start(t)
	var granted struct{ Token struct{ Token string } }
	expect := func(status int, words, method, path, body string) string {
		t.Helper()
		request, err := http.NewRequestWithContext(t.Context(), method, d.server.URL+"/mgmt/shared/"+path, strings.NewReader(body))
		if err != nil {
			t.Fatal(err)
		}
		request.Header.Set("X-F5-Auth-Token", granted.Token.Token)
		response, err := d.server.Client().Do(request)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		if err != nil || response.StatusCode != status || !strings.Contains(string(text), words) {
			t.Errorf("%s %s %s: got %d, %.500s, %v; want %d with %q", method, path, body, response.StatusCode, text, err, status,
				words)
		}
		return string(text)
	}
	expect(401, "", "GET", "appsvcs/declare", "")
	login := expect(200, "", "POST", "authn/login",
		fmt.Sprintf(`{"username":%q,"password":%q,"loginProviderName":"tmos"}`, username, d.password))
	if err := json.Unmarshal([]byte(login), &granted); err != nil {
		t.Fatal(err)
	}
	expect(404, "declaration in specified path not found", "GET", "appsvcs/declare/A", "")
	expect(400, "async", "GET", "appsvcs/declare?async=true", "")
	expect(400, "force", "POST", "appsvcs/declare?force=true", "")

	const pool = `{"class":"Pool","slowRampTime":0}`
	const tcp = `"x":{"class":"Service_TCP","virtualAddresses":["192.0.2.1"],"virtualPort":1`
	refused := map[string]string{
		"195":            `"` + strings.Repeat("p", 189) + `":` + pool,
		"persistence":    tcp + `}`,
		"does not point": tcp + `,"persistenceMethods":[],"pool":"absent"}`,
		"reselectTries":  `"x":{"class":"Pool","reselectTries":1}`,
		"proxy-request": `"x":{"class":"Endpoint_Policy","strategy":"first-match",` +
			`"rules":[{"name":"r","conditions":[{"type":"httpHost","host":{"values":["a"]}}]}]}`,
	}
	if d.schema != nil {
		refused["schema"] = `"label":"a*b"`
	}
	for words, items := range refused {
		expect(422, words, "POST", "appsvcs/declare/A", declaration("A", items))
	}

	expect(200, "no change", "POST", "appsvcs/declare/B", declaration("A", `"x":`+pool))
	expect(200, "success", "POST", "appsvcs/declare/A", declaration("A", `"x":`+pool))
	expect(404, "", "GET", "appsvcs/declare/B", "")
	expect(202, "", "POST", "appsvcs/declare/B?async=true", declaration("B", `"x":`+pool))
	expect(503, "in progress", "DELETE", "appsvcs/declare/A", "")
	for range maxRecords {
		expect(200, "no change", "DELETE", "appsvcs/declare/C", "")
	}
	if got := fmt.Sprint(d.Tenants(), strings.Count(expect(200, "", "GET", "appsvcs/task", ""), `"id"`)); got != "[A B] 25" {
		t.Errorf("tenants and task records: got %s", got)
	}
	expect(200, "success", "DELETE", "appsvcs/declare", "")
	expect(204, "", "GET", "appsvcs/declare", "")
	d.Advance(tokenLife)
	expect(401, "", "GET", "appsvcs/info", "")
}
