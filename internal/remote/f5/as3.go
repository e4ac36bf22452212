package f5

import (
	"encoding/json"
	"fmt"
)

// This file has the JSON types of an AS3 declaration, the document that describes a BIG-IP's configuration. A
// declaration holds a tenant, which is a partition of the device and not a Berth team. The tenant holds one
// application, and the application holds the items.

// schemaMinor is the minor version of the oldest AS3 3.x that Berth supports. Older ones cannot match a host without
// its port.
const schemaMinor = 47

// applicationName names the only application in each of Berth's tenants.
const applicationName = "lb"

// item is a member of an AS3 application, such as a pool or a virtual server. The types in this file follow AS3's
// schema: each JSON tag is the wire name that the device sees, and the Go name is often a plainer word. A field has no
// omitempty where AS3's default differs from Go's zero value.
type item interface{ isItem() }

// class is embedded in every item, and names the item's AS3 class.
type class struct {
	Class string `json:"class"`
}

func (class) isItem() {}

// ownerMark is stored in a tenant's constants, and records which load balancer owns the tenant.
type ownerMark struct {
	Class        string `json:"class"`
	Cluster      string `json:"berthCluster"`
	LoadBalancer string `json:"berthLoadBalancer"`
}

type tenantBody struct {
	class
	Label       string      `json:"label,omitempty"`
	Mark        ownerMark   `json:"constants,omitzero"`
	Application application `json:"lb,omitempty"`
}

// application holds the items of an AS3 application by name.
type application map[string]item

func (a application) MarshalJSON() ([]byte, error) {
	members := map[string]any{"class": "Application"}
	for name, each := range a {
		members[name] = each
	}
	return json.Marshal(members)
}

// encodeDeclaration returns the body of the request that gives a tenant this content. Nil content removes the tenant.
func encodeDeclaration(t tenant, content application, syncToGroup string) []byte {
	body := tenantBody{class: class{"Tenant"}}
	if content != nil {
		body.Label = "Berth cluster " + t.owner.Cluster
		body.Mark = t.mark()
		body.Application = content
	}
	// Marshal cannot fail for these types.
	text, _ := json.Marshal(struct {
		class
		Action      string         `json:"action"`
		SyncToGroup string         `json:"syncToGroup,omitempty"`
		Declaration map[string]any `json:"declaration"`
	}{class{"AS3"}, "deploy", syncToGroup, map[string]any{
		"class": "ADC", "schemaVersion": fmt.Sprintf("3.%d.0", schemaMinor), "updateMode": "selective", t.name: body,
	}})
	return text
}

// pointer refers to an item of the same application (Use), or to an object that is already on the device (BigIP).
type pointer struct {
	Use   string `json:"use,omitempty"`
	BigIP string `json:"bigip,omitempty"`
}

// service is a virtual server.
type service struct {
	class
	Addresses   []string `json:"virtualAddresses"`
	Port        uint16   `json:"virtualPort"`
	Persistence []string `json:"persistenceMethods"`
	SNAT        string   `json:"snat"`
	Pool        string   `json:"pool,omitempty"`
	Policy      string   `json:"policyEndpoint,omitempty"`
	IRules      []string `json:"iRules,omitempty"`
	HTTP        pointer  `json:"profileHTTP,omitzero"`
	Multiplex   pointer  `json:"profileMultiplex,omitzero"`
	HTTP2       string   `json:"profileHTTP2,omitempty"`
	TLS         string   `json:"serverTLS,omitempty"`
	Redirect80  *bool    `json:"redirect80,omitempty"`
}

type httpProfile struct {
	class
	ForwardedFor     bool   `json:"xForwardedFor"`
	WebSockets       bool   `json:"webSocketsEnabled"`
	WebSocketMasking string `json:"webSocketMasking"`
}

// iRule is a Tcl script that a virtual server runs on its requests.
type iRule struct {
	class
	Text string `json:"iRule"`
}

// pool is a backend. Its members are the backend's endpoints.
type pool struct {
	class
	Mode     string    `json:"loadBalancingMode"`
	Monitors []pointer `json:"monitors"`
	Members  []member  `json:"members,omitempty"`
	SlowRamp int       `json:"slowRampTime"`
}

// member lists the endpoints of a pool that share one port.
type member struct {
	Discovery  string   `json:"addressDiscovery"`
	Port       uint16   `json:"servicePort"`
	Addresses  []string `json:"serverAddresses"`
	ShareNodes bool     `json:"shareNodes"`
}

// monitor is a pool's health check.
type monitor struct {
	class
	Type     string `json:"monitorType"`
	Interval int    `json:"interval"`
	Timeout  int    `json:"timeout"`
	Send     string `json:"send"`
	Receive  string `json:"receive"`
}

type tlsServer struct {
	class
	Certificates  []serverName `json:"certificates"`
	CipherGroup   pointer      `json:"cipherGroup"`
	SSL3          bool         `json:"ssl3Enabled"`
	TLS10         bool         `json:"tls1_0Enabled"`
	TLS11         bool         `json:"tls1_1Enabled"`
	TLS12         bool         `json:"tls1_2Enabled"`
	TLS13         bool         `json:"tls1_3Enabled"`
	Renegotiation bool         `json:"renegotiationEnabled"`
}

// serverName assigns a certificate to a TLS server name (SNI).
type serverName struct {
	Certificate string `json:"certificate"`
	Match       string `json:"matchToSNI,omitempty"`
	Default     bool   `json:"sniDefault,omitempty"`
}

type certificate struct {
	class
	Leaf  string `json:"certificate"`
	Chain string `json:"chainCA,omitempty"`
	Key   string `json:"privateKey"`
}

// policy is an endpoint policy: the ordered rules that route a virtual server's HTTP requests.
type policy struct {
	class
	Strategy string `json:"strategy"`
	Rules    []rule `json:"rules"`
}

type rule struct {
	Name       string      `json:"name"`
	Conditions []condition `json:"conditions,omitempty"`
	Actions    []action    `json:"actions"`
}

type condition struct {
	Type  string      `json:"type"`
	Event string      `json:"event"`
	Host  *comparison `json:"host,omitempty"`
	Path  *comparison `json:"path,omitempty"`
}

type comparison struct {
	Operand       string   `json:"operand"`
	Values        []string `json:"values"`
	CaseSensitive bool     `json:"caseSensitive"`
}

type action struct {
	Type     string    `json:"type"`
	Event    string    `json:"event"`
	Select   selection `json:"select,omitzero"`
	Variable variable  `json:"setVariable,omitzero"`
	Insert   header    `json:"insert,omitzero"`
	Replace  header    `json:"replace,omitzero"`
	Remove   header    `json:"remove,omitzero"`
	Location string    `json:"location,omitempty"`
	Code     int       `json:"code,omitempty"`
}

type selection struct {
	Pool pointer `json:"pool"`
}

type variable struct {
	Name       string `json:"name"`
	Expression string `json:"expression"`
}

type header struct {
	Name  string `json:"name"`
	Value string `json:"value,omitempty"`
}
