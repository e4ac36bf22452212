package f5

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/control/remoteapi"
)

const (
	// maxReply has room for the list of tasks, each of which may repeat a declaration.
	maxReply    = 64 << 20
	connectTime = 10 * time.Second
	renewEarly  = 30 * time.Second
)

// client sends requests with a token. All calls share one, since an account may hold only 100. The driver's turn guards it.
type client struct {
	http          *http.Client
	base          string
	credentials   remoteapi.Credentials
	loginProvider string
	now           func() time.Time

	token   secret.Bytes
	renewAt time.Time
}

// reply may repeat anything that was sent, keys included.
type reply struct {
	status int
	body   secret.Bytes
}

// baseURL does not quote a bad URL, which may hold a password.
func baseURL(text string) (string, error) {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Scheme != "https" || parsed.Hostname() == "" || parsed.User != nil || strings.Trim(parsed.Path, "/")+parsed.RawQuery+parsed.Fragment != "" {
		return "", fault.New(remoteapi.ReasonRefused, "the class's f5.url is not an https URL with only a host and port").
			WithRemedy("give one such as https://bigip.example.com")
	}
	return "https://" + parsed.Host, nil
}

func newClient(settings berthv1.F5, credentials remoteapi.Credentials) (*client, error) {
	base, err := baseURL(settings.URL)
	if err != nil {
		return nil, err
	}
	if credentials.Username == "" || len(credentials.Password) == 0 {
		return nil, fault.New(remoteapi.ReasonCredentials, "Secret %q lacks %s or %s", settings.CredentialsSecretName, berthv1.UsernameKey, berthv1.PasswordKey).
			WithRemedy("add both, for an administrator of the BIG-IP")
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if len(credentials.CA) > 0 {
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(credentials.CA) {
			return nil, fault.New(remoteapi.ReasonCredentials, "ca.crt of Secret %q holds no certificate", settings.CredentialsSecretName).
				WithRemedy("give the BIG-IP's CA as PEM")
		}
	}
	return &client{
		base: base, credentials: credentials, loginProvider: cmp.Or(settings.LoginProvider, "tmos"), now: time.Now,
		http: &http.Client{
			Transport: &http.Transport{
				TLSClientConfig: config, DialContext: (&net.Dialer{Timeout: connectTime}).DialContext,
				TLSHandshakeTimeout: connectTime, IdleConnTimeout: 3 * time.Second, // The device closes them after 4 s.
			},
			// A redirect would take the token, the password or the keys along.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}, nil
}

// call logs in once more after a 401, since a restart of the device ends its tokens.
func (c *client) call(ctx context.Context, limit time.Duration, method, path string, body []byte) (reply, error) {
	for replayed := false; ; replayed = true {
		if replayed || !c.now().Before(c.renewAt) {
			if err := c.login(ctx, limit); err != nil {
				return reply{}, err
			}
		}
		got, err := c.send(ctx, limit, method, path, body)
		switch {
		case err != nil:
			return reply{}, err
		case got.status == http.StatusForbidden, got.status == http.StatusUnauthorized && replayed:
			return reply{}, c.errorf(remoteapi.ReasonCredentials, "does not let the account use AS3").WithRemedy("give it the Administrator role")
		case got.status != http.StatusUnauthorized:
			return got, nil
		}
	}
}

func (c *client) login(ctx context.Context, limit time.Duration) error {
	c.token, c.renewAt = nil, time.Time{}
	// Strings always encode.
	body, _ := json.Marshal(map[string]string{"username": c.credentials.Username, "password": string(c.credentials.Password), "loginProviderName": c.loginProvider})
	asked := c.now()
	got, err := c.send(ctx, limit, http.MethodPost, "/mgmt/shared/authn/login", body)
	if err != nil {
		return err
	}
	var granted struct {
		Token struct {
			Token   string
			Timeout int32
		}
	}
	switch {
	case got.status != http.StatusOK && bytes.Contains(got.body, []byte("maximum active login tokens")):
		return c.errorf(remoteapi.ReasonQuota, "has given the account all of its 100 tokens").
			WithRemedy("they end after 20 minutes; give Berth an account of its own")
	case got.status == http.StatusUnauthorized, got.status == http.StatusForbidden, got.status == http.StatusBadRequest:
		return c.errorf(remoteapi.ReasonCredentials, "refused the login").
			WithRemedy("check username and password in the class's Secret, and f5.loginProvider")
	case got.status != http.StatusOK, json.Unmarshal(got.body, &granted) != nil, granted.Token.Token == "":
		return c.unexpected(got)
	}
	// The token's own time of expiry is by the device's clock, which may not agree with ours.
	life := time.Duration(cmp.Or(granted.Token.Timeout, 1200)) * time.Second
	c.token, c.renewAt = secret.Bytes(granted.Token.Token), asked.Add(life-min(renewEarly, life/2))
	return nil
}

func (c *client) send(ctx context.Context, limit time.Duration, method, path string, body []byte) (reply, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, c.base+path, bytes.NewReader(body))
	if err != nil {
		return reply{}, c.unreachable(err)
	}
	request.Header.Set("Content-Type", "application/json")
	if c.token != nil {
		request.Header.Set("X-F5-Auth-Token", string(c.token))
	}
	response, err := c.http.Do(request)
	if err != nil {
		return reply{}, c.unreachable(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(io.LimitReader(response.Body, maxReply))
	if err != nil {
		return reply{}, c.unreachable(err)
	}
	return reply{response.StatusCode, text}, nil
}
